"""Shared by the tests of runs, sweeps and figures."""

import time

import pytest

from promptcl_lib.data.catalogue import NAMED_STREAMS
from promptcl_lib.execution.local import LocalExecutor
from promptcl_lib.experiment import Plan
from promptcl_lib.front.sweeps.expand import expand_sweep
from promptcl_lib.front.sweeps.run import run_sweep
from promptcl_lib.storage.result_file import write_result

USER_METHOD = """
from promptcl_lib.methods.ncm import NCM

class Scaled(NCM):
    class Settings(NCM.Settings):
        scale: float = 1.0

    def scores(self, batch):
        return self.settings.scale * super().scores(batch)
"""
BLOCKING_METHOD = """
import pathlib, time
from promptcl_lib.methods.vpt import VPT

class Blocking(VPT):
    def fit(self, task):
        while self.tasks_seen_ and pathlib.Path(__file__).with_name("block").exists():
            time.sleep(0.1)
        super().fit(task)
"""


def wait_until(condition, timeout=180):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@pytest.fixture(name="run_sweep_text")
def make_in_process_sweep_runner(tmp_path, minimal_run_settings, monkeypatch):
    """A function that runs a sweep file's text in this process, and returns the names of the started runs."""
    started_names = []

    def run_jobs(_, jobs, on_exit):
        for job in jobs:
            started_names.append(job.name)
            write_result(job.output_directory / "result.json", Plan.make(**job.parameters).start().run())
            on_exit(job)

    def run_sweep_text(text, **options):
        started_names.clear()
        (tmp_path / "sweep.yml").write_text(text, encoding="utf-8")
        run_sweep("sweep.yml", **{"settings": minimal_run_settings} | options)
        return list(started_names)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LocalExecutor, "run_jobs", run_jobs)
    return run_sweep_text


def expand_shipped_sweep(sweep, data_directory):
    """Return the cells of `sweep`, with an empty file in `data_directory` for each data set."""
    for name in {"eurosat_full", "resisc45"}.union(*NAMED_STREAMS.values()):
        (data_directory / name).mkdir(parents=True, exist_ok=True)
        (data_directory / name / "train.parquet").touch()
    return expand_sweep(sweep.model_copy(update={"data_dir": str(data_directory)}))
