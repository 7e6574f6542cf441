"""Files that users stored must open in every later release. Add fixtures for a new format; never replace one.

All learners in tests/format_1 use conftest's small ViT.

| Path | Contents |
| --- | --- |
| minimal/ | One learner per method, without a checksum, after the first two of `make_minimal_tasks()` |
| shapes/ | A prepared dataset |
| trained/ | Learners with a checksum, after the first two of three tasks of shapes/ |
| unfinished_run/ | A run of `lae` that was interrupted after two of those tasks |
| sweep/ | A sweep record and its results |
| expected.json | The values that the release computed from these files |
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import make_noise_images

from promptcl_lib import PromptCLError, load_learner, load_stream
from promptcl_lib.checkpoint.file import read_header
from promptcl_lib.checkpoint.migrations import EARLIER_DEFAULTS
from promptcl_lib.front.figures.studies import load_studies
from promptcl_lib.front.tables import results_table
from promptcl_lib.storage.result_file import read_result

FIXTURES = Path(__file__).parents[1] / "format_1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
TRAINED_METHODS = ["adapromptcl", "apg", "dualprompt", "grouppool", "joint", "lae", "lda", "ranpac"]
OTHER_METHODS = ["coda", "finetune", "l2p", "ncm", "sprompts", "sprompts-kmeans", "vpt"]


@pytest.fixture(scope="module")
def stream():
    return load_stream(FIXTURES / "shapes", tasks=3)


def make_minimal_tasks():
    return [make_noise_images(classes, 3, seed) for seed, classes in enumerate(["ab", "cd", "e"])]


@pytest.mark.parametrize("name", TRAINED_METHODS + OTHER_METHODS)
def test_minimal_learner_predicts_as_before_and_continues_learning(name, small_vit):
    learner = load_learner(FIXTURES / "minimal" / f"{name}.safetensors", backbone=small_vit, device="cpu")
    images = make_minimal_tasks()[2]
    expected = json.loads((FIXTURES / "minimal" / "scores.json").read_text())[name]
    assert learner.predict_proba(images) == pytest.approx(np.array(expected), abs=1e-4)
    learner.learn(make_noise_images("ef", 3, 3))
    assert learner.predict_proba(images).shape == (3, 6)


@pytest.mark.parametrize("name", [*TRAINED_METHODS, "own_method"])
def test_trained_learner_predicts_as_before_and_continues_learning(name, small_vit, stream, tmp_path):
    method = f"{FIXTURES}/trained/own_method.py:OwnMethod" if name == "own_method" else None
    path = FIXTURES / "trained" / f"{name}.safetensors"
    learner = load_learner(path, method, backbone=small_vit, device="cpu")
    expected = np.array(EXPECTED["scores"][name])
    assert learner.decision_function(stream[2].test) == pytest.approx(expected, rel=1e-4, abs=1e-4)

    learner.save(tmp_path)
    reloaded = load_learner(tmp_path, method, device="cpu")
    assert reloaded.decision_function(stream[2].test) == pytest.approx(expected, rel=1e-4, abs=1e-4)
    reloaded.learn(stream[2].train)
    assert reloaded.predict_proba(stream[2].test).shape == (4, 6)


def test_stored_checksum_detects_a_changed_bit(small_vit, tmp_path):
    content = (FIXTURES / "trained" / "lda.safetensors").read_bytes()
    (tmp_path / "learner.safetensors").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(PromptCLError, match="checksum"):
        load_learner(tmp_path, backbone=small_vit)


def test_joint_saved_without_the_summaries_setting_keeps_its_behaviour(small_vit):
    settings = load_learner(FIXTURES / "minimal" / "joint.safetensors", backbone=small_vit).settings
    assert (settings.summaries, settings.patch_share) == (False, 1)


def test_grouppool_of_format_1_has_the_settings_of_the_prefix_recipe(small_vit):
    settings = load_learner(FIXTURES / "trained" / "grouppool.safetensors", backbone=small_vit).settings
    expected = type(settings).resolve({"adapter": "prefix"})
    names = {
        *EARLIER_DEFAULTS["grouppool"],
        "learning_rate",
        "head_learning_rate",
        "patch_share",
        "ramp_share",
        "drift_ridge",
    }
    assert settings.model_dump(include=names) == expected.model_dump(include=names)
    later_options = [
        "cosine_scale",
        "averaging",
        "mixture",
        "pool_rank",
        "cosine_blend",
        "class_rank",
        "heavy_tails",
    ]
    assert not any(getattr(settings, name) for name in later_options)


def test_unfinished_run_continues_to_the_stored_accuracies(small_vit, stream):
    path = FIXTURES / "unfinished_run" / "unfinished.safetensors"
    expected = EXPECTED["unfinished_run_matrix"]
    assert read_header(path)["progress"]["matrix"] == expected[:2]
    learner = load_learner(path, backbone=small_vit, device="cpu")
    learner.learn(stream[2].train)
    accuracies = [100 * np.mean(np.array(learner.predict(task.test)) == task.test.labels) for task in stream]
    assert accuracies == expected[2]


def test_prepared_dataset_has_the_stored_hashes(stream):
    assert (stream.data_hash, stream.sets_hash) == (EXPECTED["data_hash"], EXPECTED["sets_hash"])


def test_stored_result_is_tabulated():
    result = read_result(FIXTURES / "result.json")
    assert f"{result['last_accuracy']:.1f}" in results_table([result]).to_string()


def test_sweep_record_finds_its_results(tmp_path):
    (study,) = load_studies(shutil.copytree(FIXTURES / "sweep", tmp_path / "sweep"))
    assert study.title == "A stored sweep"
    accuracies = {cell.row: [round(r["last_accuracy"], 1) for r in cell.results] for cell in study.cells}
    assert accuracies == {"ncm": [16.7], "lda shrinkage=0.3": [8.3]}
