"""DualPrompt: a general prompt for all tasks in the lowest blocks, and an expert prompt per task above it."""

from typing import Any, ClassVar, Self

from pydantic import model_validator
from torch import Tensor

from ..feed import Batch, Feed
from ..parts.prompts import Pair, compute_key_loss, create_uniform_parameter, find_nearest_key, gather_prompts
from ..settings import Blocks, Count, KeySettings, Positive
from ..training.loss_terms import sum_loss_terms
from ..tuned_learner import TunedLearner
from ..vit import Prompts, by_block


class DualPrompt(TunedLearner):
    registered_name = "dualprompt"

    class Settings(KeySettings):
        paper: ClassVar[dict[str, Any]] = {"learning_rate": 0.0028, "batch_size": 24}

        learning_rate: Positive = 0.1
        general_blocks: Blocks = (0, 1)
        general_length: Count = 5
        prompt_blocks: Blocks = (2, 3, 4)
        prompt_length: Count = 5

        @classmethod
        def derive_defaults(cls, settings: Self) -> dict[str, Any]:
            return (
                {"learning_rate": 0.01, "head_learning_rate": 0.01} if settings.uses_small_scratch_vit else {}
            )

        @model_validator(mode="after")
        def _validate_disjoint_blocks(self) -> Self:
            if set(self.general_blocks) & set(self.prompt_blocks):
                raise ValueError("general_blocks and prompt_blocks must not share a block")
            return self

    settings: Settings

    def setup(self) -> None:
        shape = len(self.settings.general_blocks), 2, self.settings.general_length, self.vit.width
        self.general = create_uniform_parameter(*shape, device=self.device)
        self.experts: list[Pair] = []
        self.groups_: list[list[int]] = []

    def route(self, batch: Batch) -> Tensor:
        return find_nearest_key(batch.queries, self.experts)

    def features(self, batch: Batch) -> Tensor:
        return self._compute_expert_features(batch, gather_prompts(self.experts, self.route(batch)))

    def fit(self, task: Feed) -> None:
        expert = Pair(self.experts[-1].prompt if self.experts else self.new_prefixes(), self.new_key())
        self.experts.append(expert)
        self.groups_.append([self.tasks_seen_])

        def compute_loss(batch: Batch) -> Tensor:  # no routing: the task is known
            key_loss = self.settings.key_weight * compute_key_loss(batch.queries, expert.key)
            class_loss = self.task_loss(batch, self._compute_expert_features(batch, expert.prompt))
            return sum_loss_terms(classification=class_loss, key=key_loss)

        self.tune(task, [self.general, *expert.parameters()], compute_loss)

    def _compute_expert_features(self, batch: Batch, expert: Tensor) -> Tensor:
        general = by_block(self.general, self.settings.general_blocks)
        return batch.under(Prompts(general | by_block(expert, self.settings.prompt_blocks)))
