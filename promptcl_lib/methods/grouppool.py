"""GroupPool, our own method: AdaPromptCL's groups, with a knowledge pool in place of keys and head."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ..checkpoint.migrations import EARLIER_DEFAULTS
from ..feed import Batch, Feed
from ..learner import Learner
from ..parts.class_axes import ClassAxes
from ..parts.compression import StoredGaussians, compress_gaussians, expand_gaussians
from ..parts.cosine_head import CosineHead
from ..parts.discriminant import Discriminant
from ..parts.drift import DriftMap, moved
from ..parts.head import Head, create_discriminant_head
from ..parts.lora import compute_relative_scale, create_lora_vector, unflatten_lora
from ..parts.pool import Gaussians
from ..parts.prompts import clone_parameter, create_uniform_parameter
from ..parts.router import Router
from ..parts.semantics import find_groups_to_join
from ..settings import Count, DeepPromptSettings, Fraction, NonNegative, Positive
from ..state import Part
from ..training.loop import train_parameters
from ..vit import Prompts, by_block

MIN_GROUP_PROBABILITY = 0.01  # below this, a group's adapter is not evaluated
TAIL_EXPONENT = 6
TAIL_SCALE = 4  # nats


@dataclass(eq=False)
class PooledGroup(Part):
    tasks: list[int]
    prompt: Tensor  # the adapter that predicts: a prefix, or all LoRA factors in one vector
    pools: list[StoredGaussians]  # one for each head
    heads: list[Discriminant]
    latest_prompt: Tensor | None = None  # where training continues, if `prompt` is an average
    axes: ClassAxes | None = None  # for the first head

    def classify(self, head_inputs: list[Tensor], heavy_tails: bool) -> Tensor:
        """p(class | group), (B, classes of the group), from the mean of the heads' logits."""
        logits = [head(features) for head, features in zip(self.heads, head_inputs, strict=True)]
        if self.axes:
            logits[0] = logits[0] + self.axes(head_inputs[0])
        mean_logits = torch.stack(logits).mean(dim=0)
        if heavy_tails:  # a power of the gap to the best class, as in Student's t; the order is unchanged
            gaps = mean_logits.amax(dim=1, keepdim=True) - mean_logits
            mean_logits = -TAIL_EXPONENT * (gaps / TAIL_SCALE).log1p()
        return mean_logits.softmax(dim=1)


class GroupPool(Learner):
    registered_name = "grouppool"

    class Settings(DeepPromptSettings):
        paper: ClassVar[dict[str, Any]] = {
            "learning_rate": 0.0003,
            "head_learning_rate": 0.001,
            "schedule": "cosine",
            "batch_size": 64,
        }

        adapter: Literal["prefix", "lora"] = "lora"
        lora_rank: int = Field(8, ge=1, le=1024)
        lora_scale: Positive | None = None
        epochs: int = Field(2, ge=0)
        batch_size: Count = 16
        learning_rate: Positive = 0.001
        head_learning_rate: Positive | None = 0.003
        ramp_share: float = Field(0.15, ge=0, lt=1)
        patch_share: Fraction = 0.55
        cosine_scale: Positive | None = 16
        averaging: bool = True
        mixture: bool = True
        cosine_blend: bool = True
        class_rank: int = Field(6, ge=0, le=1024)
        heavy_tails: bool = True
        pool_rank: Count | None = 128
        max_separation: NonNegative = 0.04
        drift_ridge: Positive | None = 0.3
        top_groups: Count = 3

        @classmethod
        def derive_defaults(cls, settings: Self) -> dict[str, Any]:
            if settings.adapter == "lora":
                return {"mixture": settings.epochs > 0}
            shared = {"head_learning_rate": 0.001, "ramp_share": 0, "patch_share": 0.34, "drift_ridge": 1.0}
            shared |= EARLIER_DEFAULTS["grouppool"]
            is_paper = settings.profile == "paper"
            return shared | ({"learning_rate": 0.03} if is_paper else {"learning_rate": 0.1, "epochs": 3})

    settings: Settings

    @property
    def variant(self) -> str:
        settings = self.settings
        is_lora = settings.adapter == "lora"
        ablations = {
            "prefix": not is_lora,
            "no summaries": not settings.summaries,
            "no drift map": not settings.drift_ridge,
            "no adapter": not settings.epochs,
            "no averaging": is_lora and not settings.averaging,
            "one head": is_lora and settings.epochs > 0 and not settings.mixture,
            "no cosine blend": is_lora and not settings.cosine_blend,
            "no class axes": is_lora and not settings.class_rank,
            "Gaussian tails": is_lora and not settings.heavy_tails,
            "one route": settings.top_groups == 1,
            "a group per task": not settings.max_separation,
        }
        return ", ".join(name for name, is_active in ablations.items() if is_active)

    @property
    def has_calibrated_scores(self) -> bool:
        return self._inherits_builtin("scores")

    def diagnostics(self) -> dict[str, Any]:
        heads = [head for group in self.groups for head in group.heads]
        names = ["shrinkage", "cosine_weight", "temperature"]
        return {"refined_at": self.merged_at} | {n: [getattr(head, n) for head in heads] for n in names}

    def setup(self) -> None:
        self.groups: list[PooledGroup] = []
        self.groups_: list[list[int]] = []
        self.router = Router()
        self.merged_at: list[int] = []
        self.lora_scale = self.settings.lora_scale or compute_relative_scale(self.vit)

    def fit(self, task: Feed) -> None:
        settings = self.settings
        frozen = self._select_summaries(task.summaries)
        members = self._find_similar_groups(frozen, task.labels)  # more than one is a merge
        tasks = sorted([self.tasks_seen_, *(index for group in members for index in group.tasks)])
        features_before = [self.compute_task_features(task, group.prompt) for group in members]
        prompt, latest_prompt = self._adapt(task, members, features_before[0] if members else frozen)
        features = self.compute_task_features(task, prompt)

        head_columns = self._list_head_columns(frozen.shape[1])
        heads = members[0].heads if members else [Discriminant(settings.cosine_blend) for _ in head_columns]
        joined_group = PooledGroup(tasks, prompt, [], heads, latest_prompt)
        for index, columns in enumerate(head_columns):
            earlier = [(group, x[:, columns]) for group, x in zip(members, features_before, strict=True)]
            after = features[:, columns]
            pool = Gaussians.of(after, task.labels, shared=True)
            for group, before in earlier:
                old_pool = expand_gaussians(group.pools[index])
                ridge = settings.drift_ridge
                pool += moved(old_pool, before, after, ridge) if ridge else old_pool
            heads[index].fit(pool, after, task.labels)
            if index == 0 and settings.class_rank:
                joined_group.axes = self._fit_axes(pool, heads[0], after, task.labels, earlier)
            joined_group.pools.append(compress_gaussians(pool, settings.pool_rank))
        self.router.add(frozen, task.labels, founder=tasks[0], rank=settings.pool_rank)

        other_groups = [group for group in self.groups if group not in members]
        self.groups = sorted([*other_groups, joined_group], key=lambda group: group.tasks)
        self.groups_ = [group.tasks for group in self.groups]
        if len(members) > 1:
            self.merged_at.append(self.tasks_seen_)

    def scores(self, batch: Batch) -> Tensor:
        """log Σ p(group) p(class | group). The router gives the first factor, and the heads the second."""
        head_columns = self._list_head_columns(self._select_summaries(batch.summaries).shape[1])
        routing = self.router(self._select_summaries(batch.summaries), self.groups_)
        rank = routing.of_groups.argsort(dim=1, descending=True).argsort(dim=1)
        is_probable = (rank < self.settings.top_groups) & (routing.of_groups > MIN_GROUP_PROBABILITY)
        selected_group_mask = (rank == 0) | is_probable
        # Groups that are not selected use the router's class probabilities.
        probabilities = routing.sum_by_class(~selected_group_mask, len(self.classes_))
        for index in selected_group_mask.any(dim=0).nonzero()[:, 0].tolist():
            group = self.groups[index]
            rows = selected_group_mask[:, index].nonzero()[:, 0]
            features = self.compute_group_features(batch.select_rows(rows), group.prompt, index)
            conditional = group.classify([features[:, c] for c in head_columns], self.settings.heavy_tails)
            classes = group.pools[0].classes
            probabilities[rows[:, None], classes] += routing.of_groups[rows, index, None] * conditional
        return probabilities.clamp(min=1e-300).log()

    def route(self, batch: Batch) -> Tensor:
        return self.router(self._select_summaries(batch.summaries), self.groups_).of_groups.argmax(dim=1)

    def features(self, batch: Batch) -> Tensor:
        """Each image's features under the adapter of its most probable group."""
        routes = self.route(batch)
        features = [
            self.compute_group_features(batch.select_rows(rows), group.prompt, index)
            for index, group in enumerate(self.groups)
            if len(rows := (routes == index).nonzero()[:, 0])
        ]
        return torch.cat(features)[routes.argsort(stable=True).argsort()]

    def compute_group_features(self, batch: Batch, prompt: Tensor, group_index: int = 0) -> Tensor:
        """The summary under `prompt` (without `mixture`, the class token), then the frozen summary."""
        settings = self.settings
        frozen = self._select_summaries(batch.summaries)
        reads_blocks = settings.mixture and settings.summaries
        if not settings.epochs:
            return torch.cat([frozen if reads_blocks else frozen[:, : self.vit.width], frozen], dim=1)
        prompts = self._make_prompts(prompt)

        def compute(selection: Batch, _choices: Tensor) -> Tensor:
            return self.vit.summary(selection.images, prompts) if reads_blocks else selection.under(prompts)

        name = group_index, prompts.layout, reads_blocks
        choices = torch.zeros(len(batch), dtype=torch.long)
        return torch.cat(
            [batch.get_or_compute_features(name, [prompts.tensors], choices, compute), frozen], 1
        )

    def compute_task_features(self, task: Feed, prompt: Tensor) -> Tensor:
        return task.map(lambda batch: self.compute_group_features(batch, prompt))

    def _list_head_columns(self, summary_width: int) -> list[slice]:
        """The features of each head: the adapted class token, the adapted summary, and the frozen summary."""
        if not self.settings.mixture:
            return [slice(None)]
        return [slice(self.vit.width), slice(summary_width), slice(summary_width, None)]

    def _fit_axes(
        self,
        pool: Gaussians,
        head: Discriminant,
        after: Tensor,
        labels: Tensor,
        earlier: list[tuple[PooledGroup, Tensor]],
    ) -> ClassAxes:
        """`earlier` pairs each member group with the task's features under that group's adapter."""
        ridge = self.settings.drift_ridge
        deviations = [(after - pool.means[torch.searchsorted(pool.classes, labels)], labels)]
        for group, before in earlier:
            assert group.axes
            rows, classes = group.axes.to_deviations()
            deviations.append(
                (DriftMap(before, after, ridge).move_deviations(rows) if ridge else rows, classes)
            )
        return ClassAxes(pool, head, deviations, self.settings.class_rank)

    def _find_similar_groups(self, frozen: Tensor, labels: Tensor) -> list[PooledGroup]:
        """Compare the statistics of frozen class tokens. A group's last pool ends with the frozen summary."""
        width = self.vit.width
        columns = slice(-frozen.shape[1], width - frozen.shape[1] or None)
        task_statistics = Gaussians.of(frozen[:, :width], labels, shared=True)
        group_statistics = [group.pools[-1].select_features(columns) for group in self.groups]
        indices = find_groups_to_join(task_statistics, group_statistics, self.settings.max_separation)
        return [self.groups[index] for index in indices]

    def _adapt(
        self, task: Feed, members: list[PooledGroup], features: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Train the largest member's adapter, or a new one. Return a `prompt` and a `latest_prompt`."""
        if not members:
            return self._train_prompt(task, self._create_prompt(), features), None
        group = members[0]
        start = group.prompt if group.latest_prompt is None else group.latest_prompt
        trained = self._train_prompt(task, start, features)
        if not self.settings.averaging:
            return trained, None
        # The running mean is in float32, because late tasks change it by less than float16 resolves.
        return torch.lerp(group.prompt.float(), trained.float(), 1 / (len(group.tasks) + 1)).detach(), trained

    def _create_prompt(self) -> Tensor:
        settings = self.settings
        if settings.adapter == "lora":  # stored in float16, and trained in float32
            return create_lora_vector(self.vit, settings.lora_rank, settings.prompt_blocks).half()
        shape = len(settings.prompt_blocks), 2, settings.prompt_length, self.vit.width
        return create_uniform_parameter(*shape, device=self.device, low=-0.02, high=0.02)

    def _train_prompt(self, task: Feed, start: Tensor, features: Tensor) -> Tensor:
        """Train a copy of `start` on the class token, with a temporary head initialised from `features`."""
        settings = self.settings
        prompt = clone_parameter(start.float())
        class_tokens = features[:, : self.vit.width]
        task_labels = torch.searchsorted(task.classes, task.labels)
        centre = class_tokens.mean(dim=0) if settings.cosine_scale else 0
        head: Head
        if settings.cosine_scale:
            head = CosineHead(self.vit.width, self.device, settings.cosine_scale)
            head.add_classes(class_tokens - centre, task_labels)
        else:
            head = create_discriminant_head(class_tokens, task_labels, shrinkage=0.3)

        def compute_loss(batch: Batch) -> Tensor:
            logits = head(batch.under(self._make_prompts(prompt), settings.patch_share) - centre)
            return F.cross_entropy(logits, torch.searchsorted(task.classes, batch.labels))

        step_count = settings.epochs * task.count_batches(settings.batch_size)
        batches = task.training_batches(settings)
        train_parameters(batches, compute_loss, [prompt], head.parameters(), settings, step_count)
        return clone_parameter(prompt.to(start.dtype))

    def _make_prompts(self, prompt: Tensor) -> Prompts:
        settings = self.settings
        if settings.adapter == "prefix":
            return Prompts(by_block(prompt, settings.prompt_blocks))
        lora = unflatten_lora(
            prompt.float(), self.vit, settings.lora_rank, self.lora_scale, settings.prompt_blocks
        )
        return Prompts(lora=lora)

    def _select_summaries(self, summaries: Tensor) -> Tensor:
        return summaries if self.settings.summaries else summaries[:, : self.vit.width]
