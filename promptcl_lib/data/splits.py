"""The training and test images of a stream's datasets, and the check that they do not overlap."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..errors import PromptCLError
from .duplicates import MIN_GROUP_LIMIT, group_duplicates
from .images import ImageSet
from .sampling import group_by_class, split_holdout
from .sources import (
    TEST_FRACTION,
    TEST_SEED,
    DatasetSource,
    describe_holdout,
    read_splits,
    read_stored_splits,
)

Groups = Mapping[str, str]  # digest -> group of copies


class Splits(NamedTuple):
    train: ImageSet
    test: ImageSet


class ValidationSplit(NamedTuple):
    """The parameters of a holdout from the training images, which replaces the test split."""

    fraction: float
    seed: int


def load_splits(
    sources: Sequence[DatasetSource], validation: ValidationSplit | None, is_benchmark: bool
) -> list[Splits]:
    """Return the splits of each source, and append what was decided or found to its `notes`.

    Stored splits are not changed. Any other split keeps the copies of an image on one side, in all sources.

    Args:
        sources: The datasets of one stream. Their errors are reported together.
        validation: If given, stored test splits are not read, and `test` is this holdout.
        is_benchmark: Whether the stream is a named one. Its holdouts separate only identical images, so
            that they do not depend on the duplicate detector.
    """
    read = read_splits if is_benchmark else read_stored_splits
    splits = []
    errors = []
    for source in sources:
        try:
            splits.append(Splits(*read(source, include_test=validation is None)))
        except PromptCLError as error:
            errors.append(str(error))
    if errors:
        raise PromptCLError("\n".join(dict.fromkeys(errors)))
    groups = group_duplicates([images for pair in splits for images in pair])
    if not is_benchmark:
        splits = _add_missing_test_splits(sources, splits, groups)
    if validation and is_benchmark:
        splits = [Splits(*split_holdout(pair.train, *validation)) for pair in splits]
    elif validation:
        train_sets = [pair.train for pair in splits]
        holdout_groups = _select_holdout_groups(train_sets, *validation, groups)
        splits = [_partition(images, holdout_groups, groups) for images in train_sets]
    _report_overlap(sources, splits, groups, "Validation" if validation else "Test")
    return splits


def _collect_groups(image_sets: Sequence[ImageSet], groups: Groups) -> set[str]:
    return {groups[example.digest] for images in image_sets for example in images}


def _partition(images: ImageSet, holdout_groups: Collection[str], groups: Groups) -> Splits:
    return Splits(
        ImageSet(example for example in images if groups[example.digest] not in holdout_groups),
        ImageSet(example for example in images if groups[example.digest] in holdout_groups),
    )


def _select_holdout_groups(
    image_sets: Sequence[ImageSet],
    fraction: float,
    seed: object,
    groups: Groups,
    train_groups: Collection[str] = (),
) -> set[str]:
    """Select `fraction` of each class's groups, but none of `train_groups`, and never a whole class."""
    groups_by_class = [
        list(dict.fromkeys(groups[example.digest] for example in examples))
        for images in image_sets
        for examples in group_by_class(images, f"{seed}/held out")
    ]
    reserved_groups = {*train_groups, *(class_groups[-1] for class_groups in groups_by_class)}
    holdout_groups = set[str]()
    for class_groups in groups_by_class:
        undecided_groups = [group for group in class_groups if group not in holdout_groups]
        selected_count = len(class_groups) - len(undecided_groups)  # through copies in earlier classes
        missing_count = max(max(round(fraction * len(class_groups)), 1) - selected_count, 0)
        holdout_groups.update(
            [group for group in undecided_groups if group not in reserved_groups][:missing_count]
        )
        reserved_groups.update(group for group in class_groups if group not in holdout_groups)
    return holdout_groups


def _add_missing_test_splits(
    sources: Sequence[DatasetSource], splits: list[Splits], groups: Groups
) -> list[Splits]:
    unsplit_sets = {
        index: splits[index].train for index, source in enumerate(sources) if not source.has_split("test")
    }
    stored_splits = [pair for index, pair in enumerate(splits) if index not in unsplit_sets]
    train_groups = _collect_groups([pair.train for pair in stored_splits], groups)
    test_groups = _select_holdout_groups(
        list(unsplit_sets.values()), TEST_FRACTION, TEST_SEED, groups, train_groups
    )
    # These come on top of the fraction, so that the selection is the same when test splits are not read.
    test_groups |= _collect_groups([pair.test for pair in stored_splits], groups) - train_groups
    splits = list(splits)
    for index, images in unsplit_sets.items():
        splits[index] = _partition(images, test_groups, groups)
        sources[index].notes += describe_holdout(sources[index], *splits[index])
        sources[index].notes += _describe_groups(sources[index], images, groups)
    return splits


def _describe_groups(source: DatasetSource, images: ImageSet, groups: Groups) -> list[str]:
    notes = []
    if copy_count := len(images) - len(_collect_groups([images], groups)):
        notes.append(
            f"Copies of other images in {source.location}, kept on their side of the split: {copy_count:,}."
        )
    group_sizes = Counter(groups[digest] for digest in {example.digest for example in images})
    if (largest_size := max(group_sizes.values())) >= MIN_GROUP_LIMIT:
        notes.append(
            f"{source.location} has {largest_size:,} or more nearly identical images. If they make up most "
            "of a class, some are on each side of the split, and accuracy is optimistic."
        )
    return notes


def _report_overlap(
    sources: Sequence[DatasetSource], splits: list[Splits], groups: Groups, split_name: str
) -> None:
    train_digests = [{example.digest for example in pair.train} for pair in splits]
    indices_by_group = defaultdict[str, set[int]](set)
    for index, digests in enumerate(train_digests):
        for digest in digests:
            indices_by_group[groups[digest]].add(index)
    for source, pair in zip(sources, splits, strict=True):
        overlap_counts = Counter[int]()
        identical_counts = Counter[int]()
        for example in pair.test:
            for index in indices_by_group.get(groups[example.digest], ()):
                overlap_counts[index] += 1
                identical_counts[index] += int(example.digest in train_digests[index])
        for index, count in sorted(overlap_counts.items()):
            owner = (
                "its training images"
                if sources[index] is source
                else f"the training images of {sources[index].name}"
            )
            source.notes.append(
                f"{split_name} images of {source.name} that (nearly) duplicate {owner}: {count:,} of "
                f"{len(pair.test):,} ({identical_counts[index]:,} identical). The split is left as it is."
            )
