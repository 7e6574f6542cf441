"""The names of a stream's datasets, which name its tasks and prefix its labels."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..errors import PromptCLError
from .in_memory import InMemorySource
from .parquet_layout import is_hub_subdirectory


def name_datasets(entries: Sequence[Path | InMemorySource]) -> list[str]:
    """Return a distinct name for each of `entries`. Equal names get that of their parent directory too."""
    paths = [_get_name_path(entry) if isinstance(entry, Path) else Path(entry.name) for entry in entries]
    counts = Counter(path.name for path in paths)
    names = [
        unicodedata.normalize(
            "NFC", path.name if counts[path.name] == 1 else f"{path.parent.name}/{path.name}"
        )
        for path in paths
    ]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise PromptCLError(f"The stream has {count} datasets named {name!r}. Give each a distinct name.")
    return names


def _get_name_path(path: Path) -> Path:
    path = Path(os.path.abspath(path))  # noqa: PTH100  (resolve() would rename a symlinked dataset)
    if path.is_file():
        return path.with_suffix("")
    return path.parent if is_hub_subdirectory(path) else path
