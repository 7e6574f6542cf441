"""Tests use a small random ViT, unless they depend on the quality of the features and need ViT-Ti."""

import gc
import os

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants as hub_constants
from hypothesis import settings
from PIL import Image
from timm.models._hub import save_for_hf

from promptcl_lib import ImageSet, make_learner
from promptcl_lib.backbones.pretrained import MAX_HUB_TIMEOUT
from promptcl_lib.data.builtin import builtin_sets
from promptcl_lib.data.catalogue import DOMAINS
from promptcl_lib.data.prepared import write_prepared
from promptcl_lib.data.sampling import sample
from promptcl_lib.parts.pool import Gaussians
from promptcl_lib.registry import get_learner_class
from promptcl_lib.state import pack_state

gc.set_threshold(100_000)  # each full collection traverses the million objects of PyTorch's modules
# Some tests call the hub directly, to load a reference.
hub_constants.HF_HUB_ETAG_TIMEOUT = min(hub_constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(tmp_path_factory):
    os.environ["PROMPTCL_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("PROMPTCL_DATA", None)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def save_small_vit(directory, seed=0):
    """Save a ViT of 12 blocks and width 24, with weights large enough for a prompt to affect its output."""
    model_args = {"img_size": 32, "embed_dim": 24, "depth": 12, "num_heads": 2, "mlp_ratio": 1}
    model = timm.create_model("vit_tiny_patch16_224", **model_args)
    rng = np.random.default_rng(seed)
    for name, tensor in model.state_dict().items():
        if "norm" not in name:
            tensor.copy_(torch.from_numpy(rng.normal(0, 0.1, tensor.shape)))
    save_for_hf(model, directory, model_args=model_args, safe_serialization=True)
    return str(directory)


@pytest.fixture(scope="session")
def small_vit(tmp_path_factory):
    return save_small_vit(tmp_path_factory.mktemp("vit"))


def select_accepted_settings(method, **candidates):
    """Return those of `candidates` that are settings of `method`."""
    fields = get_learner_class(method).Settings.model_fields
    return {name: value for name, value in candidates.items() if name in fields}


@pytest.fixture(scope="session")
def make_small_learner(small_vit):
    """`make_learner` with the small ViT, and defaults that minimise the training time."""

    def make_learner_with_defaults(method, **overrides):
        defaults = {"backbone": small_vit, "image_size": 32, "precision": "fp32", "device": "cpu"}
        defaults |= select_accepted_settings(
            method, epochs=2, batch_size=8, projection_size=60, clustering_runs=5, refine_orders=30
        )
        return make_learner(method, **defaults | overrides)

    return make_learner_with_defaults


@pytest.fixture(scope="session")
def minimal_run_settings(small_vit):
    """Settings for a complete run of two tasks, with 10 training and 10 test images each."""
    return {"backbone": small_vit, "image_size": 32, "max_tasks": 2, "max_train": 10, "max_test": 10}


@pytest.fixture(scope="session")
def tasks():
    """Three training sets of 20 images and five classes each. Their classes are disjoint."""
    return [sample(builtin_sets()[name][0], 20, 0) for name in ("letters", "photos", "stripes")]


def train_on_tasks(learner, tasks):
    for task in tasks:
        learner.learn(task)
    return learner


def get_full_batch(learner, images):
    return next(learner.feed(images).batches(len(images)))


def compute_accuracy(learner, images):
    """Return the fraction of `images` that `learner` predicts correctly."""
    return np.mean(np.array(learner.predict(images)) == images.labels)


def assert_state_equal(state, expected_state):
    """Compare two values of `learner.state` exactly, in the form that a checkpoint stores."""
    tensors = {}
    expected_tensors = {}
    assert pack_state(state, tensors) == pack_state(expected_state, expected_tensors)
    torch.testing.assert_close(tensors, expected_tensors, rtol=0, atol=0)


def make_noise_images(classes, per_class, seed):
    rng = np.random.default_rng(seed)
    labels = list(classes) * per_class
    return ImageSet.from_images(
        [Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype="u1")) for _ in labels], labels
    )


def make_unit_vectors(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)


def sample_class_features(means, per_class):
    """Return features and labels: `per_class` unit-variance normal samples for each row of `means`."""
    labels = torch.arange(len(means)).repeat(per_class)
    return means[labels] + torch.randn(len(labels), means.shape[1]), labels


def fit_shared_gaussians(features, labels):
    return Gaussians.of(features, labels, shared=True)


def save_class_directories(directory, images):
    """Save `images` in one subdirectory of `directory` per class. Return the paths in image order."""
    paths = [directory / label / f"{index}.png" for index, label in enumerate(images.labels)]
    for image, path in zip(images.images, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
    return paths


def snapshot_directory(directory):
    """Map each path under `directory` to its contents and modification time, or to False if not a file."""
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.rglob("*")
    }


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    """Prepared datasets with the names and layout of the real ones, and noise images."""
    directory = tmp_path_factory.mktemp("data")
    for seed, name in enumerate([*DOMAINS, "cifar100"]):
        classes = [f"c{index}" for index in range(100 if name == "cifar100" else 4)]
        write_prepared(
            directory / name, make_noise_images(classes, 10, seed), make_noise_images(classes, 3, 100 + seed)
        )
    return directory
