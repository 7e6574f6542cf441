"""The interface of a stored dataset, and the table that selects its reader."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, Protocol

from ..errors import PromptCLError, format_list
from .bit_depth import DARK_WIDTH_RATIO, select_sample_range
from .directories import ClassDirectorySource, unwrap_directory
from .images import ImageSet, apply_sample_ranges, list_sample_ranges
from .manifest import ManifestSource
from .manifest_file import is_manifest
from .prepared import ParquetSource, is_prepared
from .sampling import split_holdout

TEST_FRACTION = 0.2
TEST_SEED = "test"  # constant: with the run's seed, one seed would be tuned on another's test images


class DatasetSource(Protocol):
    """One dataset. Constructing a source decodes no image."""

    name: str  # a short name for messages, such as a directory's
    location: str  # a full one, such as its path
    notes: list[str]  # for the user: what the source skipped or inferred

    def list_classes(self) -> list[str]:
        """Return the class names. A stored dataset does so without decoding an image."""

    def has_split(self, split: Literal["train", "test"]) -> bool:
        """Return whether the dataset defines `split`, without reading it."""

    def read_split(self, split: Literal["train", "test"]) -> ImageSet | None:
        """Return the images of `split`, or None if the dataset does not define it."""


# (predicate, constructor). The first predicate that accepts a path selects its source. A constructor takes
# the path and the setting `label_column`.
DETECTORS: tuple[tuple[Callable[[Path], bool], Callable[[Path, str | None], DatasetSource]], ...] = (
    (is_manifest, ManifestSource),
    (is_prepared, ParquetSource),
    (Path.is_dir, lambda path, _: ClassDirectorySource(path)),
)


def open_source(path: Path, label_column: str | None = None) -> DatasetSource:
    """Return the source of the dataset at `path`, or in the directory that it wraps.

    `label_column` names the labels of a manifest or of Parquet files. Default: None, which infers it.
    """
    if path.is_dir():
        path = unwrap_directory(path)
    for accepts_path, create_source in DETECTORS:
        if accepts_path(path):
            return create_source(path, label_column)
    raise PromptCLError(
        f"{path} is not a dataset: expected class directories, Parquet files or a CSV manifest."
    )


def read_stored_splits(source: DatasetSource, include_test: bool = True) -> tuple[ImageSet, ImageSet]:
    """Return the (train, test) images of `source`. The errors of both splits are reported together.

    `test` is empty if the source has no test split, or if `include_test` (default: True) is False. Its
    high-bit-depth images are given the scale of the training images.
    """
    errors = []

    def read_or_record_error(split: Literal["train", "test"]) -> ImageSet:
        try:
            return source.read_split(split) or ImageSet([])
        except PromptCLError as error:
            errors.append(str(error))
            return ImageSet([])

    train = read_or_record_error("train")
    test = read_or_record_error("test") if include_test else ImageSet([])
    if errors:
        raise PromptCLError("\n".join(dict.fromkeys(errors)))
    train_ranges = list_sample_ranges(train)
    for test_range in list_sample_ranges(test):
        applied_range = select_sample_range(test_range, train_ranges)
        if (
            not applied_range.contains(test_range)
            or test_range.width * DARK_WIDTH_RATIO <= applied_range.width
        ):
            source.notes.append(
                f"The test images of {source.location} have samples from {test_range}, but are scaled like "
                f"its training images, from {applied_range}. They are clipped or nearly black."
            )
    return train, apply_sample_ranges(test, train_ranges)


def read_splits(source: DatasetSource, include_test: bool = True) -> tuple[ImageSet, ImageSet]:
    """Return `read_stored_splits`, or for a source without a test split, the benchmarks' fixed holdout."""
    train, test = read_stored_splits(source, include_test)
    if not source.has_split("test"):
        train, test = split_holdout(train, TEST_FRACTION, TEST_SEED)
        source.notes += describe_holdout(source, train, test)
    return train, test


def describe_holdout(source: DatasetSource, train: ImageSet, test: ImageSet) -> list[str]:
    """Return the notes for a source whose test split was held out from its images."""
    notes = [
        f"{source.location} has no test classes, so {TEST_FRACTION:.0%} of each class is held out, in a "
        f"fixed random split: {len(train):,} training and {len(test):,} test images."
    ]
    if untested_classes := sorted(set(train.classes) - set(test.classes)):
        notes.append(
            f"Learned but not tested, with too few distinct images:{format_list(untested_classes, 5)}"
        )
    return notes
