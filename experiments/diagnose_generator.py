"""Measure what APG's generator gains and loses without pretraining, on validation images of B50-T10.

    python experiments/diagnose_generator.py DATA_DIR [VARIANT...]

After the last task, each variant is scored with its head, and with that head retrained on Gaussians refitted
to all training images. Refitting needs the old images, and removes the drift of old classes' features.
Each measurement is appended to results/generator.json, so the script resumes.
"""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import torch

from promptcl_lib import ImageSet, load_stream, make_learner
from promptcl_lib.data.streams import Stream
from promptcl_lib.methods.apg import APG
from promptcl_lib.parts.pool import Gaussians
from promptcl_lib.storage.result_file import write_result

RECORD_PATH = Path(__file__).parents[1] / "results" / "generator.json"
PROTOCOL: dict[str, Any] = {"first_task": 50, "tasks": 10, "class_order": "icarl", "eval_split": "val"}
SHARED_SETTINGS: dict[str, Any] = {"pretrained": False, "scratch_epochs": 10}
# With "joint", the generator learns all classes as one task, so nothing can be forgotten.
VARIANTS: dict[str, dict[str, Any]] = {
    "no generator": {"prompt_count": 0},
    "all five losses": {},
    "all but conA": {"use_con_a": False},
    "joint": {"joint": True},
    "joint, 4 prompts in block 1, 4 epochs": {
        "joint": True,
        "epochs": 4,
        "prompt_count": 4,
        "prompt_block": 1,
    },
    "no generator, 20 epochs": {"epochs": 20, "prompt_count": 0},
    "all five losses, 20 epochs": {"epochs": 20},
    "joint, 20 epochs": {"joint": True, "epochs": 20},
}


def concatenate_images(image_sets: Iterable[ImageSet]) -> ImageSet:
    first, *others = image_sets
    return sum(others, first)


def train_learner(stream: Stream, joint: bool = False, **settings: Any) -> APG:
    """Train the ViT on the first task of `stream`, then APG on each task or, with `joint`, on their union."""
    learner = cast(APG, make_learner("apg", **SHARED_SETTINGS | settings))
    learner.train_backbone(stream[0].train)
    image_sets = [task.train for task in stream]
    for images in [concatenate_images(image_sets)] if joint else image_sets:
        learner.learn(images)
    return learner


@torch.no_grad()
def measure_accuracies(learner: APG, stream: Stream) -> dict[str, float]:
    """Return the accuracy in percent on all tasks, before and after refitting the head of `learner`."""
    assert learner.pool
    test = learner.feed(concatenate_images(task.test for task in stream))
    features = test.map(learner.features)

    def compute_accuracy() -> float:
        return round(100 * (learner.head(features).argmax(dim=1) == test.labels).float().mean().item(), 2)

    accuracies = {"head": compute_accuracy()}
    if learner.tasks_seen_ > 1:  # otherwise the Gaussians are current
        train = learner.feed(concatenate_images(task.train for task in stream))
        learner.pool.outputs = Gaussians.of(train.map(learner.features), train.labels)
        with learner.seeded("refitted head"):
            learner._train_on_pool(learner.settings.pool_epochs, trains_generator=False)
        accuracies["refitted_head"] = compute_accuracy()
    return accuracies


def main(data_dir: str, *names: str) -> None:
    record = json.loads(RECORD_PATH.read_bytes()) if RECORD_PATH.exists() else {}
    stream = load_stream("cifar100", data_dir=data_dir, max_train=None, max_test=None, **PROTOCOL)
    for name in names or VARIANTS:
        if name not in record:
            accuracies = measure_accuracies(train_learner(stream, **VARIANTS[name]), stream)
            record[name] = {"settings": VARIANTS[name], **accuracies}
            write_result(RECORD_PATH, record)
        print(name, record[name], flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
