"""The records of the training loop, against values derived by hand."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from promptcl_lib import PromptCLError, sum_loss_terms
from promptcl_lib.settings import TrainingSettings
from promptcl_lib.training.log import BLOCK_STEP_COUNT, TrainingLog
from promptcl_lib.training.loop import train_parameters
from promptcl_lib.training.step import TrainingStep


def train(log, compute_loss, step_count, callbacks=(), **overrides):
    """Minimise `compute_loss(weight, step)` from the weight (3, 4), as the task of index 1."""
    weight = torch.tensor([3.0, 4.0], requires_grad=True)
    defaults = {"optimiser": "sgd", "learning_rate": 0.1, "schedule": "constant", "clip_norm": None}
    options = TrainingSettings(**defaults | {"ramp_share": 0, "weight_decay": 0} | overrides)
    with log.record_task(1, "task 2/5 (birds)", callbacks):
        train_parameters(
            range(step_count), lambda step: compute_loss(weight, step), [weight], [], options, step_count
        )
    return log.records


def test_records_match_a_worked_example():
    def compute_loss(weight, _):
        return sum_loss_terms(square=weight.square().sum() / 2, constant=2)

    first, second = train(TrainingLog(), compute_loss, 2, clip_norm=1)
    position = {"task": 1, "step": 0, "phase": "train", "phase_step": 0}
    losses = {"loss": 14.5, "loss/square": 12.5, "loss/constant": 2}
    assert first == position | losses | {"gradient_norm": 5, "learning_rate": 0.1}
    # The clipped gradient has norm 1, so the weight's norm falls from 5 to 4.9.
    assert (second["loss/square"], second["gradient_norm"]) == pytest.approx((4.9**2 / 2, 4.9))


@pytest.mark.parametrize("parameter_count", [1, 2, 3])
def test_the_gradient_norm_without_clipping_covers_every_parameter(parameter_count):
    weights = [torch.randn(3, requires_grad=True) for _ in range(parameter_count)]
    expected = math.hypot(*torch.cat(weights).tolist())
    step = TrainingStep(lambda _: torch.cat(weights).square().sum() / 2, [torch.optim.SGD(weights)], None)
    assert step(None, 1).values[-1].item() == pytest.approx(expected)


def test_learning_rates_match_pytorchs_cosine_schedule():
    records = train(TrainingLog(), lambda weight, _: weight.sum(), 7, schedule="cosine", final_rate=0.2)
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 7, eta_min=0.02)
    for record in records:
        assert record["learning_rate"] == pytest.approx(scheduler.get_last_lr()[0])
        optimiser.step()
        scheduler.step()
    assert len(records) == 7


@settings(max_examples=12)
@given(st.lists(st.sampled_from([0, 1, 3, BLOCK_STEP_COUNT, BLOCK_STEP_COUNT + 1]), max_size=2))
def test_every_step_reaches_the_callbacks_once_and_in_order(step_counts):
    log = TrainingLog()
    blocks = []
    for step_count in step_counts:
        train(log, lambda weight, step: 0 * weight.sum() + step, step_count, [blocks.append])
    expected_steps = [step for step_count in step_counts for step in range(step_count)]
    assert [(r["phase_step"], r["loss"]) for r in log.records] == [(step, step) for step in expected_steps]
    assert [record["step"] for record in log.records] == list(range(sum(step_counts)))
    assert [record for block in blocks for record in block] == log.records
    assert len(blocks) == sum(math.ceil(step_count / BLOCK_STEP_COUNT) for step_count in step_counts)


def test_terms_may_differ_between_steps_and_a_repeated_name_accumulates():
    def compute_loss(weight, step):
        loss = sum_loss_terms(first=weight[:1])
        return loss + sum_loss_terms(first=weight[1], second=1.5) if step else loss

    records = train(TrainingLog(), compute_loss, 2)
    assert [record["loss/first"] for record in records] == pytest.approx([3, 2.9 + 4])
    assert [record.get("loss/second") for record in records] == [None, 1.5]


def test_a_nan_loss_stops_within_a_block_and_names_the_task_step_and_term():
    steps = []

    def compute_loss(weight, step):
        steps.append(step)
        return sum_loss_terms(finite=weight.sum(), root=torch.tensor(102.0 - step).sqrt())

    log = TrainingLog()
    with pytest.raises(PromptCLError, match=r"task 2/5 \(birds\): the loss \(loss/root\).*NaN at step 103 "):
        train(log, compute_loss, 10 * BLOCK_STEP_COUNT)
    assert len(steps) == 2 * BLOCK_STEP_COUNT
    assert [math.isnan(record["loss"]) for record in log.records] == [False] * 103 + [True]
    assert [record["step"] for record in train(log, lambda weight, _: weight.sum(), 2)] == [0, 1]


@pytest.mark.parametrize(
    ("compute_loss", "message"),
    [
        (lambda weight, _: (0 * weight).sum().sqrt(), "the gradient became NaN at step 0"),
        (lambda weight, _: (weight - weight.detach()).sum().sqrt(), "parameter is not finite after step 0"),
        (lambda weight, _: weight, r"The loss must be a scalar tensor, but has shape \(2,\)"),
        (lambda weight, _: {"key": weight.sum()}, "The loss must be a scalar tensor, not dict"),
        (lambda weight, _: sum_loss_terms(key=weight), "The loss term 'key' must be a scalar"),
        (lambda weight, _: sum_loss_terms(), "at least one term"),
    ],
)
def test_an_invalid_loss_is_reported(compute_loss, message):
    with pytest.raises(PromptCLError, match=message):
        train(TrainingLog(), compute_loss, 1)


@pytest.mark.parametrize("clip_norm", [None, 1])
def test_a_step_reads_no_value_from_the_device(clip_norm):
    """A tensor on the meta device has no values, so any transfer to the host raises an error."""
    weight = torch.ones(2, device="meta", requires_grad=True)
    optimiser = torch.optim.SGD([weight], 0.1)
    step = TrainingStep(lambda _: sum_loss_terms(total=weight.sum(), constant=0), [optimiser], clip_norm)
    values = step(None, 1).values
    assert [value.device.type for value in values] == ["meta", "meta", "cpu", "meta"]
    assert not any(value.requires_grad for value in values)
