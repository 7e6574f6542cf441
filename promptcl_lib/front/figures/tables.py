"""A study's tables: one per requested metric, a summary of those metrics, and a full table with the costs."""

import html
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import InstanceOf
lazy import pandas as pd

from ...storage.result_file import Result
from ..markup import format_cells, format_latex_table, format_markdown_table, write_csv
from ..validation import validate_arguments
from .hardware import describe_hardware, describe_timing, has_comparable_seconds
from .names import METRICS, get_metric
from .significance import MIN_SEED_COUNT, SIGNIFICANCE_LEVEL, is_significantly_better
from .studies import Cell, Study

FULL_TABLE_METRICS = [
    "last_accuracy",
    "average_accuracy",
    "forgetting",
    "trainable_parameters",
    "state_megabytes",
]
BEST_CRITERION = (
    f"significantly better than every other method on that stream (paired t-test, p < {SIGNIFICANCE_LEVEL})"
)


@dataclass(frozen=True)
class Table:
    """A table of strings, which a notebook displays as HTML.

    Attributes:
        rows: The header, then the body.
        caption: Plain text.
        text_columns: The number of leading columns that are left-aligned. Default: 1.
        best_cells: The (row, column) indices of the cells that are bold, or have * in text. Default: none.
    """

    rows: list[list[str]]
    caption: str
    text_columns: int = 1
    best_cells: frozenset[tuple[int, int]] = frozenset()

    @property
    def markdown(self) -> str:
        """The table and its caption, in Markdown."""
        return format_markdown_table(self.rows, self.caption, self.best_cells)

    @property
    def latex(self) -> str:
        """A `tabular` for the booktabs package, with the caption as a comment."""
        return format_latex_table(self.rows, self.caption, self.text_columns, self.best_cells)

    def _repr_html_(self) -> str:
        header, *body = format_cells(self.rows, html.escape, self.best_cells, "<strong>{}</strong>")
        frame = pd.DataFrame(body, columns=header)
        css_classes = "tex2jax_ignore mathjax_ignore"
        caption = f'<p class="{css_classes}"><small>{html.escape(self.caption)}</small></p>'
        return caption + frame.to_html(index=False, border=0, classes=css_classes, escape=False)

    def __repr__(self) -> str:
        header, *body = format_cells(self.rows, str, self.best_cells, "*{}")
        text = pd.DataFrame(body, columns=header).to_string(index=False)
        return f"{text}\n* {BEST_CRITERION}" if self.best_cells else text


@validate_arguments
def grid_table(study: InstanceOf[Study], metric: str) -> Table:
    """Return a table of mean ± standard error, with one row per method and one column per stream.

    A value is marked as best only if it is significantly better than every other in its column.

    Args:
        study: An item of `load_studies()`.
        metric: A value of a sweep file's `metrics`, such as "last_accuracy".
    """
    shows_seed_counts = _has_unequal_seed_counts(study)

    def format_cell(cell: Cell | None) -> str:
        if not cell:
            return ""
        text = cell.format_estimate(metric)
        has_value = cell.estimate(metric)[0] is not None
        return f"{text} ({_format_seed_count(cell)})" if shows_seed_counts and has_value else text

    cells = {(cell.row, cell.column): cell for cell in study.cells}
    columns = study.columns
    rows = [[row, *(format_cell(cells.get((row, column))) for column in columns)] for row in study.rows]
    heading = METRICS[metric].heading
    if shows_seed_counts:
        heading += ", with the number of seeds in brackets"
    caption = f"{heading[0].upper()}{heading[1:]}. {describe_study(study, [metric])}"
    caption += _describe_marks(study, [metric])
    best_cells = frozenset(
        (1 + study.rows.index(cell.row), 1 + columns.index(cell.column))
        for cell in _find_best_cells(study, metric)
    )
    return Table([["method", *columns], *rows], caption, best_cells=best_cells)


def build_summary_table(study: Study) -> Table:
    """Return a table with one row per cell of `study`, and one column per requested metric."""
    labels = {"stream": [cell.column for cell in study.cells], "method": [cell.row for cell in study.cells]}
    columns = {name: texts for name, texts in labels.items() if len(set(texts)) > 1} or dict(labels)
    text_columns = len(columns)
    if _has_unequal_seed_counts(study):
        columns["seeds"] = [_format_seed_count(cell) for cell in study.cells]
    for metric in study.metrics:
        columns[METRICS[metric].heading] = [cell.format_estimate(metric) for cell in study.cells]
    constant_labels = "".join(f"{texts[0]}. " for name, texts in labels.items() if name not in columns)
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    caption = constant_labels + describe_study(study, study.metrics) + _describe_marks(study, study.metrics)
    header = list(columns)
    return Table([header, *rows], caption, text_columns, _index_best_cells(study, study.metrics, header))


def build_full_table(study: Study) -> Table:
    """Return a table with one row per cell of `study`, with its requested metrics and FULL_TABLE_METRICS.

    It also has `seconds` if all results ran on the same hardware.
    """
    selected_metrics = {*FULL_TABLE_METRICS, *study.metrics}
    if has_comparable_seconds(study.results):
        selected_metrics.add("seconds")
    metrics = [metric for metric in METRICS if metric in selected_metrics]
    header = ["stream", "method", "seeds", *(METRICS[metric].heading for metric in metrics)]
    rows = [
        [cell.column, cell.row, _format_seed_count(cell), *map(cell.format_estimate, metrics)]
        for cell in study.cells
    ]
    caption = describe_study(study, metrics) + _describe_marks(study, metrics)
    if study.results:
        if "seconds" not in metrics:
            caption += " Seconds are only in the CSV, because the processors or thread counts may differ."
        caption += f" Computed by {describe_code(study.results)}."
    return Table([header, *rows], caption, 2, _index_best_cells(study, metrics, header))


def build_tables(study: Study) -> dict[str, Table]:
    """Return every table of `study`, by file stem."""
    tables = {f"{study.name}-{metric}": grid_table(study, metric) for metric in study.metrics}
    return tables | {f"{study.name}-summary": build_summary_table(study), study.name: build_full_table(study)}


def format_csv(study: Study) -> str:
    """Return every metric of `study`, unrounded. A cell without results has 0 seeds and empty values."""
    file = io.StringIO()
    metric_names = [f"{metric}{suffix}" for metric in METRICS for suffix in ("", "_se")]
    header = ["stream", "method", "seeds", "seeds_expected", *metric_names, "code", "hardware"]
    file.write(",".join(header) + "\n")
    for cell in study.cells:
        values = [value for metric in METRICS for value in cell.estimate(metric)]
        provenance = describe_code(cell.results), describe_hardware(cell.results)
        write_csv(
            file, [[cell.column, cell.row, len(cell.results), cell.expected_count, *values, *provenance]]
        )
    return file.getvalue()


def describe_study(study: Study, metrics: Sequence[str]) -> str:
    """Return the caption of `study` for a table or chart of `metrics`, with the hardware for `seconds`."""
    if "seconds" in metrics and study.results:
        return f"{study.caption} {describe_timing(study.results)}"
    return study.caption


def describe_code(results: Sequence[Result]) -> str:
    """Name the version of promptcl and the hashes of the code that computed `results`."""
    hashes_by_version = defaultdict(set)
    for result in results:
        provenance = result["provenance"]
        hashes = filter(None, (provenance["library_hash"], provenance["method_source_hash"]))
        hashes_by_version[provenance["versions"]["promptcl"]].add("+".join(text[:8] for text in hashes))
    return "; ".join(
        f"promptcl {version}, code {', '.join(sorted(hashes))}"
        for version, hashes in hashes_by_version.items()
    )


def _group_ranked_cells(study: Study, metric: str) -> list[list[Cell]]:
    """Return the cells that have `metric`, by column. A column with fewer than two has no best value."""
    if not get_metric(metric).direction:
        return []
    cells = [cell for cell in study.cells if cell.estimate(metric)[0] is not None]
    columns = ([cell for cell in cells if cell.column == column] for column in study.columns)
    return [column_cells for column_cells in columns if len(column_cells) > 1]


def _find_best_cells(study: Study, metric: str) -> list[Cell]:
    """Return each column's cell with the best mean, if it is significantly better than all the others."""
    direction = get_metric(metric).direction
    best_cells = []
    for cells in _group_ranked_cells(study, metric):
        best, *others = sorted(cells, key=lambda cell: -direction * (cell.estimate(metric)[0] or 0))
        if all(is_significantly_better(best.results, other.results, metric) for other in others):
            best_cells.append(best)
    return best_cells


def _index_best_cells(study: Study, metrics: Sequence[str], header: list[str]) -> frozenset[tuple[int, int]]:
    """Return the indices of the best values in a table with one row per cell of `study`."""
    return frozenset(
        (1 + study.cells.index(cell), header.index(METRICS[metric].heading))
        for metric in metrics
        for cell in _find_best_cells(study, metric)
    )


def _describe_marks(study: Study, metrics: Sequence[str]) -> str:
    """Return the sentence to append to the caption of a table of `metrics`, if it compares methods."""
    columns = [cells for metric in metrics for cells in _group_ranked_cells(study, metric)]
    if not columns:
        return ""
    if any(all(len(cell.results) >= MIN_SEED_COUNT for cell in cells) for cells in columns):
        return f" A value is bold only if it is {BEST_CRITERION}."
    return f" Marking a best value needs {MIN_SEED_COUNT} seeds of every method."


def _has_unequal_seed_counts(study: Study) -> bool:
    """Whether the seed counts differ between cells, or from the expected counts."""
    cells = [cell for cell in study.cells if cell.results]
    return len({count for cell in cells for count in (len(cell.results), cell.expected_count)}) > 1


def _format_seed_count(cell: Cell) -> str:
    count = len(cell.results)
    return f"{count} of {cell.expected_count}" if count < cell.expected_count else str(count)
