"""What a run records besides its accuracies: the training log, predictions, prompt usage and memory."""

import json
import math
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import get_full_batch, make_noise_images, save_class_directories
from pandas.testing import assert_frame_equal
from sklearn.metrics import accuracy_score

from promptcl_lib import Experiment, PromptCLError, load_stream, read_predictions, read_training_log
from promptcl_lib.data.streams import Task
from promptcl_lib.methods.ncm import NCM
from promptcl_lib.methods.vpt import VPT
from promptcl_lib.results import RunFolder
from promptcl_lib.storage.output_files import claim_output_files
from promptcl_lib.storage.result_file import LOG_FILE_NAME, PREDICTIONS_FILE_NAME
from promptcl_lib.vit import PromptedViT


@pytest.fixture
def make_experiment(make_small_learner):
    def make(method, task_count=3, callbacks=(), **settings):
        stream = load_stream(max_tasks=task_count, max_train=10, max_test=10)
        return Experiment(make_small_learner(method, **settings), stream, callbacks)

    return make


def run_in_directory(directory, experiment):
    return list(RunFolder(directory).steps(experiment))


def interrupt_second_task(records):
    if records[0]["task"] == 1:
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("method", "settings", "expected_terms", "expected_phases"),
    [
        ("vpt", {}, "", "train"),
        ("joint", {}, "", "train"),
        ("slca", {}, "", "train alignment"),
        ("l2p", {}, "classification key", "train"),
        ("dualprompt", {}, "classification key", "train"),
        ("sprompts", {}, "classification key", "train"),
        ("hide", {"alignment_steps": 2}, "classification contrastive", "train alignment"),
        ("coda", {"orthogonality_weight": 0.1}, "classification orthogonality", "train"),
        ("adapromptcl", {"semantics": "warmup", "warmup_steps": 2}, "classification key", "warmup train"),
        ("apg", {}, "cls attn triplet con_a con_c", "train replay"),
    ],
)
def test_methods_log_terms_that_sum_to_the_loss(
    make_experiment, tmp_path, method, settings, expected_terms, expected_phases
):
    run_in_directory(tmp_path, make_experiment(method, 2, **settings))
    log = read_training_log(tmp_path)
    terms = log.filter(like="loss/")
    assert set(terms) == {f"loss/{name}" for name in expected_terms.split()}
    assert log["phase"].unique().tolist() == expected_phases.split()
    assert log["step"].tolist() == list(range(len(log)))
    assert (log["gradient_norm"] > 0).all()
    named = terms.dropna(how="all")
    assert named.sum(axis=1).tolist() == pytest.approx(log["loss"][named.index].tolist(), abs=1e-5)


@pytest.mark.parametrize("is_same_experiment", [False, True])
def test_the_log_of_an_interrupted_task_is_replaced(make_experiment, tmp_path, is_same_experiment):
    experiment = make_experiment("l2p", callbacks=[interrupt_second_task])
    with pytest.raises(KeyboardInterrupt):
        run_in_directory(tmp_path, experiment)
    with claim_output_files(tmp_path, [LOG_FILE_NAME]), (tmp_path / LOG_FILE_NAME).open("a") as file:
        file.write('{"task": 1, "st')  # as after kill -9
    assert read_training_log(tmp_path)["task"].tolist() == [0] * 4 + [1] * 4
    experiment.callbacks.remove(interrupt_second_task)
    run_in_directory(tmp_path, experiment if is_same_experiment else make_experiment("l2p"))
    run_in_directory(tmp_path / "expected", make_experiment("l2p"))
    assert (tmp_path / LOG_FILE_NAME).read_text() == (tmp_path / "expected" / LOG_FILE_NAME).read_text()


def test_an_archived_checkpoint_keeps_its_log(make_experiment, tmp_path):
    path = tmp_path / "method.py"
    source = "from promptcl_lib.methods.vpt import VPT\nclass Scaled(VPT):\n"
    source += "    def features(self, batch): return {} * super().features(batch)\n"
    logs = []
    for scale in (1, 2, 1):
        path.write_text(source.format(scale))
        run_in_directory(tmp_path, make_experiment(f"{path}:Scaled", 1))
        logs.append((tmp_path / LOG_FILE_NAME).read_text())
    assert logs[0] == logs[2] != logs[1]


def test_a_nan_loss_stops_the_run_and_ends_a_log_of_strict_json(make_experiment, tmp_path):
    class Diverging(VPT):
        def task_loss(self, batch, features):
            return super().task_loss(batch, features) * (math.nan if self.tasks_seen_ else 1)

    with pytest.raises(PromptCLError, match=r"task 2/3 \(photos #1\): the loss became NaN at step 4 "):
        run_in_directory(tmp_path, make_experiment(Diverging))
    assert json.loads((tmp_path / LOG_FILE_NAME).read_text().splitlines()[-1])["loss"] is None
    assert read_training_log(tmp_path)["loss"].isna().tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("method", ["sprompts", "ncm"])
def test_the_metrics_can_be_recomputed_from_the_predictions(make_experiment, tmp_path, method):
    experiment = make_experiment(method, 4)
    experiment.stream.tasks[1] = Task(
        "smaller", "photos", experiment.stream[1].train, experiment.stream[1].test[:7]
    )
    run_in_directory(tmp_path, experiment)
    table = pd.read_parquet(tmp_path / PREDICTIONS_FILE_NAME)
    is_correct = table["label"] == table["prediction"]
    history = pd.DataFrame(table["is_correct_after_task"].tolist(), dtype=float)
    matrix = 100 * history.groupby(table["task"]).mean().T
    gaps = (table["confidence"] - is_correct).groupby(pd.cut(table["confidence"], np.linspace(0, 1, 16)))
    expected = {
        "last_accuracy": 100 * is_correct.groupby(table["task"]).mean().mean(),
        "pooled_accuracy": 100 * accuracy_score(table["label"], table["prediction"]),
        "average_accuracy": 100 * history.mean().mean(),
        "forgetting": (matrix[:-1].max() - matrix.iloc[-1])[:-1].mean(),
        "forgetting_clipped": (matrix.max() - matrix.iloc[-1])[:-1].mean(),
        "calibration_error": 100 * gaps.sum().abs().sum() / len(table),
        "routing_accuracy": 100 * table["is_route_correct"].mean() if method == "sprompts" else None,
    }
    result = experiment.result()
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    assert result["accuracy_matrix"] == [row.dropna().tolist() for _, row in matrix.iterrows()]
    if method == "sprompts":
        usage = 100 * pd.crosstab(table["task"], table["route"], normalize="index")
        assert result["prompt_usage"] == pytest.approx(
            usage.reindex(columns=range(4), fill_value=0), abs=1e-3
        )
    else:
        assert result["prompt_usage"] is None
        assert table["route"].isna().all()


def test_predictions_identify_files_and_match_the_learner(make_small_learner, tmp_path):
    labels = ["007", "NA", "é", "1.0"]
    save_class_directories(tmp_path / "data/train", make_noise_images(labels, 5, 0))
    paths = save_class_directories(tmp_path / "data/test", make_noise_images(labels, 3, 1))
    learner = make_small_learner("dualprompt")
    stream = load_stream(tmp_path / "data", tasks=2)
    run_in_directory(tmp_path / "run", Experiment(learner, stream))
    table = read_predictions(tmp_path / "run")
    assert sorted(table["path"]) == sorted(map(str, paths))
    assert table["label"].tolist() == [Path(path).parent.name for path in table["path"]]
    assert table["prediction"].tolist() == learner.predict(table["path"])
    assert table["route"].tolist() == learner.predict_group(table["path"]).tolist()
    assert table["confidence"].tolist() == pytest.approx(
        learner.predict_proba(table["path"]).max(1), abs=1e-4
    )
    examples = [stream[row.task].test.examples[row.image_index] for row in table.itertuples()]
    assert table["digest"].tolist() == [example.digest for example in examples]


@pytest.mark.parametrize("method", ["dualprompt", "l2p", "joint"])
def test_predictions_survive_an_interruption_after_the_last_task(
    make_experiment, tmp_path, monkeypatch, method
):
    interrupted = make_experiment(method, 1)
    next(RunFolder(tmp_path).steps(interrupted))
    assert not (tmp_path / PREDICTIONS_FILE_NAME).exists()
    resumed = make_experiment(method, 1)
    monkeypatch.delattr(PromptedViT, "run_blocks")  # no image is evaluated again
    assert run_in_directory(tmp_path, resumed) == ["resuming after task 1"]
    assert resumed.result() == interrupted.result()
    assert_frame_equal(read_predictions(tmp_path), interrupted.tabulate_predictions())


def test_l2p_usage_counts_the_nearest_keys_and_shows_a_collapsed_pool(make_experiment):
    experiment = make_experiment("l2p", pool_size=4, top_n=2)
    usage = experiment.run()["prompt_usage"]
    learner = experiment.learner
    for task, row in zip(experiment.stream, usage, strict=True):
        queries = get_full_batch(learner, task.test).queries
        nearest = torch.cosine_similarity(queries[:, None], learner.keys, dim=2).argsort()[:, -2:]
        assert row == pytest.approx(100 * np.bincount(nearest.flatten(), minlength=4) / nearest.numel())

    collapsed = make_experiment("l2p", pool_size=4, top_n=1)
    collapsed.learner.keys.data.zero_()
    collapsed.learner.keys.data[2] = get_full_batch(learner, experiment.stream[0].test).queries.mean(dim=0)
    assert collapsed.run()["prompt_usage"] == [[0, 0, 100, 0]] * 3


def test_coda_usage_is_each_components_share_of_the_weights(make_experiment):
    experiment = make_experiment("coda", 2, components=4, expected_tasks=2)
    usage = experiment.run()["prompt_usage"]
    learner = experiment.learner
    queries = get_full_batch(learner, experiment.stream[0].test).queries[:, None, None]
    masks, keys = (torch.cat(bank, dim=1).detach() for bank in (learner.masks, learner.keys))
    weights = torch.cosine_similarity(queries * masks, keys, dim=-1).abs().sum(dim=1)
    assert usage[0] == pytest.approx(100 * (weights / weights.sum(1, True)).mean(0).numpy(), abs=1e-2)


@pytest.mark.skipif(not os.access("/proc/self/clear_refs", os.W_OK), reason="the peak cannot be reset")
def test_peak_memory_is_measured_for_each_task_separately(make_experiment):
    allocation_bytes = 2**29

    class Allocating(NCM):
        def fit(self, task):
            if self.tasks_seen_ == 1:
                np.ones(allocation_bytes, np.uint8)
            super().fit(task)

    result = make_experiment(Allocating).run()
    first, second, third = result["peak_bytes_by_task"]
    assert second - max(first, third) > allocation_bytes / 2
    assert result["peak_bytes"] >= second


@pytest.mark.parametrize("name", [LOG_FILE_NAME, PREDICTIONS_FILE_NAME])
def test_a_users_file_is_not_overwritten(make_experiment, tmp_path, name):
    (tmp_path / name).write_text("my data")
    with pytest.raises(PromptCLError, match=name):
        run_in_directory(tmp_path, make_experiment("ncm"))
    assert (tmp_path / name).read_text() == "my data"


def test_a_format_1_checkpoint_without_a_log_is_archived(make_small_learner, tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parent / "format_1/unfinished_run/unfinished.safetensors", tmp_path)
    monkeypatch.setattr("promptcl_lib.results.check_same_settings", lambda *_: None)
    stream = load_stream(max_tasks=1, max_train=10, max_test=5)
    lines = run_in_directory(tmp_path, Experiment(make_small_learner("ncm"), stream))
    assert lines[0].startswith("starting again")
    assert len(read_predictions(tmp_path)) == 5


def test_invalid_arguments_and_files_are_reported(make_experiment, tmp_path):
    with pytest.raises(PromptCLError, match="callbacks must be a list of functions"):
        make_experiment("ncm", callbacks=print)
    with pytest.raises(PromptCLError, match="Only 0 of 3 tasks"):
        make_experiment("ncm").tabulate_predictions()
    for read_table, name in [(read_predictions, PREDICTIONS_FILE_NAME), (read_training_log, LOG_FILE_NAME)]:
        with pytest.raises(PromptCLError, match=f"{name} does not exist"):
            read_table(tmp_path)
        (tmp_path / name).write_text("[1]\n")
        with pytest.raises(PromptCLError, match=r"Cannot read the predictions|Line 1 of"):
            read_table(tmp_path)
