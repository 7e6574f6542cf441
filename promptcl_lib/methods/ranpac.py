"""RanPAC: adapt the ViT to the first task only, then solve ridge regression on random features."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from ..checkpoint.method_identity import get_registered_name
from ..feed import Batch, Feed
from ..parts.classifiers import RidgeClassifier
from ..parts.head import Head
from ..settings import Count, Positive, TrainingSettings
from ..tuned_learner import TunedLearner
from ..vit import Prompts

SHARPNESS = 10  # an inverse temperature, which does not affect predictions


class Adapter(nn.Module):
    """A bottleneck in parallel with a block's MLP. Its output is initially zero."""

    def __init__(self, width: int, hidden_width: int, scale: float) -> None:
        super().__init__()
        self.down = nn.Linear(width, hidden_width)
        self.up = nn.Linear(hidden_width, width)
        self.scale = scale
        for tensor in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(tensor)

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * self.up(self.down(x).relu())


def create_adapters(learner: TunedLearner, hidden_width: int, scale: float) -> nn.ModuleList:
    """Return one adapter for each block of the ViT of `learner`, on its device."""
    vit = learner.vit
    return nn.ModuleList(Adapter(vit.width, hidden_width, scale) for _ in range(vit.depth)).to(learner.device)


class RanPAC(TunedLearner):
    registered_name = "ranpac"

    class Settings(TrainingSettings):
        paper: ClassVar[dict[str, Any]] = {
            "optimiser": "sgd",
            "learning_rate": 0.01,
            "weight_decay": 0.0005,
            "schedule": "cosine",
            "clip_norm": None,
            "batch_size": 48,
            "epochs": 20,
            "projection_size": 10_000,
        }

        epochs: Count = 1
        learning_rate: Positive = 0.01
        head_learning_rate: Positive | None = 0.001
        adapter_width: Count = 64
        adapter_scale: Positive = 0.1
        projection_size: int = Field(2000, ge=1, le=30_000)

    settings: Settings

    def setup(self) -> None:
        self.adapters = create_adapters(self, self.settings.adapter_width, self.settings.adapter_scale)
        self.projection = torch.randn(self.vit.width, self.settings.projection_size).to(self.device)
        self.ridge = RidgeClassifier(self.settings.projection_size, self.device)

    def features(self, batch: Batch) -> Tensor:
        return self.vit(batch.images, Prompts(adapters=dict(enumerate(self.adapters))))

    def compute_random_features(self, batch: Batch) -> Tensor:
        if get_registered_name(type(self)):
            options = [list(self.adapters.parameters())]
            choices = torch.zeros(len(batch), dtype=torch.long)
            features = batch.get_or_compute_features(
                "adapters", options, choices, lambda b, _: self.features(b)
            )
        else:  # a subclass's features may depend on any other state
            features = self.features(batch)
        return (features @ self.projection).relu().double()

    def scores(self, batch: Batch) -> Tensor:
        return SHARPNESS * self.ridge(self.compute_random_features(batch))

    def fit(self, task: Feed) -> None:
        if self.tasks_seen_ == 0 and len(task.classes) > 1:  # one class gives the adapters no gradient
            self.tune(task, list(self.adapters.parameters()))
            self.head = Head(self.vit.width, self.device)  # the trained head is not used again
        self.ridge.update(task.map(self.compute_random_features), task.labels)
