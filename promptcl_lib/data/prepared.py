"""Datasets of Parquet files: prepared ones, which have classes.txt, and Hugging Face downloads."""

import io
import re
import unicodedata
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from PIL import Image
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from ..errors import PromptCLError, format_list
from ..storage.disk_cache import get_cache_directory
from ..storage.files import write_atomically, write_text
from ..storage.hashing import hash_file
from .images import Example, ImageSet, build_examples
from .mapped import MappedBytes, write_mapped
from .parquet_file import ROW_GROUP_SIZE, ParquetColumns, find_columns, read_column
from .parquet_layout import check_shards, is_hub_subdirectory, list_parquet_files
from .pixels import (
    ImageSource,
    ImageSummary,
    ScaledImage,
    encode_png,
    get_original_source,
    open_image,
    show_progress,
    summarise_image,
)
from .summaries import get_or_compute_summaries

IN_MEMORY_BYTES = 2**28  # a larger split is memory-mapped
HEADER_PATTERN = re.compile(
    r"#.*|0|(class(es)?|labels?|categor(y|ies))?[ _-]?(names?|labels?)?:?", re.IGNORECASE
)


def is_prepared(directory: Path) -> bool:
    """Return whether `directory` is a Parquet dataset, complete or not. Reading it reports missing files."""
    has_only_class_names = (directory / "classes.txt").is_file() and not any(directory.glob("[!.]*/"))
    return has_only_class_names or bool(list_parquet_files(directory)["train"])


class ParquetSource:
    """The `DatasetSource` of the Parquet files in the directory `path`.

    With classes.txt, that file names the labels, every row has one, and both splits are required. Without
    it, the files' metadata names the labels, and rows without one are skipped.
    """

    def __init__(self, path: Path, label_column: str | None = None) -> None:
        self.path = path
        self.name = path.absolute().parent.name if is_hub_subdirectory(path) else path.name
        self.location = str(path)
        self.notes: list[str] = []
        self._label_column = label_column
        self._has_class_file = (path / "classes.txt").exists()
        self._columns: dict[Path, ParquetColumns] = {}
        paths = list_parquet_files(path)
        if label_column and paths["train"] and self._get_columns(paths["train"][0]).class_names:
            self._has_class_file = False  # classes.txt may describe another column
        test_paths = next((paths[kind] for kind in ("test", "val") if self._is_labelled(paths[kind])), [])
        self._paths = {"train": paths["train"], "test": test_paths}
        used_paths = {*paths["train"], *test_paths}
        if skipped_paths := [p for kind in (None, "test", "val") for p in paths[kind] if p not in used_paths]:
            names = [str(skipped.relative_to(path)) for skipped in skipped_paths]
            reason = "unlabelled, or " if paths["test"] and test_paths != paths["test"] else ""
            self.notes.append(
                f"Skipped in {path}, as {reason}not the training or test split:{format_list(names, 5)}"
            )
        if not self._has_class_file:
            check_shards(sorted(used_paths))
            columns = self._get_columns(paths["train"][0])
            if columns.other_labels and not label_column:
                self.notes.append(
                    f"The labels of {path} are its column {columns.label}. "
                    f"The setting label_column selects another: {', '.join(columns.other_labels)}."
                )

    def list_classes(self) -> list[str]:
        """Return the names in classes.txt, where element i names label i, or else the training labels."""
        if self._has_class_file:
            return self._class_names
        return sorted({label for path in self._paths["train"] for label in self._read_labels(path) if label})

    def has_split(self, split: Literal["train", "test"]) -> bool:
        """Return whether `split` has labelled files. With classes.txt, both splits are required."""
        return self._has_class_file or bool(self._paths[split])

    def read_split(self, split: Literal["train", "test"]) -> ImageSet | None:
        """Read the images of `split`, in row order."""
        if not self.has_split(split):
            return None
        use_mapping = sum(path.stat().st_size for path in self._paths[split]) > IN_MEMORY_BYTES
        sources: list[ImageSource] = []
        labels = []
        summaries = []
        unlabelled_count = 0
        for path in self._paths[split]:
            file_labels = self._read_labels(path)
            file_sources = _read_sources(path, self._get_columns(path).image, use_mapping)
            file_summaries = _summarise_rows(path, file_sources)
            rows = [row for row, label in enumerate(file_labels) if label]
            unlabelled_count += len(file_labels) - len(rows)
            sources += [file_sources[row] for row in rows]
            labels += [file_labels[row] for row in rows]
            summaries += [file_summaries[row] for row in rows]
        if unlabelled_count:
            self.notes.append(f"Skipped in {self.path}, as unlabelled: {unlabelled_count:,} {split} images.")
        if not sources:
            raise PromptCLError(f"{self.path} has no {split} images: expected them in {split}.parquet.")
        return ImageSet(build_examples(sources, labels, summaries, self.notes))

    def _get_columns(self, path: Path) -> ParquetColumns:
        if path not in self._columns:
            self._columns[path] = find_columns(path, self._label_column)
        return self._columns[path]

    def _is_labelled(self, paths: list[Path]) -> bool:
        """Hugging Face publishes a withheld test split with the label -1 in every row."""
        return any(self._has_class_file or any(self._read_labels(path)) for path in paths)

    def _read_labels(self, path: Path) -> list[str]:
        """Return the class name of each row, or "" for an unlabelled row."""
        columns = self._get_columns(path)
        labels = list(read_column(path, columns.label))
        if self._has_class_file:
            return _look_up_names(path, labels, self._class_names)
        return columns.name_labels(path, labels)

    @cached_property
    def _class_names(self) -> list[str]:
        path = self.path / "classes.txt"
        try:
            text = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise PromptCLError(f"Cannot read {path} (UTF-8 text, one class name a line): {error}") from None
        lines = [line.strip() for line in text.rstrip().split("\n")]
        start = self._count_header_lines(lines)
        names = lines[start:]
        if "" in names:
            raise PromptCLError(
                f"Line {lines.index('', start) + 1} of {path} is empty: expected a class name."
            )
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise PromptCLError(f"{path} names the class {name!r} {count} times.")
        return names

    def _count_header_lines(self, lines: list[str]) -> int:
        """A header would shift every label, so surplus lines in classes.txt must be accounted for."""
        path = self.path / "classes.txt"
        label_count = 0
        for parquet_path in self._paths["train"] + self._paths["test"]:
            column = self._get_columns(parquet_path).label
            labels = [label for label in read_column(parquet_path, column) if isinstance(label, int)]
            label_count = max(label_count, max(labels, default=-1) + 1)
            if label_count >= len(lines):
                return 0
        if not label_count:
            return 0
        surplus_count = len(lines) - label_count
        is_header = [bool(HEADER_PATTERN.fullmatch(line.strip('"'))) for line in lines]
        is_header[0] &= lines[:2] != ["0", "1"]  # pandas writes "0" above an unnamed column
        if all(is_header[:surplus_count]) or (surplus_count > 1 and is_header[surplus_count - 1]):
            if any(lines[:surplus_count]):
                self.notes.append(f"Skipped the header of {path}:{format_list(lines[:surplus_count], 5)}")
            return surplus_count
        if "" in lines:
            return 0  # the caller reports the empty line
        if surplus_count == 1 or is_header[0]:
            raise PromptCLError(
                f"{path} has {len(lines)} lines, but the labels are 0 to {label_count - 1}. "
                f"If {lines[0]!r} is a header, remove it. Remove any final line whose class has no images."
            )
        self.notes.append(
            f"The last {surplus_count} classes of {path} have no images. Label 0 is read as {lines[0]!r}."
        )
        return 0


def _read_sources(path: Path, column: str, use_mapping: bool) -> list[bytes] | list[MappedBytes]:
    encoded_images = (image or b"" for image in read_column(path, column))
    if not use_mapping:
        return list(encoded_images)
    try:
        return write_mapped(encoded_images)
    except OSError as error:
        raise PromptCLError(
            f"{path} is too large for memory, and {get_cache_directory()} cannot hold a copy: {error}\n"
            "Set PROMPTCL_CACHE to a writable directory with more free space."
        ) from None


def _look_up_names(path: Path, labels: list[Any], class_names: list[str]) -> list[str]:
    for row, label in enumerate(labels):
        if not isinstance(label, int) or not 0 <= label < len(class_names):
            raise PromptCLError(
                f"Row {row} of {path} has label {label!r}; classes.txt has {len(class_names)} lines."
            )
    return [class_names[label] for label in labels]


def _summarise_rows(path: Path, sources: list[bytes] | list[MappedBytes]) -> list[ImageSummary]:
    def summarise_row(row: int) -> ImageSummary:
        if not sources[row]:
            raise PromptCLError(f"Row {row} of {path} has no image bytes. A path alone is not read.")
        try:
            return summarise_image(sources[row])
        except PromptCLError as error:
            raise PromptCLError(f"Row {row} of {path}: {error}") from None

    return get_or_compute_summaries(hash_file(path), lambda: list(map(summarise_row, range(len(sources)))))


def encode_example(example: Example) -> bytes:
    """Return the contents of an image file that decodes to the same 8-bit pixels as `example`."""
    return _encode_source(example.source)


def _encode_source(source: ImageSource) -> bytes:
    if isinstance(source, bytes | MappedBytes):
        return bytes(source)
    if isinstance(source, str | Path):
        return Path(source).read_bytes()
    return encode_png(open_image(source))


def _encode_original(source: ImageSource) -> bytes:
    """Keep all bits of a high-bit-depth image, so that a learner trained on the copy learns its scale."""
    original = get_original_source(source)
    if isinstance(source, ScaledImage) and isinstance(original, Image.Image):
        buffer = io.BytesIO()
        original.save(buffer, "PNG" if original.has_transparency_data else "TIFF", exif=original.getexif())
        return buffer.getvalue()
    return _encode_source(original)


def write_prepared(folder: str | Path, train: ImageSet, test: ImageSet) -> None:
    """Write a dataset in the prepared layout.

    Args:
        folder: The output directory. It is created if necessary, and must not contain a prepared dataset.
        train: The training split.
        test: The test split.
    """
    if not isinstance(folder, str | Path) or not (isinstance(train, ImageSet) and isinstance(test, ImageSet)):
        raise PromptCLError("write_prepared(folder, train, test) takes a path and two ImageSets.")
    directory = Path(folder)
    if is_prepared(directory):
        raise PromptCLError(
            f"{directory} already contains a dataset. Delete it, or choose another directory."
        )
    class_indices = {name: index for index, name in enumerate((train + test).classes)}
    if invalid_names := [name for name in class_indices if name.strip().splitlines() != [name]]:
        raise PromptCLError(
            f"Invalid class name {invalid_names[0]!r}: expected one line without surrounding whitespace."
        )
    schema = pa.schema({"image": pa.struct({"bytes": pa.binary(), "path": pa.string()}), "label": pa.int64()})
    for split, images in (("test", test), ("train", train)):
        with (
            write_atomically(directory / f"{split}.parquet") as temporary_path,
            pq.ParquetWriter(temporary_path, schema) as writer,
        ):
            row_group_starts = range(0, len(images), ROW_GROUP_SIZE)
            for start in show_progress(row_group_starts, f"writing {directory.name}/{split}"):
                rows = [
                    {
                        "image": {"bytes": _encode_original(example.source), "path": example.digest},
                        "label": class_indices[example.label],
                    }
                    for example in images[start : start + ROW_GROUP_SIZE]
                ]
                writer.write_table(pa.Table.from_pylist(rows, schema))
    write_text(directory / "classes.txt", "".join(f"{name}\n" for name in class_indices))
