"""The tables in a run's directory, as DataFrames: its predictions and its training log."""

import os
from pathlib import Path

lazy import pandas as pd

from ..errors import PromptCLError
from .files import write_atomically
from .log_file import read_log_records
from .result_file import LOG_FILE_NAME, PREDICTIONS_FILE_NAME


def read_training_log(path: str | Path) -> pd.DataFrame:
    """Return one row per optimiser step. `path` is a run's directory, finished or not, or its log file."""
    return pd.DataFrame(read_log_records(_find_file(path, LOG_FILE_NAME)))


def read_predictions(path: str | Path) -> pd.DataFrame:
    """Return one row per test image. `path` is a finished run's directory, or its predictions.parquet."""
    path = _find_file(path, PREDICTIONS_FILE_NAME)
    try:
        return pd.read_parquet(path)
    except (OSError, ValueError) as error:
        raise PromptCLError(f"Cannot read the predictions {path}: {error}") from None


def write_predictions(path: Path, predictions: pd.DataFrame) -> None:
    """Write `predictions` to `path` atomically, as Parquet."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(predictions.to_parquet(index=False))


def _find_file(path: str | Path, file_name: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise PromptCLError(f"Expected the path of a run's directory or of {file_name}, not {path!r}.")
    path = Path(path).expanduser()
    path = path / file_name if path.is_dir() else path
    if not path.is_file():
        raise PromptCLError(
            f"{path} does not exist. A run that is unfinished, or from an earlier release, may not have it."
        )
    return path
