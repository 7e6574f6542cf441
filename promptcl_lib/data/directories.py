"""Datasets with one directory of images per class, with or without split directories above them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from ..errors import PromptCLError, format_list
from .decoding import UNSUPPORTED_SUFFIXES
from .images import ImageSet, build_examples
from .pixels import show_progress
from .split_names import SplitKind, classify_split_names, is_train_name, parse_split_name
from .summaries import UnreadableFilesError, summarise_files

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".jp2"),
    *(".avif", ".heic", ".heif", ".hif", ".pbm", ".pgm", ".ppm"),
} | UNSUPPORTED_SUFFIXES  # so that these are reported as errors, and not skipped
IGNORED_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
MAX_CLASSES = 10_000
MAX_WRAPPER_DEPTH = 8  # bounds the descent through a symlink cycle
SPLIT_LAYOUT_HINT = "Arrange the images as train/CLASS/IMAGE and test/CLASS/IMAGE."


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in IGNORED_NAMES


def _is_image(name: str) -> bool:
    return _is_visible(name) and Path(name).suffix.lower() in IMAGE_SUFFIXES


def _scan_directory(directory: Path) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            yield from (entry for entry in entries if _is_visible(entry.name))
    except OSError as error:
        raise PromptCLError(f"Cannot read the directory {directory}: {error.strerror}.") from None


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the subdirectories that are not hidden, sorted."""
    subdirectories = [directory / entry.name for entry in _scan_directory(directory) if entry.is_dir()]
    if len(subdirectories) > MAX_CLASSES:
        raise PromptCLError(
            f"{directory} has {len(subdirectories):,} directories. The limit is {MAX_CLASSES:,} classes."
        )
    return sorted(subdirectories)


def has_images(directory: Path) -> bool:
    """Return whether an image file is directly in `directory`."""
    return any(_is_image(entry.name) and not entry.is_dir() for entry in _scan_directory(directory))


def has_classes(directory: Path) -> bool:
    """Return whether an image file is directly in a subdirectory of `directory`."""
    return any(map(has_images, list_subdirectories(directory)))


def list_files(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return (image files, other files) at any depth of `directory`. Symlink cycles are skipped."""
    image_paths = []
    other_paths = []
    pending = [directory]
    visited = set()
    while pending:
        current = pending.pop()
        if (resolved := current.resolve()) in visited:
            continue
        visited.add(resolved)
        for entry in _scan_directory(current):
            if entry.is_dir():
                pending.append(current / entry.name)
            elif _is_image(entry.name):
                image_paths.append(current / entry.name)
            else:
                other_paths.append(current / entry.name)
    return sorted(image_paths), sorted(other_paths)


def unwrap_directory(directory: Path, is_content: Callable[[str], bool] = is_train_name) -> Path:
    """Descend through directories that only wrap another, as extracting setA.zip into setA/ creates.

    The descent stops above a directory of images, and above one whose name satisfies `is_content`
    (default: the name of a training split).
    """
    for _ in range(MAX_WRAPPER_DEPTH):
        children = list_subdirectories(directory)
        if len(children) != 1 or has_images(children[0]) or is_content(_get_class_name(children[0])):
            break
        if any(directory.glob("*.parquet")):
            break
        directory = children[0]
    return directory


def find_split_directories(directory: Path) -> dict[Path, SplitKind]:
    """Return the subdirectories that are splits, with their kinds.

    A training split must contain class directories: CIFAR-100 has a class named `train`. Without a training
    split, so must the others: `valid` can be a class.
    """
    children = list_subdirectories(directory)
    kinds = classify_split_names([child.name for child in children])
    splits = {child: kinds[child.name] for child in children if child.name in kinds}
    labelled_splits = {
        child: kind
        for child, kind in splits.items()
        if has_classes(child) or (list_subdirectories(child) and not has_images(child))
    }
    if "train" not in labelled_splits.values():
        return labelled_splits
    return labelled_splits | {child: kind for child, kind in splits.items() if kind != "train"}


def _get_class_name(directory: Path) -> str:
    if any(unicodedata.category(character) == "Cs" for character in directory.name):
        raise PromptCLError(f"The name of {str(directory)!a} is not UTF-8. Rename it.")
    return unicodedata.normalize("NFC", directory.name)  # macOS stores names in NFD


class ClassDirectorySource:
    """The `DatasetSource` of the class directories in `path`. `files[split][label]` lists image paths."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        self.location = str(path)
        self.notes: list[str] = []
        self._skipped_paths: list[Path] = []
        self.files: dict[str, dict[str, list[Path]]] = {"train": {}, "test": {}}
        if splits := find_split_directories(path):
            self._list_splits(splits)
        else:
            self.files["train"] = self._list_class_files(path)
            self._reject_split_names_as_classes()
        if not self.files["train"]:
            raise PromptCLError(f"{path} has no training images in class directories.")
        if self._skipped_paths:
            names = [str(skipped.relative_to(path)) for skipped in sorted(self._skipped_paths)]
            self.notes.append(f"Skipped in {path}, as not a class or an image in one:{format_list(names, 5)}")

    def list_classes(self) -> list[str]:
        """Return the names of the training split's class directories."""
        return list(self.files["train"])

    def has_split(self, split: Literal["train", "test"]) -> bool:
        """Return whether `split` has class directories."""
        return bool(self.files[split])

    def read_split(self, split: Literal["train", "test"]) -> ImageSet | None:
        """Read the images of `split`, or raise an error that names every unreadable file."""
        if not self.has_split(split):
            return None
        sources = []
        labels = []
        summaries = []
        errors: list[str] = []
        for label, paths in show_progress(self.files[split].items(), "reading classes"):
            sources += [path.absolute() for path in paths]
            labels += [label] * len(paths)
            try:
                summaries += summarise_files(paths)
            except UnreadableFilesError as error:
                errors += error.messages.values()
        if errors:
            raise PromptCLError(
                f"{self.path} has unreadable images. Repair or remove them:{format_list(errors)}"
            )
        return ImageSet(build_examples(sources, labels, summaries, self.notes))

    def _list_splits(self, splits: dict[Path, SplitKind]) -> None:
        train_directories = [directory for directory, kind in splits.items() if kind == "train"]
        if len(train_directories) != 1:
            raise PromptCLError(
                f"{self.path} has the split directories {', '.join(sorted(split.name for split in splits))}: "
                f"expected one training split, found {len(train_directories)}. {SPLIT_LAYOUT_HINT} "
                "For several datasets, put each in a directory of its own."
            )
        used_directories = train_directories
        self.files["train"] = self._list_class_files(unwrap_directory(train_directories[0], lambda _: False))
        for directory in sorted(splits, key=lambda split: (splits[split] == "val", len(split.name), split)):
            if splits[directory] == "train":
                continue
            class_parent = unwrap_directory(directory, lambda name: name in self.files["train"])
            if self._is_labelled(class_parent):
                self.files["test"] = self._list_class_files(class_parent)
                used_directories.append(directory)
                break
        entries = [self.path / entry.name for entry in _scan_directory(self.path)]
        self._skipped_paths += [entry for entry in entries if entry not in used_directories]

    def _is_labelled(self, directory: Path) -> bool:
        """A single subdirectory that is not a training class, such as test/images, is unlabelled."""
        children = [
            child for child in list_subdirectories(directory) if has_images(child) or list_files(child)[0]
        ]
        if len(children) == 1:
            return _get_class_name(children[0]).casefold() in map(str.casefold, self.files["train"])
        return bool(children)

    def _reject_split_names_as_classes(self) -> None:
        classes = self.list_classes()
        if len(classes) < 2:
            return
        if len(classify_split_names(classes)) == len(classes):
            raise PromptCLError(
                f"The classes of {self.path} would be {' and '.join(classes)}. {SPLIT_LAYOUT_HINT}"
            )
        for name in classes:
            if name.lower().startswith("test") and parse_split_name(name) == ("test", ()):
                raise PromptCLError(
                    f"{self.path / name} may be a class or unlabelled test images. If it is a class, move "
                    "all classes into a directory named train. Otherwise, move it elsewhere."
                )

    def _list_class_files(self, directory: Path) -> dict[str, list[Path]]:
        entries = _scan_directory(directory)
        self._skipped_paths += [directory / entry.name for entry in entries if not entry.is_dir()]
        paths_by_label = defaultdict[str, list[Path]](list)
        for child in list_subdirectories(directory):
            image_paths, other_paths = list_files(child)
            self._skipped_paths += other_paths if image_paths else [child]
            if image_paths:
                paths_by_label[_get_class_name(child)] += image_paths
        return dict(paths_by_label)
