"""Drift compensation: maps old class statistics to the feature space of a new prompt."""

import torch
from torch import Tensor

from .linalg import MIN_VARIANCE
from .pool import Gaussians


class DriftMap:
    """`after - before`, fitted as an affine function of `before`, in float64.

    Args:
        before: (B, d) features of the current task's images under the old prompt.
        after: (B, d) features of the same images under the new prompt.
        ridge: Regularises towards a constant shift, so directions that `before` does not span are unchanged.
    """

    def __init__(self, before: Tensor, after: Tensor, ridge: float) -> None:
        self.is_drifting = (after != before).any(dim=0)  # frozen features are predictors only
        drift = (after - before)[:, self.is_drifting].double()
        before = before.double()
        self.centre = before.mean(dim=0)
        self.shift = drift.mean(dim=0)
        variances = before.var(dim=0, correction=0)
        offsets = before - self.centre
        penalty = ridge * len(before) * (variances + 0.01 * variances.mean() + MIN_VARIANCE)
        if len(offsets) < len(penalty):  # the dual form has one unknown per image instead of per feature
            scaled = offsets / penalty
            kernel = scaled @ offsets.T + torch.eye(len(offsets), device=offsets.device)
            self.slope = scaled.T @ torch.linalg.solve(kernel, drift)
        else:
            self.slope = torch.linalg.solve(offsets.T @ offsets + penalty.diag(), offsets.T @ drift)

    def move_means(self, means: Tensor) -> Tensor:
        """Apply the map to each row of `means`, (C, d)."""
        means = means.to(torch.float64, copy=True)
        means[:, self.is_drifting] += self.shift + (means - self.centre) @ self.slope
        return means

    def move_deviations(self, deviations: Tensor) -> Tensor:
        """Apply the linear part of the map to `deviations`, (..., d): differences between features."""
        deviations = deviations.to(torch.float64, copy=True)
        deviations[..., self.is_drifting] += deviations @ self.slope
        return deviations

    def move_scatter(self, scatter: Tensor) -> Tensor:
        """Return (I + slope)ᵀ `scatter` (I + slope), for a scatter of shape (d, d) or (C, d, d)."""
        scatter = self.move_deviations(scatter)
        scatter[..., self.is_drifting, :] += self.slope.T @ scatter
        return scatter


def moved(gaussians: Gaussians, before: Tensor, after: Tensor, ridge: float) -> Gaussians:
    """Return `gaussians`, the statistics under the old prompt, moved by `DriftMap(before, after, ridge)`."""
    if torch.equal(before, after):
        return gaussians
    drift = DriftMap(before, after, ridge)
    means = drift.move_means(gaussians.means).float()
    return Gaussians(
        gaussians.classes, gaussians.counts, means, drift.move_scatter(gaussians.scatter).float()
    )
