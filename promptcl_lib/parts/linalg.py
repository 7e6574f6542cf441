"""Covariance regularisation, Cholesky factors, and linear discriminant analysis."""

import torch
from torch import Tensor

from ..errors import PromptCLError

MIN_VARIANCE = 1e-6  # the within-class variance is 0 while every class has one image


def shrink_covariance(covariance: Tensor, shrinkage: float) -> Tensor:
    """Interpolate by `shrinkage` from `covariance`, (d, d), to its mean variance times the identity."""
    variance = covariance.diagonal().mean().clamp(min=MIN_VARIANCE)
    return torch.lerp(covariance, torch.diag(variance.expand(len(covariance))), shrinkage)


def compute_cholesky_factor(covariance: Tensor, ridge: Tensor | float = 0) -> Tensor:
    """Return the lower-triangular L with L Lᵀ = `covariance` + diag(`ridge`). `ridge` is a scalar or (d,)."""
    regularised = covariance.clone()
    regularised.diagonal().add_(ridge)
    try:
        return torch.linalg.cholesky(regularised)
    except torch.linalg.LinAlgError:
        raise PromptCLError(
            "A feature covariance is not positive definite: the shrinkage is too small, or a feature is NaN."
        ) from None


def solve_discriminant(means: Tensor, cholesky_factor: Tensor) -> tuple[Tensor, Tensor]:
    """Linear discriminant analysis with equal class priors.

    Args:
        means: (C, d) class means.
        cholesky_factor: (d, d), of the shared covariance.

    Returns:
        The weight, (C, d), and the bias, (C,).
    """
    weight = torch.cholesky_solve(means.T, cholesky_factor).T
    return weight, -(weight * means).sum(dim=1) / 2
