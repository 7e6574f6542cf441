"""The scripts in experiments/ agree with ordinary runs, and their records with the stored results."""

import json
import runpy
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import t as t_distribution

from promptcl_lib import load_stream, make_learner
from promptcl_lib.front.figures.records import record_tables
from promptcl_lib.front.stored import stored_result
from promptcl_lib.parts.prompts import Pair

ROOT = Path(__file__).parents[1]


def read_record(name):
    return json.loads((ROOT / f"results/{name}.json").read_bytes())


def test_replayed_grouping_reproduces_the_stored_run_that_its_record_names():
    result = stored_result("ada_recurrence", "No Refine", "recurring repeats=10")
    record = read_record("grouping_orders")
    assert record["run_id"] == result["provenance"]["run_id"]
    group_in_order = runpy.run_path(ROOT / "experiments/replay_grouping.py")["group_in_order"]
    groups = group_in_order(result, list(range(50)))
    assert list(map(list, groups)) == result["groups"]


@pytest.mark.parametrize(
    ("variant", "row"),
    [
        ("no generator", "c-2: no generator"),
        ("all five losses", "all five losses"),
        ("all but conA", "c-6: all but conA"),
    ],
)
def test_the_generator_record_agrees_with_the_stored_sweep(variant, row):
    record = read_record("generator")
    result = stored_result("apg_omitted_losses", row, "cifar100 B50-T10")
    assert record[variant]["head"] == pytest.approx(result["pooled_accuracy"], abs=0.01)


def test_the_generator_script_scores_the_head_and_refits_the_gaussians():
    script = runpy.run_path(ROOT / "experiments/diagnose_generator.py")
    stream = load_stream("builtin", max_tasks=2, max_train=40, max_test=30)
    learner = script["train_learner"](stream, scratch_epochs=1, pool_epochs=1)
    is_correct = [a == b for t in stream for a, b in zip(learner.predict(t.test), t.test.labels, strict=True)]
    first_task = learner.feed(stream[0].train)
    expected_mean = first_task.map(learner.features)[first_task.labels == 0].mean(dim=0).tolist()
    assert learner.pool.outputs.means[0].tolist() != pytest.approx(expected_mean, abs=1e-5)
    accuracies = script["measure_accuracies"](learner, stream)
    assert accuracies["head"] == pytest.approx(100 * fmean(is_correct), abs=0.01)
    assert learner.pool.outputs.means[0].tolist() == pytest.approx(expected_mean, abs=1e-5)


def test_shared_warmups_equal_an_ordinary_run_and_follow_their_tasks(small_vit):
    script = runpy.run_path(ROOT / "experiments/train_task_orders.py")
    stream = load_stream("builtin", max_tasks=4, max_train=20, max_test=10)
    settings = {"backbone": small_vit, "image_size": 32, "precision": "fp32", "warmup_steps": 3}
    learner = make_learner("adapromptcl", semantics="warmup", **settings)
    for task in stream:
        learner.learn(task.train)
    warmups = script["compute_warmups"](stream, **settings)
    np.testing.assert_allclose([vector for vector, _ in warmups], learner.grouping.vectors, atol=1e-6)

    # Only tasks 2 and 3 share a source. With one vector for both, the ARI is 1 only if they are grouped.
    assert stream[2].source == stream[3].source
    warmups[3] = warmups[2]
    prompts_before = [pair.prompt.clone() for _, pair in warmups]
    measurement = script["train_in_order"](stream, warmups, [2, 0, 3, 1], radius=1e-4, **settings)
    assert (measurement["group_count"], measurement["ari"]) == (3, 1)
    assert all(map(torch.equal, prompts_before, [pair.prompt for _, pair in warmups], strict=True))


def test_trained_orders_have_the_groups_of_the_replayed_orders():
    trained = read_record("order_accuracy")
    for row in read_record("grouping_orders")["rows"]:
        assert trained[row["method"]]
        for order_index, measurement in trained[row["method"]].items():
            expected = row["orders"][int(order_index)]
            assert {name: measurement[name] for name in expected} == pytest.approx(expected)


def test_the_order_table_has_the_paired_t_interval():
    record = read_record("order_accuracy")
    baseline = record["No Refine"]
    differences = np.array(
        [run["last_accuracy"] - baseline[i]["last_accuracy"] for i, run in record["AdaPromptCL"].items()]
    )
    mean = differences.mean()
    standard_error = differences.std(ddof=1) / len(differences) ** 0.5
    margin = t_distribution.ppf(0.975, len(differences) - 1) * standard_error
    expected = f"| {mean:+z.1f} | {mean - margin:+z.1f} to {mean + margin:+z.1f} |"
    assert expected in record_tables()["order-accuracy"].markdown


def test_subsampling_changes_only_the_gradient_of_the_active_prompt(small_vit, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    script = runpy.run_path(ROOT / "experiments/diagnose_spare_prompts.py")
    [task] = load_stream("builtin", max_tasks=1, max_train=20, max_test=10)

    def train(class_name, pair_count):
        class PairTrainer(script[class_name]):
            def _train_pairs(self, task, pairs, epochs):
                self.spares = [Pair(self.start, self.new_key()) for _ in range(pair_count - 1)]
                super()._train_pairs(task, pairs + self.spares, epochs)

        learner = PairTrainer(backbone=small_vit, image_size=32, precision="fp32", epochs=3)
        learner.learn(task.train)
        return learner

    expected = train("AdaPromptCL", 1).active_pairs[0].prompt
    torch.testing.assert_close(train("Subsampled", 1).active_pairs[0].prompt, expected)
    learner = train("Subsampled", 2)
    assert torch.equal(learner.spares[0].prompt, learner.start)
    assert not torch.equal(learner.active_pairs[0].prompt, learner.start)
    assert not torch.allclose(learner.active_pairs[0].prompt, expected, atol=1e-3)


def test_within_source_accuracy_ignores_the_classes_of_other_datasets():
    script = runpy.run_path(ROOT / "experiments/train_task_orders.py")

    def create_task(source, classes, test_labels, scores):
        test = SimpleNamespace(labels=test_labels, scores=np.array(scores))
        return SimpleNamespace(source=source, train=SimpleNamespace(classes=classes), test=test)

    # Source "a" has two visits with one test set. Its second image is wrong only because of the class a2.
    scores = [[1, 0, 9], [1, 2, 0]]
    stream = [
        create_task("a", ["a1"], ["a1", "a1"], scores),
        create_task("b", ["b1"], ["b1"], [[9, 9, -1]]),
        create_task("a", ["a2"], ["a1", "a1"], scores),
    ]
    learner = SimpleNamespace(classes_=["a1", "a2", "b1"], decision_function=lambda test: test.scores)
    assert script["measure_within_source_accuracy"](learner, stream) == (50 + 100) / 2


@pytest.mark.parametrize("variant", ["No Refine", "AdaPromptCL, equal steps"])
def test_the_spare_prompt_record_repeats_orders_without_refinement(variant):
    repeated = read_record("spare_prompts")[variant]
    assert repeated
    for order_index, measurement in repeated.items():
        expected = read_record("order_accuracy")[variant][order_index]
        assert measurement["last_accuracy"] == pytest.approx(expected["last_accuracy"])
        assert measurement["refined_at"] == []
