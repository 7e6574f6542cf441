"""The training log in memory. Measurements leave the device in blocks, so that no step waits for a GPU."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from ..errors import PromptCLError
from ..storage.log_file import LOSS_TERM_PREFIX, StepRecord
from .step import StepMeasurements

type LogCallback = Callable[[list[StepRecord]], object]

BLOCK_STEP_COUNT = 100


class TrainingLog:
    """The optimiser steps of a run.

    Attributes:
        records: One dict per step. docs/inside-a-run.md lists the keys.
        committed_step_count: The number of steps that the learner's state includes. Later records are from
            training that failed or is in progress.
    """

    def __init__(self) -> None:
        self.records: list[StepRecord] = []
        self.committed_step_count = 0

    def roll_back(self) -> None:
        """Delete the records of uncommitted steps."""
        while self.records and self.records[-1]["step"] >= self.committed_step_count:
            self.records.pop()

    @contextmanager
    def record_task(self, index: int, description: str, callbacks: Sequence[LogCallback]) -> Iterator[None]:
        """Record the training loops in this context under the task `index`, and commit them on success.

        Args:
            index: The value of each record's `task`.
            description: Names the task in error messages.
            callbacks: Each is called with every new block of records.
        """
        self.roll_back()
        recorder = StepRecorder(
            index, description, self.committed_step_count, [self.records.extend, *callbacks]
        )
        with _active_recorder.set(recorder):
            yield
        self.committed_step_count = recorder.next_step


class StepRecorder:
    """Converts one task's measurements to records. `TrainingLog.record_task` describes the arguments."""

    def __init__(
        self, task_index: int, task_description: str, next_step: int, callbacks: Sequence[LogCallback]
    ) -> None:
        self.task_description = task_description
        self.next_step = next_step
        self._task_index = task_index
        self._callbacks = callbacks

    def record_block(
        self, block: Sequence[StepMeasurements], phase: str, first_loop_step: int, advice: str
    ) -> None:
        """Pass the records of `block` to the callbacks. A NaN is the last record, and raises PromptCLError.

        Args:
            block: The measurements of consecutive steps.
            phase: The name of their training loop.
            first_loop_step: The index of the first of them within that loop.
            advice: The last sentence of the error message.
        """
        values = iter(_read_scalars([value for measurements in block for value in measurements.values]))
        records: list[StepRecord] = []
        nan_names: list[str] = []
        for loop_step, measurements in enumerate(block, first_loop_step):
            scalars = dict(zip(measurements.names, values, strict=False))
            position = {"task": self._task_index, "step": self.next_step, "phase": phase}
            records.append(position | {"phase_step": loop_step} | scalars | measurements.learning_rates)
            self.next_step += 1
            if math.isnan(scalars["loss"]) or math.isnan(scalars["gradient_norm"]):
                nan_names = [name for name, value in scalars.items() if math.isnan(value)]
                break
        for callback in self._callbacks:
            callback(records)
        if nan_names:
            subject = "the loss" if "loss" in nan_names else "the gradient"
            terms = [name for name in nan_names if name.startswith(LOSS_TERM_PREFIX)]
            subject += f" ({', '.join(terms)})" if terms else ""
            raise PromptCLError(
                f"Training diverged in {self.task_description}: {subject} became NaN at step "
                f"{records[-1]['step']} (phase={phase!r}, phase_step={loop_step}). {advice}"
            )


def _read_scalars(scalars: Sequence[Tensor]) -> list[float]:
    """Transfer `scalars` to the host at once. A constant term is on the CPU, whatever the loss's device."""
    device = scalars[0].device
    scalars = [s if s.device == device and not s.ndim else s.to(device).squeeze() for s in scalars]
    return torch.stack(scalars).tolist()


_active_recorder = ContextVar[StepRecorder | None]("active_recorder", default=None)


def get_recorder() -> StepRecorder:
    """Return the recorder of the enclosing `record_task`, or else one that only checks for NaN."""
    return _active_recorder.get() or StepRecorder(0, "this task", 0, [])
