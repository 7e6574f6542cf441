"""SSIAT: one set of adapters trains on every task. Old class means follow the shift of the features."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..feed import Batch, Feed
from ..parts.alignment import AlignmentSettings, ClassDistributions
from ..parts.cosine_head import CosineHead
from ..settings import Count, Positive
from ..tuned_learner import TunedLearner
from ..vit import Prompts
from .ranpac import create_adapters

MIN_KERNEL_WEIGHT = 1e-5  # a class that is far from every image moves by their mean shift


class SSIAT(TunedLearner):
    registered_name = "ssiat"

    class Settings(AlignmentSettings):
        paper: ClassVar[dict[str, Any]] = {
            "learning_rate": 0.01,
            "schedule": "cosine",
            "batch_size": 48,
            "epochs": 10,
            "first_task_factor": 2,
            "crop_area": 0.05,
        }

        epochs: Count = 1
        learning_rate: Positive = 0.3
        head_learning_rate: Positive | None = 0.01
        first_task_factor: Count = 1
        adapter_width: Count = 64
        adapter_scale: Positive = 0.1
        cosine_scale: Positive = 20.0
        shift_bandwidth: Positive = 4.0

    settings: Settings
    head: CosineHead

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.head = CosineHead(self.vit.width, self.device, self.settings.cosine_scale)

    def setup(self) -> None:
        self.adapters = create_adapters(self, self.settings.adapter_width, self.settings.adapter_scale)
        self.distributions = ClassDistributions(self.device)

    def features(self, batch: Batch) -> Tensor:
        return self.vit(batch.images, Prompts(adapters=dict(enumerate(self.adapters))))

    def fit(self, task: Feed) -> None:
        settings = self.settings
        before = task.map(self.features) if self.tasks_seen_ else task.features
        self.head.add_classes(before, task.labels)
        epochs = settings.epochs * (1 if self.tasks_seen_ else settings.first_task_factor)
        self.tune(task, list(self.adapters.parameters()), epochs=epochs)
        after = task.map(self.features)
        if old := self.distributions.gaussians:
            shifts = estimate_shifts(old.means, before, after, settings.shift_bandwidth)
            self.distributions.gaussians = replace(old, means=old.means + shifts)
        self.distributions.add_task(after, task.labels)
        self.distributions.align_head(self.head, settings)


def estimate_shifts(means: Tensor, before: Tensor, after: Tensor, bandwidth: float) -> Tensor:
    """Return the shift of each class mean, (C, d): a kernel-weighted mean of the images' shifts.

    Args:
        means: (C, d) class means, before training on the task.
        before: (B, d) features of the task's images, before that training.
        after: (B, d) features of the same images afterwards.
        bandwidth: The standard deviation of the Gaussian kernel on the distance from `means` to `before`.
    """
    weights = (-torch.cdist(means, before).square() / (2 * bandwidth**2)).exp() + MIN_KERNEL_WEIGHT
    return weights / weights.sum(dim=1, keepdim=True) @ (after - before)
