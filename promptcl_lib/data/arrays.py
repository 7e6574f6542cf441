"""Conversion of a NumPy array or a tensor to an image source."""

from typing import Any

import numpy as np
from PIL import Image
lazy import imagecodecs

from ..errors import PromptCLError

CHANNEL_COUNTS = (1, 3, 4)
FLOAT_TOLERANCE = 0.5 / 255  # beyond 0 and 1, for rounding errors


def is_array(value: object) -> bool:
    """Return whether `value` is an array or a tensor, without importing PyTorch."""
    return hasattr(value, "shape") and hasattr(value, "__array__") and not isinstance(value, np.generic)


def convert_array(array: Any) -> Image.Image | bytes:
    """Return a copy of the image `array`: a PIL image or, for uint16 samples, a PNG file with all 16 bits.

    Its shape is (H, W), (H, W, C) or (C, H, W). If both fit, a tensor has channels first, and an array last.
    The message of a PromptCLError is a predicate, to follow the image's name.
    """
    is_tensor = hasattr(array, "detach")
    if is_tensor:
        array = array.detach().cpu()
        array = (array.float() if array.is_floating_point() else array).numpy()  # NumPy has no bfloat16
    samples = _move_channels_last(np.asarray(array), prefers_channels_first=is_tensor)
    if samples.dtype == np.uint16:
        return bytes(imagecodecs.png_encode(np.ascontiguousarray(samples), level=1))
    return Image.fromarray(_convert_to_uint8(samples))


def _move_channels_last(samples: np.ndarray, prefers_channels_first: bool) -> np.ndarray:
    """Return the shape (H, W) for one channel, and otherwise (H, W, C)."""
    shape = samples.shape
    if samples.size and samples.ndim == 2:
        return samples
    if not samples.size or samples.ndim != 3 or not {shape[0], shape[2]} & set(CHANNEL_COUNTS):
        raise PromptCLError(
            f"has the shape {shape}: expected (H, W), (H, W, C) or (C, H, W), with 1, 3 or 4 channels."
        )
    if shape[0] in CHANNEL_COUNTS and (prefers_channels_first or shape[2] not in CHANNEL_COUNTS):
        samples = np.moveaxis(samples, 0, -1)
    return samples[..., 0] if samples.shape[2] == 1 else samples


def _convert_to_uint8(samples: np.ndarray) -> np.ndarray:
    if samples.dtype == np.uint8:
        return samples.copy()
    if samples.dtype.kind not in "biuf":
        raise PromptCLError(f"has samples of type {samples.dtype}: expected integers or floats.")
    low, high = float(samples.min()), float(samples.max())
    if samples.dtype.kind in "iu":
        if low < 0 or high > 255:
            raise PromptCLError(
                f"has {samples.dtype} samples from {low:g} to {high:g}: expected 0 to 255, or uint16."
            )
        return samples.astype(np.uint8)
    if not -FLOAT_TOLERANCE <= low <= high <= 1 + FLOAT_TOLERANCE:  # also if a sample is NaN
        raise PromptCLError(
            f"has float samples from {low:.3g} to {high:.3g}: expected 0 to 1. Divide 8-bit values by 255, "
            "and remove any Normalize transform, because the learner normalises its input."
        )
    return np.rint(samples.astype(np.float32).clip(0, 1) * 255).astype(np.uint8)
