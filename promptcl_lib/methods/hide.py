"""HiDe-Prompt: a prompt per task, with a router and a head that are both trained on class Gaussians."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ..feed import Batch, Feed
from ..parts.classifiers import AlignedClassifier
from ..parts.prompts import clone_parameter
from ..settings import Count, NonNegative, Positive, PrefixSettings
from ..training.loss_terms import sum_loss_terms
from ..tuned_learner import TunedLearner

CONTRASTIVE_TEMPERATURE = 0.8


class HiDePrompt(TunedLearner):
    registered_name = "hide"

    class Settings(PrefixSettings):
        paper: ClassVar[dict[str, Any]] = {
            "learning_rate": 0.0028,
            "head_learning_rate": 0.00028,
            "schedule": "cosine",
            "batch_size": 192,
            "epochs": 50,
            "alignment_steps": 700,
            "pool_prior": 0.001,
        }

        learning_rate: Positive = 0.3
        prompt_length: Count = 5
        prompt_momentum: float = Field(0.01, ge=0, lt=1)
        contrastive_weight: NonNegative = 0.1
        alignment_steps: Count = 300
        alignment_learning_rate: Positive = 0.01
        pool_prior: Positive = 50.0

    settings: Settings

    def setup(self) -> None:
        settings = self.settings
        options = settings.alignment_steps, settings.alignment_learning_rate, settings.pool_prior
        self.groups_: list[list[int]] = []
        self.prompts: list[Tensor] = []
        self.router = AlignedClassifier(self.vit.width, self.device, *options)  # a column per (task, class)
        self.column_tasks = torch.zeros(0, dtype=torch.long, device=self.device)
        self.aligned_head = AlignedClassifier(self.vit.width, self.device, *options)

    def route(self, batch: Batch) -> Tensor:
        return self.column_tasks[self.router(batch.queries).argmax(dim=1)]

    def features(self, batch: Batch) -> Tensor:
        def compute(selection: Batch, routes: Tensor) -> Tensor:
            return self.with_prefixes(selection, torch.stack(self.prompts)[routes])

        if not self._inherits_builtin("with_prefixes"):  # an override may depend on any other state
            return compute(batch, self.route(batch))
        name = "prefixes", self.settings.prompt_blocks
        return batch.get_or_compute_features(name, [[p] for p in self.prompts], self.route(batch), compute)

    def scores(self, batch: Batch) -> Tensor:
        return self.aligned_head(self.features(batch))

    def fit(self, task: Feed) -> None:
        prompt = self._train_prompt(task)  # within-task prediction
        self.prompts.append(prompt)
        self.groups_.append([self.tasks_seen_])
        columns = len(self.column_tasks) + torch.searchsorted(task.classes, task.labels)
        self.column_tasks = F.pad(self.column_tasks, (0, len(task.classes)), value=self.tasks_seen_)
        self.router.update(task.features, columns)  # task-identity inference
        features = task.map(lambda batch: self.with_prefixes(batch, prompt))
        self.aligned_head.update(features, task.labels)  # task-adaptive prediction

    def _train_prompt(self, task: Feed) -> Tensor:
        """Train a copy of the latest prompt, interpolated towards the mean of all earlier ones."""
        prompt = clone_parameter(self.prompts[-1]) if self.prompts else self.new_prefixes()
        mean_prompt = torch.stack(self.prompts).detach().mean(dim=0) if self.prompts else prompt
        old_means = task.features[:0]
        if old := self.aligned_head.gaussians:  # a recurring class is not contrasted with its own mean
            old_means = old.means[~torch.isin(old.classes, task.classes)]

        def compute_loss(batch: Batch) -> Tensor:
            features = self.with_prefixes(batch, prompt.lerp(mean_prompt, self.settings.prompt_momentum))
            contrastive_loss = compute_contrastive_loss(features, old_means)
            return sum_loss_terms(
                classification=self.task_loss(batch, features),
                contrastive=self.settings.contrastive_weight * contrastive_loss,
            )

        self.tune(task, [prompt], compute_loss)
        return clone_parameter(prompt.lerp(mean_prompt, self.settings.prompt_momentum))


def compute_contrastive_loss(features: Tensor, old_means: Tensor) -> Tensor:
    """The cross-entropy of identifying each row of `old_means`, (C, d), and `features`, (B, d), among all."""
    rows = torch.cat([old_means, features])
    targets = torch.arange(len(rows), device=rows.device)
    return F.cross_entropy(rows @ rows.T / CONTRASTIVE_TEMPERATURE, targets)
