"""The names of the metrics and charts that a sweep file accepts, and the format of settings in labels."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...errors import PromptCLError, suggest_name
from ...storage.result_file import Result


class Metric(NamedTuple):
    heading: str
    digits: int
    read: Callable[[Result], float | None]
    direction: int = 0  # 1 if higher is better, -1 if lower is, and 0 if tables mark no best value


def _make_metric(heading: str, field: str, digits: int = 1, unit: float = 1, direction: int = 0) -> Metric:
    def read_value(result: Result) -> float | None:
        return None if result.get(field) is None else result[field] / unit

    return Metric(heading, digits, read_value, direction)


def _count_spare_prompts(result: Result) -> float | None:
    prompt_count = result["diagnostics"].get("prompts_stored")
    return prompt_count - result["group_count"] if prompt_count else None


METRICS = {
    "last_accuracy": _make_metric("last accuracy (%)", "last_accuracy", direction=1),
    "pooled_accuracy": _make_metric("pooled accuracy (%)", "pooled_accuracy", direction=1),
    "average_accuracy": _make_metric("average accuracy (%)", "average_accuracy", direction=1),
    "forgetting": _make_metric("forgetting", "forgetting", direction=-1),
    "forgetting_clipped": _make_metric("clipped forgetting", "forgetting_clipped", direction=-1),
    "calibration_error": _make_metric("calibration error", "calibration_error", direction=-1),
    "group_count": _make_metric("groups", "group_count"),
    "ari": _make_metric("ARI", "ari", 2, direction=1),
    "nmi": _make_metric("NMI", "nmi", 2, direction=1),
    "routing_accuracy": _make_metric("routing (%)", "routing_accuracy", direction=1),
    "spare_prompts": Metric("spare prompts", 1, _count_spare_prompts),
    "seconds": _make_metric("seconds", "seconds", 0),
    "trainable_parameters": _make_metric("trainable parameters", "trainable_parameters", 0),
    "state_megabytes": _make_metric("state (MB)", "state_bytes", 1, 1e6),
    "peak_megabytes": _make_metric("peak memory (MB)", "peak_bytes", 0, 1e6),
}
CHARTS = ["bars", "curves", "along", "similarity", "tsne"]


def get_metric(name: str) -> Metric:
    if name not in METRICS:
        raise PromptCLError(f"Unknown metric {name!r}. {suggest_name(name, METRICS)}")
    return METRICS[name]


def format_value(value: Any) -> str:
    """Format a setting's `value` as it is written after `--set NAME=`."""
    if isinstance(value, float):
        return f"{value:.12g}"
    if value is None or isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, separators=(",", ":"), default=str)
    return str(value)


def format_label(name: str, settings: Mapping[str, Any]) -> str:
    """Return `name`, followed by NAME=VALUE for each of `settings`."""
    return " ".join([name, *(f"{setting}={format_value(value)}" for setting, value in settings.items())])
