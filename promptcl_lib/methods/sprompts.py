"""S-Prompts: one independent prompt per task, in two forms.

`keys` is the form that AdaPromptCL's paper compares with: prefixes, learned keys and one head.
`kmeans` is the original: input tokens, k-means centroids of frozen features, and a head per task.
"""

from typing import Any, ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor
lazy from sklearn.cluster import KMeans

from ..feed import Batch, Feed
from ..parts.head import Head
from ..parts.prompts import Pair, compute_key_loss, create_uniform_parameter, find_nearest_key
from ..settings import Count, KeySettings, Positive
from ..training.loss_terms import sum_loss_terms
from ..tuned_learner import TunedLearner
from ..vit import Prompts

KMEANS_DEFAULTS: dict[str, dict[str, Any]] = {
    "quick": {"learning_rate": 0.03, "head_learning_rate": 0.01},
    "paper": {
        "optimiser": "sgd",
        "learning_rate": 0.01,
        "schedule": "cosine",
        "epochs": 10,
        "clip_norm": None,
    },
}


class SPrompts(TunedLearner):
    registered_name = "sprompts"

    class Settings(KeySettings):
        paper: ClassVar[dict[str, Any]] = {"learning_rate": 0.0125, "epochs": 50}

        learning_rate: Positive = 0.3
        routing: Literal["keys", "kmeans"] = "keys"
        centroids: Count = 5

        @classmethod
        def derive_defaults(cls, settings: Self) -> dict[str, Any]:
            original = {"prompt_blocks": (0,), "prompt_length": 10, **KMEANS_DEFAULTS[settings.profile]}
            return original if settings.routing == "kmeans" else {}

    settings: Settings

    @property
    def variant(self) -> str:
        return "k-means" if self.settings.routing == "kmeans" else "keys"

    def setup(self) -> None:
        self.groups_: list[list[int]] = []
        self.pairs: list[Pair] = []  # keys
        self.tokens: list[Tensor] = []  # kmeans: per task, a prompt, centroids, a head and its classes
        self.centroids: list[Tensor] = []
        self.heads: list[tuple[Head, Tensor]] = []

    def fit(self, task: Feed) -> None:
        self.groups_.append([self.tasks_seen_])
        if self.settings.routing == "keys":
            pair = Pair(self.new_prefixes(), self.new_key())
            self.pairs.append(pair)

            def compute_loss(batch: Batch) -> Tensor:
                key_loss = self.settings.key_weight * compute_key_loss(batch.queries, pair.key)
                class_loss = self.task_loss(batch, self.with_prefixes(batch, pair.prompt))
                return sum_loss_terms(classification=class_loss, key=key_loss)

            self.tune(task, pair.parameters(), compute_loss)
        else:
            self._fit_with_kmeans(task)

    def route(self, batch: Batch) -> Tensor:
        if self.settings.routing == "keys":
            return find_nearest_key(batch.queries, self.pairs)
        queries = F.normalize(batch.queries, dim=1)
        return torch.stack([torch.cdist(queries, c, p=1).amin(dim=1) for c in self.centroids]).argmin(dim=0)

    def features(self, batch: Batch) -> Tensor:
        if self.settings.routing == "keys":
            return self.with_routed_prefixes(batch, self.pairs)
        prompts = torch.stack(self.tokens)
        if not self._inherits_builtin("_compute_token_features"):  # an override may depend on any other state
            return self._compute_token_features(batch, prompts[self.route(batch)])
        return batch.get_or_compute_features(
            ("tokens", self.settings.prompt_blocks),
            [[tokens] for tokens in self.tokens],
            self.route(batch),
            lambda selection, routes: self._compute_token_features(selection, prompts[routes]),
        )

    def scores(self, batch: Batch) -> Tensor:
        if self.settings.routing == "keys":
            return super().scores(batch)
        features = self.features(batch)
        routes = self.route(batch)
        scores = torch.full((len(batch), len(self.classes_)), -torch.inf, device=self.device)
        for index, (head, classes) in enumerate(self.heads):  # only the routed task's classes compete
            scores[:, classes] = head(features).where(routes[:, None] == index, scores[:, classes])
        return scores

    def _fit_with_kmeans(self, task: Feed) -> None:
        settings = self.settings
        tokens = create_uniform_parameter(
            len(settings.prompt_blocks), settings.prompt_length, self.vit.width, device=self.device
        )

        def compute_loss(batch: Batch) -> Tensor:  # 0 for a task of one class, which routing alone identifies
            features = self._compute_token_features(batch, tokens[None])
            return self.head.compute_masked_loss(features, batch.labels, task.classes)

        self.tune(task, [tokens], compute_loss)
        self.tokens.append(tokens)
        self.heads.append((self.head.select_classes(task.classes), task.classes))
        self.head = Head(self.vit.width, self.device)

        points = F.normalize(task.features, dim=1)
        kmeans = KMeans(
            min(settings.centroids, len(points.unique(dim=0))), n_init=1, random_state=settings.seed
        )
        self.centroids.append(torch.from_numpy(kmeans.fit(points.cpu().numpy()).cluster_centers_).to(points))

    def _compute_token_features(self, batch: Batch, tokens: Tensor) -> Tensor:
        tokens_by_block = dict(zip(self.settings.prompt_blocks, tokens.unbind(1), strict=True))
        return self.vit(batch.images, Prompts(tokens=tokens_by_block))
