"""One optimisation step. It never waits for the GPU, so the host can prepare the next batch meanwhile."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, get_total_norm
from torch.optim import Optimizer

from ..storage.log_file import LOSS_TERM_PREFIX
from .loss_terms import check_scalar, collect_loss_terms


class StepMeasurements(NamedTuple):
    """What the training log records of one step."""

    names: list[str]  # the loss, its terms, and the gradient norm before clipping
    values: list[Tensor]  # detached scalars, still on the device
    learning_rates: dict[str, float]


class TrainingStep[T]:
    """Minimises `compute_loss` over the parameters of `optimisers`. No other tensor receives a gradient.

    `compute_loss` always runs as ordinary Python. With `cuda_graphs`, only the ViT calls within it are
    compiled or replayed (see `PromptedViT.run_blocks`), so a loss may use any control flow or side effect.
    A parameter group's learning rate is measured under the group's `rate_name`, if it has one.
    """

    def __init__(
        self, compute_loss: Callable[[T], Tensor], optimisers: Sequence[Optimizer], clip_norm: float | None
    ) -> None:
        self._compute_loss = compute_loss
        self._optimisers = optimisers
        self._clip_norm = clip_norm
        self._groups = [group for optimiser in optimisers for group in optimiser.param_groups]
        self._peak_rates = [group["lr"] for group in self._groups]
        self.parameters: list[Tensor] = [parameter for group in self._groups for parameter in group["params"]]

    def __call__(self, batch: T, rate_factor: float) -> StepMeasurements:
        """Update the parameters on `batch`, at `rate_factor` times each group's initial learning rate."""
        for group, peak_rate in zip(self._groups, self._peak_rates, strict=True):
            group["lr"] = peak_rate * rate_factor
        with collect_loss_terms() as terms:
            loss = self._compute_loss(batch)
        check_scalar(loss, "The loss")
        loss.backward(inputs=self.parameters)
        if self._clip_norm:
            gradient_norm = clip_grad_norm_(self.parameters, self._clip_norm)
        else:
            gradient_norm = _compute_gradient_norm(self.parameters)
        for optimiser in self._optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return _measure_step(loss, terms, gradient_norm, self._groups)


def _compute_gradient_norm(parameters: Sequence[Tensor]) -> Tensor:
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if len(gradients) in (1, 2):  # a head alone: get_total_norm's overhead would be 4% of such a short step
        return reduce(torch.hypot, map(torch.linalg.vector_norm, gradients))
    return get_total_norm(gradients)


def _measure_step(
    loss: Tensor, terms: dict[str, Tensor], gradient_norm: Tensor, groups: Sequence[dict[str, Any]]
) -> StepMeasurements:
    return StepMeasurements(
        ["loss", *(LOSS_TERM_PREFIX + name for name in terms), "gradient_norm"],
        [loss.detach(), *terms.values(), gradient_norm],
        {group["rate_name"]: group["lr"] for group in groups if "rate_name" in group},
    )
