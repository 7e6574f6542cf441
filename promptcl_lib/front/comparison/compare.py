"""Comparing two sets of runs on each stream that both have."""

import textwrap
from dataclasses import dataclass

from ...errors import PromptCLError
from ..figures.hardware import describe_timing
from ..figures.names import get_metric
from ..figures.significance import (
    MIN_SEED_COUNT,
    SIGNIFICANCE_LEVEL,
    PairedDifference,
    compute_paired_difference,
    describe_setting_differences,
)
from ..figures.studies import Cell, get_conditions
from ..figures.tables import Table
from ..validation import validate_arguments
from .selection import Runs, StudyRow, select_row

RECOMMENDED_SEED_COUNT = 5
MIN_PRINTED_P_VALUE = 0.0001
BACKBONE_SETTINGS = ("backbone", "pretrained", "image_size")


@dataclass(frozen=True)
class Comparison:
    """The paired differences A - B. It prints as `promptcl compare` does.

    Attributes:
        label_a: The label of A in tables.
        label_b: The label of B.
        metric: The name of the metric.
        differences: By the stream's label.
        notes: Sentences on omitted runs, unequal conditions and too few seeds.
    """

    label_a: str
    label_b: str
    metric: str
    differences: dict[str, PairedDifference]
    notes: list[str]

    @property
    def table(self) -> Table:
        """One row per stream, with `.markdown` and `.latex`."""
        metric = get_metric(self.metric)
        confidence = f"{1 - SIGNIFICANCE_LEVEL:.0%}"
        header = ["stream", "seeds", "A", "B", "A - B", f"{confidence} interval", "p", "verdict"]
        rows = [
            [name, *_format_difference(test, metric.digits + 1)] for name, test in self.differences.items()
        ]
        caption = (
            f"A is {self.label_a}, and B is {self.label_b}. Paired t-test over seeds of {metric.heading}."
        )
        return Table([header, *rows], caption)

    def __repr__(self) -> str:
        notes = [textwrap.fill(note, 110, subsequent_indent="  ") for note in self.notes]
        return "\n\n".join(filter(None, [self.table.caption, repr(self.table), "\n".join(notes)]))


@validate_arguments
def compare_runs(
    runs_a: Runs, runs_b: Runs, metric: str = "last_accuracy", stream: str | None = None
) -> Comparison:
    """Test the difference between two sets of runs, paired by seed, as `promptcl compare` does.

    Args:
        runs_a: A directory, result file or glob pattern, optionally followed by `:METHOD`. Or a list of
            paths, or of results.
        runs_b: The same, for the runs that are subtracted.
        metric: A value of a sweep file's `metrics`. Default: "last_accuracy".
        stream: The label of the only stream to compare on. Default: each stream that both have.

    Raises:
        PromptCLError: If a selection is empty or ambiguous, or the runs have different data or seeds.
    """
    get_metric(metric)
    row_a = select_row(runs_a, stream)
    row_b = select_row(runs_b, stream)
    pairs = _pair_cells(row_a, row_b)
    differences = {}
    streams_by_note: dict[str, list[str]] = {}
    for cell_a, cell_b in pairs:
        try:
            test = compute_paired_difference(cell_a.results, cell_b.results, metric)
        except PromptCLError as error:
            raise PromptCLError(f"On {cell_a.column}: {error}" if len(pairs) > 1 else str(error)) from None
        differences[cell_a.column] = test
        pair_notes = [*_describe_seeds(cell_a, cell_b, test), *_describe_conditions(cell_a, cell_b, test)]
        if metric == "seconds":
            results = [*cell_a.results, *cell_b.results]
            pair_notes.append(describe_timing([r for r in results if r["settings"]["seed"] in test.seeds]))
        for note in pair_notes:
            streams_by_note.setdefault(note, []).append(cell_a.column)
    notes = [
        note if len(streams) == len(pairs) else f"On {', '.join(streams)}: {note}"
        for note, streams in streams_by_note.items()
    ]
    for name, row, paired_cells in zip("AB", (row_a, row_b), zip(*pairs, strict=True), strict=True):
        if columns := [cell.column for cell in row.cells if cell not in paired_cells]:
            notes.append(f"Streams that only {name} has are omitted: {', '.join(columns)}.")
    return Comparison(row_a.label, row_b.label, metric, differences, notes)


def _pair_cells(row_a: StudyRow, row_b: StudyRow) -> list[tuple[Cell, Cell]]:
    """Pair the cells of two rows by their streams' labels or, if no label is in both, by their data."""
    candidates = [(cell_a, cell_b) for cell_a in row_a.cells for cell_b in row_b.cells]
    if len(candidates) == 1:
        return candidates
    pairs = [(cell_a, cell_b) for cell_a, cell_b in candidates if cell_a.column == cell_b.column]
    pairs = pairs or [(a, b) for a, b in candidates if _list_data_hashes(a) & _list_data_hashes(b)]
    if not pairs or any(
        len({cell.column for cell in cells}) < len(pairs) for cells in zip(*pairs, strict=True)
    ):
        cause = "cannot be paired one to one" if pairs else "have different data"
        raise PromptCLError(
            f"The streams of A and B {cause}.\n  A is {row_a.describe()}\n  B is {row_b.describe()}"
        )
    return pairs


def _list_data_hashes(cell: Cell) -> set[str]:
    return {result["provenance"]["data_hash"] for result in cell.results}


def _describe_seeds(cell_a: Cell, cell_b: Cell, test: PairedDifference) -> list[str]:
    notes = []
    for name, cell in (("A", cell_a), ("B", cell_b)):
        if seeds := sorted({result["settings"]["seed"] for result in cell.results} - set(test.seeds)):
            notes.append(f"Seeds that only {name} has are omitted: {', '.join(map(str, seeds))}.")
    if test.interval is None:
        notes.append(
            f"Too few seeds for a test: it needs {MIN_SEED_COUNT} that both have, "
            f"and {RECOMMENDED_SEED_COUNT} or more are recommended."
        )
    elif test.interval[0] == test.interval[1]:
        notes.append(
            "The difference is the same for every seed, so the seeds do not measure its uncertainty."
        )
    elif len(test.seeds) < RECOMMENDED_SEED_COUNT:
        notes.append(
            f"With {len(test.seeds)} seeds the test detects only large differences. "
            f"{RECOMMENDED_SEED_COUNT} or more are recommended."
        )
    return notes


def _describe_conditions(cell_a: Cell, cell_b: Cell, test: PairedDifference) -> list[str]:
    """Describe what a comparison of methods should hold equal, and does not."""
    result_a, result_b = (
        next(result for result in cell.results if result["settings"]["seed"] == test.seeds[0])
        for cell in (cell_a, cell_b)
    )
    differences = describe_setting_differences(result_a, result_b, BACKBONE_SETTINGS)
    conditions_a = get_conditions(result_a)
    conditions_b = get_conditions(result_b)
    differences += [
        f"{subject} {conditions_a[name]} in A and {conditions_b[name]} in B"
        for name, subject in (("precision", "precision is"), ("weights", "weights_hash is"))
        if conditions_a[name] != conditions_b[name]
    ]
    return [f"The conditions differ: {'; '.join(differences)}."] if differences else []


def _format_difference(test: PairedDifference, digits: int) -> list[str]:
    means = [f"{mean:z,.{digits}f}" for mean in (test.mean_a, test.mean_b)]
    texts = [str(len(test.seeds)), *means, f"{test.difference:+z,.{digits}f}"]
    if test.interval is None or test.p_value is None:
        return [*texts, "–", "–", "too few seeds"]
    interval = " to ".join(f"{bound:+z,.{digits}f}" for bound in test.interval)
    p_value = f"< {MIN_PRINTED_P_VALUE}" if test.p_value < MIN_PRINTED_P_VALUE else f"{test.p_value:.4f}"
    verdict = "A is higher" if test.difference > 0 else "A is lower"
    return [*texts, interval, p_value, verdict if test.is_significant else "not significant"]
