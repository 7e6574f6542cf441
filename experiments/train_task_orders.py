"""Train AdaPromptCL and its ablations on ten visits to each dataset, in the orders of replay_grouping.py.

    python experiments/train_task_orders.py DATA_DIR ORDER_INDEX...

A warm-up depends only on its task, so it runs once, in the stream's own order, and every run shares it. A run
is evaluated after its last task only. Each measurement is added to results/order_accuracy.json, so the script
resumes.
"""

import json
import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from promptcl_lib import load_stream
from promptcl_lib.data.streams import Stream
from promptcl_lib.evaluation import Evaluator
from promptcl_lib.feed import Feed
from promptcl_lib.methods.adapromptcl import AdaPromptCL
from promptcl_lib.metrics import grouping_quality, last_accuracy
from promptcl_lib.parts.prompts import Pair
from promptcl_lib.storage.result_file import write_result

type Warmup = tuple[np.ndarray, Pair]
type Variant = tuple[type[AdaPromptCL], dict[str, Any]]  # a learner class and its settings

RECORD_PATH = Path(__file__).parents[1] / "results" / "order_accuracy.json"
VARIANTS: dict[str, Variant] = {
    "No Refine": (AdaPromptCL, {"refinement": "none"}),
    "Avg Merge": (AdaPromptCL, {"refinement": "average"}),
    "AdaPromptCL, equal steps": (AdaPromptCL, {"max_epoch_factor": 1}),
    "AdaPromptCL": (AdaPromptCL, {}),
}


def compute_warmups(stream: Stream, **settings: Any) -> list[Warmup]:
    """Return the warm-up of each task of `stream`, as an ordinary run with `settings` computes it."""
    warmups = []

    class WarmupRecorder(AdaPromptCL):
        def fit(self, task: Feed) -> None:
            warmups.append(self.describe(task))

    learner = WarmupRecorder(semantics="warmup", **settings)
    for task in stream:
        learner.learn(task.train)
    return warmups


def measure_within_source_accuracy(learner: AdaPromptCL, stream: Stream) -> float:
    """Return the mean percent accuracy on each source dataset, when only its own classes compete."""
    accuracies = []
    for source, test in {task.source: task.test for task in stream}.items():
        classes = [label for task in stream if task.source == source for label in task.train.classes]
        scores = np.where(np.isin(learner.classes_, classes), learner.decision_function(test), -np.inf)
        accuracies.append(np.mean(np.array(learner.classes_)[scores.argmax(axis=1)] == test.labels))
    return 100 * float(np.mean(accuracies))


def train_in_order(
    stream: Stream,
    warmups: Sequence[Warmup],
    order: Sequence[int],
    learner_class: type[AdaPromptCL] = AdaPromptCL,
    **settings: Any,
) -> dict[str, Any]:
    """Learn the tasks of `stream` with the indices `order`, and return the final accuracy and groups."""

    class WarmupReplayer(learner_class):  # type: ignore[valid-type, misc]
        def describe(self, task: Feed) -> Warmup:
            return warmups[order[self.tasks_seen_]]

    learner = WarmupReplayer(semantics="warmup", **settings)
    for index in order:
        learner.learn(stream[index].train)
    accuracies = Evaluator(stream).evaluate(learner, len(stream) - 1)
    sources = [task.source for task in stream]
    return {
        "last_accuracy": last_accuracy([accuracies]),
        **grouping_quality(learner.grouping.groups, [sources[index] for index in order]),
        "refined_at": learner.diagnostics()["refined_at"],
        "accuracy_by_source": dict(zip(sources, accuracies, strict=True)),
        "within_source_accuracy": measure_within_source_accuracy(learner, stream),
        "hardware": learner.backbone.hardware,
        "precision": learner.backbone.precision,
    }


def record_variants(
    variants: dict[str, Variant], record_path: Path, data_dir: str, *order_indices: str
) -> None:
    """Add the missing measurements to `record_path`, which has them by variant and then by order index."""

    def read_record() -> dict[str, dict[str, Any]]:
        stored = json.loads(record_path.read_bytes()) if record_path.exists() else {}
        return {name: {} for name in variants} | stored

    stream = load_stream("recurring", data_dir=data_dir, repeats=10)
    warmups = None
    for order_index, name in product(map(int, order_indices), variants):
        if str(order_index) not in read_record()[name]:
            warmups = warmups or compute_warmups(stream)
            order = np.random.default_rng(order_index).permutation(len(stream)).tolist()
            learner_class, settings = variants[name]
            measurement = train_in_order(stream, warmups, order, learner_class, **settings)
            record = read_record()  # another process may have added to it
            record[name][str(order_index)] = measurement
            write_result(record_path, record)
        print(order_index, name, read_record()[name][str(order_index)], flush=True)


if __name__ == "__main__":
    record_variants(VARIANTS, RECORD_PATH, *sys.argv[1:])
