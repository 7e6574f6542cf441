"""Results in tidy form: one row per sweep, stream, method and seed, as CSV or as a DataFrame."""

import io
from pathlib import Path

lazy import pandas as pd

from ...errors import PromptCLError, suggest_name
from ...storage.result_file import Result
from ..markup import CsvValue, write_csv
from ..result_files import TUNING_SUFFIX
from .hardware import describe_hardware
from .names import METRICS, format_value
from .studies import Study, load_studies
from .tables import describe_code

SEED_CSV_SUFFIX = "-seeds.csv"
LEADING_COLUMNS = ["sweep", "stream", "method", "seed", *METRICS]
TRAILING_COLUMNS = ["run_id", "data_hash", "code", "hardware"]
type Row = dict[str, CsvValue]


def load_seed_table(source: Study | str | Path, sweep: str | None = None) -> pd.DataFrame:
    """Return one row per finished run, with its labels, metrics and settings, as in NAME-seeds.csv.

    Args:
        source: A directory of results, or one item of `load_studies()`.
        sweep: The name of one study there, such as "my-quick". Default: all, except tuning trials.
    """
    studies = [source] if isinstance(source, Study) else load_studies(source)
    names = [study.name for study in studies]
    if sweep is None:
        studies = [study for study in studies if not study.name.endswith(TUNING_SUFFIX)] or studies
    elif sweep in names:
        studies = [studies[names.index(sweep)]]
    else:
        raise PromptCLError(f"There is no sweep {sweep!r}. {suggest_name(sweep, names)}")
    rows = [row for study in studies for row in _build_rows(study)]
    table = pd.DataFrame(rows, columns=_list_columns(rows)).astype(dict.fromkeys(METRICS, float))
    return table.copy()  # astype leaves one block per column, and pandas warns when that exceeds 100


def format_seed_csv(study: Study) -> str:
    """Return the rows of `load_seed_table(study)` as CSV."""
    rows = _build_rows(study)
    columns = _list_columns(rows)
    file = io.StringIO()
    write_csv(file, [columns, *([row.get(column) for column in columns] for row in rows)])
    return file.getvalue()


def _build_rows(study: Study) -> list[Row]:
    return [
        {"sweep": study.name, "stream": cell.column, "method": cell.row} | _describe_result(result)
        for cell in study.cells
        for result in cell.results
    ]


def _describe_result(result: Result) -> Row:
    settings = dict(result["settings"])
    row: Row = {"seed": settings.pop("seed")}
    row |= {name: metric.read(result) for name, metric in METRICS.items()}
    for name, value in settings.items():
        column = f"setting_{name}" if name in LEADING_COLUMNS or name in TRAILING_COLUMNS else name
        row[column] = format_value(value) if isinstance(value, list | tuple | dict) else value
    row |= {name: result["provenance"].get(name) for name in ("run_id", "data_hash")}
    return row | {"code": describe_code([result]), "hardware": describe_hardware([result])}


def _list_columns(rows: list[Row]) -> list[str]:
    names = dict.fromkeys([*LEADING_COLUMNS, *(name for row in rows for name in row)])
    return [*(name for name in names if name not in TRAILING_COLUMNS), *TRAILING_COLUMNS]
