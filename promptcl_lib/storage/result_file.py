"""Reading and writing result.json, and the names of the other files in a run's directory."""

import json
from pathlib import Path
from typing import Any

from ..errors import PromptCLError
from .files import write_text

RESULT_FORMAT = 1
RESULT_FILE_NAME = "result.json"
LEARNER_FILE_NAME = "learner.safetensors"
UNFINISHED_FILE_NAME = "unfinished.safetensors"  # the learner and the accuracies after the latest task
LOG_FILE_NAME = "training_log.jsonl"
PREDICTIONS_FILE_NAME = "predictions.parquet"
REQUIRED_FIELDS = {"settings", "provenance", "accuracy_matrix"}
type Result = dict[str, Any]


def read_result(path: str | Path) -> Result:
    """Read the result file `path`, or result.json if `path` is a run's directory."""
    path = Path(path) / RESULT_FILE_NAME if Path(path).is_dir() else Path(path)
    try:
        result = json.loads(path.read_bytes())
        is_newer_format = result["format"] > RESULT_FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PromptCLError(f"Cannot read the result {path}: {error!r}") from None
    if is_newer_format:
        raise PromptCLError(f"{path} has format {result['format']}, which needs a newer promptcl.")
    if missing_fields := sorted(REQUIRED_FIELDS - result.keys()):
        raise PromptCLError(f"{path} is not a result of promptcl: it lacks {', '.join(missing_fields)}.")
    return result


def write_result(path: Path, result: Result) -> None:
    """Write `result` to `path` atomically, as JSON."""
    write_text(path, json.dumps(result, indent=1, allow_nan=False) + "\n")
