"""A learner's outputs for each test image of a stream, and the table that predictions.parquet stores."""

import base64
import io
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
lazy import pandas as pd

from . import metrics
from .data.images import ImageSet
from .data.pixels import ImageSource, get_original_source
from .data.streams import Stream, Task
from .learner import Learner


class Evaluator:
    """Evaluates a learner on the test images of `stream`, and retains the outputs.

    Each array has one row per test image, in task order. A recurring task has rows for each occurrence.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._arrays: dict[str, np.ndarray] = {}

    def evaluate(self, learner: Learner, task_index: int) -> list[float]:
        """Return the percent accuracy on each task up to `task_index`, the latest that `learner` learned."""
        tasks = self._stream.tasks[: task_index + 1]
        scores = _map_test_sets(learner.decision_function, tasks)
        classes = np.array(learner.classes_, dtype=object)
        class_indices = [scores[task.test.key].argmax(axis=1) for task in tasks]
        is_correct = [classes[i] == task.test.labels for i, task in zip(class_indices, tasks, strict=True)]
        self._arrays[f"is_correct_{task_index}"] = np.concatenate(is_correct)
        if len(tasks) == len(self._stream):
            self._arrays["class_indices"] = np.concatenate(class_indices)
            self._arrays["confidences"] = self._concatenate_outputs(
                lambda test: learner.calibrate_scores(scores[test.key], test).max(axis=1)
            )
            self._evaluate_prompt_selection(learner)
        return [100 * float(np.mean(task_is_correct)) for task_is_correct in is_correct]

    def serialise(self) -> str:
        """Return the retained outputs as text, for a checkpoint's header."""
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **self._arrays)
        return base64.b64encode(buffer.getvalue()).decode()

    def restore(self, text: str) -> None:
        """Replace the retained outputs by `text`, a result of `serialise`."""
        with np.load(io.BytesIO(base64.b64decode(text))) as arrays:
            self._arrays = dict(arrays)

    @property
    def calibration_error(self) -> float | None:
        """The expected calibration error in percentage points, or None before the last task."""
        if "confidences" not in self._arrays:
            return None
        is_correct = self._arrays[f"is_correct_{len(self._stream) - 1}"]
        return metrics.calibration_error(self._arrays["confidences"], is_correct)

    @property
    def routing_accuracy(self) -> float | None:
        """The percentage of test images that are routed to a group that has trained on their class."""
        is_correct = self._arrays.get("is_route_correct")
        return None if is_correct is None else 100 * float(is_correct.mean())

    @property
    def prompt_usage(self) -> list[list[float]] | None:
        """Each prompt's percentage of the use by each task's test images, or None without a pool."""
        usage = self._arrays.get("prompt_usage")
        return None if usage is None else usage.round(4).tolist()

    def tabulate_predictions(self, classes: Sequence[str]) -> pd.DataFrame:
        """Return the table of predictions.parquet. `classes` is the final learner's `classes_`."""
        stream = self._stream
        examples = [example for task in stream for example in task.test]
        sizes = [len(task.test) for task in stream]
        history = np.full((len(examples), len(stream)), None)
        for index in range(len(stream)):
            is_correct = self._arrays.get(f"is_correct_{index}", np.empty(0))
            history[: len(is_correct), index] = is_correct
        nulls = [None] * len(examples)
        columns = {
            "task": np.repeat(np.arange(len(stream)), sizes),
            "image_index": np.concatenate([np.arange(size) for size in sizes]),
            "digest": [example.digest for example in examples],
            "path": pd.array([_get_path(example.source) for example in examples], "str"),
            "label": [_escape_surrogates(example.label) for example in examples],
            "prediction": [_escape_surrogates(classes[index]) for index in self._arrays["class_indices"]],
            "confidence": self._arrays["confidences"],
            "route": pd.array(self._arrays.get("routes", nulls), "Int64"),
            "is_route_correct": pd.array(self._arrays.get("is_route_correct", nulls), "boolean"),
            "is_correct_after_task": list(history),
        }
        return pd.DataFrame(columns)

    def _evaluate_prompt_selection(self, learner: Learner) -> None:
        stream = self._stream
        usage = None
        if groups := learner.groups_:
            routes = self._concatenate_outputs(learner.predict_group)
            group_classes = [{label for i in group for label in stream[i].train.classes} for group in groups]
            labels = [label for task in stream for label in task.test.labels]
            self._arrays["routes"] = routes
            self._arrays["is_route_correct"] = np.array(
                [label in group_classes[route] for label, route in zip(labels, routes, strict=True)]
            )
            usage = routes[:, None] == np.arange(len(groups))
        if type(learner).compute_prompt_weights is not Learner.compute_prompt_weights:
            usage = self._concatenate_outputs(learner.predict_prompt_usage)
        if usage is not None:
            task_usages = np.split(usage, np.cumsum([len(task.test) for task in stream])[:-1])
            self._arrays["prompt_usage"] = 100 * np.stack([rows.mean(axis=0) for rows in task_usages])

    def _concatenate_outputs(self, function: Callable[[ImageSet], np.ndarray]) -> np.ndarray:
        outputs = _map_test_sets(function, self._stream.tasks)
        return np.concatenate([outputs[task.test.key] for task in self._stream])


def _map_test_sets(
    function: Callable[[ImageSet], np.ndarray], tasks: Sequence[Task]
) -> dict[str, np.ndarray]:
    """Return `function(task.test)` by `task.test.key`, so that a recurring task is predicted once."""
    test_sets = {task.test.key: task.test for task in tasks}
    return {key: function(test) for key, test in test_sets.items()}


def _get_path(source: ImageSource) -> str | None:
    source = get_original_source(source)
    return _escape_surrogates(str(source)) if isinstance(source, str | Path) else None


def _escape_surrogates(text: str) -> str:
    """Parquet strings are UTF-8, which a file name need not be."""
    return text.encode(errors="backslashreplace").decode()
