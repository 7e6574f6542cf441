"""Tables of the records other than runs in the shipped results directory, such as tuning and speed."""

import json
from collections import Counter
from typing import Any

from ..shipped import RESULTS
from .hardware import correct_thread_count
from .names import format_label
from .significance import compare_paired_values
from .speed_tables import build_speed_tables
from .studies import estimate_mean, format_mean
from .tables import Table


def record_tables() -> dict[str, Table]:
    """Return the tables of the shipped records other than runs, by file stem."""
    return {
        "reruns": _build_rerun_table(_read_record("reruns")),
        "tuning": _build_tuning_table(_read_record("tuning")),
        "calibration": _build_calibration_table(_read_record("calibration")),
        "grouping-orders": _build_grouping_table(_read_record("grouping_orders")["rows"]),
        "order-accuracy": _build_order_table(_read_record("order_accuracy"), "last_accuracy"),
        "spare-prompts-last": _build_order_table(_read_record("spare_prompts"), "last_accuracy"),
        "spare-prompts-within": _build_order_table(_read_record("spare_prompts"), "within_source_accuracy"),
        "generator": _build_generator_table(_read_record("generator")),
        **build_speed_tables(_read_record("speed"), _read_record("speed-avx512")),
    }


def select_best_trials(trials: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return each method's most accurate trial. Of two `trials` that tie to one decimal, the later wins."""
    return {trial["method"]: trial for trial in sorted(trials, key=lambda trial: round(trial["accuracy"], 1))}


def _read_record(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_bytes())


def _build_rerun_table(reruns: list[dict[str, Any]]) -> Table:
    def format_run(last_accuracy: float, hardware: str, precision: str) -> str:
        hardware = correct_thread_count(hardware).removeprefix("x86_64 CPU, ")
        return f"{last_accuracy:.2f} ({hardware}, {precision})"

    rows = [
        [rerun["stream"], rerun["method"], format_run(**rerun["first"]), format_run(**rerun["again"])]
        for rerun in reruns
    ]
    caption = "Last accuracy (%) of experiments that were run twice, with the hardware in brackets."
    return Table([["stream", "method", "first", "again"], *rows], caption, 2)


def _build_tuning_table(trials: list[dict[str, Any]]) -> Table:
    counts = Counter(trial["method"] for trial in trials)
    rows = [
        [method, format_label("", best["settings"]).strip(), str(counts[method]), f"{best['accuracy']:.1f}"]
        for method, best in sorted(select_best_trials(trials).items())
    ]
    caption = "Each method's best trial on validation images. Of two that tie, the later."
    return Table([["method", "settings", "trials", "accuracy (%)"], *rows], caption, 2)


def _build_calibration_table(measurements: dict[str, dict[str, Any]]) -> Table:
    headings = {
        "accuracy": "accuracy (%)",
        "softmax_error": "error of the plain softmax",
        "calibrated_error": "error of predict_proba",
    }
    rows = [[method, *(f"{values[key]:.1f}" for key in headings)] for method, values in measurements.items()]
    caption = "Calibration error in points, on the test images of cifar100 with max_train=400."
    return Table([["method", *headings.values()], *sorted(rows)], caption, 1)


def _format_estimate(orders: list[dict[str, float]], name: str) -> str:
    return format_mean(name, *estimate_mean([order[name] for order in orders]))


def _build_grouping_table(measurements: list[dict[str, Any]]) -> Table:
    names = ["group_count", "ari", "nmi"]
    rows = [
        [str(row["radius"]), row["method"], *(_format_estimate(row["orders"], name) for name in names)]
        for row in measurements
    ]
    caption = "AdaPromptCL's groups for one run's task vectors: mean ± standard error over task orders."
    return Table([["radius", "method", "groups", "ARI", "NMI"], *rows], caption, 2)


def _build_order_table(measurements: dict[str, dict[str, Any]], metric: str) -> Table:
    headings = {"last_accuracy": "last accuracy (%)", "within_source_accuracy": "within a data set (%)"}
    seeds = sorted(map(int, set.intersection(*map(set, measurements.values()))))
    accuracies = {name: [runs[str(seed)][metric] for seed in seeds] for name, runs in measurements.items()}
    rows = []
    for name in accuracies:
        test = compare_paired_values(seeds, accuracies[name], accuracies["No Refine"])
        comparison = ["–"] * 3
        if name != "No Refine" and test.interval:
            interval = "{:+z.1f} to {:+z.1f}".format(*test.interval)
            comparison = [f"{test.difference:+z.1f}", interval, f"{test.p_value:.2g}"]
        rows.append([name, format_mean("last_accuracy", *estimate_mean(accuracies[name])), *comparison])
    caption = f"Ten visits in {len(seeds)} task orders: mean ± standard error, and a t-test paired by order."
    return Table([["method", headings[metric], "minus No Refine", "95% interval", "p"], *rows], caption, 1)


def _build_generator_table(measurements: dict[str, dict[str, Any]]) -> Table:
    headings = {"head": "as trained", "refitted_head": "with refitted Gaussians"}
    rows = [
        [name, *(f"{values[key]:.1f}" if key in values else "–" for key in headings)]
        for name, values in measurements.items()
    ]
    caption = "APG without pretraining: accuracy (%) on all validation images after the last task. One seed."
    return Table([["variant", *headings.values()], *rows], caption, 1)
