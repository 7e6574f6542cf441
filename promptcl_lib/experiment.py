"""The one loop over tasks: learn a task, then evaluate on every task so far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

import torch
lazy import pandas as pd

from . import metrics
from .checkpoint.file import read_header
from .checkpoint.method_identity import get_method_identity
from .code_hash import hash_code
from .data.catalogue import NAMED_STREAMS, find_datasets, join_stream_items, resolve_stream_settings
from .data.streams import Stream, load_stream
from .errors import PromptCLError
from .evaluation import Evaluator
from .learner import Learner
from .registry import Method, get_learner_class, load_learner
from .run_identity import (
    RunIdentity,
    compute_run_id,
    create_conflict_error,
    describe_differences,
    get_run_identity,
)
from .settings import LearnerSettings, StreamSettings, optional_path, reject_unknown_settings
from .storage.result_file import RESULT_FORMAT, Result
from .storage.versions import get_library_versions
from .training.log import LogCallback, TrainingLog
from .training.memory import measure_peak_bytes, reset_peak_bytes

# Saved in a checkpoint.
PROGRESS_ATTRIBUTES = ("matrix", "group_counts", "seconds", "peak_bytes", "peak_bytes_by_task")


@dataclass(frozen=True)
class Plan:
    """The definition of a run, validated before any image or weight is read. Create one with `make`."""

    method: type[Learner]
    stream: str
    data_dir: str | Path | None
    stream_settings: StreamSettings
    learner_settings: LearnerSettings

    @classmethod
    def make(
        cls,
        /,
        method: Method,
        stream: str | Path | list[str] = "builtin",
        data_dir: str | Path | None = None,
        **settings: Any,
    ) -> Plan:
        """Validate a run's parameters.

        Args:
            method: A built-in method's name, `FILE.py:CLASS`, or a Learner subclass.
            stream: A stream's name, a directory, a manifest, or a list of datasets. Default: "builtin".
            data_dir: The directory of prepared datasets. Default: $PROMPTCL_DATA, or ./data.
            **settings: The stream's and the method's settings. docs/settings.md gives their defaults.
        """
        learner_class = get_learner_class(method)
        stream_fields = StreamSettings.model_fields
        learner_fields = learner_class.Settings.model_fields
        valid_names = [*stream_fields, *learner_fields, "method", "stream", "data_dir", "output_dir"]
        method_name = get_method_identity(learner_class)["method"]
        reject_unknown_settings(settings, valid_names, f" for the method {method_name}")
        learner_settings = learner_class.resolve_settings(
            {name: value for name, value in settings.items() if name in learner_fields}
        )
        pretraining_overrides = {name: settings[name] for name in settings.keys() & {"pretraining_stream"}}
        pretraining_stream = StreamSettings.resolve(pretraining_overrides).pretraining_stream
        _check_pretraining(pretraining_stream, learner_settings)
        if not learner_settings.pretrained and not pretraining_stream:  # the ViT needs all of the first task
            settings = {"max_train": None} | settings
        data_dir = optional_path(data_dir)
        stream = join_stream_items(stream) if isinstance(stream, list | tuple) else str(stream)
        if stream.rstrip("/") not in ("", *NAMED_STREAMS):  # shell completion appends a slash to a directory
            stream = stream.rstrip("/")
        stream_settings = resolve_stream_settings(
            stream, {name: value for name, value in settings.items() if name in stream_fields}
        )
        find_datasets(stream, data_dir, stream_settings)
        if pretraining_stream:
            find_datasets(pretraining_stream, data_dir, StreamSettings())
        return cls(learner_class, stream, data_dir, stream_settings, learner_settings)

    @property
    def settings(self) -> dict[str, Any]:
        """The method, the stream and every resolved setting, as in result.json."""
        return (
            {"method": get_method_identity(self.method)["method"], "stream": self.stream}
            | self.stream_settings.model_dump(mode="json")
            | self.learner_settings.model_dump(mode="json")
        )

    def start(self) -> Experiment:
        """Load the weights and the data, and return the experiment before its first task."""
        learner = self.method(**self.learner_settings.model_dump())
        return Experiment(learner, self.load_stream())

    def load_stream(self) -> Stream:
        """Load the data only."""
        return load_stream(self.stream, data_dir=self.data_dir, **self.stream_settings.model_dump())


class Experiment:
    """A learner on a stream. `run()` processes every task, and `steps()` one task at a time.

    Args:
        learner: An untrained learner, from `make_learner`.
        stream: The tasks, from `load_stream`.
        callbacks: Functions that are called with each new list of training log records. Default: none.

    Attributes:
        matrix: The accuracies so far, in percent. Row t has t + 1 entries, or none if it was not evaluated.
        group_counts: The number of groups after each task, for a method that has groups.
        seconds: The wall time of "learning" and of "evaluation".
        peak_bytes: The peak memory so far, including that of loading.
        peak_bytes_by_task: The peak memory while each task was learned and evaluated.
        training_log: Its `records` has one dict per optimiser step.
    """

    def __init__(self, learner: Learner, stream: Stream, callbacks: Sequence[LogCallback] = ()) -> None:
        if not isinstance(learner, Learner) or not isinstance(stream, Stream):
            raise PromptCLError(
                "Experiment takes the results of make_learner() and load_stream(), "
                f"not {type(learner).__name__} and {type(stream).__name__}."
            )
        if learner.tasks_seen_:
            raise PromptCLError(
                f"Experiment takes an untrained learner, but this one has tasks_seen_={learner.tasks_seen_}."
            )
        if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
            raise PromptCLError(f"callbacks must be a list of functions, not {callbacks!r}.")
        _check_pretraining(stream.settings.pretraining_stream, learner.settings)
        self.learner = learner
        self.stream = stream
        self.matrix: list[list[float]] = []
        self.group_counts: list[int] = []
        self.seconds = {"learning": 0.0, "evaluation": 0.0}
        self.peak_bytes = 0
        self.peak_bytes_by_task: list[int] = []
        self.training_log = TrainingLog()
        self.callbacks = list(callbacks)
        self._evaluator = Evaluator(stream)
        # Hashed now, because the files may be edited during the run.
        self._code_hashes = hash_code(type(learner), in_process=True)

    def steps(self) -> Iterator[str]:
        """Learn and evaluate each remaining task, and yield a line of progress after it."""
        for index in range(len(self.matrix), len(self.stream)):
            task = self.stream[index]
            device = self.learner.device
            self.peak_bytes = max(self.peak_bytes, measure_peak_bytes(device))
            reset_peak_bytes(device)
            is_evaluated = not self.learner.keeps_images or index == len(self.stream) - 1
            start_time = perf_counter()
            self._learn_task(index, is_evaluated)
            evaluation_start_time = perf_counter()
            row = self._evaluator.evaluate(self.learner, index) if is_evaluated else []
            self.matrix.append(row)
            self.seconds["learning"] += evaluation_start_time - start_time
            self.seconds["evaluation"] += perf_counter() - evaluation_start_time
            self.peak_bytes_by_task.append(measure_peak_bytes(device))
            self.peak_bytes = max(self.peak_bytes, self.peak_bytes_by_task[-1])

            line = f"task {index + 1:>2}/{len(self.stream)}  {task.name:<24}"
            line += f"  accuracy so far {fmean(row):5.1f}%" if row else "  collected"
            if self.learner.groups_ is not None:
                self.group_counts.append(len(self.learner.groups_))
                line += f"  groups {self.group_counts[-1]}"
            yield line

    def run(self) -> Result:
        """Process every remaining task, and return `result()`."""
        for _ in self.steps():
            pass
        return self.result()

    def save(self, file: Path) -> None:
        """Write the learner and the progress to `file`, for `resume`."""
        progress = {name: getattr(self, name) for name in PROGRESS_ATTRIBUTES}
        progress["step_count"] = self.training_log.committed_step_count
        progress["evaluation"] = self._evaluator.serialise()
        self.learner.save(file, progress | {"run": self.identity})

    def resume(self, file: Path) -> None:
        """Restore the learner and the progress from `file`, which must be from the same run."""
        stored = read_checkpoint_identity(file)
        if compute_run_id(stored) != self.run_id:
            raise create_conflict_error(file.parent, describe_differences(stored, self.identity))
        settings = self.learner.settings
        self.learner = load_learner(
            file, type(self.learner), device=settings.device, eval_batch_size=settings.eval_batch_size
        )
        progress = read_header(file)["progress"]
        vars(self).update({name: progress[name] for name in PROGRESS_ATTRIBUTES})
        self.training_log.committed_step_count = progress["step_count"]
        self._evaluator.restore(progress["evaluation"])

    @property
    def calibration_error(self) -> float | None:
        """The expected calibration error after the last task, in percentage points. None until then."""
        return self._evaluator.calibration_error

    @property
    def settings(self) -> dict[str, Any]:
        """The method, the stream and every resolved setting, as in result.json."""
        plan = Plan(type(self.learner), self.stream.name, None, self.stream.settings, self.learner.settings)
        return plan.settings | {"eval_split": self.stream.settings.eval_split}

    @property
    def identity(self) -> RunIdentity:
        """The settings and hashes that determine the result."""
        return get_run_identity(self.settings | self._get_hashes())

    @property
    def run_id(self) -> str:
        """The hash of `identity`."""
        return compute_run_id(self.identity)

    def result(self) -> Result:
        """Return the contents of result.json, which docs/runs.md describes."""
        learner = self.learner
        stream = self.stream
        matrix = self.matrix
        self._check_finished()
        method_name = self.settings["method"]
        variants = [learner.variant] if learner.variant else []
        if classifier := learner.settings.replacement_classifier:
            variants.append(f"{classifier} classifier")
        groups = learner.groups_
        test_sizes = [len(task.test) for task in stream]
        has_all_rows = all(matrix)
        quality = metrics.grouping_quality(groups, [task.source for task in stream]) if groups else {}
        return {
            "format": RESULT_FORMAT,
            "label": f"{method_name} ({', '.join(variants)})" if variants else method_name,
            "settings": self.settings,
            "last_accuracy": metrics.last_accuracy(matrix),
            "pooled_accuracy": metrics.pooled_accuracy(matrix[-1], test_sizes),
            "average_accuracy": metrics.average_accuracy(matrix, test_sizes) if has_all_rows else None,
            "forgetting": metrics.forgetting(matrix) if has_all_rows else None,
            "forgetting_clipped": metrics.forgetting(matrix, clipped=True) if has_all_rows else None,
            "calibration_error": self.calibration_error,
            "accuracy_matrix": matrix,
            "groups": groups,
            **{name: quality.get(name) for name in ("group_count", "ari", "nmi")},
            "group_counts": self.group_counts or None,
            "routing_accuracy": self._evaluator.routing_accuracy,
            "prompt_usage": self._evaluator.prompt_usage,
            "diagnostics": learner.diagnostics(),
            "tasks": [task.name for task in stream],
            "sources": [task.source for task in stream],
            "train_images": [len(task.train) for task in stream],
            "test_images": test_sizes,
            "trainable_parameters": learner.trainable_parameters,
            "state_bytes": learner.state_bytes,
            "seconds": sum(self.seconds.values()),
            "seconds_by_phase": dict(self.seconds),
            "peak_bytes": self.peak_bytes,
            "peak_bytes_by_task": list(self.peak_bytes_by_task),
            "notes": stream.notes,
            "provenance": {
                "versions": get_library_versions(),
                "run_id": self.run_id,
                **self._get_hashes(),
                "sets_hash": stream.sets_hash,
                "hardware": learner.backbone.hardware,
                "processor": torch.cpu.get_capabilities()["cpu_name"],
                "precision": learner.backbone.precision,
            },
        }

    def tabulate_predictions(self) -> pd.DataFrame:
        """Return the contents of predictions.parquet, which docs/inside-a-run.md describes."""
        self._check_finished()
        return self._evaluator.tabulate_predictions(self.learner.classes_)

    def _check_finished(self) -> None:
        if len(self.matrix) < len(self.stream):
            raise PromptCLError(
                f"Only {len(self.matrix)} of {len(self.stream)} tasks are finished. Call run() first."
            )

    def _get_hashes(self) -> dict[str, str | None]:
        weights_hash = self.learner.backbone.weights_hash
        return self._code_hashes | {"weights_hash": weights_hash, "data_hash": self.stream.data_hash}

    def _learn_task(self, index: int, is_evaluated: bool) -> None:
        task = self.stream[index]
        description = f"task {index + 1}/{len(self.stream)} ({task.name})"
        if self.learner.tasks_seen_ == index:  # otherwise its evaluation was interrupted
            with self.training_log.record_task(index, description, self.callbacks):
                if self.stream.pretraining_images and self.learner.needs_backbone:
                    self.learner.train_backbone(self.stream.pretraining_images)
                self.learner.learn(task.train)
        if is_evaluated:  # an upper bound defers its training until now
            with self.training_log.record_task(index, description, self.callbacks), torch.no_grad():
                self.learner.prepare_prediction()


def _check_pretraining(pretraining_stream: str | None, learner_settings: LearnerSettings) -> None:
    if pretraining_stream and learner_settings.pretrained:
        raise PromptCLError(
            f"Bad setting pretraining_stream={pretraining_stream!r}: it trains a ViT from scratch. "
            "Add pretrained=false."
        )


def read_checkpoint_identity(path: Path) -> RunIdentity:
    """Return the identity of the run that saved the checkpoint `path`."""
    header = read_header(path)
    if "progress" not in header:
        raise PromptCLError(f"{path} is a saved learner, not a run's checkpoint. Move it.")
    return header["progress"]["run"]
