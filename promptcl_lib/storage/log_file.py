"""Reading and writing training_log.jsonl, which has one JSON object per optimiser step."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import PromptCLError, WriteError
from .files import write_text

LOSS_TERM_PREFIX = "loss/"
type StepRecord = dict[str, Any]


def read_log_records(path: Path) -> list[StepRecord]:
    """Read the records in `path`. Null becomes NaN, and an unterminated last line is ignored."""
    try:
        lines = path.read_bytes().split(b"\n")[:-1]
    except OSError as error:
        raise PromptCLError(f"Cannot read the training log {path}: {error}") from None
    records = []
    for line_number, line in enumerate(lines, 1):
        try:
            record = {name: math.nan if value is None else value for name, value in json.loads(line).items()}
            records.append(record | {"step": int(record["step"])})
        except ValueError, AttributeError, KeyError, TypeError:
            raise PromptCLError(
                f"Line {line_number} of {path} is not the record of a step. Delete that line, or the file."
            ) from None
    return records


def write_log_records(path: Path, records: Iterable[StepRecord]) -> None:
    """Replace the contents of `path` by `records`, atomically."""
    write_text(path, _format_records(records))


def append_log_records(path: Path, records: Iterable[StepRecord]) -> None:
    """Append `records` to `path`."""
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(_format_records(records))
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error}") from None


def _format_records(records: Iterable[StepRecord]) -> str:
    """JSON has neither NaN nor infinity, so they become null."""
    finite_records = (
        {name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in record.items()}
        for record in records
    )
    return "".join(json.dumps(record) + "\n" for record in finite_records)
