"""CSV, HTML, Markdown and LaTeX output, with users' text escaped."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TextIO

lazy from jinja2 import Environment, PackageLoader, Template

type Rows = Sequence[Sequence[str]]  # the first row is the header
type CellIndices = Collection[tuple[int, int]]  # (row index, column index) in Rows
type CsvValue = str | float | None

LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "–": "--", "\n": " "}
    | {"η": r"$\eta$", "κ": r"$\kappa$", "γ": r"$\gamma$"}
)


def load_template(name: str) -> Template:
    """Load the HTML template `name` of this package, with autoescaping."""
    return Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template(name)


def write_csv(file: TextIO, rows: Iterable[Sequence[CsvValue]]) -> None:
    """Write `rows` to `file`, quoting text and not numbers. Spreadsheet formulas get a leading apostrophe."""
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_escape_formula, row) for row in rows)


def format_cells(
    rows: Rows, escape: Callable[[str], str], bold_cells: CellIndices, bold_template: str
) -> Rows:
    """Apply `escape` to each cell of `rows`, and then `bold_template` to those in `bold_cells`."""
    texts = [[escape(cell) for cell in row] for row in rows]
    for row_index, column_index in bold_cells:
        texts[row_index][column_index] = bold_template.format(texts[row_index][column_index])
    return texts


def format_markdown_table(rows: Rows, caption: str, bold_cells: CellIndices = ()) -> str:
    """Return `rows` as a Markdown table, followed by `caption` as a paragraph."""
    texts = format_cells(rows, _escape_markdown, bold_cells, "**{}**")
    header, *body = (f"| {' | '.join(row)} |" for row in texts)
    separator = "| --- " * len(rows[0]) + "|"
    return "\n".join([header, separator, *body, "", _escape_markdown(caption), ""])


def format_latex_table(rows: Rows, caption: str, text_columns: int = 1, bold_cells: CellIndices = ()) -> str:
    """Return `rows` as a booktabs `tabular`, with `caption` as a comment and `text_columns` left-aligned."""
    texts = format_cells(rows, lambda cell: cell.translate(LATEX_ESCAPES), bold_cells, r"\textbf{{{}}}")
    header, *body = (" & ".join(row) + r" \\" for row in texts)
    alignment = ("l" * text_columns).ljust(len(rows[0]), "r")
    preamble = [f"% {' '.join(caption.split())}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    return "\n".join([*preamble, header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _escape_formula(cell: CsvValue) -> CsvValue:
    is_formula = isinstance(cell, str) and re.match(r"'*\s*[=+\-@]", cell) and not re.fullmatch(r"-\d+", cell)
    return f"'{cell}" if is_formula else cell


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))
