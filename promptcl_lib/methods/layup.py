"""LayUP: adapt the ViT to the first task only, then solve ridge regression on several blocks' features."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from ..checkpoint.method_identity import get_registered_name
from ..errors import PromptCLError
from ..feed import Batch, Feed
from ..parts.classifiers import RidgeClassifier
from ..parts.cosine_head import CosineHead
from ..parts.head import Head
from ..settings import Count, Positive, TrainingSettings
from ..tuned_learner import TunedLearner
from ..vit import Prompts
from .ranpac import SHARPNESS, create_adapters


class LayUP(TunedLearner):
    registered_name = "layup"

    class Settings(TrainingSettings):
        paper: ClassVar[dict[str, Any]] = {
            "optimiser": "adamw",
            "learning_rate": 0.003,
            "weight_decay": 0.0005,
            "schedule": "cosine",
            "clip_norm": None,
            "batch_size": 48,
            "epochs": 20,
            "crop_area": 0.7,
        }

        epochs: Count = 5
        learning_rate: Positive = 0.01
        head_learning_rate: Positive | None = 0.0003
        adapter_width: Count = 64
        adapter_scale: Positive = 0.1
        cosine_scale: Positive = 30.0
        feature_block_count: Count = 6

    settings: Settings

    def setup(self) -> None:
        block_count = self.settings.feature_block_count
        if block_count > self.vit.depth:
            raise PromptCLError(
                f"Bad setting feature_block_count={block_count}: the ViT has {self.vit.depth} blocks."
            )
        self.adapters = create_adapters(self, self.settings.adapter_width, self.settings.adapter_scale)
        self.ridge = RidgeClassifier(block_count * self.vit.width, self.device)

    def features(self, batch: Batch) -> Tensor:
        """The class token after each of the last k blocks, without normalisation: (B, k * d)."""
        if not get_registered_name(type(self)):  # a subclass's features may depend on any other state
            return self._compute_block_features(batch)
        return batch.get_or_compute_features(
            ("block features", self.settings.feature_block_count, self.settings.adapter_scale),
            [list(self.adapters.parameters())],
            torch.zeros(len(batch), dtype=torch.long),
            lambda selection, _: self._compute_block_features(selection),
        )

    def scores(self, batch: Batch) -> Tensor:
        return SHARPNESS * self.ridge(self.features(batch))

    def fit(self, task: Feed) -> None:
        if self.tasks_seen_ == 0 and len(task.classes) > 1:  # one class gives the adapters no gradient
            self.head = CosineHead(self.vit.width, self.device, self.settings.cosine_scale)
            self.head.add_classes(task.features, task.labels)
            self.tune(
                task,
                list(self.adapters.parameters()),
                lambda batch: self.task_loss(batch, batch.under(self._make_prompts())),
            )
            self.head = Head(self.vit.width, self.device)  # the trained head is not used again
        self.ridge.update(task.map(self.features), task.labels)

    def _compute_block_features(self, batch: Batch) -> Tensor:
        prompts = self._make_prompts()
        start = self.vit.depth - self.settings.feature_block_count
        x = self.vit.run_blocks(self.vit.embed(batch.images), prompts, stop=start)
        block_features = []
        for index in range(start, self.vit.depth):
            x = self.vit.run_blocks(x, prompts, index, index + 1)
            block_features.append(self.vit.pool_tokens(x))
        return torch.cat(block_features, dim=1)

    def _make_prompts(self) -> Prompts:
        return Prompts(adapters=dict(enumerate(self.adapters)))
