"""Streams: datasets arranged as a sequence of tasks, in an order drawn from the seed."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from ..errors import PromptCLError, format_list
from ..settings import StreamSettings
from ..storage.hashing import compute_fingerprint
from .augment import KNOWN_SETS
from .builtin import builtin_sets
from .catalogue import (
    BRIDGE_CLASSES,
    FAMILIES,
    OVERLAPPING_STREAMS,
    RECURRING_STREAMS,
    VTAB,
    VTAB_FAMILIES,
    StreamDatasets,
    find_datasets,
    is_named_stream,
    join_stream_items,
    resolve_stream_settings,
)
from .class_orders import order_classes
from .dataset_names import name_datasets
from .directories import MAX_CLASSES
from .images import Example, ImageSet
from .in_memory import InMemorySource
from .manifest import ManifestSource
from .sampling import sample, shuffle_by_hash, split_holdout, split_stratified
from .sources import DatasetSource, open_source
from .splits import Splits, ValidationSplit, load_splits


@dataclass(frozen=True)
class Task:
    """One step of a stream."""

    name: str
    source: str  # the dataset's name: the ground truth for grouping metrics, never passed to a learner
    train: ImageSet
    test: ImageSet  # validation images when eval_split is "val"
    contents: str = ""  # for a whole dataset: a hash of its training images


@dataclass(frozen=True)
class Stream:
    """A sequence of tasks. It supports `len`, iteration and indexing."""

    name: str
    tasks: list[Task]
    settings: StreamSettings
    notes: list[str] = field(default_factory=list)  # for the user: what was skipped or inferred
    sets_hash: str = ""  # a hash of the source datasets, independent of the seed
    pretraining_images: ImageSet | None = None  # the training images of the setting `pretraining_stream`

    def __len__(self) -> int:
        return len(self.tasks)

    def __iter__(self) -> Iterator[Task]:
        return iter(self.tasks)

    def __getitem__(self, index: int) -> Task:
        return self.tasks[index]

    @cached_property
    def data_hash(self) -> str:
        """A hash of every task's pixels and labels, in order, and of any pretraining images."""
        image_sets = [split for task in self for split in (task.train, task.test)]
        image_sets += [self.pretraining_images] if self.pretraining_images else []
        return compute_fingerprint([(images.key, images.labels) for images in image_sets])


def load_stream(name: Any = "builtin", *, data_dir: str | Path | None = None, **settings: Any) -> Stream:
    """Load a stream of tasks.

    Args:
        name: A named stream (default: "builtin"), a dataset, or a directory of datasets. A list of datasets,
            or the text "a,b,c", gives one task for each, in order. A dataset is a directory, a CSV manifest,
            a torch Dataset, an ImageSet, a tuple (images, labels), or a dict with "train" and "test" values
            of the last three types.
        data_dir: The directory of the named streams' datasets. Default: $PROMPTCL_DATA, or ./data.
        **settings: Fields of `StreamSettings`, such as `profile`, `seed` and `tasks`.
    """
    stream_settings = resolve_stream_settings(name, settings)
    is_benchmark = is_named_stream(name)
    notes: list[str] = []
    found = find_datasets(name, data_dir, stream_settings, notes)
    datasets = _read_datasets(list(dict.fromkeys(found.entries)), stream_settings, is_benchmark, notes)
    if found.is_explicit:
        uncapped_tasks = _arrange_explicit_tasks(found, datasets, stream_settings)
    else:
        uncapped_tasks = _arrange_tasks(name if is_benchmark else None, datasets, stream_settings)
    if isinstance(stream_settings.class_order, tuple):
        notes += _describe_omitted_classes(datasets[0], stream_settings.class_order)
    uncapped_tasks = uncapped_tasks[: stream_settings.max_tasks]
    tasks = [_sample_task(task, stream_settings, is_benchmark) for task in uncapped_tasks]
    notes += _describe_caps(uncapped_tasks, tasks, is_benchmark)
    sets_hash = compute_fingerprint(sorted(dataset.contents for dataset in datasets))
    if not isinstance(name, str | os.PathLike):
        items = [entry if isinstance(entry, Path) else entry.name for entry in found.entries]
        name = join_stream_items(items) if found.is_explicit else items[0]
    pretraining_images = _load_pretraining_images(stream_settings, data_dir, tasks, notes)
    return Stream(str(name), tasks, stream_settings, notes, sets_hash, pretraining_images)


def _load_pretraining_images(
    settings: StreamSettings, data_dir: str | Path | None, tasks: list[Task], notes: list[str]
) -> ImageSet | None:
    """Return all training images of `settings.pretraining_stream`, none of which may be in `tasks`."""
    if not (name := settings.pretraining_stream):
        return None
    stream = load_stream(name, data_dir=data_dir, seed=settings.seed, max_train=None)
    notes += [f"pretraining_stream: {note}" for note in stream.notes]
    images = ImageSet(example for task in stream for example in task.train)
    task_digests = {example.digest for task in tasks for example in (*task.train, *task.test)}
    if shared_count := sum(example.digest in task_digests for example in images):
        raise PromptCLError(
            f"Bad setting pretraining_stream={name!r}: {shared_count:,} of its {len(images):,} training "
            "images are also in the stream's tasks, which would leak them to the ViT."
        )
    return images


def _describe_omitted_classes(dataset: Task, class_order: tuple[str, ...]) -> list[str]:
    classes = dataset.train.classes
    if omitted_classes := sorted(set(classes) - set(class_order)):
        return [
            f"Left out by class_order: {len(omitted_classes):,} of {len(classes):,} classes:"
            f"{format_list(omitted_classes, 5)}"
        ]
    return []


def _describe_caps(uncapped_tasks: list[Task], tasks: list[Task], is_benchmark: bool) -> list[str]:
    if is_benchmark:
        lost_count = len(_collect_classes(uncapped_tasks) - _collect_classes(tasks))
        return [f"max_train leaves {lost_count:,} classes without a training image."] if lost_count else []
    used_count = _count_images(tasks)
    total_count = _count_images(uncapped_tasks)
    if used_count == total_count:
        return []
    return [f"Left out by max_train and max_test: {total_count - used_count:,} of {total_count:,} images."]


def _collect_classes(tasks: list[Task]) -> set[str]:
    return {label for task in tasks for label in task.train.labels}


def _count_images(tasks: list[Task]) -> int:
    return sum(len(task.train) + len(task.test) for task in tasks)


def _read_datasets(
    entries: Sequence[Path | InMemorySource], settings: StreamSettings, is_benchmark: bool, notes: list[str]
) -> list[Task]:
    """Read each dataset, or each task of a manifest, as one task. Append the sources' notes to `notes`."""
    if not entries:
        return []
    sources: Sequence[DatasetSource] = [
        open_source(entry, settings.label_column) if isinstance(entry, Path) else entry for entry in entries
    ]
    names = name_datasets(entries)
    prefix_labels = len(sources) > 1 and not settings.shared_labels
    manifest = sources[0]
    if isinstance(manifest, ManifestSource) and (sources_by_task := manifest.split_by_task()):
        task_sources = list(sources_by_task.values())
        task_names = [f"{names[0]} {task}" for task in sources_by_task]
        tasks = _read_sources(task_sources, names * len(task_sources), False, settings, is_benchmark)
        notes += manifest.notes + [note for source in task_sources for note in source.notes]
        trained_classes = set[str]()
        errors = []
        for source, task in zip(task_sources, tasks, strict=True):  # a task may test an earlier one's classes
            trained_classes.update(task.train.labels)
            errors += _describe_untrained_classes(source.location, task.test, trained_classes)
        tasks = [replace(task, name=name) for task, name in zip(tasks, task_names, strict=True)]
    else:
        tasks = _read_sources(sources, names, prefix_labels, settings, is_benchmark)
        notes += [note for source in sources for note in source.notes]
        errors = [
            error
            for entry, source, task in zip(entries, sources, tasks, strict=True)
            if not _is_vtab(entry)  # 800 images can miss a class
            for error in _describe_untrained_classes(source.location, task.test, set(task.train.labels))
        ]
    if errors and settings.eval_split == "test":
        raise PromptCLError("\n".join(errors + notes))
    return tasks


def _is_vtab(entry: Path | InMemorySource) -> bool:
    return isinstance(entry, Path) and entry.absolute().parent.name == "vtab" and entry.name in VTAB


def _describe_untrained_classes(location: str, test: ImageSet, trained_classes: set[str]) -> list[str]:
    names = ", ".join(name for name in test.classes if name not in trained_classes)
    return [f"{location} has test classes with no training images: {names}."] if names else []


def _read_sources(
    sources: Sequence[DatasetSource],
    names: list[str],
    prefix_labels: bool,
    settings: StreamSettings,
    is_benchmark: bool,
) -> list[Task]:
    class_names = [name for source in sources for name in source.list_classes()]
    class_count = len(class_names) if prefix_labels else len(set(class_names))
    if class_count > MAX_CLASSES:
        raise PromptCLError(f"The stream has {class_count:,} classes. The limit is {MAX_CLASSES:,}.")
    validation = ValidationSplit(settings.val_share, settings.seed) if settings.eval_split == "val" else None
    datasets = []
    for name, splits in zip(names, load_splits(sources, validation, is_benchmark), strict=True):
        dataset = _build_task(name, splits, prefix_labels, is_benchmark)
        # A validation split is part of the training images that `contents` identifies.
        images = dataset.train + dataset.test if validation else dataset.train
        datasets.append(replace(dataset, contents=images.contents))
    return datasets


def _build_task(name: str, splits: Splits, prefix_labels: bool, is_benchmark: bool) -> Task:
    prefix = f"{name}/" if prefix_labels else ""
    views = KNOWN_SETS.get(name)
    train, test = (
        ImageSet(
            Example(e.source, prefix + e.label, e.digest, views or e.views, e.thumbnail, is_benchmark)
            for e in images
        )
        for images in splits
    )
    return Task(name, name, train, test)


def _arrange_explicit_tasks(
    found: StreamDatasets, datasets: list[Task], settings: StreamSettings
) -> list[Task]:
    """Return a task for each entry, in order. `datasets` has the distinct entries, or a manifest's tasks."""
    if len(found.entries) == 1:
        return datasets
    tasks_by_entry = {
        entry: iter(_repeat_task(dataset, count, settings) if count > 1 else [dataset])
        for (entry, count), dataset in zip(Counter(found.entries).items(), datasets, strict=True)
    }
    return [next(tasks_by_entry[entry]) for entry in found.entries]


def _arrange_tasks(name: str | None, datasets: list[Task], settings: StreamSettings) -> list[Task]:
    """Return the tasks of the named stream `name`, or if that is None of a user's, in order of arrival."""
    if name in BRIDGE_CLASSES:
        dataset = datasets[0] if datasets else _load_builtin_dataset("letters", settings)
        return _build_bridge_tasks(dataset, BRIDGE_CLASSES[name], settings)
    if len(datasets) == 1:
        return _split_by_class(datasets[0], settings, natural_sort=name is None)
    if name == "builtin":
        tasks = _build_builtin_tasks(settings)
    elif name in RECURRING_STREAMS:
        tasks = [task for dataset in datasets for task in _repeat_task(dataset, settings.repeats, settings)]
    elif name in OVERLAPPING_STREAMS:
        families = FAMILIES if name == "overlap" else _sample_vtab_families(settings.seed)
        tasks = [_mix_related_images(dataset, datasets, families, settings) for dataset in datasets]
    else:
        tasks = datasets
    if settings.class_order == "sorted":
        return tasks
    return _renumber_tasks(shuffle_by_hash(tasks, settings.seed, lambda task: task.name))


def _sample_vtab_families(seed: int) -> list[list[str]]:
    """Return VTAB's families, restricted to ten random datasets. The other nine are not mixed."""
    mixed_names = shuffle_by_hash(VTAB, f"{seed}/mixed")[:10]
    return [[name for name in family if name in mixed_names] for family in VTAB_FAMILIES]


def _build_builtin_tasks(settings: StreamSettings) -> list[Task]:
    """Return eight tasks of five domains: one domain recurs with new classes, and two with new images."""
    tasks = []
    for name in builtin_sets():
        dataset = _load_builtin_dataset(name, settings)
        if name == "digits":
            tasks += _split_by_class(dataset, settings.model_copy(update={"tasks": 2}))
        elif name in ("letters", "photos"):
            tasks += _repeat_task(dataset, 2, settings)
        else:
            tasks.append(dataset)
    return tasks


def _load_builtin_dataset(name: str, settings: StreamSettings) -> Task:
    train, test = builtin_sets()[name]
    if settings.eval_split == "val":
        train, test = split_holdout(train, settings.val_share, settings.seed)
    return Task(name, name, _mark_as_benchmark(train), _mark_as_benchmark(test))


def _build_bridge_tasks(
    dataset: Task, class_lists: Sequence[list[str]], settings: StreamSettings
) -> list[Task]:
    """Return a task for each of `class_lists`, then one with all their classes and other training images."""
    all_classes = [name for names in class_lists for name in names]
    if missing_classes := sorted(set(all_classes) - set(dataset.train.classes)):
        raise PromptCLError(
            f"The stream 'bridge' needs classes that the dataset {dataset.name!r} lacks:"
            f"{format_list(missing_classes)}"
        )
    if settings.class_order != "sorted":
        class_lists = shuffle_by_hash(class_lists, settings.seed, lambda names: names[0])
    first_half, second_half = split_stratified(dataset.train, 2, settings.seed)
    contents = [*((first_half, names) for names in class_lists), (second_half, all_classes)]
    return [
        Task(
            f"{dataset.name} {number}",
            dataset.source,
            train.of_classes(names),
            dataset.test.of_classes(names),
        )
        for number, (train, names) in enumerate(contents, 1)
    ]


def _mark_as_benchmark(images: ImageSet) -> ImageSet:
    return ImageSet(replace(example, is_benchmark=True) for example in images)


def _split_by_class(dataset: Task, settings: StreamSettings, natural_sort: bool = False) -> list[Task]:
    """Return tasks with disjoint classes, as `class_order`, `tasks` and `first_task` specify."""
    classes = order_classes(dataset.train.classes, settings.class_order, settings.seed, natural_sort)
    owner = "class_order" if isinstance(settings.class_order, tuple) else dataset.name
    boundaries = [0, *accumulate(_compute_task_sizes(len(classes), settings, owner))]
    task_classes = [classes[start:stop] for start, stop in pairwise(boundaries)]
    train_sets, test_sets = (
        _partition_by_class(images, task_classes) for images in (dataset.train, dataset.test)
    )
    return [
        Task(f"{dataset.name} {number}", dataset.source, train, test)
        for number, (train, test) in enumerate(zip(train_sets, test_sets, strict=True), 1)
    ]


def _compute_task_sizes(class_count: int, settings: StreamSettings, owner: str) -> list[int]:
    """Return each task's class count: as listed, or near-equal after one task of `first_task` classes."""
    if isinstance(settings.tasks, tuple):
        if sum(settings.tasks) != class_count:
            raise PromptCLError(
                f"The sizes in tasks add up to {sum(settings.tasks):,}, but {owner} has {class_count:,} "
                "classes. To use fewer classes, list them in class_order, or set max_tasks."
            )
        return list(settings.tasks)
    first_size = settings.first_task or 0
    remaining_count = max(class_count - first_size, 0)
    task_count = settings.tasks or max(min(10, remaining_count // 2), 1)
    if task_count > remaining_count:
        raise PromptCLError(
            f"{owner} has {class_count} classes: too few for tasks={task_count}"
            + (f" after first_task={first_size}." if first_size else ".")
        )
    size, larger_count = divmod(remaining_count, task_count)
    sizes = [size + 1] * larger_count + [size] * (task_count - larger_count)
    return [first_size, *sizes] if first_size else sizes


def _partition_by_class(images: ImageSet, task_classes: list[list[str]]) -> list[ImageSet]:
    indices_by_class = {name: index for index, names in enumerate(task_classes) for name in names}
    subsets: list[list[Example]] = [[] for _ in task_classes]
    for example in images:
        if example.label in indices_by_class:
            subsets[indices_by_class[example.label]].append(example)
    return list(map(ImageSet, subsets))


def _repeat_task(task: Task, repeat_count: int, settings: StreamSettings) -> list[Task]:
    """Return tasks with equal labels and test images. Unless `repeat_images`, they partition `task.train`."""
    if settings.repeat_images:
        subsets = [task.train] * repeat_count
    else:
        subsets = split_stratified(task.train, repeat_count, settings.seed)
    return [
        replace(task, name=f"{task.name} #{number}", train=subset) for number, subset in enumerate(subsets, 1)
    ]


def _renumber_tasks(tasks: list[Task]) -> list[Task]:
    """Reassign the task names within each dataset, so that their numbers follow the order of `tasks`."""
    names_by_source = defaultdict(list)
    for task in sorted(tasks, key=lambda task: (len(task.name), task.name)):
        names_by_source[task.source].append(task.name)
    return [replace(task, name=names_by_source[task.source].pop(0)) for task in tasks]


def _mix_related_images(
    task: Task, tasks: list[Task], families: list[list[str]], settings: StreamSettings
) -> Task:
    """Replace `overlap` percent of the training images by labelled images of the family's other tasks."""
    family = next((family for family in families if task.source in family), [])
    related_tasks = [other for other in tasks if other.source in family and other is not task]
    if not related_tasks:
        return task
    train_count = min(len(task.train), settings.max_train or len(task.train))
    sample_count = int(train_count * settings.overlap / 100 / len(related_tasks))
    related_samples = [
        sample(other.train, sample_count, f"{settings.seed}/{task.name}") for other in related_tasks
    ]
    own_sample = sample(task.train, train_count - sum(map(len, related_samples)), settings.seed)
    return replace(task, train=sum(related_samples, own_sample))


def _sample_task(task: Task, settings: StreamSettings, is_benchmark: bool) -> Task:
    """Shuffle the images by the seed, and apply `max_train`, `max_test` and `views`."""

    def apply_cap(images: ImageSet, cap: int | None) -> ImageSet:
        if cap and not is_benchmark:  # keep every class
            cap = max(cap, len(images.classes))
        return sample(images, cap, settings.seed)

    train = apply_cap(task.train, settings.max_train)
    test = apply_cap(task.test, settings.max_test)
    if not train or not test:
        raise PromptCLError(
            f"The task {task.name!r} has {len(train)} training and {len(test)} {settings.eval_split} images. "
            "Add images that are not copies of others, or make fewer tasks. "
            f"Its classes are:{format_list((train + test).classes, 5)}"
        )
    if settings.views != "auto":
        train = ImageSet(replace(example, views=settings.views) for example in train)
    return replace(task, train=train, test=test)
