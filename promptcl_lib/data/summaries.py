"""The summaries of a dataset's images, cached between runs so that each file is decoded once."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import PIL

from ..errors import PromptCLError
from ..storage.disk_cache import get_or_compute_array
from ..storage.hashing import compute_fingerprint, hash_file
from .bit_depth import SampleRange
from .pixels import THUMBNAIL_SIZE, ImageSummary, map_images, summarise_image

DECODER_VERSION = (2, PIL.__version__)  # increment the number with any change to decoding or to summaries
RECORD_TYPE = np.dtype(
    [
        ("digest", "S32"),
        ("thumbnail", f"V{3 * THUMBNAIL_SIZE**2}"),
        ("has_range", "?"),
        ("is_float", "?"),
        ("low", "f8"),
        ("high", "f8"),
    ]
)


class UnreadableFilesError(PromptCLError):
    """Image files could not be decoded. `messages` maps each one's path to the cause."""

    def __init__(self, messages: dict[Path, str]) -> None:
        super().__init__("\n".join(messages.values()))
        self.messages = messages


def get_or_compute_summaries(
    file_hashes: object, compute: Callable[[], list[ImageSummary]]
) -> list[ImageSummary]:
    """Return the summaries cached for `file_hashes`, or store and return `compute()`."""

    def compute_records() -> np.ndarray:
        records = [
            (digest, thumbnail, own_range is not None, *(own_range or (False, 0, 0)))
            for digest, thumbnail, own_range in compute()
        ]
        return np.array(records, RECORD_TYPE)

    records = get_or_compute_array(
        "images", compute_fingerprint(DECODER_VERSION, file_hashes), compute_records
    )
    return [
        ImageSummary(digest.decode(), thumbnail, SampleRange(*own_range) if has_range else None)
        for digest, thumbnail, has_range, *own_range in records.tolist()
    ]


def summarise_files(paths: list[Path]) -> list[ImageSummary]:
    """Return the summary of each of `paths`, cached by their contents. Raises UnreadableFilesError."""

    def compute_summaries() -> list[ImageSummary]:
        results = map_images(_try_summarise_image, paths)
        if messages := {
            path: result for path, result in zip(paths, results, strict=True) if isinstance(result, str)
        }:
            raise UnreadableFilesError(messages)
        return [result for result in results if isinstance(result, ImageSummary)]

    return get_or_compute_summaries(map_images(_try_hash_file, paths), compute_summaries)


def _try_summarise_image(path: Path) -> ImageSummary | str:
    try:
        return summarise_image(path)
    except PromptCLError as error:
        return str(error)


def _try_hash_file(path: Path) -> str | None:
    try:
        return hash_file(path)
    except OSError:  # decoding reports the cause
        return None
