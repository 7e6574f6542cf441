"""CODA-Prompt: each image's prefix is a weighted sum of components. A task adds some and freezes the rest."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import PromptCLError
from ..feed import Batch, Feed
from ..parts.prompts import clone_parameter
from ..settings import Count, NonNegative, PrefixSettings
from ..training.loss_terms import sum_loss_terms
from ..tuned_learner import TunedLearner


class CODAPrompt(TunedLearner):
    registered_name = "coda"

    class Settings(PrefixSettings):
        paper: ClassVar[dict[str, Any]] = {"learning_rate": 0.001, "epochs": 20, "schedule": "cosine"}

        prompt_length: Count = 4
        components: Count = 100
        expected_tasks: Count = 10  # each task adds components // expected_tasks
        orthogonality_weight: NonNegative = 0.0

    settings: Settings

    def setup(self) -> None:
        if self.settings.expected_tasks > self.settings.components:
            raise PromptCLError("Bad settings: components must be at least expected_tasks.")
        # One entry per task, each (blocks, components of that task, size).
        self.prompts: list[Tensor] = []
        self.keys: list[Tensor] = []
        self.masks: list[Tensor] = []

    def compute_weights(self, queries: Tensor) -> Tensor:
        """cos(query ⊙ mask, key), (B, blocks, components), without forming every masked query."""
        keys = F.normalize(torch.cat(self.keys, dim=1), dim=-1)
        masks = torch.cat(self.masks, dim=1)
        dots = torch.einsum("bd,lcd->blc", queries, masks * keys)
        return dots / torch.einsum("bd,lcd->blc", queries**2, masks**2).clamp(min=1e-12).sqrt()

    def compute_prompt_weights(self, batch: Batch) -> Tensor:
        """The magnitude of each component's weight, averaged over the blocks."""
        return self.compute_weights(batch.queries).abs().mean(dim=1)

    def features(self, batch: Batch) -> Tensor:
        prefixes = torch.einsum(
            "blc,lcn->bln", self.compute_weights(batch.queries), torch.cat(self.prompts, dim=1)
        )
        return self.with_prefixes(batch, prefixes.unflatten(2, (2, self.settings.prompt_length, -1)))

    def fit(self, task: Feed) -> None:
        width = self.vit.width
        banks = self.prompts, self.keys, self.masks
        for bank, size in zip(banks, (2 * self.settings.prompt_length * width, width, width), strict=True):
            bank.append(self._create_orthonormal_rows(bank, size))

        def compute_loss(batch: Batch) -> Tensor:
            terms: dict[str, Tensor | float] = {"classification": self.task_loss(batch, self.features(batch))}
            if weight := self.settings.orthogonality_weight:
                terms["orthogonality"] = weight * sum(
                    _compute_orthogonality_loss(torch.cat(bank, dim=1)) for bank in banks
                )
            return sum_loss_terms(**terms)

        self.tune(task, [bank[-1] for bank in banks], compute_loss)

    def _create_orthonormal_rows(self, bank: list[Tensor], size: int) -> Tensor:
        """New unit rows, orthogonal to each other and to as many of the latest old ones as fit."""
        count = self.settings.components // self.settings.expected_tasks
        random_rows = torch.randn(len(self.settings.prompt_blocks), count, size).to(self.device)
        if count > size:
            return clone_parameter(F.normalize(random_rows, dim=-1))
        rows = torch.cat([*bank, random_rows], dim=1).detach()[:, -size:]
        return clone_parameter(torch.linalg.qr(rows.mT).Q.mT[:, -count:].contiguous())  # QR is Gram-Schmidt


def _compute_orthogonality_loss(rows: Tensor) -> Tensor:
    return (rows @ rows.mT - torch.eye(rows.shape[1], device=rows.device)).square().mean()
