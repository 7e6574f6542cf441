"""Labelled images. They stay encoded until a learner requests pixels at its own input size."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from ..errors import PromptCLError, format_list, suggest_name
from ..storage.hashing import compute_fingerprint
from .arrays import convert_array, is_array
from .bit_depth import (
    DARK_WIDTH_RATIO,
    SampleRange,
    merge_sample_ranges,
)
from .pixels import (
    ImageSource,
    ImageSummary,
    LazyImage,
    ResizeMode,
    ScaledImage,
    get_original_source,
    get_source_name,
    map_images,
    resolve_lazy_image,
    summarise_image,
)
lazy from .augment import VIEWS

MAX_DARK_FRACTION = 0.9  # of a dataset's high-bit-depth images; above this, its bit depths are inconsistent


@dataclass(frozen=True, slots=True)
class Example:
    """One labelled image. Learner files store the first four fields by position."""

    source: ImageSource
    label: str
    digest: str  # see ImageSummary
    views: str = "fixed"  # the label-preserving augmentations: a key of augment.VIEWS
    thumbnail: bytes = field(default=b"", repr=False, compare=False)  # see ImageSummary
    is_benchmark: bool = False  # whether it belongs to a named stream, whose protocol is a centre crop


def build_examples(
    sources: Sequence[ImageSource], labels: Sequence[str], summaries: Sequence[ImageSummary], notes: list[str]
) -> list[Example]:
    """Return one example per source, with one sample range for all integer images and one for all floats.

    High-bit-depth images that become nearly black are listed in a message that is appended to `notes`.
    """
    examples = [
        Example(source, label, summary.digest, thumbnail=summary.thumbnail)
        for source, label, summary in zip(sources, labels, summaries, strict=True)
    ]
    for is_float in (False, True):
        own_ranges = {
            row: summary.own_range
            for row, summary in enumerate(summaries)
            if summary.own_range and summary.own_range.is_float == is_float
            if not isinstance(sources[row], ScaledImage)
        }
        if not own_ranges:
            continue
        shared_range = merge_sample_ranges(list(own_ranges.values()))
        notes += _check_dark_images(sources, own_ranges, shared_range)
        for row, own_range in own_ranges.items():
            if own_range == shared_range:
                examples[row] = replace(examples[row], source=ScaledImage(sources[row], (shared_range,)))
            else:
                examples[row] = _rescale_example(examples[row], (shared_range,))
    return examples


def _check_dark_images(
    sources: Sequence[ImageSource], own_ranges: Mapping[int, SampleRange], shared_range: SampleRange
) -> list[str]:
    dark_names = []
    bright_names = []
    for row, own_range in own_ranges.items():
        name = get_source_name(sources[row]).replace("an image", f"image {row}")
        if own_range.width * DARK_WIDTH_RATIO > shared_range.width:
            bright_names.append(name)
        elif own_range.width > (0 if own_range.is_float else 1):  # not all zeros
            dark_names.append(name)
    if len(dark_names) > MAX_DARK_FRACTION * len(own_ranges):
        raise PromptCLError(
            f"The images mix bit depths: {len(dark_names):,} would be nearly black in the sample range "
            f"{shared_range}. Rescale or remove those that need it:{format_list(bright_names, 5)}"
        )
    if dark_names:
        return [f"Nearly black in the dataset's sample range, {shared_range}:{format_list(dark_names, 5)}"]
    return []


def _rescale_example(example: Example, sample_ranges: tuple[SampleRange, ...]) -> Example:
    source = ScaledImage(get_original_source(example.source), sample_ranges)
    summary = summarise_image(source)
    return replace(example, source=source, digest=summary.digest, thumbnail=summary.thumbnail)


def list_sample_ranges(images: ImageSet) -> list[SampleRange]:
    """Return the distinct sample ranges of the high-bit-depth images in `images`, sorted."""
    sources = [example.source for example in images if isinstance(example.source, ScaledImage)]
    return sorted({sample_range for source in sources for sample_range in source.sample_ranges})


def apply_sample_ranges(images: ImageSet, sample_ranges: Sequence[SampleRange]) -> ImageSet:
    """Return `images` quantised with `sample_ranges`, and with digests to match.

    An image is unchanged if it has 8 bits, already uses one of `sample_ranges`, or matches none in type.
    """
    replacements = {
        applied_range: candidates
        for applied_range in list_sample_ranges(images)
        if applied_range not in sample_ranges
        if (candidates := tuple(r for r in sample_ranges if r.is_float == applied_range.is_float))
    }

    def rescale(example: Example) -> Example:
        if isinstance(example.source, ScaledImage) and example.source.sample_ranges[0] in replacements:
            return _rescale_example(example, replacements[example.source.sample_ranges[0]])
        return example

    return ImageSet(map(rescale, images)) if replacements else images


def select_resize_mode(images: ImageSet | Sequence[ImageSource]) -> ResizeMode:
    """Return "crop" for the images of a named stream, and "stretch" for any others."""
    is_benchmark = isinstance(images, ImageSet) and all(example.is_benchmark for example in images)
    return "crop" if is_benchmark else "stretch"


def _convert_to_list(name: str, values: Any) -> list[Any]:
    if isinstance(values, ImageSource | Mapping) or not np.iterable(values):
        raise PromptCLError(f"{name} must be a sequence, such as a list, not {type(values).__name__}.")
    return list(values)


def convert_to_source(image: Any, index: int) -> ImageSource:
    """Return the source of a path, a PIL image, an array or a tensor. Errors name it by `index`."""
    if is_array(image):
        try:
            return convert_array(image)
        except PromptCLError as error:
            raise PromptCLError(f"Image {index} {error}") from None
    return Path(image) if isinstance(image, os.PathLike) else resolve_lazy_image(image)


def format_class_name(label: Any) -> str:
    """Return the class name of a string, a number, or an array or tensor with one element."""
    if hasattr(label, "shape") and not isinstance(label, np.generic):
        if np.prod(label.shape) != 1:
            raise PromptCLError(f"A label must be one value, not an array of shape {tuple(label.shape)}.")
        label = label.item()
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    is_missing = label is None or (not isinstance(label, str) and str(label).lower() in ("nan", "<na>"))
    if is_missing or isinstance(label, list | dict | set):
        raise PromptCLError(f"A label must be a string or a number, not {label!r}.")
    return str(label)


class ImageSet:
    """An immutable sequence of labelled images. It supports `len`, iteration, slicing and `+`."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self.examples: tuple[Example, ...] = tuple(_convert_to_list("examples", examples))
        if not all(isinstance(example, Example) for example in self.examples):
            raise PromptCLError("ImageSet() takes examples. Use ImageSet.from_images(images, labels).")

    @classmethod
    def from_images(cls, images: Iterable[Any], labels: Iterable[Any], views: str = "fixed") -> Self:
        """Build an ImageSet. Images with more than 8 bits per sample get one common scale.

        Args:
            images: Paths, PIL images, arrays or tensors, or one array or tensor of all images. An image has
                the shape (H, W), (H, W, C) or (C, H, W), and integer samples, or floats from 0 to 1.
            labels: Strings or numbers, in a list, an array or a tensor of shape (images,).
            views: The label-preserving augmentations: "fixed" (default), "upright", "whole" or "photo".
        """
        if not isinstance(views, str) or views not in VIEWS:
            raise PromptCLError(f"Invalid views={views!r}. {suggest_name(views, VIEWS)}")
        sources = [
            convert_to_source(image, index) for index, image in enumerate(_convert_to_list("images", images))
        ]
        class_names = [format_class_name(label) for label in _convert_to_list("labels", labels)]
        if len(sources) != len(class_names):
            raise PromptCLError(f"There are {len(sources)} images but {len(class_names)} labels.")
        notes: list[str] = []
        examples = build_examples(sources, class_names, map_images(summarise_image, sources), notes)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return cls(replace(example, views=views) for example in examples)

    def __len__(self) -> int:
        return len(self.examples)

    def __iter__(self) -> Iterator[Example]:
        return iter(self.examples)

    def __getitem__(self, rows: slice) -> ImageSet:
        if not isinstance(rows, slice):
            raise PromptCLError(f"An ImageSet takes a slice, not {rows!r}. For one image, use .examples[i].")
        return ImageSet(self.examples[rows])

    def __add__(self, other: ImageSet) -> ImageSet:
        if not isinstance(other, ImageSet):
            raise PromptCLError(f"Only an ImageSet can be added to an ImageSet, not {type(other).__name__}.")
        return ImageSet(self.examples + other.examples)

    def __repr__(self) -> str:
        return f"ImageSet({len(self)} images, {len(self.classes)} classes)"

    @property
    def images(self) -> list[Image.Image]:
        """The RGB images, in order. Each is decoded when its pixels are first accessed."""
        return [LazyImage(example.source) for example in self]

    @property
    def labels(self) -> list[str]:
        """The class name of each image, in order."""
        return [example.label for example in self]

    @property
    def classes(self) -> list[str]:
        """The distinct class names, sorted."""
        return sorted(set(self.labels))

    @cached_property
    def key(self) -> str:
        """A hash of the pixels, in order. It is independent of the labels."""
        return compute_fingerprint([example.digest for example in self])

    @property
    def contents(self) -> str:
        """A hash of the pixels and their labels. It is independent of the order."""
        return compute_fingerprint(sorted((example.digest, example.label) for example in self))

    def of_classes(self, classes: Iterable[Any]) -> ImageSet:
        """Return the images whose label is in the sequence `classes`, in order."""
        selected_classes = set(map(format_class_name, _convert_to_list("classes", classes)))
        return ImageSet(example for example in self if example.label in selected_classes)
