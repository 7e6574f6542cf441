"""Parsing a manifest: a CSV file with the columns path and label, and optionally split and task."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import PromptCLError, format_list
from .split_names import SplitKind, parse_split_name

MANIFEST_SUFFIXES = (".csv", ".tsv")
MAX_LINES = 2_000_000
MAX_FILE_BYTES = 2**29
MAX_HEADER_LINE = 20  # a title may precede the header
MAX_ERRORS = 20
DELIMITERS = ",;\t|"
COLUMN_NAMES = {  # after _normalise_heading. The first name of each column takes precedence over the others.
    "path": ("path", "filepath", "imagepath", "imgpath", "filename", "file", "image"),
    "label": ("label", "labels", "class", "classname", "category"),
    "split": ("split",),
    "task": ("task", "taskid"),
}


class Row(NamedTuple):
    line: int
    path: str  # as written, with forward slashes
    label: str
    split: SplitKind | None  # None if the manifest has no splits
    task: str  # "" if the manifest has no tasks


class Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]
    indices: dict[str, int]  # a key of COLUMN_NAMES -> the index of its cell


def is_manifest(path: Path) -> bool:
    """Return whether `path` is a file with a manifest's extension."""
    return path.suffix.lower() in MANIFEST_SUFFIXES and path.is_file()


def has_task_column(path: Path, label_column: str | None) -> bool:
    """Return whether the manifest assigns tasks. Only its first row is parsed: all must agree with it."""
    header = _find_header(path, label_column)
    if (index := header.indices.get("task")) is None:
        return False
    _, cells = next(_iterate_records(path, _iterate_lines(path), header), (0, []))
    return any(cells[index : index + 1])


def read_manifest(path: Path, label_column: str | None, notes: list[str]) -> list[Row]:
    """Return the rows of the manifest `path`, or raise a PromptCLError that names the invalid lines.

    Args:
        path: UTF-8 text with any of `DELIMITERS`.
        label_column: The heading of the labels, or None for one of those in `COLUMN_NAMES`.
        notes: A message about ignored columns is appended to it.
    """
    header = _find_header(path, label_column)
    lines = list(islice(_iterate_lines(path), MAX_LINES + 1))
    if len(lines) > MAX_LINES:
        raise PromptCLError(f"{path} has more than {MAX_LINES:,} lines, which is the limit of a manifest.")
    rows: list[Row] = []
    errors = []
    for line, cells in _iterate_records(path, lines, header):
        try:
            row = _parse_row(line, cells, header)
            _check_optional_cells(row, rows[0] if rows else row)
            rows.append(row)
        except PromptCLError as error:
            errors.append(f"line {line}: {error}")
            if len(errors) == MAX_ERRORS:
                errors.append("Later lines were not checked.")
                break
    if errors:
        raise PromptCLError(f"{path} has invalid rows:{format_list(errors)}")
    if not rows:
        raise PromptCLError(f"{path} has no rows below its header.")
    used_indices = header.indices.values()
    if ignored := [cell for index, cell in enumerate(header.cells) if cell and index not in used_indices]:
        notes.append(f"Ignored columns of {path}: {', '.join(ignored)}.")
    return rows


def _iterate_lines(path: Path) -> Iterator[str]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise PromptCLError(f"{path} is larger than 512 MB, which is the limit of a manifest.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from file
    except UnicodeError as error:
        raise PromptCLError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8". ({error})') from None
    except OSError as error:
        raise PromptCLError(f"Cannot read {path}: {error.strerror}.") from None


def _normalise_heading(text: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", text).casefold())


def _find_header(path: Path, label_column: str | None) -> Header:
    """The header is the first line that has the headings of both required columns, with any delimiter."""
    column_names = COLUMN_NAMES | ({"label": (_normalise_heading(label_column),)} if label_column else {})
    lines = [line[: csv.field_size_limit()] for line in islice(_iterate_lines(path), MAX_HEADER_LINE)]
    for line, text in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            reader = csv.reader([text], delimiter=delimiter, skipinitialspace=True)
            cells = [cell.strip() for cell in next(reader)]
            headings = list(map(_normalise_heading, cells))
            matches = {column: _match_headings(headings, names) for column, names in column_names.items()}
            if not matches["path"] or not matches["label"]:
                continue
            for column, indices in matches.items():
                if len(indices) > 1:
                    raise PromptCLError(
                        f"Line {line} of {path} has several headings for the column {column}: "
                        f"{', '.join(cells[index] for index in indices)}. Name exactly one {column!r}."
                    )
            return Header(
                line, delimiter, cells, {name: found[0] for name, found in matches.items() if found}
            )
    first_line = next((line.strip() for line in lines if line.strip()), "")
    raise PromptCLError(
        f"{path} has no header with the columns path and {label_column or 'label'}. Its first line is "
        f"{first_line[:100]!r}. Add a header, or rename its columns; label_column selects another for labels."
    )


def _match_headings(headings: list[str], names: tuple[str, ...]) -> list[int]:
    names = names[:1] if names[0] in headings else names
    return [index for index, heading in enumerate(headings) if heading in names]


def _iterate_records(path: Path, lines: Iterable[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield (first line number, cells) of each record below `header`, except blank rows and its repeats."""
    reader = csv.reader(islice(lines, header.line, None), delimiter=header.delimiter, skipinitialspace=True)
    line = header.line + 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells) and cells != header.cells:
                if reader.line_num > line - header.line and _has_unclosed_quote(cells, header):
                    raise csv.Error("a quoted cell contains a line break")
                yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise PromptCLError(f"Line {line} of {path} may have an unclosed quote: {error}.") from None


def _has_unclosed_quote(cells: list[str], header: Header) -> bool:
    """An ignored column may have line breaks, but not a line that has as many cells as the header."""
    return any(
        index in header.indices.values() or text.count(header.delimiter) >= len(header.cells) - 1
        for index, cell in enumerate(cells)
        for text in cell.splitlines()[1:]
    )


def _parse_row(line: int, cells: list[str], header: Header) -> Row:
    if any(cells[len(header.cells) :]):
        raise PromptCLError(
            f"{len(cells)} cells, but the header has {len(header.cells)}. "
            f"Quote a cell that contains {header.delimiter!r}."
        )
    values = {column: cells[index] for column, index in header.indices.items() if index < len(cells)}
    for column in ("path", "label"):
        if not values.get(column):
            raise PromptCLError(f"the {column} is empty.")
    return Row(
        line,
        values["path"].replace("\\", "/"),
        unicodedata.normalize("NFC", values["label"]),
        _parse_split(values.get("split", "")),
        _parse_task(values.get("task", "")),
    )


@lru_cache(maxsize=64)
def _parse_split(text: str) -> SplitKind | None:
    kind, qualifiers = parse_split_name(text)
    if text and (kind is None or qualifiers):
        raise PromptCLError(f"the split is {text!r}: expected train, test or val.")
    return kind


@lru_cache(maxsize=2048)
def _parse_task(text: str) -> str:
    """A spreadsheet may format the task 1 as 01, 1.0 or 1.00E+00."""
    if re.fullmatch(r"\d{1,15}([.,]0{1,2})?|\d([.,]\d+)?[eE]\+?0?\d", text):
        return f"{float(text.replace(',', '.')):.15g}"
    return unicodedata.normalize("NFC", text)


def _check_optional_cells(row: Row, first_row: Row) -> None:
    for column, value, first_value in (
        ("split", row.split, first_row.split),
        ("task", row.task, first_row.task),
    ):
        if bool(value) != bool(first_value):
            empty_line, filled_line = (first_row.line, row.line) if value else (row.line, first_row.line)
            raise PromptCLError(f"the {column} is empty on line {empty_line}, but not on line {filled_line}.")
