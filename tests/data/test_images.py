"""Decoding, bit depths and ImageSet."""

import io
import pickle
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pandas as pd
import pillow_heif
import pytest
import tifffile
import torch
from conftest import make_noise_images
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps

from promptcl_lib import ImageSet, PromptCLError, load_stream
from promptcl_lib.data import pixels as pixels_module
from promptcl_lib.data.pixels import decode_pixels, open_image, summarise_image
from promptcl_lib.data.prepared import encode_example, write_prepared

RGB = np.random.default_rng(0).integers(256, size=(6, 10, 3))
GREY = RGB[..., 0]


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def encode_tiff(samples, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()


def build_png_chunk(content):
    return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))


def insert_png_chunk(png, chunk):
    return png[:33] + chunk + png[33:]  # after IHDR


def build_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def decode_array(source):
    return np.asarray(open_image(source)).astype(int)


def test_digest_is_independent_of_the_encoding():
    grey = Image.fromarray(GREY.astype("u1"))
    encodings = [
        grey.convert("RGBA"),
        encode_image(grey.convert("P"), "GIF"),
        encode_image(Image.fromarray(GREY.astype("u2") * 257)),
        encode_image(grey.transpose(Image.Transpose.ROTATE_90), exif=build_exif(6)),
    ]
    assert {summarise_image(source).digest for source in encodings} == {summarise_image(grey).digest}


HIGH_DEPTH_FILES = {
    "10-bit PNG": (encode_image(Image.fromarray((GREY * 4).astype("u2"))), GREY),
    "8 bits in a 16-bit PNG": (encode_image(Image.fromarray(GREY.astype("u2"))), GREY),
    "12-bit RGB PNG": (imagecodecs.png_encode((RGB * 16).astype("u2")), RGB),
    "14-bit big-endian TIFF": (encode_tiff((GREY * 64).astype("u2"), byteorder=">"), GREY),
    "packed 12-bit TIFF": (encode_tiff((GREY * 16).astype("u2"), bitspersample=12), GREY),
    "LZW RGB TIFF": (encode_tiff((RGB * 16).astype("u2"), photometric="rgb", compression="lzw"), RGB),
    "planar TIFF": (
        encode_tiff((RGB * 257).astype("u2").transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
        RGB,
    ),
    "inverted TIFF": (encode_tiff((65535 - GREY * 257).astype("u2"), photometric="miniswhite"), GREY),
    "uint32 TIFF": (encode_tiff((GREY * 2**24).astype("u4")), GREY),
    "int16 TIFF": (encode_tiff((GREY * 256 - 2**15).astype("i2")), GREY),
    "float32 TIFF": (encode_tiff((RGB / 255).astype("f4"), photometric="rgb"), RGB),
    "float64 TIFF to 255": (encode_tiff(GREY.astype("f8")), GREY),
    "signed float TIFF": (encode_tiff((GREY / 128 - 1).astype("f2")), GREY),
    "small float TIFF": (encode_tiff((GREY / 2**20).astype("f4")), GREY),
    "TIFF stack": (encode_tiff(np.stack([GREY * 16, GREY * 0]).astype("u2")), GREY),
    "float PIL image": (Image.fromarray((GREY / 255).astype("f4")), GREY),
}


@pytest.mark.parametrize("name", HIGH_DEPTH_FILES)
def test_high_bit_depth_decodes_to_the_original_levels(name):
    source, expected = HIGH_DEPTH_FILES[name]
    assert (decode_array(source) == np.atleast_3d(expected)).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow(orientation):
    exif = build_exif(orientation)
    png = encode_image(Image.fromarray(RGB.astype("u1")), exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(png))))
    samples = (RGB * 257).astype("u2")
    sources = [
        png,
        open_image(png),
        encode_image(Image.fromarray(RGB.astype("u1")), "TIFF", exif=exif),
        encode_tiff(samples, photometric="rgb", extratags=[(0x0112, "H", 1, orientation)]),
        insert_png_chunk(imagecodecs.png_encode(samples), build_png_chunk(b"eXIf" + exif.tobytes()[6:])),
    ]
    for source in sources:
        assert np.array_equal(decode_array(source), expected)


def test_high_bit_depth_transparency_is_composited_on_white():
    grey = np.array([[0, 65535, 25700]], "u2")
    alpha = np.array([[0, 65535, 13107]], "u2")  # the last is 20% opaque: 0.2 * 100 + 0.8 * 255 = 224
    rgba = np.dstack([grey, grey, grey, alpha])
    premultiplied = np.dstack([np.array([[0, 65535, 5140]], "u2")] * 3 + [alpha])
    for source in [
        imagecodecs.png_encode(np.dstack([grey, alpha])),
        imagecodecs.png_encode(rgba),
        encode_tiff(rgba, photometric="rgb", extrasamples=["unassalpha"]),
        encode_tiff(premultiplied, photometric="rgb", extrasamples=["assocalpha"]),
    ]:
        assert decode_array(source)[0, :, 0].tolist() == [255, 255, 224]
    for source in [
        encode_image(Image.fromarray(grey), transparency=0),
        insert_png_chunk(imagecodecs.png_encode(rgba[..., :3].copy()), build_png_chunk(b"tRNS" + bytes(6))),
        encode_tiff(np.array([[np.nan, 1, 100 / 255]], "f4")),
    ]:
        assert decode_array(source)[0, :, 0].tolist() == [255, 255, 100]


def test_hot_pixel_does_not_darken_an_image():
    samples = np.full((40, 40), 2048, "u2")
    samples[0, :2] = 65535, 0
    samples[1] = 4000
    assert decode_array(Image.fromarray(samples))[2, 0, 0] == 128


@pytest.mark.parametrize(
    "chunk",
    [
        build_png_chunk(b"zTXt" + b"history\0\0" + zlib.compress(bytes(2**21))),
        build_png_chunk(b"iCCP" + b"profile\0\0" + zlib.compress(bytes(2**21))),
        build_png_chunk(b"tEXt" + b"author\0me")[:-4] + bytes(4),
        build_png_chunk(b"pHYs" + b"\0"),
        build_png_chunk(b"eXIf" + b"not a TIFF header"),
    ],
    ids=["large text", "large profile", "wrong checksum", "truncated chunk", "malformed EXIF"],
)
def test_bad_png_metadata_is_ignored(chunk):
    for png in (imagecodecs.png_encode(RGB.astype("u1")), imagecodecs.png_encode((RGB * 257).astype("u2"))):
        assert np.array_equal(decode_array(insert_png_chunk(png, chunk)), RGB)


def test_orientation_is_applied_despite_another_malformed_exif_field():
    fields = struct.pack("<HHI4s", 274, 3, 1, b"\x08\0\0\0") + struct.pack("<HHI4s", 283, 2, 4, b"300\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + fields + bytes(4)
    assert open_image(encode_image(Image.new("RGB", (10, 6)), "JPEG", exif=exif)).size == (6, 10)


@pytest.mark.parametrize("image_format", ["AVIF", "HEIC"])
def test_phone_formats_decode_upright(image_format):
    image = Image.new("RGB", (96, 64), (200, 30, 30))
    image.paste((30, 30, 200), (48, 0, 96, 64))
    exif = build_exif(6).tobytes()
    buffer = io.BytesIO()
    if image_format == "HEIC":
        pillow_heif.from_pillow(image).save(buffer, quality=95, exif=exif)
    else:
        image.save(buffer, "AVIF", quality=95, exif=exif)
    pixels = decode_array(buffer.getvalue())
    assert pixels.shape == (96, 64, 3)
    assert pixels[[10, 80], 30] == pytest.approx(np.array([[200, 30, 30], [30, 30, 200]]), abs=6)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_oversized_image_is_rejected_from_its_header(side):
    header = build_png_chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    with pytest.raises(PromptCLError, match="150,000,000 pixels"):
        open_image(b"\x89PNG\r\n\x1a\n" + header + build_png_chunk(b"IDAT"))


def test_multispectral_tiff_is_rejected():
    with pytest.raises(PromptCLError, match="5 channels"):
        open_image(encode_tiff(np.ones((4, 4, 5), "u2"), photometric="minisblack", planarconfig="contig"))


def save_ramps(directory, maxima):
    """Save one 16-bit image per maximum, with samples from 0 to that maximum."""
    directory.mkdir(parents=True, exist_ok=True)
    for maximum in maxima:
        samples = np.linspace(0, maximum, 16).reshape(4, 4).astype("u2")
        Image.fromarray(samples).save(directory / f"{maximum}.png")


def list_maxima(images):
    return sorted(int(np.max(image)) for image in images.images)


def test_dataset_has_the_sample_range_of_its_training_images(tmp_path):
    save_ramps(tmp_path / "own/train/bright", [4000])
    save_ramps(tmp_path / "own/train/dim", [800])
    save_ramps(tmp_path / "own/test/dim", [640])
    for _ in range(2):  # the second time from the cache
        stream = load_stream(tmp_path / "own")
        assert (list_maxima(stream[0].train), list_maxima(stream[0].test)) == ([50, 250], [40])
    (example,) = stream[0].test
    assert summarise_image(encode_example(example)).digest == example.digest
    write_prepared(tmp_path / "prepared", stream[0].train, stream[0].test)
    assert load_stream(tmp_path / "prepared").data_hash == stream.data_hash
    save_ramps(tmp_path / "own/test/dim", [60_000])
    assert "clipped" in load_stream(tmp_path / "own").notes[-1]


def test_nearly_black_images_are_reported(tmp_path):
    save_ramps(tmp_path / "a", [4000, 60_000, 50_000])
    assert load_stream(tmp_path).notes[0].endswith(f", 0 to 65535:\n  {tmp_path}/a/4000.png")
    with pytest.warns(UserWarning, match="4000.png"):
        ImageSet.from_images(sorted(tmp_path.glob("a/*")), [0, 1, 2])
    save_ramps(tmp_path / "b", range(3000, 3030))
    with pytest.raises(PromptCLError, match=r"(?s)mix bit depths.*60000.png"):
        load_stream(tmp_path)


@given(st.sampled_from([8, 10, 12, 14, 16]), st.lists(st.integers(32, 255), max_size=4))
def test_relative_brightness_is_preserved(bit_count, levels):
    images = [Image.fromarray(np.full((2, 2), level << (bit_count - 8), "u2")) for level in [255, *levels]]
    assert list_maxima(ImageSet.from_images(images, ["a"] * len(images))) == sorted([255, *levels])


def test_resize_modes():
    image = Image.new("RGB", (12, 4), "black")
    image.paste("red", (0, 0, 2, 4))
    assert decode_pixels([image], 4, "crop").max() == 0
    assert decode_pixels([image], 4, "stretch")[0, 0, 0, 0] > 150


def test_images_are_decoded_on_access_and_behave_as_pil_images(monkeypatch):
    source = Image.fromarray(RGB.astype("u1"))
    image_set = ImageSet.from_images([encode_image(source)] * 5, list("abcde"))
    with monkeypatch.context() as patch:
        patch.setattr(pixels_module, "decode_file", None)
        images = image_set.images
    assert images[0].size == (10, 6)
    assert decode_pixels(images, 4).equal(decode_pixels([source] * 5, 4))
    assert ImageSet.from_images(images, image_set.labels).key == image_set.key
    assert all(image.source is not None for image in images)  # none has retained its pixels

    assert images[0] == source
    assert np.array_equal(images[1], RGB)
    assert np.array_equal(decode_array(encode_image(images[2])), RGB)
    assert np.array_equal(pickle.loads(pickle.dumps(images[3])), RGB)
    ImageDraw.Draw(images[4]).point((0, 0), (1, 2, 3))
    assert open_image(images[4]).getpixel((0, 0)) == (1, 2, 3)


@pytest.mark.parametrize(
    "labels",
    [
        torch.tensor([3, 7]),
        torch.tensor([[3], [7]]),
        [torch.tensor(3), np.array(7)],
        np.array([3, 7]),
        np.array([b"3", b"7"]),
        pd.Series([3, 7], index=[5, 0]),
        range(3, 8, 4),
    ],
)
def test_labels_may_be_tensors_or_arrays(labels):
    images = ImageSet.from_images(iter(make_noise_images("a", 2, 0).images), labels)
    assert images.labels == ["3", "7"]
    assert images.of_classes(torch.tensor([7])).labels == ["7"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda images: ImageSet.from_images(images.images[0], ["a"]), "images must be a sequence"),
        (lambda images: ImageSet.from_images(images.images, "ab"), "labels must be a sequence"),
        (lambda images: ImageSet.from_images(images.images, None), "labels must be a sequence"),
        (lambda images: ImageSet.from_images(images.images, ["a", None]), "not None"),
        (lambda images: ImageSet.from_images(images.images, np.array([1, np.nan])), "nan"),
        (lambda images: ImageSet.from_images(images.images, torch.eye(2)), r"shape \(2,\)"),
        (lambda images: ImageSet.from_images(images.images, ["a"]), "2 images but 1 labels"),
        (lambda images: ImageSet.from_images([1.5, 2.5], images.labels), "not float"),
        (lambda images: ImageSet.from_images(images.images, images.labels, "photos"), "Did you mean 'photo'"),
        (lambda images: ImageSet(images.images), "from_images"),
        (lambda images: images[0], "takes a slice"),
        (lambda images: images + images.images, "not list"),
        (lambda images: images.of_classes("ab"), "classes must be a sequence"),
        (lambda images: write_prepared("unused", images.images, images), "two ImageSets"),
    ],
)
def test_invalid_argument_is_rejected(call, message):
    with pytest.raises(PromptCLError, match=message):
        call(make_noise_images("ab", 1, 0))


def test_import_changes_no_warning_filter_and_defers_slow_modules():
    code = """
import sys, warnings, numpy, PIL.Image, pydantic
filters = list(warnings.filters)
import promptcl_lib.data.images
assert warnings.filters == filters
assert not {"torch", "tifffile", "imagecodecs", "pillow_heif"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
