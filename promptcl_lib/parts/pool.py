"""The knowledge pool: per-class Gaussians of features, stored in place of images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..state import Part
from .linalg import compute_cholesky_factor, shrink_covariance

RELATIVE_RIDGE = 1e-7  # of the trace; exceeds the error of rounding a scatter matrix to float32


def split_by_class(rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, ...]]:
    """Return the sorted distinct `labels`, (B,), their counts, and the `rows`, (B, d), of each."""
    classes, counts = labels.unique(return_counts=True)
    return classes, counts, rows[labels.argsort(stable=True)].split(counts.tolist())


@dataclass
class Gaussians(Part):
    """A Gaussian for each of `classes`. It is immutable: each operation returns a new instance.

    Attributes:
        classes: (C,) sorted class indices.
        counts: (C,) image counts.
        means: (C, d).
        scatter: The sum of (x - mean)(x - mean)ᵀ, either per class, (C, d, d), or shared, (d, d).
    """

    has_immutable_tensors = True

    classes: Tensor
    counts: Tensor
    means: Tensor
    scatter: Tensor

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, shared: bool = False) -> Gaussians:
        """Fit to `features`, (B, d), and `labels`, (B,). With `shared`, keep one scatter for all classes."""
        classes, counts, class_features = split_by_class(features.double(), labels)
        offsets = [rows - rows.mean(dim=0) for rows in class_features]
        if shared:
            scatter = (torch.cat(offsets).T @ torch.cat(offsets)).float()
        else:
            scatter = torch.stack([(rows.T @ rows).float() for rows in offsets])
        means = torch.stack([rows.mean(dim=0) for rows in class_features])
        return cls(classes, counts.float(), means.float(), scatter)

    def __add__(self, other: Gaussians) -> Gaussians:
        """The Gaussians of the union of both image sets. A class may be in both."""
        classes = torch.cat([self.classes, other.classes]).unique()
        operands = [(operand, torch.searchsorted(classes, operand.classes)) for operand in (self, other)]
        counts = self.counts.new_zeros(2, len(classes))
        means = self.means.new_zeros(2, len(classes), self.means.shape[1])
        for index, (operand, rows) in enumerate(operands):
            counts[index, rows] = operand.counts
            means[index, rows] = operand.means
        total_counts = counts.sum(dim=0)
        # The weighted difference of the two means, which is 0 unless the class is in both operands.
        differences = (means[0] - means[1]) * (counts.prod(dim=0) / total_counts).sqrt()[:, None]
        if self.scatter.ndim == 2:
            scatter = self.scatter + other.scatter + differences.T @ differences
        else:
            scatter = differences[:, :, None] * differences[:, None, :]
            for operand, rows in operands:
                scatter[rows] += operand.scatter
        merged_means = torch.lerp(means[0], means[1], (counts[1] / total_counts)[:, None])
        return Gaussians(classes, total_counts, merged_means, scatter)

    def select_features(self, columns: slice) -> Gaussians:
        """The marginal Gaussians of the feature `columns`."""
        return Gaussians(
            self.classes, self.counts, self.means[:, columns], self.scatter[..., columns, columns]
        )

    def compute_within_covariance(self) -> Tensor:
        """The unbiased pooled within-class covariance, (d, d), in float64."""
        scatter = self.scatter if self.scatter.ndim == 2 else self.scatter.sum(dim=0)
        return scatter.double() / (self.counts - 1).sum().clamp(min=1)

    def generate_covariances(self, prior: float) -> Iterator[Tensor]:
        """Yield each class's covariance, (d, d), with `prior` pseudo-observations of the pooled covariance.

        A class's sample covariance is singular with fewer images than dimensions, and undefined with one
        image. Any positive `prior` fixes both, and its effect decreases as the image count grows.
        """
        pooled_covariance = shrink_covariance(self.compute_within_covariance(), shrinkage=0.1)
        if self.scatter.ndim == 2:  # one covariance, which broadcasts over the classes
            yield pooled_covariance
            return
        for count, scatter in zip(self.counts, self.scatter, strict=True):
            yield (scatter.double() + prior * pooled_covariance) / (count - 1 + prior)

    def samples(self, per_class: int, prior: float) -> Iterator[Tensor]:
        """Yield new samples indefinitely, each (C, `per_class`, d). For `prior`, see the method above."""
        factors = torch.stack(
            [
                compute_cholesky_factor(covariance, (RELATIVE_RIDGE * covariance.trace()).float()).float()
                for covariance in self.generate_covariances(prior)
            ]
        )
        while True:
            noise = torch.randn(len(self.means), per_class, factors.shape[1], device=factors.device)
            yield torch.baddbmm(self.means[:, None], noise, factors.mT.expand(len(noise), -1, -1))


@dataclass
class KnowledgePool(Part):
    """APG's statistics of every class seen."""

    inputs: Gaussians  # of v, the class token at the prompt's block
    outputs: Gaussians  # of e, the final class token
    centroids: Tensor  # (C, P, d): the generator's prompt for each class's mean v, when it learned that class

    def batches(self, size: int, prior: float) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield class-balanced samples (v, e, labels) indefinitely, with at least `size` rows each."""
        per_class = math.ceil(size / len(self.inputs.classes))
        labels = self.inputs.classes.repeat_interleave(per_class)
        input_samples = self.inputs.samples(per_class, prior)
        output_samples = self.outputs.samples(per_class, prior)
        for v, e in zip(input_samples, output_samples, strict=True):
            yield v.flatten(0, 1), e.flatten(0, 1), labels
