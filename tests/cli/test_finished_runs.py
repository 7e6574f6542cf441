"""When a repeated `promptcl run` may skip computing the run's ID."""

import os
import shutil
from pathlib import Path

import pytest
from conftest import make_noise_images, save_class_directories
from sweep_fixtures import USER_METHOD

from promptcl_lib.cli import finished_runs
from promptcl_lib.cli.finished_runs import FinishedRun, FinishedRunCache
from promptcl_lib.experiment import Plan

PARAMETERS = {"method": "ncm", "stream": "photos", "backbone": "vit", "data_dir": "data"}
RUN = FinishedRun("out", ["a note"], "a table")


def store_run(parameters, during_run=lambda: None):
    cache = FinishedRunCache(parameters, None)
    cache.record_inputs(Plan.make(**parameters))
    during_run()
    cache.write(RUN)


def overwrite_keeping_size_and_time(path):
    status = path.stat()
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, small_vit, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(finished_runs, "LIBRARY_DIRECTORY", tmp_path / "library")
    shutil.copytree(small_vit, "vit")
    save_class_directories(Path("data/photos"), make_noise_images("ab", 2, 0))
    Path("data/photos/b").rename("linked")
    Path("data/photos/b").symlink_to(tmp_path / "linked")
    Path("vit/cycle").symlink_to(tmp_path / "vit")
    for path in (Path("out/result.json"), Path("library/module.py")):
        path.parent.mkdir()
        path.write_text("{}")


CHANGES = {
    "image": lambda: overwrite_keeping_size_and_time(Path("data/photos/a/0.png")),
    "linked image": lambda: overwrite_keeping_size_and_time(Path("linked/1.png")),
    "deleted image": Path("data/photos/a/0.png").unlink,
    "renamed class": lambda: Path("data/photos/a").rename("data/photos/c"),
    "stream in the working directory": Path("photos").mkdir,
    "weights": lambda: overwrite_keeping_size_and_time(Path("vit/model.safetensors")),
    "library": lambda: overwrite_keeping_size_and_time(Path("library/module.py")),
}


@pytest.mark.parametrize(
    "change", [*CHANGES.values(), Path("out/result.json").unlink], ids=[*CHANGES, "result"]
)
def test_a_change_invalidates_the_entry(change):
    store_run(PARAMETERS)
    assert FinishedRunCache(PARAMETERS, None).read() == RUN
    change()
    assert FinishedRunCache(PARAMETERS, None).read() is None


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_during_the_run_invalidates_the_entry(change):
    store_run(PARAMETERS, change)
    assert FinishedRunCache(PARAMETERS, None).read() is None


def test_another_command_or_environment_has_no_entry(monkeypatch):
    store_run(PARAMETERS)
    assert FinishedRunCache(PARAMETERS | {"seed": "1"}, None).read() is None
    assert FinishedRunCache(PARAMETERS, Path("other")).read() is None
    monkeypatch.setenv("HF_HOME", "other")
    assert FinishedRunCache(PARAMETERS, None).read() is None


def test_a_users_method_has_no_entry():
    Path("method.py").write_text(USER_METHOD)
    parameters = PARAMETERS | {"method": "method.py:Scaled"}
    store_run(parameters)
    assert FinishedRunCache(parameters, None).read() is None
