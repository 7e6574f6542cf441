"""Incremental classifiers of any method's features. They store class statistics, never an image."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..settings import ClassifierName, TrainingSettings
from ..state import Part
from ..training.loop import train_parameters
from .drift import DriftMap
from .head import Head
from .pool import Gaussians
from .prompts import cosines
from .statistics import ClassMeans, ClassStatistics

DRIFT_RIDGE = 1.0
PENALTIES = [10.0**power for power in range(-8, 9)]
MAX_PER_CLASS_WIDTH = 1024  # wider features share one covariance, because one per class would take gigabytes


class Classifier(Part):
    """Maps features, (B, d), to logits, (B, C), with one column per class index."""

    def update(self, features: Tensor, labels: Tensor) -> None:
        """Add one task's `features`, (B, d), with the class indices `labels`, (B,). A class may recur."""
        raise NotImplementedError

    def compensate_drift(self, before: Tensor, after: Tensor, class_fractions: Tensor | None = None) -> None:
        """Move the stored statistics as the features moved. The logits change at the next `update`.

        Args:
            before: (B, d) features of the current task's images, before the method trained on that task.
            after: (B, d) features of the same images afterwards.
            class_fractions: (C,), the fraction of each stored class's images that the drift applies to.
                Default: all.
        """
        raise NotImplementedError

    def __call__(self, features: Tensor) -> Tensor:
        raise NotImplementedError


class NearestMeanClassifier(Classifier):
    """The logits are the cosines to the class means, of `width` features on `device`."""

    def __init__(self, width: int, device: torch.device) -> None:
        self.statistics = ClassMeans(width, device)

    def update(self, features: Tensor, labels: Tensor) -> None:
        self.statistics.add(features, labels)

    def compensate_drift(self, before: Tensor, after: Tensor, class_fractions: Tensor | None = None) -> None:
        self.statistics.apply_drift(DriftMap(before, after, DRIFT_RIDGE), class_fractions)

    def __call__(self, features: Tensor) -> Tensor:
        return cosines(features, self.statistics.means.float())


class _GramClassifier(Classifier):
    def __init__(self, width: int, device: torch.device) -> None:
        self.statistics = ClassStatistics(width, device)

    def compensate_drift(self, before: Tensor, after: Tensor, class_fractions: Tensor | None = None) -> None:
        self.statistics.apply_drift(DriftMap(before, after, DRIFT_RIDGE), class_fractions)


class DiscriminantClassifier(_GramClassifier):
    """Linear discriminant analysis of `width` features on `device`, with `shrinkage` (default 0.1)."""

    def __init__(self, width: int, device: torch.device, shrinkage: float = 0.1) -> None:
        super().__init__(width, device)
        self.shrinkage = shrinkage

    def update(self, features: Tensor, labels: Tensor) -> None:
        self.statistics.add(features, labels)
        self.weight, self.bias = self.statistics.discriminant(self.shrinkage)

    def __call__(self, features: Tensor) -> Tensor:
        return F.linear(features.double(), self.weight, self.bias)


class RidgeClassifier(_GramClassifier):
    """Ridge regression from `width` features on `device` to one-hot targets. It selects its own penalty."""

    def update(self, features: Tensor, labels: Tensor) -> None:
        self.penalty = self.select_penalty(features.double(), labels)
        self.statistics.add(features, labels)
        gram = self.statistics.gram.clone()
        gram.diagonal().add_(self.penalty)
        self.weight = torch.linalg.solve(gram, self.statistics.sums.T)

    def __call__(self, features: Tensor) -> Tensor:
        return features.double() @ self.weight

    def select_penalty(self, features: Tensor, labels: Tensor) -> float:
        """Fit on all earlier tasks and 80% of this one. Minimise the squared error on the other 20%."""
        class_count = max(len(self.statistics.counts), int(labels.max()) + 1)
        targets = F.one_hot(labels, class_count).double()
        validation_rows, train_rows = torch.randperm(len(labels)).tensor_split([max(len(labels) // 5, 1)])
        train_features = features[train_rows]
        old_sums = F.pad(self.statistics.sums.T, (0, class_count - len(self.statistics.sums)))
        eigenvalues, eigenvectors = torch.linalg.eigh(
            self.statistics.gram + train_features.T @ train_features
        )
        inputs = features[validation_rows] @ eigenvectors
        sums = eigenvectors.T @ (old_sums + train_features.T @ targets[train_rows])

        def compute_error(penalty: float) -> float:
            outputs = inputs / (eigenvalues.clamp(min=0) + penalty) @ sums
            return float(F.mse_loss(outputs, targets[validation_rows]))

        rounding_error = 1e-10 * float(eigenvalues[-1])
        penalties = [penalty for penalty in PENALTIES if penalty > rounding_error]
        return min(penalties or PENALTIES[-1:], key=compute_error)


class AlignedClassifier(Classifier):
    """A linear head that is retrained after each task on samples of every class's Gaussian.

    Args:
        width: The number of features.
        device: Their device.
        step_count: The optimiser steps after each task. Default 300.
        learning_rate: Of Adam. Default 0.01.
        prior: The pseudo-observations of the pooled covariance in each class's. Default 50.
    """

    def __init__(
        self,
        width: int,
        device: torch.device,
        step_count: int = 300,
        learning_rate: float = 0.01,
        prior: float = 50,
    ) -> None:
        self.head = Head(width, device)
        self.gaussians: Gaussians | None = None
        self.step_count = step_count
        self.learning_rate = learning_rate
        self.prior = prior

    def update(self, features: Tensor, labels: Tensor) -> None:
        task_gaussians = Gaussians.of(features, labels, shared=features.shape[1] > MAX_PER_CLASS_WIDTH)
        self.gaussians = self.gaussians + task_gaussians if self.gaussians else task_gaussians
        self.head = Head(features.shape[1], features.device, int(self.gaussians.classes[-1]) + 1)
        settings = TrainingSettings(head_learning_rate=self.learning_rate, clip_norm=None)
        train_on_samples(self.head, self.gaussians, settings, self.step_count, self.prior)

    def compensate_drift(self, before: Tensor, after: Tensor, class_fractions: Tensor | None = None) -> None:
        if old := self.gaussians:
            drift = DriftMap(before, after, DRIFT_RIDGE)
            fractions = (
                torch.ones_like(old.counts) if class_fractions is None else class_fractions[old.classes]
            )
            means = old.means.lerp(drift.move_means(old.means).float(), fractions.float()[:, None])
            if old.scatter.ndim == 2:
                scatter_fraction = fractions.float() @ old.counts / old.counts.sum()
            else:
                scatter_fraction = fractions.float()[:, None, None]
            scatter = old.scatter.lerp(drift.move_scatter(old.scatter).float(), scatter_fraction)
            self.gaussians = Gaussians(old.classes, old.counts, means, scatter)

    def __call__(self, features: Tensor) -> Tensor:
        return self.head(features)


def train_on_samples(
    head: Head,
    gaussians: Gaussians,
    settings: TrainingSettings,
    step_count: int,
    prior: float,
    batch_size: int = 512,
    compute_logits: Callable[[Tensor], Tensor] | None = None,
) -> None:
    """Train `head` by cross-entropy on class-balanced samples of `gaussians`.

    Args:
        head: Has a row for every class index in `gaussians`.
        gaussians: The class statistics.
        settings: The optimiser, the schedule, the clipping and `head_learning_rate`.
        step_count: The number of optimiser steps.
        prior: See `Gaussians.generate_covariances`.
        batch_size: The minimum number of samples in a step. Default 512.
        compute_logits: Maps samples, (B, d), to logits through `head`. Default: `head` itself.
    """
    per_class = math.ceil(batch_size / len(gaussians.classes))
    labels = gaussians.classes.repeat_interleave(per_class)

    def compute_loss(samples: Tensor) -> Tensor:
        return F.cross_entropy((compute_logits or head)(samples.flatten(0, 1)), labels)

    with torch.enable_grad():
        train_parameters(
            gaussians.samples(per_class, prior),
            compute_loss,
            [],
            head.parameters(),
            settings,
            step_count,
            phase="alignment",
        )


CLASSIFIERS: dict[ClassifierName, Callable[[int, torch.device], Classifier]] = {
    "ncm": NearestMeanClassifier,
    "lda": DiscriminantClassifier,
    "ridge": RidgeClassifier,
    "aligned": AlignedClassifier,
}
