"""GroupPool's grouping, drift compensation and mixture of heads."""

import json
import shutil

import numpy as np
import pytest
import torch
from conftest import compute_accuracy, fit_shared_gaussians, train_on_tasks
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from promptcl_lib import ImageSet, load_learner, load_stream, make_learner, metrics
from promptcl_lib.checkpoint.file import METADATA_KEY, read_checkpoint
from promptcl_lib.data.builtin import builtin_sets
from promptcl_lib.data.sampling import sample, split_stratified
from promptcl_lib.methods import grouppool
from promptcl_lib.methods.grouppool import GroupPool
from promptcl_lib.parts.pool import Gaussians
from promptcl_lib.parts.semantics import compute_separation


def test_real_tasks_are_grouped_by_source_and_learned():
    stream = load_stream("builtin", max_train=40, max_test=15)
    tasks = [task for task in stream if task.source in ("letters", "photos", "stripes")]
    learner = make_learner("grouppool", image_size=48, epochs=1)
    train_on_tasks(learner, [task.train for task in tasks])
    assert metrics.grouping_quality(learner.groups_, [task.source for task in tasks])["ari"] == 1
    assert np.mean([compute_accuracy(learner, task.test) for task in tasks]) > 0.7


def test_task_between_two_groups_merges_them(make_small_learner, tasks):
    """With `epochs=0` there is no drift, so the dense pool must equal the Gaussians of all images."""
    mixed_task = tasks[0][:10] + tasks[1][:10]
    reference = train_on_tasks(make_small_learner("grouppool", epochs=0), tasks[:2])
    feeds = [reference.feed(task) for task in (*tasks[:2], mixed_task)]
    first, second, mixed = (fit_shared_gaussians(feed.summaries[:, :24], feed.labels) for feed in feeds)
    max_separation = 0.99 * compute_separation(first, second)
    assert compute_separation(first + mixed, second) < max_separation
    assert compute_separation(second + mixed, first) < max_separation

    learner = make_small_learner("grouppool", epochs=0, max_separation=max_separation, pool_rank=None)
    train_on_tasks(learner, tasks[:2])
    assert learner.groups_ == [[0], [1]]
    learner.learn(mixed_task)
    assert learner.groups_ == [[0, 1, 2]]
    assert learner.diagnostics()["refined_at"] == [2]
    (group,) = learner.groups
    feed = learner.feed(tasks[0] + tasks[1] + mixed_task)
    expected = fit_shared_gaussians(learner.compute_task_features(feed, group.prompt), feed.labels)
    assert_close(vars(group.pools[0]), vars(expected), rtol=1e-3, atol=1e-3)
    assert learner.predict_group(mixed_task).tolist() == [0] * 20


def test_drift_compensation_reduces_the_error_of_old_class_means():
    digits, _ = builtin_sets()["digits"]
    tasks = [
        sample(digits.of_classes(f"digits/{digit}" for digit in task_digits), 60, 0)
        for task_digits in ("01234", "56789")
    ]

    def compute_mean_error(drift_ridge):
        learner = make_learner(
            "grouppool", image_size=32, batch_size=10, max_separation=9, drift_ridge=drift_ridge
        )
        (group,) = train_on_tasks(learner, tasks).groups
        feed = learner.feed(tasks[0])
        expected = fit_shared_gaussians(learner.compute_task_features(feed, group.prompt), feed.labels)
        return (group.pools[0].means[:5] - expected.means[:, : learner.vit.width]).norm()

    assert compute_mean_error(drift_ridge=1.0) < 0.8 * compute_mean_error(drift_ridge=None)


@pytest.mark.parametrize("heavy_tails", [True, False])
def test_scores_are_the_log_mixture_of_group_heads(make_small_learner, monkeypatch, heavy_tails):
    """Two groups have the same classes, so the router gives both a substantial probability."""
    train_images, test_images = builtin_sets()["letters"]
    tasks = split_stratified(sample(train_images, 60, 0), 2, 0)
    monkeypatch.setattr(grouppool, "MIN_GROUP_PROBABILITY", 0)
    learner = make_small_learner("grouppool", max_separation=0, heavy_tails=heavy_tails)
    train_on_tasks(learner, tasks)
    feed = learner.feed(test_images[:20])
    group_probabilities = learner.router.discriminant(feed.summaries).exp().view(20, 2, 5).sum(dim=2)
    expected = 0
    for group, group_probability in zip(learner.groups, group_probabilities.T, strict=True):
        adapted, frozen = learner.compute_task_features(feed, group.prompt).chunk(2, dim=1)
        outputs = [
            head(x).exp() for head, x in zip(group.heads, (adapted[:, :24], adapted, frozen), strict=True)
        ]
        outputs[0] = outputs[0] * group.axes(adapted[:, :24]).exp()
        geometric_mean = torch.stack(outputs).prod(dim=0) ** (1 / 3)
        gaps = (geometric_mean.amax(dim=1, keepdim=True) / geometric_mean).log()
        weights = (1 + gaps / 4) ** -6 if heavy_tails else geometric_mean
        expected += group_probability[:, None] * weights / weights.sum(dim=1, keepdim=True)
    assert group_probabilities.min(dim=1).values.max() > 0.2
    assert np.exp(learner.decision_function(feed.image_set)) == pytest.approx(expected.numpy(), abs=1e-4)


def test_unselected_groups_keep_the_routers_probabilities(make_small_learner, tasks):
    learner = train_on_tasks(make_small_learner("grouppool", max_separation=0, top_groups=1), tasks)
    images = ImageSet(example for task in tasks for example in task[:4])
    group_probabilities = np.exp(learner.decision_function(images)).reshape(12, 3, 5).sum(axis=2)
    expected = learner.router.discriminant(learner.feed(images).summaries).exp().view(12, 3, 5).sum(dim=2)
    assert group_probabilities == pytest.approx(expected.numpy(), abs=1e-6)
    assert learner.predict_group(images).tolist() == group_probabilities.argmax(axis=1).tolist()


def test_recurring_class_updates_its_statistics_at_constant_state_size(make_small_learner, tasks):
    learner = train_on_tasks(make_small_learner("grouppool"), [tasks[0], tasks[0]])
    state_bytes = learner.state_bytes
    learner.learn(tasks[0])
    assert [pool.counts.tolist() for pool in learner.groups[0].pools] == [[12] * 5] * 3
    assert learner.state_bytes == state_bytes


def test_lora_scale_is_proportional_to_the_weights_unless_it_is_set(make_small_learner, small_vit, tmp_path):
    assert make_learner("grouppool").lora_scale == 4  # ViT-Ti, as in the stored results
    assert make_small_learner("grouppool").lora_scale == 7  # weights of standard deviation 0.1
    directory = shutil.copytree(small_vit, tmp_path / "vit")
    weights = load_file(directory / "model.safetensors")
    save_file({name: tensor / 10 for name, tensor in weights.items()}, directory / "model.safetensors")
    for settings, expected in (({}, 0.7), ({"lora_scale": 3}, 3)):
        learner = make_small_learner("grouppool", backbone=str(directory), **settings)
        assert learner._make_prompts(learner._create_prompt()).lora[0]["qkv"].scale == expected


def test_learner_saved_without_a_lora_scale_predicts_with_4(make_small_learner, tasks, tmp_path):
    learner = train_on_tasks(make_small_learner("grouppool", lora_scale=4, learning_rate=0.01), tasks[:1])
    learner.save(tmp_path / "saved")
    header, tensors = read_checkpoint(tmp_path / "saved")
    del header["settings"]["lora_scale"], header["state"]["lora_scale"]
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    save_file(tensors, tmp_path / "earlier", {METADATA_KEY: json.dumps(header)})
    loaded = load_learner(tmp_path / "earlier", device="cpu")
    assert np.array_equal(loaded.decision_function(tasks[0]), learner.decision_function(tasks[0]))


def test_class_axes_follow_the_drift(make_small_learner, tasks, monkeypatch):
    """Here an adapter is a matrix that multiplies the frozen features, so the drift map is exact."""
    learner = make_small_learner(
        "grouppool", max_separation=99, summaries=False, drift_ridge=1e-9, class_rank=4, pool_rank=None
    )
    monkeypatch.setattr(GroupPool, "_adapt", lambda *_: (torch.eye(24) + 0.2 * torch.randn(24, 24), None))
    monkeypatch.setattr(
        GroupPool,
        "compute_task_features",
        lambda _, task, matrix: torch.cat([task.features @ matrix, task.features], dim=1),
    )
    (group,) = train_on_tasks(learner, [tasks[0], tasks[1] + tasks[2]]).groups
    feed = learner.feed(tasks[0])
    expected = Gaussians.of(feed.features @ group.prompt, feed.labels).scatter  # of rank 3
    rows = group.axes.to_deviations()[0].float().view(-1, 4, 24)[:5]
    assert (rows.mT @ rows - expected).norm() < 0.02 * expected.norm()


def test_group_predicts_with_the_mean_of_its_trained_adapters(make_small_learner, tasks):
    learner = make_small_learner("grouppool", max_separation=99, learning_rate=0.01)
    trained_adapters = []
    for task in tasks:
        learner.learn(task)
        (group,) = learner.groups
        trained_adapters.append(
            (group.prompt if group.latest_prompt is None else group.latest_prompt).float()
        )
    assert (trained_adapters[2] - trained_adapters[0]).abs().max() > 0.01
    assert_close(group.prompt, torch.stack(trained_adapters).mean(dim=0))


def test_task_of_another_group_changes_neither_the_adapter_nor_the_heads(make_small_learner, tasks):
    learner = train_on_tasks(make_small_learner("grouppool", max_separation=0), tasks[:1])
    expected = learner.predict_proba(tasks[0])
    learner.learn(tasks[1])
    conditional = learner.predict_proba(tasks[0])[:, :5]
    assert conditional / conditional.sum(axis=1, keepdims=True) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("summaries", [True, False])
@pytest.mark.parametrize("mixture", [True, False])
@pytest.mark.parametrize("adapter", ["lora", "prefix"])
def test_grouping_does_not_depend_on_the_adapter_or_the_heads(
    make_small_learner, tasks, adapter, mixture, summaries
):
    reference = train_on_tasks(make_small_learner("lda"), tasks[:2])
    first, second = (
        fit_shared_gaussians(feed.features, feed.labels) for feed in map(reference.feed, tasks[:2])
    )
    settings = {"adapter": adapter, "mixture": mixture, "summaries": summaries, "epochs": 1, "pool_rank": 4}
    for factor, expected_groups in ((0.999, [[0], [1]]), (1.001, [[0, 1]])):
        max_separation = factor * compute_separation(first, second)
        learner = make_small_learner("grouppool", max_separation=max_separation, **settings)
        assert train_on_tasks(learner, tasks[:2]).groups_ == expected_groups
