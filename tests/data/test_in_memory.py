"""Datasets, arrays and tensors, compared with files of the same images."""

import numpy as np
import pytest
import torch
from conftest import make_noise_images, save_class_directories
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from promptcl_lib import Experiment, ImageSet, PromptCLError, load_stream

TRAIN = make_noise_images("wxyz", 5, 0)
TEST = make_noise_images("wxyz", 2, 1)
PIXELS = np.stack([np.asarray(image) for image in TRAIN.images])


class StreamedPairs(IterableDataset):
    def __len__(self):
        return len(TRAIN)

    def __iter__(self):
        return ({"img": image, "label": label} for image, label in zip(PIXELS, TRAIN.labels, strict=True))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("in_memory")
    save_class_directories(directory / "train", TRAIN)
    save_class_directories(directory / "test", TEST)
    return directory


@pytest.mark.parametrize("transform", [None, transforms.ToTensor(), transforms.PILToTensor(), np.asarray])
def test_image_folder_equals_its_directory(root, transform):
    splits = {split: ImageFolder(root / split, transform) for split in ("train", "test")}
    splits["train"] = Subset(splits["train"], range(len(TRAIN))[::-1])
    stream = load_stream(splits, tasks=[3, 1])
    assert (stream.data_hash, stream.notes) == (load_stream(root, tasks=[3, 1]).data_hash, [])


@pytest.mark.parametrize(
    "data",
    [
        TRAIN,
        (PIXELS, np.array(TRAIN.labels)),
        (PIXELS / 255, TRAIN.labels),
        (torch.tensor(PIXELS).permute(0, 3, 1, 2).long(), TRAIN.labels),
        StreamedPairs(),
    ],
)
def test_unsplit_data_gets_the_holdout_of_a_directory(root, data):
    assert load_stream(data).data_hash == load_stream(root / "train").data_hash


@given(arrays(np.uint8, st.tuples(st.integers(1, 6), st.integers(1, 6), st.sampled_from([1, 3, 4]))))
def test_arrays_and_tensors_have_the_pixels_of_a_pil_image(pixels):
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    tensor = transforms.ToTensor()(image).requires_grad_()
    images = ImageSet.from_images([image, pixels, tensor, tensor.half()], range(4))
    assert len({example.digest for example in images}) == 1


def test_arrays_are_copied_and_sixteen_bits_share_one_range():
    pixels = np.full((2, 8, 8), 9, np.uint8)
    images = ImageSet.from_images(pixels, [0, 1])
    pixels[:] = 0
    assert images.images[0].getpixel((0, 0)) == (9, 9, 9)
    deep_images = ImageSet.from_images([np.full((8, 8, 3), v, np.uint16) for v in (800, 4000)], [0, 1])
    assert [image.getpixel((0, 0))[0] for image in deep_images.images] == [50, 250]


def test_list_gives_one_task_per_dataset_and_runs(root, make_small_learner):
    tensors = TensorDataset(torch.rand(10, 1, 8, 8), torch.arange(10) % 2)
    stream = load_stream([tensors, root, tensors])
    assert [(task.name, len(task.train)) for task in stream] == [
        ("dataset1 #1", 4),
        (root.name, 20),
        ("dataset1 #2", 4),
    ]
    experiment = Experiment(make_small_learner("ncm"), stream)
    assert len(experiment.run()["accuracy_matrix"]) == 3
    tensors.tensors[0].mul_(0.5)
    assert (
        Experiment(make_small_learner("ncm"), load_stream([tensors, root, tensors])).run_id
        != experiment.run_id
    )


def test_leaks_and_random_transforms_are_reported(root):
    (note,) = load_stream({"train": TRAIN, "val": TEST + TRAIN[:2]}).notes
    assert "2 of 10 (2 identical)" in note
    stream = load_stream(ImageFolder(root / "train", transforms.RandomHorizontalFlip()))
    assert "random transform" in stream.notes[0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (PIXELS, r"tuple \(images, labels\).*not ndarray"),
        ((PIXELS, [0]), "20 images but 1 labels"),
        ((PIXELS / 127.5 - 1, TRAIN.labels), "Image 0 has float samples .* Normalize"),
        ((PIXELS * np.nan, TRAIN.labels), "from nan"),
        ((PIXELS.astype(int) * 9, TRAIN.labels), "expected 0 to 255"),
        ((PIXELS.reshape(20, -1), TRAIN.labels), r"shape \(192,\)"),
        (TensorDataset(torch.zeros(2, 8, 8)), "item 0 is a tuple of length 1"),
        (DataLoader(StreamedPairs()), "Pass its .dataset"),
        ({"day": TRAIN, "night": TEST}, "pass a list"),
        ({"train": TRAIN, "test": TEST[:0]}, r"\(test split\) has no images"),
        ([], "is empty"),
    ],
)
def test_invalid_data_is_rejected_with_the_reason(data, message):
    with pytest.raises(PromptCLError, match=message):
        load_stream(data)
