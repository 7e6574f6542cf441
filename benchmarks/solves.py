"""GroupPool's linear algebra with ViT-B, beside its ViT passes, for one CIFAR-100 task. It prints JSON.

The solves are `GroupPool.fit` on random features of a task's size. The ViT's time is extrapolated from one
batch of inference and one of training.
"""

import json
from functools import partial
from time import perf_counter
from timeit import repeat
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from promptcl_lib.methods.grouppool import GroupPool, PooledGroup
from promptcl_lib.parts.lora import create_lora
from promptcl_lib.vit import Prompts

TASK_SIZES = {"quick": (1000, 96), "paper": (5000, 224)}  # the image count and the image size
BATCH_SIZE = 8
INFERENCE_PASS_COUNT = 3  # the frozen summaries, and the features before and after training


class RandomFeatureGroupPool(GroupPool):
    def compute_task_features(self, task: Any, prompt: Tensor) -> Tensor:
        return torch.cat([torch.randn_like(task.summaries), task.summaries], dim=1)

    def _adapt(self, task: Any, members: list[PooledGroup], features: Tensor) -> tuple[Tensor, None]:
        return torch.empty(0), None


def time_solves(learner: GroupPool, image_count: int, summary_width: int) -> float:
    """The seconds for the last of ten tasks, which joins a group of 90 classes."""
    for labels in (torch.arange(900) % 90, 90 + torch.arange(image_count) % 10):
        task: Any = SimpleNamespace(summaries=torch.randn(len(labels), summary_width), labels=labels)
        start_time = perf_counter()
        learner.fit(task)
        learner.tasks_seen_ += 1
    return perf_counter() - start_time


def time_vit(learner: GroupPool, images: Tensor) -> float:
    """The seconds of inference and training for each image of a task."""
    vit = learner.vit
    settings = learner.settings
    prompts = Prompts(lora=create_lora(vit, settings.lora_rank, layers=vit.get_linear_layers(0)))

    def run_training_pass() -> None:
        tokens = vit.embed(images)
        vit.read_out(tokens[:, : round(settings.patch_share * tokens.shape[1])], prompts).sum().backward()

    inference_seconds = min(repeat(partial(vit.summary, images), number=1, repeat=2))
    training_seconds = min(repeat(run_training_pass, number=1, repeat=2))
    return (INFERENCE_PASS_COUNT * inference_seconds + settings.epochs * training_seconds) / len(images)


if __name__ == "__main__":
    measurements = {}
    for profile, (image_count, image_size) in TASK_SIZES.items():
        learner = RandomFeatureGroupPool(
            profile=profile,
            backbone="vit_base_patch16_224.augreg_in21k",
            image_size=image_size,
            device="cpu",
            max_separation=99,
        )
        images = torch.randn(BATCH_SIZE, 3, image_size, image_size)
        measurements[profile] = {
            "solve_seconds": round(
                time_solves(learner, image_count, learner.vit.summary(images).shape[1]), 1
            ),
            "vit_seconds": round(image_count * time_vit(learner, images)),
        }
    print(json.dumps(measurements))
