"""Resolving PATH[:METHOD], or a list of paths or results, to the runs of one method."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import PromptCLError, format_list, suggest_name
from ...storage.result_file import REQUIRED_FIELDS, Result
from ..figures.studies import Cell, Study, build_studies, label_results
from ..result_files import find_manifests, find_results

type Runs = str | Path | list[Path] | list[Result]


class StudyRow(NamedTuple):
    """The finished cells of one row of a study."""

    study_name: str
    label: str
    cells: list[Cell]

    @property
    def qualified_label(self) -> str:
        return f"{self.study_name}/{self.label}"

    @property
    def result_ids(self) -> set[int]:
        return {id(result) for cell in self.cells for result in cell.results}

    def describe(self) -> str:
        streams = ", ".join(f"{cell.column} (seeds: {len(cell.results)})" for cell in self.cells)
        return f"{self.qualified_label}  on {streams}"


def select_row(runs: Runs, stream: str | None) -> StudyRow:
    """Return the one row that `runs` selects, with only the column `stream` unless that is None."""
    method = None
    if isinstance(runs, list):
        description = "The list of runs"
        studies = _load_list(runs)
    else:
        description = str(runs)
        paths, method = _parse_selector(description)
        studies = _load_paths(paths)
    rows = _list_rows(studies)
    if not rows:
        raise PromptCLError(f"{description} holds no finished run.")
    if method is not None:
        rows = _filter_by_method(rows, method, description)
    if stream is not None:
        rows = _filter_by_stream(rows, stream, description)
    rows = _remove_subsets(rows)
    if len(rows) > 1:
        raise PromptCLError(
            f"{description} is ambiguous. Write PATH:METHOD, where METHOD is one of these:"
            f"{format_list([row.describe() for row in rows])}"
        )
    return rows[0]


def partition_paths(arguments: Sequence[str]) -> list[list[Path]]:
    """Divide the paths that a shell expanded from two patterns into two lists, in order of appearance."""
    results: dict[Path, Result] = {}
    for argument in arguments:
        results |= find_results(_check_exists(Path(argument).expanduser()))
    results = _prefer_test_split(results)
    cell_labels = label_results(list(results.values()))
    has_two_rows = len({row for row, _ in cell_labels}) == 2
    paths_by_label: dict[str, list[Path]] = {}
    for path, (row, column) in zip(results, cell_labels, strict=True):
        paths_by_label.setdefault(row if has_two_rows else f"{row} on {column}", []).append(path)
    if len(paths_by_label) != 2:
        raise PromptCLError(
            f"The {len(arguments)} paths must hold two sets of runs, but they hold {len(paths_by_label)}. "
            f"Narrow the patterns, or quote each one:{format_list(list(paths_by_label))}"
        )
    return list(paths_by_label.values())


def _parse_selector(selector: str) -> tuple[list[Path], str | None]:
    """Split `selector` into existing paths and a method. Both a path and a label can contain colons."""
    if paths := _expand_pattern(selector):
        return paths, None
    for index in (index for index, character in enumerate(selector) if character == ":"):
        if paths := _expand_pattern(selector[:index]):
            return paths, selector[index + 1 :]
    raise PromptCLError(
        f"No file or directory matches {selector!r}. Give a path or a pattern, optionally followed by "
        ":METHOD, as in runs:lda."
    )


def _expand_pattern(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if pattern and path.exists():
        return [path]
    return sorted(map(Path, glob.glob(str(path), recursive=True))) if pattern else []  # noqa: PTH207


def _check_exists(path: Path) -> Path:
    if not path.exists():
        raise PromptCLError(f"{path} does not exist.")
    return path


def _load_list(runs: list[Path] | list[Result]) -> list[Study]:
    results = [run for run in runs if isinstance(run, dict)]
    if not results:
        return _load_paths([_check_exists(run.expanduser()) for run in runs if isinstance(run, Path)])
    if not all(result.keys() >= REQUIRED_FIELDS for result in results):
        raise PromptCLError(f"A result must have the fields {', '.join(sorted(REQUIRED_FIELDS))}.")
    return build_studies(results, {})


def _load_paths(paths: Sequence[Path]) -> list[Study]:
    results = find_results(*paths)
    manifests = find_manifests(*paths)
    return build_studies(list((results if manifests else _prefer_test_split(results)).values()), manifests)


def _prefer_test_split(results: dict[Path, Result]) -> dict[Path, Result]:
    """Return the `results` on test images, if there are any. A method's pattern also matches its trials."""
    return {path: r for path, r in results.items() if r["settings"]["eval_split"] == "test"} or results


def _list_rows(studies: Sequence[Study]) -> list[StudyRow]:
    return [
        StudyRow(study.name, label, cells)
        for study in studies
        for label in study.rows
        if (cells := [cell for cell in study.cells if cell.row == label and cell.results])
    ]


def _filter_by_method(rows: list[StudyRow], method: str, description: str) -> list[StudyRow]:
    """Return the `rows` with the label `method` or, if there are none, those of the method of that name."""
    matches = [row for row in rows if method in (row.label, row.qualified_label)]
    matches = matches or [row for row in rows if row.cells[0].method == method]
    if not matches:
        labels = {row.qualified_label if "/" in method else row.label for row in rows}
        raise PromptCLError(f"{description} matches no finished run. {suggest_name(method, labels)}")
    return matches


def _filter_by_stream(rows: list[StudyRow], stream: str, description: str) -> list[StudyRow]:
    matches = [row._replace(cells=[cell]) for row in rows for cell in row.cells if cell.column == stream]
    if not matches:
        columns = {cell.column for row in rows for cell in row.cells}
        raise PromptCLError(f"{description} has no run on {stream!r}. {suggest_name(stream, columns)}")
    return matches


def _remove_subsets(rows: list[StudyRow]) -> list[StudyRow]:
    """Remove each row whose results are all in another, as when two sweeps share runs."""
    kept_rows: list[StudyRow] = []
    for row in sorted(rows, key=lambda row: -len(row.result_ids)):
        if not any(row.result_ids <= kept_row.result_ids for kept_row in kept_rows):
            kept_rows.append(row)
    return kept_rows
