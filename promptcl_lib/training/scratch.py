"""For `pretrained=false`: train a ViT on the first task or on other images, once for all methods."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load, save
from torch import Tensor, nn
from torchvision.transforms import InterpolationMode, v2
from tqdm import tqdm

from ..backbones.backbone import Backbone
from ..backbones.scratch import build_untrained_vit
from ..data.images import ImageSet
from ..feed import Feed
from ..settings import LearnerSettings, TrainingSettings
from ..storage.disk_cache import get_or_compute_array, lock_cache_entry
from ..storage.hashing import compute_fingerprint
from ..storage.source_code import hash_library_module
from .loop import run_training_loop
from .muon import Muon
from .step import TrainingStep

WEIGHT_DECAY = 0.05
LABEL_SMOOTHING = 0.1
REPEATED_AUGMENTATION_COUNT = 3
type LabelledImages = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Recipe:
    max_epochs: int
    max_images: int | None  # summed over epochs, to bound the time for a large task
    batch_size: int
    learning_rate: float  # of AdamW
    muon_rate: float | None  # for the weight matrices; None trains them with AdamW
    ramp_fraction: float
    final_rate_factor: float
    crop_area: float
    deit_augmentation: bool


RECIPES = {
    "scratch_small": Recipe(60, 550_000, 128, 2e-3, 8e-3, 0.05, 0, 0.4, deit_augmentation=False),
    "scratch_apg": Recipe(450, None, 512, 5e-4, None, 10 / 450, 0.05, 0.08, deit_augmentation=True),
}


def get_or_train_weights(
    backbone: Backbone, images: ImageSet, settings: LearnerSettings
) -> dict[str, Tensor]:
    """Load the ViT's state dict from PROMPTCL_CACHE, or train it while other processes wait for it."""
    class_indices = {label: index for index, label in enumerate(images.classes)}
    task = Feed(backbone, images, [class_indices[label] for label in images.labels])
    recipe = RECIPES[settings.backbone]
    epoch_limit = max(recipe.max_images // len(task), 1) if recipe.max_images else recipe.max_epochs
    epochs = settings.scratch_epochs or min(recipe.max_epochs, epoch_limit)
    data = images.key, task.resize_mode, task.labels.tolist(), [example.views for example in images]
    key = compute_fingerprint(
        hash_library_module(__name__), astuple(recipe), epochs, settings.seed, backbone.definition, data
    )

    def compute() -> np.ndarray:
        return np.frombuffer(save(_train_vit(task, settings.backbone, recipe, epochs)), np.uint8)

    with lock_cache_entry(key):
        return load(get_or_compute_array("backbones", key, compute).tobytes())


def _train_vit(task: Feed, name: str, recipe: Recipe, epochs: int) -> dict[str, Tensor]:
    device = task.backbone.vit_device
    vit = build_untrained_vit(name, task.backbone.image_size)
    model = nn.Sequential(vit, nn.Linear(vit.embed_dim, len(task.classes))).to(device).train()

    def compute_loss(batch: LabelledImages) -> Tensor:
        images, targets = (tensor.to(device) for tensor in batch)
        with torch.autocast(device.type, torch.bfloat16, enabled=task.backbone.vit.bf16):
            return F.cross_entropy(model(images), targets, label_smoothing=LABEL_SMOOTHING)

    step = TrainingStep(compute_loss, _create_optimisers(model, vit, recipe), clip_norm=None)
    step_count = epochs * task.count_batches(recipe.batch_size)
    batches = (_generate_deit_batches if recipe.deit_augmentation else _generate_cropped_batches)(
        task, recipe
    )
    description = "training the ViT"
    with tqdm(desc=description, total=step_count, mininterval=60, delay=60, unit="step") as progress:
        schedule = step_count, recipe.ramp_fraction, recipe.final_rate_factor
        run_training_loop(step, batches, *schedule, "backbone", "Try another seed.", progress.update)
    return {name: tensor.cpu().contiguous() for name, tensor in vit.state_dict().items()}


def _create_optimisers(model: nn.Module, vit: nn.Module, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Muon for the hidden weight matrices of `vit` if the recipe uses it, and AdamW for the rest."""
    layers = [m for m in vit.modules() if isinstance(m, nn.Linear | nn.Conv2d) and m.weight.shape[1] > 3]
    matrices = [layer.weight for layer in layers] if recipe.muon_rate else []
    others = [p for p in model.parameters() if all(p is not matrix for matrix in matrices)]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in others if p.ndim in (2, 4)], "rate_name": "learning_rate"},
        {"params": [p for p in others if p.ndim not in (2, 4)], "weight_decay": 0},  # biases, norms, tokens
    ]
    adamw = torch.optim.AdamW(groups, recipe.learning_rate, weight_decay=WEIGHT_DECAY, fused=True)
    return [adamw, Muon(matrices, recipe.muon_rate, WEIGHT_DECAY)] if recipe.muon_rate else [adamw]


def _make_batch_settings(recipe: Recipe, batch_size: int) -> TrainingSettings:
    return TrainingSettings(augment=True, crop_area=recipe.crop_area, batch_size=batch_size)


def _generate_cropped_batches(task: Feed, recipe: Recipe) -> Iterator[LabelledImages]:
    for batch in task.training_batches(_make_batch_settings(recipe, recipe.batch_size)):
        yield batch.images, batch.labels


def _generate_deit_batches(task: Feed, recipe: Recipe) -> Iterator[LabelledImages]:
    """Three crops of each image, RandAugment and random erasing on photographs, then mixup or CutMix."""
    assert task.image_set is not None
    distort = v2.RandAugment(2, 9, interpolation=InterpolationMode.BILINEAR)
    erase = v2.RandomErasing(0.25)
    class_count = len(task.classes)
    mix = v2.RandomChoice([v2.MixUp(alpha=0.8, num_classes=class_count), v2.CutMix(num_classes=class_count)])
    repeat_count = REPEATED_AUGMENTATION_COUNT
    for batch in task.training_batches(_make_batch_settings(recipe, recipe.batch_size // repeat_count)):
        photo_flags = [task.image_set.examples[row].views == "photo" for row in batch.rows.tolist()]
        crops = torch.cat([batch.sample_views() for _ in range(repeat_count)]).round().byte()
        images = [
            erase(task.backbone.normalise(distort(crop))) if is_photo else task.backbone.normalise(crop)
            for crop, is_photo in zip(crops, photo_flags * repeat_count, strict=True)
        ]
        order = torch.randperm(len(images))  # each image is mixed with the adjacent one
        yield mix(torch.stack(images)[order], batch.labels.repeat(repeat_count)[order])
