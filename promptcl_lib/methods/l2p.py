"""Learning to Prompt: each image takes the few prompts of a shared pool whose keys are nearest."""

from typing import Any, ClassVar, Self

import torch.nn.functional as F
from pydantic import model_validator
from torch import Tensor

from ..feed import Batch, Feed
from ..parts.prompts import cosines, create_uniform_parameter, select_by_one_hot
from ..settings import Count, NonNegative, TrainingSettings
from ..training.loss_terms import sum_loss_terms
from ..tuned_learner import TunedLearner
from ..vit import Prompts


class L2P(TunedLearner):
    registered_name = "l2p"

    class Settings(TrainingSettings):
        paper: ClassVar[dict[str, Any]] = {"learning_rate": 0.001875, "batch_size": 16}

        pool_size: Count = 10
        top_n: Count = 5
        prompt_length: Count = 5
        key_weight: NonNegative = 0.1

        @classmethod
        def derive_defaults(cls, settings: Self) -> dict[str, Any]:
            return (
                {"learning_rate": 0.003, "head_learning_rate": 0.01}
                if settings.uses_small_scratch_vit
                else {}
            )

        @model_validator(mode="after")
        def _validate_top_n(self) -> Self:
            if self.top_n > self.pool_size:
                raise ValueError(f"top_n={self.top_n} is larger than pool_size={self.pool_size}")
            return self

    settings: Settings

    def setup(self) -> None:
        pool_size = self.settings.pool_size
        self.pool = create_uniform_parameter(
            pool_size, self.settings.prompt_length, self.vit.width, device=self.device
        )
        self.keys = create_uniform_parameter(pool_size, self.vit.width, device=self.device)

    def choose(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """The similarities and indices of the best keys for `queries`, (B, d). Both are (B, top_n)."""
        return cosines(queries, self.keys).topk(self.settings.top_n)

    def compute_prompt_weights(self, batch: Batch) -> Tensor:
        """1 for each of an image's `top_n` prompts, and 0 for the others."""
        return F.one_hot(self.choose(batch.queries)[1], self.settings.pool_size).sum(dim=1)

    def features(self, batch: Batch) -> Tensor:
        """The mean output of the prompt tokens, not the class token."""
        tokens = select_by_one_hot(self.pool, self.choose(batch.queries)[1]).flatten(
            1, 2
        )  # (B, top_n * length, d)
        outputs = self.vit.read_out(
            self.vit.embed(batch.images), Prompts(tokens={0: tokens}), keep=1 + tokens.shape[1]
        )
        return outputs[:, 1:].mean(dim=1)

    def fit(self, task: Feed) -> None:
        def compute_loss(batch: Batch) -> Tensor:
            similarity = self.choose(batch.queries)[0].sum(dim=1).mean()
            class_loss = self.task_loss(batch, self.features(batch))
            return sum_loss_terms(classification=class_loss, key=-self.settings.key_weight * similarity)

        self.tune(task, [self.pool, self.keys], compute_loss)
