"""The CPU time that a run spends on its training log, predictions and memory peaks. It prints JSON.

The difference between two runs is smaller than their noise, so each function that records is timed instead.
Usage: python benchmarks/log_cost.py METHOD [NAME=VALUE]...
"""

import json
import pkgutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from time import process_time
from typing import Any
from unittest.mock import patch

import pandas  # noqa: F401  # a run's notebook imports it in any case

from promptcl_lib.experiment import Plan
from promptcl_lib.results import RunFolder

RECORDING_FUNCTIONS = {
    "log": [
        "promptcl_lib.training.step._compute_gradient_norm",
        "promptcl_lib.training.step._measure_step",
        "promptcl_lib.training.loss_terms._record_term",
        "promptcl_lib.training.log.StepRecorder.record_block",
        "promptcl_lib.results.write_log_records",
        "promptcl_lib.storage.output_files._write_record",
        "promptcl_lib.storage.output_files._hash_contents",
        "promptcl_lib.experiment.reset_peak_bytes",
        "promptcl_lib.experiment.measure_peak_bytes",
    ],
    "predictions": [
        "promptcl_lib.evaluation.Evaluator.serialise",
        "promptcl_lib.evaluation.Evaluator.tabulate_predictions",
        "promptcl_lib.learner.Learner.predict_prompt_usage",
        "promptcl_lib.results.write_predictions",
    ],
}
seconds = defaultdict[str, float](float)


def add_timer(function: Callable[..., Any], category: str) -> Callable[..., Any]:
    def call_function(*arguments: Any, **options: Any) -> Any:
        start_time = process_time()
        result = function(*arguments, **options)
        seconds[category] += process_time() - start_time
        return result

    return call_function


def main(method: str, *assignments: str) -> None:
    settings: dict[str, Any] = dict(assignment.split("=", 1) for assignment in assignments)
    experiment = Plan.make(method, **settings).start()
    for category, names in RECORDING_FUNCTIONS.items():
        for name in names:
            patch(name, add_timer(pkgutil.resolve_name(name), category)).start()
    with tempfile.TemporaryDirectory() as directory:
        add_timer(list, "run")(RunFolder(directory).steps(experiment))
    percentages = {f"{name}_percent": 100 * seconds[name] / seconds["run"] for name in RECORDING_FUNCTIONS}
    measurements = {"steps": len(experiment.training_log.records)} | seconds | percentages
    print(json.dumps({name: round(value, 3) for name, value in measurements.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
