"""`pretraining_stream`: training the ViT on other data than the first task."""

import shutil
from pathlib import Path

import pytest
from conftest import make_noise_images, save_class_directories

from promptcl_lib import Experiment, PromptCLError, load_stream, make_learner
from promptcl_lib.data.catalogue import list_input_paths
from promptcl_lib.experiment import Plan
from promptcl_lib.front.sweeps.expand import expand_sweep
from promptcl_lib.front.sweeps.schema import read_sweep
from promptcl_lib.training import scratch

LEARNER_SETTINGS = {"pretrained": False, "scratch_epochs": 1, "precision": "fp32", "device": "cpu"}


def make_plan(stream="first", method="ncm", **settings):
    return Plan.make(method, stream, **LEARNER_SETTINGS | {"pretraining_stream": "other"} | settings)


@pytest.fixture(autouse=True)
def create_datasets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["first", "second", "other"]):
        save_class_directories(Path(name, "train"), make_noise_images("abcd", 3, seed))
        save_class_directories(Path(name, "test"), make_noise_images("abcd", 1, 10 + seed))


def test_vit_depends_on_all_pretraining_images_and_not_on_the_tasks():
    experiments = [make_plan(name, max_train=2).start() for name in ("first", "second")]
    hashes = {experiment.run()["provenance"]["weights_hash"] for experiment in experiments}
    images = experiments[0].stream.pretraining_images
    assert images.contents == load_stream("other", tasks=1)[0].train.contents
    reference = make_learner("ncm", **LEARNER_SETTINGS)
    reference.train_backbone(images)
    assert hashes == {reference.backbone.weights_hash}
    assert make_plan(pretraining_stream=None).start().run()["provenance"]["weights_hash"] not in hashes


def test_resumed_run_keeps_the_vit(tmp_path, monkeypatch):
    plan = make_plan(method="vpt", epochs=1)
    expected = plan.start().run()
    interrupted = plan.start()
    next(interrupted.steps())
    interrupted.save(tmp_path / "checkpoint")
    monkeypatch.setenv("PROMPTCL_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(scratch, "_train_vit", None)
    resumed = plan.start()
    resumed.resume(tmp_path / "checkpoint")
    result = resumed.run()
    assert (result["accuracy_matrix"], result["provenance"]) == (
        expected["accuracy_matrix"],
        expected["provenance"],
    )


def test_run_identity_covers_the_pretraining_images():
    plan = make_plan()
    run_id = plan.start().run_id
    assert Path("other") in list_input_paths(plan.stream, None, plan.stream_settings)
    next(Path("other/train/a").iterdir()).unlink()
    assert plan.start().run_id != run_id
    assert "pretraining_stream" not in make_plan(pretraining_stream="null").settings


@pytest.mark.parametrize("split", ["train", "test"])
def test_pretraining_on_an_image_of_the_tasks_is_refused(split):
    shutil.copy(next(Path("first", split, "d").iterdir()), "other/train/a/copy.png")
    with pytest.raises(PromptCLError, match="1 of its 13 training images are also in"):
        make_plan().load_stream()


def test_invalid_uses_are_refused_before_training(make_small_learner, tasks):
    with pytest.raises(PromptCLError, match="Add pretrained=false"):
        Plan.make("ncm", "first", pretraining_stream="other")
    with pytest.raises(PromptCLError, match="Add pretrained=false"):
        Experiment(make_small_learner("ncm"), load_stream("first", pretraining_stream="other"))
    with pytest.raises(PromptCLError, match="'absent' is neither"):
        make_plan(pretraining_stream="absent")
    with pytest.raises(PromptCLError, match="needs pretrained=false"):
        make_small_learner("ncm").train_backbone(tasks[0])


def test_named_stream_keeps_its_caps():
    assert make_plan("builtin").settings["max_train"] == 1000


def test_sweep_varies_a_pretraining_stream_beside_its_file(tmp_path, monkeypatch):
    path = tmp_path / "sweep.yml"
    path.write_text("methods: ncm\nsettings: {pretrained: false, pretraining_stream: [null, other]}")
    monkeypatch.chdir("first")
    cells = expand_sweep(read_sweep(path))
    names = [cell.runs[0].plan.stream_settings.pretraining_stream for cell in cells]
    assert names == [None, str(tmp_path / "other")]
