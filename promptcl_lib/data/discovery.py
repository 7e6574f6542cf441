"""Whether a user's directory is one dataset or contains several."""

from collections import Counter
from pathlib import Path

lazy from natsort import natsorted

from ..errors import PromptCLError, format_list
from .directories import (
    MAX_WRAPPER_DEPTH,
    find_split_directories,
    has_classes,
    has_images,
    list_subdirectories,
    unwrap_directory,
)
from .prepared import is_prepared

IMAGE_DIRECTORY_NAMES = ("images", "image", "imgs", "img")


def is_dataset(directory: Path) -> bool:
    """Return whether `directory`, or the directory that it wraps, is prepared or has splits or classes."""
    directory = unwrap_directory(directory)
    return _declares_splits(directory) or has_classes(directory)


def _declares_splits(directory: Path) -> bool:
    return is_prepared(directory) or bool(find_split_directories(directory))


def _wraps_class_images(directory: Path) -> bool:
    """Return True for a layout such as cat/cat/1.jpg or cat/images/1.jpg."""
    children = list_subdirectories(directory)
    return (
        len(children) == 1
        and children[0].name.lower() in (directory.name.lower(), *IMAGE_DIRECTORY_NAMES)
        and has_images(children[0])
    )


def list_datasets(directory: Path, notes: list[str]) -> list[Path]:
    """Return the dataset that `directory` is, or the datasets that it contains, with task2 before task10.

    Whatever lies between several datasets and is skipped is listed in a message that is appended to `notes`.
    """
    root = unwrap_directory(directory)
    if _declares_splits(root):
        return [root]
    datasets = []
    classes = []
    skipped_paths = []
    for child in natsorted(list_subdirectories(root), key=lambda child: child.name):
        if is_dataset(child) and not _wraps_class_images(child):
            datasets.append(child)
        elif has_images(child) or _wraps_class_images(child):
            classes.append(child)
        else:
            nested_datasets = _list_nested_datasets(child, MAX_WRAPPER_DEPTH)
            datasets += nested_datasets
            if not nested_datasets:
                skipped_paths.append(child)
    if not datasets and not classes:
        raise PromptCLError(
            f"{directory} contains no dataset. It needs a directory of images for each class, as in "
            f"{directory / 'cat' / '1.jpg'}, or Parquet files such as train.parquet. A manifest is named "
            "by its own path. docs/data.md describes the layouts."
        )
    if not datasets:
        return [root]
    if classes and not any(map(is_prepared, datasets)):
        raise PromptCLError(
            f"Does {root} contain classes or datasets? {classes[0].name!r} has images, like a class, and "
            f"{datasets[0].name!r} has directories of images, like a dataset. If all are classes, move them "
            "into a directory named train."
        )
    name, count = Counter(dataset.name for dataset in datasets).most_common(1)[0]
    if count > 1:
        raise PromptCLError(f"{root} contains {count} datasets named {name!r}. Give each a distinct name.")
    names = [path.name for path in skipped_paths + classes]
    if has_images(root):
        names.append("the images beside the datasets")
    if names:
        notes.append(f"Skipped in {root}, as not a dataset:{format_list(names, 5)}")
    return datasets


def _list_nested_datasets(directory: Path, max_depth: int) -> list[Path]:
    """At this depth, only a declared split distinguishes a dataset from a class with subdirectories."""
    if _declares_splits(directory):
        return [directory]
    if has_images(directory):
        raise PromptCLError(
            f"The layout above {directory} is ambiguous: {directory.parent.name!r} may be a dataset or a "
            "class. Move each dataset's classes into a directory named train."
        )
    children = natsorted(list_subdirectories(directory), key=lambda child: child.name) if max_depth else []
    return [dataset for child in children for dataset in _list_nested_datasets(child, max_depth - 1)]
