"""AdaPromptCL's prompts, keys and training schedule. parts/test_grouping.py tests the partitions."""

import copy
from typing import NamedTuple

import numpy as np
import pytest
import torch
from conftest import get_full_batch, make_unit_vectors, train_on_tasks
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.testing import assert_close

from promptcl_lib import Experiment, load_stream, make_learner
from promptcl_lib.methods.adapromptcl import AdaPromptCL
from promptcl_lib.parts.head import Head
from promptcl_lib.parts.prompts import Pair, find_nearest_key


class TrainingCall(NamedTuple):
    """The arguments of one `_train_pairs` call, with copies of the state that it started from."""

    pairs: list[Pair]
    epochs: int
    initial_pairs: list[Pair]
    initial_head: Head


@pytest.fixture
def make_merging_learner(make_small_learner, monkeypatch):
    """Semantic vectors are fixed at 0°, 54° and 25°, so the third task merges the first two groups."""
    describe = AdaPromptCL.describe
    vectors = make_unit_vectors(0, 54, 25)

    def describe_with_fixed_vector(self, task):
        _, initial_pair = describe(self, task)
        return vectors[self.tasks_seen_], initial_pair

    monkeypatch.setattr(AdaPromptCL, "describe", describe_with_fixed_vector)
    return lambda **settings: make_small_learner("adapromptcl", radius=0.4, **settings)


@pytest.fixture
def training_calls(monkeypatch):
    calls = []
    train_pairs = AdaPromptCL._train_pairs

    def record_call(self, task, pairs, epochs):
        calls.append(TrainingCall(pairs, epochs, copy.deepcopy(pairs), copy.deepcopy(self.head)))
        train_pairs(self, task, pairs, epochs)

    monkeypatch.setattr(AdaPromptCL, "_train_pairs", record_call)
    return calls


def are_pairs_equal(first, second):
    return torch.equal(first.prompt, second.prompt) and torch.equal(first.key, second.key)


def test_prospective_pair_starts_as_a_copy_and_other_state_is_unchanged(
    make_merging_learner, tasks, training_calls
):
    learner = train_on_tasks(make_merging_learner(), tasks[:1])
    first_pair = copy.deepcopy(learner.pairs[0,])
    head = copy.deepcopy(learner.head)
    vit_weights = copy.deepcopy(learner.vit.state_dict())
    learner.learn(tasks[1])

    call = training_calls[-1]
    assert call.pairs == [learner.pairs[1,], learner.pairs[0, 1]]
    assert are_pairs_equal(call.initial_pairs[1], first_pair)
    assert are_pairs_equal(learner.pairs[0,], first_pair)
    for pair, initial_pair in zip(call.pairs, call.initial_pairs, strict=True):
        assert not torch.equal(pair.prompt, initial_pair.prompt)
        assert not torch.equal(pair.key, initial_pair.key)
    assert torch.equal(learner.head.weight[:5], head.weight)
    assert torch.equal(learner.head.bias[:5], head.bias)
    assert_close(learner.vit.state_dict(), vit_weights, rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(3))
def test_refinement_joins_the_builtin_bridge_at_the_default_radius(seed, monkeypatch):
    monkeypatch.setattr(AdaPromptCL, "tune", lambda *arguments: None)  # frozen vectors need no training
    tasks = [task.train for task in load_stream("builtin_bridge", seed=seed)]
    learner = train_on_tasks(make_learner("adapromptcl", seed=seed), tasks)
    assert len(learner.grouping.steps[2].assigned) == 2
    assert learner.groups_ == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("settings", "expected_step_count", "expected_variant"),
    [
        ({"refinement": "none"}, 18, "No Refine"),
        ({"refinement": "average"}, 18, "Avg Merge"),
        ({"max_epoch_factor": 1}, 18, "equal steps"),
        ({}, 30, "frozen semantics"),
    ],
)
def test_equal_steps_matches_the_step_count_of_the_ablations(
    make_merging_learner, tasks, settings, expected_step_count, expected_variant
):
    learner = make_merging_learner(**settings)
    steps = []
    with register_optimizer_step_post_hook(lambda *arguments: steps.append(arguments)):
        train_on_tasks(learner, tasks)
    assert len(steps) == expected_step_count
    assert learner.variant.endswith(expected_variant)
    assert len(learner.groups_) == (2 if expected_variant == "No Refine" else 1)


def test_refinement_merges_real_tasks_and_uses_their_prospective_prompt(training_calls):
    """The semantic vectors are real: letters, photographs, and then a task that mixes the two."""
    train_sets = {task.name: task.train for task in load_stream("builtin", max_train=20)}
    tasks = [
        train_sets["letters #1"],
        train_sets["photos #1"],
        train_sets["letters #2"][:10] + train_sets["photos #2"][:10],
    ]
    settings = {"image_size": 48, "epochs": 1, "precision": "fp32"}
    vectors = train_on_tasks(make_learner("adapromptcl", radius=0, **settings), tasks).grouping.vectors
    settings["radius"] = 0.97 * np.linalg.norm(vectors[0] - vectors[1]) / 2

    unrefined_learner = train_on_tasks(make_learner("adapromptcl", refinement="none", **settings), tasks)
    assert len(unrefined_learner.groups_) == 2

    learner = train_on_tasks(make_learner("adapromptcl", **settings), tasks[:2])
    assert learner.groups_ == [[0], [1]]
    prospective_pair = copy.deepcopy(learner.pairs[0, 1])
    assert not any(are_pairs_equal(prospective_pair, pair) for pair in learner.active_pairs)
    learner.learn(tasks[2])

    assert learner.groups_ == [[0, 1, 2]]
    call = training_calls[-1]
    assert are_pairs_equal(call.initial_pairs[0], prospective_pair)
    assert learner.active_pairs == [call.pairs[0]]
    batch = get_full_batch(learner, tasks[0][:8])
    assert_close(learner.features(batch), learner.with_prefixes(batch, call.pairs[0].prompt))


def test_avg_merge_averages_pairs_and_trains_no_prospective_group(
    make_merging_learner, tasks, training_calls
):
    learner = train_on_tasks(make_merging_learner(refinement="average"), tasks[:2])
    first, second = copy.deepcopy(learner.active_pairs)
    learner.learn(tasks[2])
    assert learner.groups_ == [[0, 1, 2]]
    assert [len(call.pairs) for call in training_calls] == [1, 1, 1]
    expected = Pair((first.prompt + second.prompt) / 2, (first.key + second.key) / 2)
    assert are_pairs_equal(training_calls[-1].initial_pairs[0], expected)


def test_routing_ignores_scale_and_inactive_groups(make_merging_learner, tasks):
    learner = train_on_tasks(make_merging_learner(), tasks[:2])
    batch = get_full_batch(learner, tasks[1])
    routes = learner.route(batch)
    scores = learner.scores(batch)
    learner.pairs[0, 1].key.data = batch.queries[0].clone()
    learner.pairs[0,].key.data *= 1000
    assert torch.equal(learner.route(batch), routes)
    assert torch.equal(learner.scores(batch), scores)
    assert torch.equal(find_nearest_key(batch.queries / 1000, learner.active_pairs), routes)


def test_batch_with_several_routes_equals_single_image_predictions(make_small_learner, tasks):
    learner = train_on_tasks(make_small_learner("adapromptcl", radius=0), tasks)
    images = [image for task in tasks for image in task[:4].images]
    assert len(set(learner.predict_group(images))) > 1
    expected = np.concatenate([learner.decision_function(image) for image in images])
    assert learner.decision_function(images[::-1])[::-1] == pytest.approx(expected, abs=1e-5)


def test_warmup_prompt_gives_the_vector_and_initialises_a_new_group(
    make_small_learner, tasks, training_calls
):
    learner = make_small_learner("adapromptcl", semantics="warmup", warmup_steps=4, radius=0)
    learner.learn(tasks[0])
    warmup_prompt = training_calls[0].initial_pairs[0].prompt.detach()
    assert not torch.equal(warmup_prompt, learner.start)
    mean = warmup_prompt.double().mean(dim=(0, 1, 2))
    assert learner.grouping.vectors[0] == pytest.approx((mean / mean.norm()).numpy(), abs=1e-6)


@pytest.mark.parametrize(("centred_start", "expected_ratio"), [(True, 1), (False, 10)])
def test_centred_start_makes_distances_independent_of_the_warmup_rate(
    make_small_learner, tasks, centred_start, expected_ratio
):
    """At these rates the prompt's change is proportional to the rate."""
    distances = []
    for rate in (1e-4, 1e-3):
        settings = {"warmup_steps": 4, "warmup_learning_rate": rate, "centred_start": centred_start}
        learner = make_small_learner("adapromptcl", semantics="warmup", epochs=1, **settings)
        first, second = train_on_tasks(learner, tasks[:2]).grouping.vectors
        distances.append(np.linalg.norm(first - second))
    assert distances[1] / distances[0] == pytest.approx(expected_ratio, rel=0.05)


def test_task_that_joins_a_group_discards_its_warmup_prompt(make_small_learner, tasks, training_calls):
    learner = make_small_learner("adapromptcl", semantics="warmup", warmup_steps=4, radius=1)
    learner.learn(tasks[0])
    pair = copy.deepcopy(learner.pairs[0,])
    learner.learn(tasks[1])
    assert are_pairs_equal(training_calls[1].initial_pairs[0], pair)


def test_published_epoch_schedule_resets_the_head_but_not_the_prompts(
    make_merging_learner, tasks, training_calls
):
    learner = make_merging_learner(profile="paper", semantics="frozen", epochs=5, batch_size=128)
    train_on_tasks(learner, [task[:5] for task in tasks])
    # The first task has 5 epochs, a new group 50, and three pairs 15. The last 10 follow the head reset.
    assert [len(call.pairs) for call in training_calls] == [1, 2, 2, 3, 3]
    assert [call.epochs for call in training_calls] == [5, 40, 10, 5, 10]
    for before_reset, after_reset in (training_calls[1:3], training_calls[3:5]):
        assert_close(vars(after_reset.initial_head), vars(before_reset.initial_head), rtol=0, atol=0)
        assert not are_pairs_equal(after_reset.initial_pairs[0], before_reset.initial_pairs[0])
    assert learner.head.weight.any(dim=1).all()


def test_default_groups_are_the_builtin_datasets():
    stream = load_stream("builtin", max_train=25, max_test=5)
    result = Experiment(make_learner("adapromptcl", epochs=1), stream).run()
    assert result["group_count"] == 5
    assert result["ari"] == 1
    assert result["routing_accuracy"] > 80
    assert result["label"] == "adapromptcl (frozen semantics)"
