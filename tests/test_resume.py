"""Checkpoints of a run, and resuming from them."""

import errno
import subprocess
import sys

import pytest
import torch
from pandas.testing import assert_frame_equal
from safetensors import safe_open
from sweep_fixtures import USER_METHOD

from promptcl_lib import Experiment, PromptCLError, load_learner, load_stream, results
from promptcl_lib.registry import METHODS
from promptcl_lib.results import RunFolder
from promptcl_lib.storage.log_file import read_log_records
from promptcl_lib.storage.result_file import LOG_FILE_NAME, UNFINISHED_FILE_NAME

TIMING_FIELDS = {"seconds", "seconds_by_phase", "peak_bytes", "peak_bytes_by_task"}


@pytest.fixture
def make_experiment(make_small_learner):
    def make(method="ncm", max_train=10, **settings):
        stream = load_stream(max_tasks=3, max_train=max_train, max_test=5)
        return Experiment(make_small_learner(method, **settings), stream)

    return make


def run_first_step(directory, experiment):
    return next(RunFolder(directory).steps(experiment))


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        *((method, {}) for method in METHODS),
        ("lda", {"pretrained": False, "backbone": "scratch_small", "scratch_epochs": 1}),
    ],
)
def test_resuming_gives_the_uninterrupted_result(make_experiment, tmp_path, method, settings):
    uninterrupted = make_experiment(method, **settings)
    resumed = make_experiment(method, **settings)
    run_first_step(tmp_path, uninterrupted)
    lines = list(RunFolder(tmp_path).steps(resumed))
    assert [line[:9] for line in lines] == ["resuming ", "task  2/3", "task  3/3"]
    expected = uninterrupted.run()
    result = resumed.result()
    assert result.pop("calibration_error") == pytest.approx(expected.pop("calibration_error"), abs=1e-3)
    assert {name for name in result if result[name] != expected[name]} <= TIMING_FIELDS
    assert resumed.training_log.records == uninterrupted.training_log.records
    assert read_log_records(tmp_path / LOG_FILE_NAME) == uninterrupted.training_log.records
    assert_frame_equal(resumed.tabulate_predictions(), uninterrupted.tabulate_predictions(), atol=1e-4)
    expected_state = uninterrupted.learner.state_tensors
    torch.testing.assert_close(resumed.learner.state_tensors, expected_state, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("limit_bytes", "task_seconds", "expected_saves"),
    [(10**8, 1, [1, 2, 3]), (0, 1, [1, 3]), (0, 11, [1, 2, 3])],
)
def test_large_checkpoints_are_spaced_out(
    make_experiment, tmp_path, monkeypatch, limit_bytes, task_seconds, expected_saves
):
    """The clock is simulated, and a save takes 1 second."""
    experiment = make_experiment()
    saves = []

    def save(path):
        saves.append(len(experiment.matrix))
        Experiment.save(experiment, path)

    monkeypatch.setattr(experiment, "save", save)
    monkeypatch.setattr(results, "LARGE_CHECKPOINT_BYTES", limit_bytes)
    monkeypatch.setattr(results, "monotonic", lambda: len(saves) + task_seconds * len(experiment.matrix))
    assert len(list(RunFolder(tmp_path).steps(experiment))) == 3
    assert saves == expected_saves


def test_a_run_with_other_settings_is_refused_with_the_difference(make_experiment, tmp_path):
    run_first_step(tmp_path, make_experiment())
    with pytest.raises(PromptCLError, match="max_train: 10 stored, 15 requested"):
        run_first_step(tmp_path, make_experiment(max_train=15))
    with pytest.raises(PromptCLError, match="unfinished"):
        load_learner(tmp_path)
    assert load_learner(tmp_path / UNFINISHED_FILE_NAME).tasks_seen_ == 1


def test_a_run_resumes_with_another_evaluation_batch_size(make_experiment, tmp_path):
    run_first_step(tmp_path, make_experiment())
    resumed = make_experiment(eval_batch_size=2)
    assert run_first_step(tmp_path, resumed) == "resuming after task 1"
    assert resumed.learner.settings.eval_batch_size == 2


def test_a_run_with_changed_code_starts_again_and_the_checkpoint_is_kept(make_experiment, tmp_path):
    path = tmp_path / "method.py"
    method = f"{path}:Scaled"
    path.write_text(USER_METHOD)
    run_first_step(tmp_path, make_experiment(method))
    original_bytes = (tmp_path / UNFINISHED_FILE_NAME).read_bytes()

    path.write_text(USER_METHOD.replace("return ", "return -"))
    lines = list(RunFolder(tmp_path).steps(make_experiment(method)))
    assert lines[0].startswith("starting again: the method's code changed")
    assert lines[1].startswith("task  1/3")
    assert [file.read_bytes() for file in tmp_path.glob("unfinished-*")] == [original_bytes]

    path.write_text(USER_METHOD)
    assert list(RunFolder(tmp_path).steps(make_experiment(method)))[1] == "resuming after task 1"


def test_an_edit_during_a_run_does_not_relabel_its_result(make_experiment, tmp_path):
    path = tmp_path / "method.py"
    path.write_text(USER_METHOD)
    experiment = make_experiment(f"{path}:Scaled")
    expected = make_experiment(f"{path}:Scaled").run_id
    path.write_text(USER_METHOD.replace("return ", "return -"))
    assert experiment.run()["provenance"]["run_id"] == expected
    assert make_experiment(f"{path}:Scaled").run_id != expected


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_users_learner_is_not_overwritten(make_experiment, tmp_path, has_checkpoint):
    if has_checkpoint:
        run_first_step(tmp_path, make_experiment())
    make_experiment("lda").learner.save(tmp_path)
    with pytest.raises(PromptCLError, match="holds a saved learner"):
        RunFolder(tmp_path)


def test_a_run_that_was_interrupted_before_writing_its_result_resumes(make_experiment, tmp_path):
    experiment = make_experiment()
    list(RunFolder(tmp_path).steps(experiment))
    experiment.learner.save(tmp_path)
    (tmp_path / ".download.partial").touch()
    assert list(RunFolder(tmp_path).steps(make_experiment())) == ["resuming after task 3"]
    assert (tmp_path / ".download.partial").exists()


def test_a_trained_learner_cannot_start_an_experiment(make_experiment):
    experiment = make_experiment()
    experiment.run()
    with pytest.raises(PromptCLError, match="tasks_seen_=3"):
        Experiment(experiment.learner, experiment.stream)


def test_an_experiment_needs_neither_papermill_nor_jupyter(minimal_run_settings):
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["papermill", "jupyter_client", "nbclient", "nbformat", "IPython"]))
from promptcl_lib.experiment import Plan
print(len(Plan.make("ncm", **{minimal_run_settings}).start().run()["accuracy_matrix"]))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2\n"


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1])])
def test_a_corrupt_checkpoint_is_reported(make_experiment, tmp_path, damage):
    run_first_step(tmp_path, make_experiment())
    (tmp_path / UNFINISHED_FILE_NAME).write_bytes(damage((tmp_path / UNFINISHED_FILE_NAME).read_bytes()))
    with pytest.raises(PromptCLError, match="damaged"):
        run_first_step(tmp_path, make_experiment())


def test_a_full_disk_keeps_the_last_checkpoint(make_experiment, tmp_path, monkeypatch):
    def fail_with_full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    steps = RunFolder(tmp_path).steps(make_experiment())
    next(steps)
    with monkeypatch.context() as patch, pytest.raises(PromptCLError, match=r"Cannot write.*No space"):
        patch.setattr("os.fsync", fail_with_full_disk)
        next(steps)
    expected_names = {UNFINISHED_FILE_NAME, LOG_FILE_NAME, ".promptcl-files.json"}
    assert {file.name for file in tmp_path.iterdir() if file.suffix != ".lock"} == expected_names
    assert next(RunFolder(tmp_path).steps(make_experiment())) == "resuming after task 1"


def test_a_learner_saved_with_an_unavailable_device_loads_and_learns(make_small_learner, tasks, tmp_path):
    learner = make_small_learner("grouppool", device="auto")
    learner.learn(tasks[0])
    learner.settings = learner.settings.model_copy(update={"device": "cuda:7"})
    learner.save(tmp_path)
    with safe_open(tmp_path / "learner.safetensors", "pt") as file:
        assert "cuda:7" in file.metadata()["promptcl"]
    assert load_learner(tmp_path).device == learner.device
    loaded = load_learner(tmp_path, device="cpu")
    assert loaded.predict_proba(tasks[0]) == pytest.approx(learner.predict_proba(tasks[0]), abs=1e-3)
    loaded.learn(tasks[1])
    assert len(loaded.classes_) == 10
