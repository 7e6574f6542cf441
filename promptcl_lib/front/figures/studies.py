"""A study is a grid of results: one row per method, one column per stream, and one result per seed."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from ...errors import PromptCLError
from ...storage.hashing import compute_fingerprint
from ...storage.result_file import Result
from ..result_files import COLUMN_SETTINGS, MANIFEST_SUFFIX, find_manifests, find_results
from ..stored_settings import SettingsAligner
from ..validation import validate_arguments
from .names import format_label, get_metric


def estimate_mean(values: Sequence[float]) -> tuple[float, float | None]:
    """Return the mean of `values` and its standard error, which is None for one value."""
    return fmean(values), stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


def format_mean(metric: str, mean: float, error: float | None) -> str:
    """Format `mean`, and `error` unless it is None, with the digits of `metric`."""
    digits = get_metric(metric).digits
    text = f"{mean:z,.{digits}f}"
    return text if error is None else f"{text} ± {error:,.{digits}f}"


@dataclass(frozen=True)
class Cell:
    """The results of runs that differ only in their seeds.

    Attributes:
        method: The method's name.
        series: `row` without the settings in `varied`.
        row: The method's label.
        column: The stream's label.
        expected_count: The number of seeds that the sweep requested.
        results: One result per finished seed, sorted by seed.
        varied: The values of the settings that the sweep varies between rows. Default: none.
    """

    method: str
    series: str
    row: str
    column: str
    expected_count: int
    results: list[Result]
    varied: dict[str, Any] = field(default_factory=dict)

    def estimate(self, metric: str) -> tuple[float | None, float | None]:
        """Return the mean of `metric` over seeds, and its standard error.

        The error is None for one seed. Both are None if there is no result, or one lacks the metric.
        """
        values = [value for result in self.results if (value := get_metric(metric).read(result)) is not None]
        if not values or len(values) < len(self.results):
            return None, None
        return estimate_mean(values)

    def format_estimate(self, metric: str, with_error: bool = True) -> str:
        """Format the mean of `metric` and, if `with_error` (the default), its standard error."""
        mean, error = self.estimate(metric)
        if mean is None:
            return "–" if self.results else "missing"
        return format_mean(metric, mean, error if with_error else None)


@dataclass(frozen=True)
class Study:
    """A grid of cells.

    Attributes:
        name: The stem of its files: SWEEP-PROFILE, or "runs" for results outside any sweep.
        title: Its heading.
        metrics: The metrics to tabulate. The first is plotted.
        figures: The kinds of chart to plot.
        cells: One cell per row and column.
    """

    name: str
    title: str
    metrics: list[str]
    figures: list[str]
    cells: list[Cell]

    @property
    def rows(self) -> list[str]:
        """The methods' labels."""
        return list(dict.fromkeys(cell.row for cell in self.cells))

    @property
    def columns(self) -> list[str]:
        """The streams' labels."""
        return list(dict.fromkeys(cell.column for cell in self.cells))

    @property
    def results(self) -> list[Result]:
        """The results of all cells."""
        return [result for cell in self.cells for result in cell.results]

    @property
    def missing(self) -> int:
        """The number of expected runs that have no result."""
        return sum(cell.expected_count - len(cell.results) for cell in self.cells)

    @property
    def caption(self) -> str:
        """The seed count, profile, backbone, precision and split of the results."""
        if not self.results:
            return "No run has finished."

        def format_distinct(template: str) -> str:
            texts = {template.format(**result["settings"] | result["provenance"]) for result in self.results}
            return ", ".join(sorted(texts))

        counts = sorted({len(cell.results) for cell in self.cells} - {0})
        count_range = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
        text = "One seed." if counts == [1] else f"Mean ± standard error over {count_range} seeds."
        text += f" Profile {format_distinct('{profile}')};"
        text += f" {format_distinct('{backbone} at {image_size} px')};"
        text += f" {format_distinct('{precision}')}; {format_distinct('{eval_split}')} images."
        if any("frozen semantics" in result["label"] for result in self.results):
            text += " AdaPromptCL has frozen semantics unless labelled otherwise."
        if self.missing:
            text += f" Missing runs: {self.missing}."
        return text


@validate_arguments
def load_studies(folder: Path | str) -> list[Study]:
    """Return one study per sweep under the directory `folder`, then one of any other results there."""
    root = Path(folder).expanduser()
    results = list(find_results(root).values())
    manifests = find_manifests(root)
    if not results and not manifests:
        raise PromptCLError(f"{root} holds no results." if root.is_dir() else f"{root} is not a directory.")
    return build_studies(results, manifests)


def build_studies(results: Sequence[Result], manifests: Mapping[Path, dict[str, Any]]) -> list[Study]:
    """Return one study per item of `manifests`, then one of any other `results`, which are oldest first."""
    aligner = SettingsAligner(
        [result["settings"] for result in results if not result["provenance"].get("run_id")]
        + [entry["settings"] for m in manifests.values() for entry in m["cells"] if "run_ids" not in entry]
    )
    indices_by_key = defaultdict(list)  # by run ID or, for a result that has none, by settings key
    for index, result in enumerate(results):
        provenance = result["provenance"]
        key = provenance.get("run_id") or aligner.compute_key(
            result["settings"], provenance["method_source_hash"]
        )
        indices_by_key[key].append(index)

    studies: dict[str, Study] = {}
    matched_indices: set[int] = set()
    for path, manifest in manifests.items():
        cells = []
        entries_without_ids = [entry for entry in manifest["cells"] if "run_ids" not in entry]
        matches = iter(_match_by_settings(entries_without_ids, indices_by_key, results, aligner))
        for entry in manifest["cells"]:
            indices = _match_by_run_id(entry, indices_by_key) if "run_ids" in entry else next(matches)
            matched_indices.update(indices)
            cells.append(
                Cell(
                    method=entry["settings"]["method"],
                    expected_count=len(entry["seeds"]),
                    results=_select_last_per_seed([results[index] for index in indices]),
                    **{name: entry[name] for name in ("series", "row", "column", "varied")},
                )
            )
        name = path.name.removesuffix(MANIFEST_SUFFIX)
        if name in studies:
            name += f"-{len(studies)}"
        studies[name] = Study(name, manifest["title"], manifest["metrics"], manifest["figures"], cells)
    if unmatched := [result for index, result in enumerate(results) if index not in matched_indices]:
        title = "Runs outside any sweep" if studies else "All runs"
        studies["runs"] = Study("runs", title, ["last_accuracy"], ["bars", "along"], _build_cells(unmatched))
    return list(studies.values())


def get_conditions(result: Result) -> dict[str, Any]:
    """Return what must be equal in a comparison, besides settings. Older results lack `sets_hash`."""
    provenance = result["provenance"]
    is_pretrained = result["settings"].get("pretrained", True)
    return {
        "data": provenance.get("sets_hash", "")[:8] or None,
        "precision": provenance["precision"],
        "weights": provenance["weights_hash"][:8] if is_pretrained else None,
    }


def _match_by_run_id(entry: dict[str, Any], indices_by_key: dict[str, list[int]]) -> list[int]:
    """Return the indices of the results that have the run IDs of a manifest's `entry`.

    The oldest is last, so that repeating a run does not replace the result that the sweep reported.
    """
    return [index for run_id in entry["run_ids"] for index in reversed(indices_by_key[run_id])]


def _match_by_settings(
    entries: list[dict[str, Any]],
    indices_by_key: dict[str, list[int]],
    results: Sequence[Result],
    aligner: SettingsAligner,
) -> list[list[int]]:
    """Return, for each manifest entry, the indices of the `results` that have its settings.

    Within a column, they must have the data, weights and precision of the newest, which has the last index.
    """
    candidates = []
    for entry in entries:
        settings = entry["settings"]
        keys = [aligner.compute_key(settings | {"seed": s}, entry["source_hash"]) for s in entry["seeds"]]
        candidates.append([index for key in keys for index in indices_by_key[key]])
    columns = [(e["column"], e["settings"]["backbone"], e["settings"]["precision"]) for e in entries]
    pairs = list(zip(columns, candidates, strict=True))
    conditions = {
        index: {name: value for name, value in get_conditions(results[index]).items() if value}
        for indices in candidates
        for index in indices
    }
    newest_conditions: dict[object, dict[str, Any]] = defaultdict(dict)
    for index, column in sorted((index, column) for column, indices in pairs for index in indices):
        newest_conditions[column] |= conditions[index]
    return [
        [index for index in indices if conditions[index].items() <= newest_conditions[column].items()]
        for column, indices in pairs
    ]


def _select_last_per_seed(results: Sequence[Result]) -> list[Result]:
    """Return the last of `results` for each seed, sorted by seed. A repeated run is not another sample."""
    results_by_seed = {result["settings"]["seed"]: result for result in results}
    return [results_by_seed[seed] for seed in sorted(results_by_seed)]


def label_results(results: Sequence[Result]) -> list[tuple[str, str]]:
    """Return a row and a column for each of `results`. Those that differ only in their seeds share both."""
    aligner = SettingsAligner(result["settings"] for result in results)
    row_items = []
    column_items = []
    for result in results:
        source_hash = result["provenance"]["method_source_hash"]
        settings = aligner.align_settings(result["settings"], source_hash)
        row_settings = {name: value for name, value in settings.items() if name not in COLUMN_SETTINGS}
        code_hashes = {
            "code": result["provenance"]["library_hash"][:8],
            "file": source_hash and source_hash[:8],
        }
        row_items.append((result["label"], row_settings | code_hashes))
        column_settings = {name: settings[name] for name in settings.keys() & COLUMN_SETTINGS - {"seed"}}
        column_items.append((settings["stream"], column_settings | get_conditions(result)))
    return list(zip(_format_distinct_labels(row_items), _format_distinct_labels(column_items), strict=True))


def _build_cells(results: Sequence[Result]) -> list[Cell]:
    """Arrange `results` that belong to no sweep in a grid."""
    grid = defaultdict(list)
    methods = {}
    for result, (row, column) in zip(results, label_results(results), strict=True):
        grid[row, column].append(result)
        methods[row] = result["settings"]["method"]
    cells = []
    for column in sorted({column for _, column in grid}):
        for row in sorted(methods):
            selected = _select_last_per_seed(grid[row, column])
            cells.append(Cell(methods[row], row, row, column, len(selected) or 1, selected))
    return cells


def _format_distinct_labels(items: list[tuple[str, dict[str, Any]]]) -> list[str]:
    """Label each (name, settings) pair with the settings whose values differ among pairs of that name."""
    values = defaultdict(set)
    for name, settings in items:
        for setting, value in settings.items():
            values[name, setting].add(compute_fingerprint(value))
    return [
        format_label(name, {key: settings[key] for key in sorted(settings) if len(values[name, key]) > 1})
        for name, settings in items
    ]
