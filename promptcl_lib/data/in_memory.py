"""Datasets that are Python objects: a torch Dataset, an ImageSet, or a tuple (images, labels)."""

from collections.abc import Iterable, Mapping, Sized
from functools import cached_property
from typing import Any, Literal

from ..errors import PromptCLError
from .arrays import is_array
from .images import ImageSet, convert_to_source, format_class_name
from .pixels import get_original_source, summarise_image
from .split_names import classify_split_names

IMAGE_KEYS = ("image", "img", "pixel_values")  # of an item that is a dict, in order of preference
LABEL_KEYS = ("label", "labels", "fine_label", "target")
REREAD_COUNT = 8  # the items that are read twice, to detect a random transform


def is_in_memory_dataset(data: object) -> bool:
    """Return whether `data` has a type that `InMemorySource` reads."""
    is_collection = isinstance(data, Iterable) or (isinstance(data, Sized) and hasattr(data, "__getitem__"))
    return is_collection and not is_array(data) and not isinstance(data, str | bytes | set)


class InMemorySource:
    """The `DatasetSource` of `data`: one dataset, or a mapping from split names to datasets."""

    def __init__(self, data: object, name: str) -> None:
        self.name = name
        self.location = name
        self.notes: list[str] = []
        self._datasets = self._select_splits(data) if isinstance(data, Mapping) else {"train": data}

    def list_classes(self) -> list[str]:
        """Return the training labels. This reads the images, because a Dataset yields both together."""
        return self._train_images.classes

    def has_split(self, split: Literal["train", "test"]) -> bool:
        """Return whether `split` was given."""
        return split in self._datasets

    def read_split(self, split: Literal["train", "test"]) -> ImageSet | None:
        """Return the images of `split`, in order."""
        if not self.has_split(split):
            return None
        return self._train_images if split == "train" else self._read_images(split)

    @cached_property
    def _train_images(self) -> ImageSet:
        return self._read_images("train")

    def _select_splits(self, data: Mapping[Any, object]) -> dict[str, object]:
        kinds = classify_split_names([key for key in data if isinstance(key, str)])
        keys_by_kind = {kind: key for key, kind in kinds.items()}
        if "train" not in keys_by_kind or len(keys_by_kind) < len(data):
            raise PromptCLError(
                f"The keys of {self.name} are {', '.join(map(repr, data))}: expected 'train', and optionally "
                "'test' and 'val'. For one task per dataset, pass a list."
            )
        datasets = {"train": data[keys_by_kind["train"]]}
        if test_key := keys_by_kind.get("test") or keys_by_kind.get("val"):
            datasets["test"] = data[test_key]
        if len(keys_by_kind) == 3:
            self.notes.append(
                f"Skipped in {self.name}, as not the training or test split: {keys_by_kind['val']}."
            )
        return datasets

    def _read_images(self, split: str) -> ImageSet:
        data = self._datasets[split]
        description = f"{self.name} ({split} split)"
        try:
            if isinstance(data, ImageSet):
                images = data
            elif isinstance(data, tuple) and len(data) == 2:
                images = ImageSet.from_images(*data)
            else:
                images = _read_dataset(data)
                if _has_random_transform(data, images):
                    self.notes.append(
                        f"{description} has a random transform. Each image was read once, so the data "
                        "differs between loads. Remove it, and use the setting augment."
                    )
        except PromptCLError as error:
            raise PromptCLError(f"Cannot read {description}: {error}") from None
        if not images:
            raise PromptCLError(f"{description} has no images.")
        return images


def _is_indexable(dataset: Any) -> bool:
    """An IterableDataset inherits a `__getitem__` that raises an error, and may have a length."""
    is_iterable_dataset = any(base.__name__ == "IterableDataset" for base in type(dataset).mro())
    return isinstance(dataset, Sized) and hasattr(dataset, "__getitem__") and not is_iterable_dataset


def _read_dataset(dataset: Any) -> ImageSet:
    if hasattr(dataset, "batch_sampler"):
        raise PromptCLError("it is a DataLoader. Pass its .dataset.")
    if not is_in_memory_dataset(dataset):
        raise PromptCLError(f"expected a Dataset or a tuple (images, labels), not {type(dataset).__name__}.")
    items = (dataset[index] for index in range(len(dataset))) if _is_indexable(dataset) else dataset
    images = []
    labels = []
    label_key = None
    for index, item in enumerate(items):
        image, label, label_key = _unpack_item(item, index)
        images.append(convert_to_source(image, index))  # a float tensor has four times the size
        labels.append(format_class_name(label))
    names_by_label = {str(index): name for index, name in enumerate(_get_class_names(dataset, label_key))}
    if names_by_label and "-1" in labels:
        raise PromptCLError(f"item {labels.index('-1')} has the label -1, which marks an unlabelled image.")
    if names_by_label.keys() >= set(labels):
        labels = [names_by_label[label] for label in labels]
    return ImageSet.from_images(images, labels)


def _unpack_item(item: Any, index: int) -> tuple[Any, Any, str | None]:
    """Return (image, label, the label's key if `item` is a dict)."""
    if isinstance(item, Mapping):
        image_key, label_key = (
            next(filter(item.__contains__, keys), None) for keys in (IMAGE_KEYS, LABEL_KEYS)
        )
        if image_key and label_key:
            return item[image_key], item[label_key], label_key
        raise PromptCLError(f"item {index} has the keys {list(item)}: expected 'image' and 'label'.")
    if isinstance(item, tuple | list) and len(item) == 2:
        return item[0], item[1], None
    length = f" of length {len(item)}" if isinstance(item, tuple | list) else ""
    raise PromptCLError(f"item {index} is a {type(item).__name__}{length}: expected (image, label).")


def _get_class_names(dataset: Any, label_key: str | None) -> list[str]:
    """Return the names of the integer labels: torchvision's `classes`, or those of a ClassLabel feature."""
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # a Subset
        dataset = dataset.dataset
    if getattr(dataset, "target_transform", None):  # it may renumber the classes
        return []
    features = getattr(dataset, "features", None)
    feature = features.get(label_key) if isinstance(features, Mapping) else None
    names = getattr(feature, "names", None) or getattr(dataset, "classes", None)
    is_valid = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return list(names) if names and is_valid and len(set(names)) == len(names) else []


def _has_random_transform(dataset: Any, images: ImageSet) -> bool:
    if not _is_indexable(dataset):
        return False
    indices = range(min(len(images), REREAD_COUNT))
    sources = [_unpack_item(dataset[index], index)[0] for index in indices]
    return any(
        summarise_image(convert_to_source(source, index)).digest
        != summarise_image(get_original_source(images.examples[index].source)).digest
        for index, source in enumerate(sources)
    )
