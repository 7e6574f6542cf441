"""Which Parquet files of a directory belong to which split."""

import re
from collections import defaultdict
from pathlib import Path

from ..errors import PromptCLError
from .split_names import classify_split_names

# A shard's name may end in a hash, as in train-00000-of-00002-8f3a1c.
SHARD_PATTERN = re.compile(r"-(\d+)-of-(\d+).*")
HUB_DIRECTORY_NAMES = ("data", "default", "plain_text")


def list_parquet_files(directory: Path) -> dict[str | None, list[Path]]:
    """Group the files by the split that their names denote, under None if they denote none.

    If `directory` has no Parquet file, the names are those of its subdirectories, as in train/0000.parquet.
    """
    paths_by_kind: dict[str | None, list[Path]] = {"train": [], "test": [], "val": [], None: []}
    names = {path: SHARD_PATTERN.sub("", path.stem) for path in sorted(directory.glob("[!.]*.parquet"))}
    kinds = classify_split_names(list(names.values()))
    for path, name in names.items():
        is_shard = re.match(r"(train|test)-", name)
        paths_by_kind[is_shard[1] if is_shard else kinds.get(name)].append(path)
    if not names:
        subdirectory_names = sorted(child.name for child in directory.glob("[!.]*/"))
        for name, kind in classify_split_names(subdirectory_names).items():
            if not (directory / name / "classes.txt").exists():  # otherwise it is a dataset of its own
                paths_by_kind[kind] += sorted((directory / name).glob("[!.]*.parquet"))
    return paths_by_kind


def is_hub_subdirectory(directory: Path) -> bool:
    """Return whether `directory` holds a Hugging Face repository's files, so that its parent has the name."""
    return (
        directory.name in HUB_DIRECTORY_NAMES
        and not (directory / "classes.txt").exists()
        and bool(list_parquet_files(directory)["train"])
    )


def check_shards(paths: list[Path]) -> None:
    """Raise PromptCLError unless the shards among `paths` are as many as their names state."""
    shards_by_split = defaultdict[Path, list[re.Match[str]]](list)
    for path in paths:
        if match := SHARD_PATTERN.search(path.stem):
            shards_by_split[path.with_name(f"{path.stem[: match.start()]}-*.parquet")].append(match)
    for pattern, shards in shards_by_split.items():
        expected_counts = sorted({int(shard[2]) for shard in shards})
        if expected_counts != [len(shards)] or len({shard[1] for shard in shards}) < len(shards):
            raise PromptCLError(
                f"{pattern} matches {len(shards)} shards, but their names state "
                f"{' and '.join(map(str, expected_counts))}. Complete the download, and remove older shards."
            )
