"""AdaPromptCL: tasks that are alike share a prompt, and the groups are refined as more tasks arrive.

parts/grouping.py decides the groups. This file gives each group its prompt and key, and trains them.
"""

import copy
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ..backbones.cuda import copy_to_device
from ..feed import Batch, Feed
from ..parts.grouping import Group, Grouping, remove_task
from ..parts.head import Head
from ..parts.prompts import Pair, compute_key_loss, find_nearest_key, select_by_one_hot, stack_pairs
from ..parts.semantics import semantic_vector
from ..settings import Count, Fraction, KeySettings, NonNegative, Positive
from ..training.loop import train_parameters
from ..training.loss_terms import sum_loss_terms
from ..tuned_learner import TunedLearner


class AdaPromptCL(TunedLearner):
    registered_name = "adapromptcl"

    class Settings(KeySettings):
        paper: ClassVar[dict[str, Any]] = {
            "learning_rate": 0.0125,
            "semantics": "warmup",
            "warmup_steps": 150,
            "warmup_learning_rate": 0.0125,
            "warmup_head_learning_rate": None,
            "warmup_crop_area": 0.08,
            "max_epoch_factor": 10,
            "new_group_factor": 10,
            "head_reset_epochs": 10,
        }

        learning_rate: Positive = 0.1
        semantics: Literal["warmup", "frozen"] = "frozen"
        warmup_steps: Count = 48
        warmup_learning_rate: Positive = 0.003
        warmup_head_learning_rate: Positive | None = 0.0003
        warmup_crop_area: Fraction = 0.3
        centred_start: bool = False
        radius: NonNegative = 0.4  # R
        neighbour_scale: float = Field(1.5, ge=1)  # γ
        refinement: Literal["prospective", "average", "none"] = "prospective"
        clustering_runs: Count = 100  # r
        top_counts: Count = 2  # η
        refine_orders: Count = 100  # κ
        patience: Count = 3
        max_epoch_factor: Count = 2
        new_group_factor: Count = 1
        head_reset_epochs: Count | None = None

        @classmethod
        def derive_defaults(cls, settings: Self) -> dict[str, Any]:
            """The distances between tasks have a different scale for each kind of semantic vector."""
            if settings.semantics == "frozen":
                return {"radius": 0.3}
            is_quick = settings.profile == "quick"
            is_centred = settings.centred_start if "centred_start" in settings.model_fields_set else is_quick
            uncentred_radius = 0.11 if is_quick else 0.4
            return {"centred_start": is_centred, "radius": 0.52 if is_centred else uncentred_radius}

    settings: Settings

    @property
    def variant(self) -> str:
        labels = ["frozen semantics"] if self.settings.semantics == "frozen" else []
        if self.settings.refinement != "prospective":
            labels.append("Avg Merge" if self.settings.refinement == "average" else "No Refine")
        elif self.settings.max_epoch_factor == 1:  # prospective prompts add no optimiser steps
            labels.append("equal steps")
        return ", ".join(labels)

    def diagnostics(self) -> dict[str, Any]:
        vectors = np.stack(self.grouping.vectors)
        return {
            "task_cosines": (vectors @ vectors.T).round(6).tolist(),
            "refined_at": [task for task, step in enumerate(self.grouping.steps) if step.refined],
            "prompts_trained": [len(step.to_train) for step in self.grouping.steps],
            "prompts_stored": len(self.pairs),
        }

    def setup(self) -> None:
        self.grouping = Grouping.from_settings(self.settings.model_dump())
        self.start = self.new_prefixes().detach()  # shared, so that warm-up prompts can be compared
        if self.settings.centred_start:  # Eq. 8 then gives the direction of the warm-up's change alone
            self.start -= self.start.mean(dim=(0, 1, 2))
        self.pairs: dict[Group, Pair] = {}  # one for each group in grouping.stored

    def fit(self, task: Feed) -> None:
        vector, initial_pair = self.describe(task)
        step = self.grouping.add(vector)
        needed = [*step.to_train, *(group for group in step.groups if group not in self.pairs)]
        pairs = self.pairs | {group: self._initialise_pair(group, initial_pair) for group in needed}
        self.pairs = {group: pairs[group] for group in self.grouping.stored}
        self.groups_ = [list(group) for group in step.groups]

        settings = self.settings
        trained = [self.pairs[group] for group in step.to_train]
        opens_group = self.tasks_seen_ > 0 and step.to_train[0] == (self.tasks_seen_,)
        epoch_factor = min(len(trained), settings.max_epoch_factor)
        if opens_group:
            epoch_factor = max(epoch_factor, settings.new_group_factor)
        epochs = settings.epochs * epoch_factor
        if settings.head_reset_epochs and epochs > settings.head_reset_epochs and self.tasks_seen_ > 0:
            head = copy.deepcopy(self.head)  # long training would let this task's logits outgrow the others'
            self._train_pairs(task, trained, epochs - settings.head_reset_epochs)
            self.head = head
            epochs = settings.head_reset_epochs
        self._train_pairs(task, trained, epochs)

    def describe(self, task: Feed) -> tuple[np.ndarray, Pair]:
        """Return the semantic vector of `task`, (d,), and the initial pair for a group of this task alone."""
        settings = self.settings
        pair = Pair(self.start, self.new_key())
        if settings.semantics == "frozen":
            return semantic_vector(task.features), pair

        head = Head(self.vit.width, self.device, len(self.classes_))  # independent of earlier tasks

        def compute_loss(batch: Batch) -> Tensor:  # Eq. 3
            class_loss = head.compute_masked_loss(
                self.with_prefixes(batch, pair.prompt), batch.labels, task.classes
            )
            key_loss = settings.key_weight * compute_key_loss(batch.queries, pair.key)
            return sum_loss_terms(classification=class_loss, key=key_loss)

        overrides = {
            "learning_rate": settings.warmup_learning_rate,
            "head_learning_rate": settings.warmup_head_learning_rate,
            "schedule": "constant",
            "augment": True,
            "crop_area": settings.warmup_crop_area,
        }
        warmup = settings.model_copy(update=overrides)
        batches = task.training_batches(warmup)
        train_parameters(
            batches,
            compute_loss,
            pair.parameters(),
            head.parameters(),
            warmup,
            settings.warmup_steps,
            phase="warmup",
        )
        return semantic_vector(pair.prompt), pair

    def _initialise_pair(self, group: Group, initial_pair: Pair) -> Pair:
        """Copy the pair of the group's earlier tasks. If there is none, Avg Merge averages several."""
        earlier = remove_task(group, self.tasks_seen_)
        if not earlier or earlier in self.pairs:
            source = self.pairs.get(earlier, initial_pair)
            return Pair(source.prompt, source.key)
        owners = {task: self.pairs[tuple(old)] for old in self.groups_ or [] for task in old}
        prompts, keys = stack_pairs([owners[task] for task in earlier])
        return Pair(prompts.mean(dim=0), keys.mean(dim=0))

    def _train_pairs(self, task: Feed, pairs: list[Pair], epochs: int) -> None:
        def compute_loss(batch: Batch) -> Tensor:  # Eq. 13, with one pair drawn for each image
            indices = copy_to_device(torch.randint(len(pairs), (len(batch),)), self.device)
            prompts, keys = (select_by_one_hot(options, indices) for options in stack_pairs(pairs))
            key_loss = self.settings.key_weight * compute_key_loss(batch.queries, keys)
            class_loss = self.task_loss(batch, self.with_prefixes(batch, prompts))
            return sum_loss_terms(classification=class_loss, key=key_loss)

        self.tune(task, [tensor for pair in pairs for tensor in pair.parameters()], compute_loss, epochs)

    @property
    def active_pairs(self) -> list[Pair]:
        return [self.pairs[group] for group in self.grouping.groups]

    def route(self, batch: Batch) -> Tensor:
        return find_nearest_key(batch.queries, self.active_pairs)

    def features(self, batch: Batch) -> Tensor:
        return self.with_routed_prefixes(batch, self.active_pairs)
