import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from sweep_fixtures import wait_until

from promptcl_lib import PromptCLError
from promptcl_lib.execution.local import LocalExecutor
from promptcl_lib.experiment import Plan


class SleepingJob:
    """A job whose worker sleeps for `seconds`."""

    def __init__(self, seconds):
        self.seconds = seconds
        self.process = None

    def start_worker(self, thread_count, gpu):
        self.gpu = gpu
        self.process = subprocess.Popen([sys.executable, "-c", f"import time; time.sleep({self.seconds})"])
        return self.process


def allocate(run_count, worker_count, devices, **overrides):
    (device,) = devices
    settings = Plan.make("vpt", **{"device": device, "profile": "paper"} | overrides).settings
    return LocalExecutor.allocate_resources([settings] * run_count, worker_count)


@pytest.fixture
def eight_core_machine(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 8)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**40))
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr(
        "torch.cuda.get_device_properties", lambda _: SimpleNamespace(total_memory=20 * 2**30)
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.usefixtures("eight_core_machine")
def test_cores_and_gpus_are_divided_among_workers():
    assert allocate(50, None, {"cpu"}) == LocalExecutor(1, [None] * 8)
    assert allocate(2, None, {"cpu"}) == LocalExecutor(4, [None] * 2)
    assert allocate(50, None, {"auto"}) == LocalExecutor(4, ["4", "6"])
    assert allocate(50, 4, {"auto"}) == LocalExecutor(2, ["4", "6", "4", "6"])
    assert allocate(50, None, {"cuda:1"}) == allocate(50, None, {"mps"}) == LocalExecutor(8, [None])


@pytest.mark.usefixtures("eight_core_machine")
def test_small_runs_share_a_gpu(monkeypatch):
    assert allocate(50, None, {"auto"}, profile="quick") == LocalExecutor(1, ["4", "6"] * 3)  # 10 GB each
    assert allocate(3, None, {"auto"}, profile="quick") == LocalExecutor(2, ["4", "6", "4"])
    for overrides in ({"image_size": 224}, {"batch_size": 512}, {"backbone": "vit_base_patch16_224"}):
        assert allocate(50, None, {"auto"}, profile="quick", **overrides) == LocalExecutor(4, ["4", "6"])
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert allocate(50, None, {"auto"}, profile="quick") == LocalExecutor(2, ["4", "6"] * 2)


@pytest.mark.usefixtures("eight_core_machine")
def test_omp_num_threads_sets_each_workers_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert allocate(1, None, {"cpu"}) == LocalExecutor(2, [None])
    assert allocate(50, None, {"cpu"}) == LocalExecutor(2, [None] * 4)
    assert allocate(50, 8, {"cpu"}) == LocalExecutor(2, [None] * 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "all")
    with pytest.raises(PromptCLError, match="OMP_NUM_THREADS='all'"):
        allocate(1, None, {"cpu"})


def test_a_job_gets_the_gpu_that_became_idle():
    jobs = [SleepingJob(600), SleepingJob(0), SleepingJob(0), SleepingJob(0)]
    exited_jobs = []

    def on_exit(job):
        exited_jobs.append(job)
        if len(exited_jobs) == 3:
            jobs[0].process.terminate()

    LocalExecutor(1, ["0", "1"]).run_jobs(jobs, on_exit)
    assert exited_jobs[-1] is jobs[0]
    assert {job.gpu for job in jobs[1:]} == {"0", "1"} - {jobs[0].gpu}


def test_ctrl_c_terminates_the_workers_and_starts_no_other():
    jobs = [SleepingJob(600) for _ in range(4)]

    def interrupt_main_thread():
        wait_until(lambda: jobs[0].process and jobs[1].process)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_main_thread).start()
    with pytest.raises(KeyboardInterrupt):
        LocalExecutor(1, [None, None]).run_jobs(jobs, print)
    signal.signal(signal.SIGINT, previous_handler)
    assert [job.process and job.process.returncode for job in jobs] == [-signal.SIGTERM] * 2 + [None] * 2
