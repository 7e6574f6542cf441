"""A low-rank covariance for each class, which adds a quadratic term to a linear discriminant."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..state import Part
from .discriminant import Discriminant, factor_shrunk_covariance
from .linalg import MIN_VARIANCE
from .pool import Gaussians, split_by_class

PRIOR_COUNT = 100  # a class with this many images gets half of its own covariance

type Deviations = tuple[Tensor, Tensor]  # (N, d) differences from class means, and their (N,) class indices


class ClassAxes(Part):
    """The first `rank` principal axes U of each class, so that its covariance is Σ + w UᵀU.

    Σ is the shared covariance of `head`, and w = n / (n + PRIOR_COUNT) for a class of n images.

    Args:
        pool: The Gaussians that `head` was fitted to.
        head: The linear discriminant.
        deviations: Together they have rows for every class of `pool`, and give its scatter.
        rank: The number of axes of a class.

    Attributes:
        axes: (C, `rank`, d), in float16. The length of an axis is the standard deviation along it.
    """

    has_immutable_tensors = True

    def __init__(
        self, pool: Gaussians, head: Discriminant, deviations: Sequence[Deviations], rank: int
    ) -> None:
        self.classes = pool.classes
        self.counts = pool.counts
        rows = torch.cat([rows.double() for rows, _ in deviations])
        _, _, class_rows = split_by_class(rows, torch.cat([labels for _, labels in deviations]))
        scales = (pool.compute_within_covariance().diagonal() + MIN_VARIANCE).sqrt()
        scatter_axes = torch.stack([_find_principal_axes(rows, scales, rank) for rows in class_rows])
        counts = pool.counts[:, None, None]
        self.axes = (scatter_axes / counts.sqrt()).half()

        # The Woodbury identity: (Σ + VᵀV)⁻¹ = Σ⁻¹ - filtersᵀ filters, where V is `weighted_axes`.
        weighted_axes = scatter_axes / (counts + PRIOR_COUNT).sqrt()
        factor = factor_shrunk_covariance(pool, head.shrinkage)
        solved = torch.cholesky_solve(weighted_axes.flatten(0, 1).T, factor).T.reshape_as(weighted_axes)
        inner_factors = torch.linalg.cholesky(torch.eye(rank, device=rows.device) + solved @ weighted_axes.mT)
        self.filters = torch.linalg.solve_triangular(inner_factors, solved, upper=False).half()
        self.offsets = (self.filters.double() * pool.means[:, None]).sum(dim=2)
        self.log_determinants = 2 * inner_factors.diagonal(dim1=1, dim2=2).log().sum(dim=1)
        self.temperature = head.temperature

    def __call__(self, features: Tensor) -> Tensor:
        """`features`, (B, d) -> the change of each class's log density, over the temperature: (B, C)."""
        projections = torch.einsum("bd,ckd->bck", features.double(), self.filters.double()) - self.offsets
        return (projections.square().sum(dim=2) - self.log_determinants) / (2 * self.temperature)

    def to_deviations(self) -> Deviations:
        """Return rows that have each class's scatter along its axes, for a later task's `deviations`."""
        rows = self.axes.double() * self.counts[:, None, None].sqrt()
        return rows.flatten(0, 1), self.classes.repeat_interleave(rows.shape[1])


def _find_principal_axes(rows: Tensor, scales: Tensor, rank: int) -> Tensor:
    """Return U, (`rank`, d), with UᵀU closest to `rows`ᵀ`rows` when features are in units of `scales`."""
    if len(rows) > rank:
        rows = torch.linalg.svd(rows / scales, full_matrices=False).U[:, :rank].T @ rows
    return F.pad(rows, (0, 0, 0, rank - len(rows)))
