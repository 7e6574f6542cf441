"""An LDA classifier that selects its shrinkage and temperature by leave-one-out cross-validation."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ..state import Part
from .linalg import MIN_VARIANCE, compute_cholesky_factor, solve_discriminant
from .pool import Gaussians

# Each grid starts with its most conservative value, which wins a tie.
SHRINKAGES = (0.6, 0.3, 0.1, 0.03)
TEMPERATURES = tuple(2 ** (step / 3) for step in range(24, -1, -1))
COSINE_WEIGHTS = (0.0, 0.25, 0.5, 0.75)
LOSS_DECAY = 0.5  # the weight of earlier tasks' losses, relative to the latest task's
LOSS_TOLERANCE = 0.5  # total nats; a loss this close to the minimum is a tie


class Discriminant(Part):
    """Linear discriminant analysis with calibrated logits, one column per Gaussian.

    With whitened, centred class means μ of root mean square length r, the logit of x is
    (1 - β) (x·μ - |μ|² / 2) + β r x·μ / |μ|. LDA has β = 0, and a cosine classifier β = 1.

    Args:
        uses_cosines: Select β, `cosine_weight`, from COSINE_WEIGHTS. Default False, for β = 0.
    """

    # For a saved discriminant that lacks these attributes.
    uses_cosines = False
    cosine_weight = 0.0

    def __init__(self, uses_cosines: bool = False) -> None:
        self.uses_cosines = uses_cosines
        self.losses = torch.zeros(len(SHRINKAGES) * len(self._cosine_weights), len(TEMPERATURES))

    def __call__(self, features: Tensor) -> Tensor:
        """`features`, (B, d) -> log probabilities, (B, C)."""
        return F.linear(features.double(), self.weight.double(), self.bias).log_softmax(dim=1)

    def fit(self, gaussians: Gaussians, features: Tensor, labels: Tensor) -> None:
        """Solve for `gaussians`, and calibrate on the latest task's `features`, (B, d), and `labels`, (B,).

        `gaussians` must already include those features.
        """
        task_losses = self._compute_leave_one_out_losses(gaussians, features, labels)
        self.losses = LOSS_DECAY * self.losses.to(task_losses.device) + task_losses
        row, column = (self.losses <= self.losses.min() + LOSS_TOLERANCE).nonzero()[0].tolist()
        self.shrinkage, self.cosine_weight = list(product(SHRINKAGES, self._cosine_weights))[row]
        self.temperature = TEMPERATURES[column]
        means = gaussians.means.double()
        centre = means.mean(dim=0)
        weight, bias = solve_discriminant(means - centre, factor_shrunk_covariance(gaussians, self.shrinkage))
        gains, biases = _blend_with_cosines(-2 * bias, self.cosine_weight)
        self.weight = (gains[:, None] * weight / self.temperature).float()
        self.bias = biases / self.temperature - self.weight.double() @ centre

    @property
    def _cosine_weights(self) -> tuple[float, ...]:
        return COSINE_WEIGHTS if self.uses_cosines else (0.0,)

    def _compute_leave_one_out_losses(self, gaussians: Gaussians, features: Tensor, labels: Tensor) -> Tensor:
        """The total cross-entropy for each shrinkage and cosine weight (row) and temperature (column)."""
        columns = torch.searchsorted(gaussians.classes, labels)
        can_leave_out = gaussians.counts[columns] > 1
        columns = columns[can_leave_out]
        losses = []
        for shrinkage in SHRINKAGES:
            x, means = _whiten_features(gaussians, features[can_leave_out], shrinkage)
            squared_lengths = (means - means.mean(dim=0)).square().sum(dim=1)
            products = _leave_one_out(gaussians, x, means, columns, shrinkage) + squared_lengths / 2
            products = products - products.mean(dim=1, keepdim=True)  # x·μ, because the means sum to 0
            for cosine_weight in self._cosine_weights:
                gains, biases = _blend_with_cosines(squared_lengths, cosine_weight)
                logits = (gains * products + biases).float()
                losses += [F.cross_entropy(logits / t, columns, reduction="sum") for t in TEMPERATURES]
        return torch.stack(losses).view(-1, len(TEMPERATURES))


def _blend_with_cosines(squared_lengths: Tensor, cosine_weight: float) -> tuple[Tensor, Tensor]:
    """Return the factor of x·μ in each class's logit, and its bias, given each |μ|², (C,)."""
    length_ratios = (squared_lengths.mean() / squared_lengths.clamp(min=MIN_VARIANCE)).sqrt()
    return 1 + cosine_weight * (length_ratios - 1), (cosine_weight - 1) * squared_lengths / 2


def factor_shrunk_covariance(gaussians: Gaussians, shrinkage: float) -> Tensor:
    """Shrink towards the diagonal rather than the identity, because the features differ in scale."""
    covariance = gaussians.compute_within_covariance()
    variances = covariance.diagonal()
    ridge = shrinkage * (variances + 0.01 * variances.mean()) + MIN_VARIANCE
    return compute_cholesky_factor((1 - shrinkage) * covariance, ridge)


def _whiten_features(gaussians: Gaussians, features: Tensor, shrinkage: float) -> tuple[Tensor, Tensor]:
    """Return `features`, (B, d), and the class means, (C, d), in coordinates of identity covariance."""
    factor = factor_shrunk_covariance(gaussians, shrinkage)
    return (
        torch.linalg.solve_triangular(factor, features.double().T, upper=False).T,
        torch.linalg.solve_triangular(factor, gaussians.means.double().T, upper=False).T,
    )


def compute_squared_distances(gaussians: Gaussians, features: Tensor, shrinkage: float) -> Tensor:
    """The squared Mahalanobis distances, (B, C), from `features`, (B, d), to the means of `gaussians`."""
    return torch.cdist(*_whiten_features(gaussians, features, shrinkage)).square()


def compute_leave_one_out_logits(
    gaussians: Gaussians, features: Tensor, columns: Tensor, shrinkage: float
) -> Tensor:
    """Each image's logits, (B, C), with that image removed from its class mean and from the scatter.

    The removal is a rank-one update of the covariance, so the Sherman-Morrison formula avoids a refit.
    `columns`, (B,), indexes each image's class in `gaussians`.
    """
    return _leave_one_out(gaussians, *_whiten_features(gaussians, features, shrinkage), columns, shrinkage)


def _leave_one_out(
    gaussians: Gaussians, x: Tensor, means: Tensor, columns: Tensor, shrinkage: float
) -> Tensor:
    counts = gaussians.counts[columns, None].double()
    residuals = x - means[columns]
    leave_one_out_scale = counts / (counts - 1)  # of the distance to the image's own class mean
    update_weight = (1 - shrinkage) * leave_one_out_scale / (gaussians.counts - 1).sum()
    projections = (x * residuals).sum(dim=1, keepdim=True) - residuals @ means.T
    gain = update_weight / (1 - update_weight * residuals.square().sum(dim=1, keepdim=True))
    distances = torch.cdist(x, means).square() + gain * projections.square()
    is_own_class = F.one_hot(columns, len(means)).bool()
    return -distances * torch.where(is_own_class, leave_one_out_scale.square(), 1) / 2
