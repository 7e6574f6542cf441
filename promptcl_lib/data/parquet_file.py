"""The image and label columns of one Parquet file, and the class names in its Hugging Face metadata."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from ..errors import PromptCLError, suggest_name

ROW_GROUP_SIZE = 256
IMAGE_COLUMNS = ("image", "img")  # in order of preference
LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "category", "target")
LFS_POINTER_PREFIX = b"version https://git-lfs"


class ParquetColumns(NamedTuple):
    image: str  # the column of encoded images, such as "image.bytes"
    label: str
    class_names: list[str] | None  # those of the label column, if it is a ClassLabel
    other_labels: list[str]  # the other ClassLabel columns
    has_features: bool  # whether the file has Hugging Face metadata

    def name_labels(self, path: Path, labels: list[Any]) -> list[str]:
        """Return the class name of each of `labels`, the values in `path`. It is "" for a missing label."""
        names_by_label = {}
        for row, label in enumerate(labels):
            if not isinstance(label, str | int | None):
                raise PromptCLError(
                    f"Row {row} of {path} has {self.label}={label!r}: expected one integer or string."
                )
            if label not in names_by_label:
                names_by_label[label] = unicodedata.normalize("NFC", self._get_name(path, row, label)).strip()
        return [names_by_label[label] for label in labels]

    def _get_name(self, path: Path, row: int, label: str | int | None) -> str:
        if label is None or isinstance(label, str):
            return label or ""
        if not self.has_features:
            raise PromptCLError(
                f"{path} has integer labels, but no class names in its metadata. "
                "Add classes.txt beside it, with one class name a line."
            )
        if self.class_names is None:
            return str(label)
        if label >= len(self.class_names):
            raise PromptCLError(
                f"Row {row} of {path} has label {label}; its metadata names {len(self.class_names)} classes."
            )
        return self.class_names[label] if label >= 0 else ""


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, KeyError) as error:
        if path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(LFS_POINTER_PREFIX):
            raise PromptCLError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.") from None
        raise PromptCLError(f"Cannot read {path} (Parquet with image and label columns): {error}") from None


def read_column(path: Path, column: str) -> Iterator[Any]:
    """Yield the values of `column`, which may be a field of a struct, as in "image.bytes"."""
    with _open_parquet(path) as file:
        for batch in file.iter_batches(ROW_GROUP_SIZE, columns=[column], use_threads=False):
            table = pa.Table.from_batches([batch])
            yield from (table if column in table.column_names else table.flatten())[column].to_pylist()


def find_columns(path: Path, label_column: str | None) -> ParquetColumns:
    """Return the columns of `path`. If `label_column` is None, it is inferred from names and metadata."""
    with _open_parquet(path) as file:
        schema = file.schema_arrow
    class_names = _read_class_names(path, schema)
    image_columns = {field.name: column for field in schema if (column := _get_bytes_column(field))}
    image = _select_column(list(image_columns), IMAGE_COLUMNS) or _get_only_item(list(image_columns))
    if image is None:
        raise PromptCLError(
            f"{path} needs a column `image`, or exactly one other column of encoded images. "
            f"Its columns are: {', '.join(schema.names)}."
        )
    if label_column and label_column not in schema.names:
        raise PromptCLError(
            f"{path} has no column {label_column!r}. {suggest_name(label_column, schema.names)}"
        )
    class_columns = [name for name in class_names or {} if name in schema.names]
    label = (
        label_column
        or _select_column(schema.names, LABEL_COLUMNS[:1])
        or _select_column(class_columns, LABEL_COLUMNS)
        or _select_column(schema.names, LABEL_COLUMNS)
        or _get_only_item(class_columns)
    )
    if label is None:
        candidates = class_columns or [name for name in schema.names if name != image]
        raise PromptCLError(
            f"{path} has no column `label`. Set label_column to one of: {', '.join(candidates)}."
            if candidates
            else f"{path} has no labels: its only column is {image}."
        )
    names = (class_names or {}).get(label)
    if names and (repeated := [name for name, count in Counter(names).items() if count > 1]):
        raise PromptCLError(f"The metadata of {path} names the class {repeated[0]!r} more than once.")
    other_labels = [name for name in class_columns if name != label]
    return ParquetColumns(image_columns[image], label, names, other_labels, class_names is not None)


def _select_column(names: list[str], preferred_names: tuple[str, ...]) -> str | None:
    names_by_lowercase = {name.lower(): name for name in sorted(names)}  # a lowercase name wins
    return next((names_by_lowercase[name] for name in preferred_names if name in names_by_lowercase), None)


def _get_only_item(names: list[str]) -> str | None:
    return names[0] if len(names) == 1 else None


def _get_bytes_column(field: pa.Field) -> str | None:
    if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
        return f"{field.name}.bytes"
    return field.name if pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type) else None


def _read_class_names(path: Path, schema: pa.Schema) -> dict[str, list[str]] | None:
    """Return the names of each ClassLabel column, or None if `schema` has no Hugging Face metadata."""
    if not (metadata := (schema.metadata or {}).get(b"huggingface")):
        return None
    try:
        features = json.loads(metadata).get("info", {}).get("features") or {}
        return {
            column: [str(name) for name in feature["names"]]
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names")
        }
    except (ValueError, AttributeError, TypeError) as error:
        raise PromptCLError(f"The Hugging Face metadata of {path} is malformed: {error}") from None
