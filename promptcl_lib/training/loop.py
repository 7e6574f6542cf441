"""The one training loop."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from ..backbones.compilation import expect_steps
from ..backbones.cuda import use_exact_convolutions
from ..errors import PromptCLError
from ..settings import TrainingSettings
from .log import BLOCK_STEP_COUNT, get_recorder
from .schedule import compute_rate_factor
from .step import TrainingStep

OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.Adam, fused=True),
    "adamw": partial(torch.optim.AdamW, fused=True),
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}


def run_training_loop[T](
    step: TrainingStep[T],
    batches: Iterable[T],
    step_count: int,
    ramp_fraction: float,
    final_factor: float,
    phase: str,
    divergence_advice: str,
    after_step: Callable[[], object] | None = None,
) -> None:
    """Apply `step` to the first `step_count` batches, and log the steps under the name `phase`.

    A NaN loss or a non-finite parameter raises a PromptCLError that ends with `divergence_advice`.
    """
    recorder = get_recorder()
    indexed_batches = enumerate(islice(batches, step_count))
    with expect_steps(step_count), use_exact_convolutions():
        for first_index in range(0, step_count, BLOCK_STEP_COUNT):
            block = []
            for index, batch in islice(indexed_batches, BLOCK_STEP_COUNT):
                block.append(step(batch, compute_rate_factor(index, step_count, ramp_fraction, final_factor)))
                if after_step:
                    after_step()
            if block:
                recorder.record_block(block, phase, first_index, divergence_advice)
    if not all(parameter.isfinite().all() for parameter in step.parameters):
        raise PromptCLError(
            f"Training diverged in {recorder.task_description}: a parameter is not finite after step "
            f"{recorder.next_step - 1} (phase={phase!r}). {divergence_advice}"
        )


def train_parameters[T](
    batches: Iterable[T],
    compute_loss: Callable[[T], Tensor],
    parameters: Sequence[Tensor],
    head_parameters: Sequence[Tensor],
    settings: TrainingSettings,
    step_count: int,
    after_step: Callable[[], None] | None = None,
    phase: str = "train",
) -> None:
    """Train for `step_count` batches with a new optimiser and schedule, as `settings` specifies.

    `head_parameters` use `head_learning_rate`. They have no weight decay, which would shrink the rows of
    earlier tasks because those receive no gradient. `phase` names this loop in the training log.
    """
    head_rate = settings.head_learning_rate or settings.learning_rate
    groups = [
        {
            "params": list(parameters),
            "lr": settings.learning_rate,
            "weight_decay": settings.weight_decay,
            "rate_name": "learning_rate",
        },
        {
            "params": list(head_parameters),
            "lr": head_rate,
            "weight_decay": 0.0,
            "rate_name": "head_learning_rate",
        },
    ]
    optimiser = OPTIMISERS[settings.optimiser]([group for group in groups if group["params"]])
    step = TrainingStep(compute_loss, [optimiser], settings.clip_norm)
    final_factor = settings.final_rate if settings.schedule == "cosine" else 1
    advice = f"Check the loss, or try a learning rate below {optimiser.param_groups[0]['lr']}."
    run_training_loop(step, batches, step_count, settings.ramp_share, final_factor, phase, advice, after_step)
