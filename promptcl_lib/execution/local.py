"""Running a sweep's jobs concurrently on this machine's cores or GPUs."""

import os
import re
import subprocess
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import psutil
import torch

from .job import Job, JobCallback, get_requested_thread_count

BYTES_PER_RUN = 3 * 2**30  # of host memory, and of GPU memory for a small run
MAX_RUNS_PER_GPU = 4
SMALL_BACKBONE_PATTERN = r"(vit|deit3?)_(tiny|small)_patch1[46]_|scratch_small$"
MAX_SMALL_BATCH_PIXELS = 64 * 128**2


@dataclass(frozen=True)
class LocalExecutor:
    thread_count: int  # per worker
    worker_gpus: list[str | None]  # one item per concurrent worker: its CUDA_VISIBLE_DEVICES, if any

    @classmethod
    def allocate_resources(cls, runs: Sequence[Mapping[str, Any]], worker_count: int | None) -> LocalExecutor:
        """Divide this machine among the workers.

        Each worker has OMP_NUM_THREADS threads or, if that is unset, an equal fraction of the cores.

        Args:
            runs: The settings of each run.
            worker_count: None means as many as the cores and the memory allow, but only one for each GPU
                unless all runs are small.
        """
        core_count = os.process_cpu_count() or 1
        thread_count = get_requested_thread_count()
        devices = {settings["device"] for settings in runs}
        names_one_gpu = bool(devices - {"auto", "cpu", "cuda"})  # cuda:N or mps
        gpus = [] if names_one_gpu or devices == {"cpu"} else _list_visible_gpus()
        if worker_count is None:
            cpu_capacity = min(
                core_count // (thread_count or 1), psutil.virtual_memory().total // BYTES_PER_RUN
            )
            capacity = 1 if names_one_gpu else len(gpus) or cpu_capacity
            if gpus and all(map(_is_small_run, runs)):
                gpu_bytes = min(torch.cuda.get_device_properties(i).total_memory for i in range(len(gpus)))
                # Half of a GPU's memory is left for the runs' tensor caches.
                runs_per_gpu = min(
                    MAX_RUNS_PER_GPU, gpu_bytes // 2 // BYTES_PER_RUN, cpu_capacity // len(gpus)
                )
                capacity *= max(runs_per_gpu, 1)
            worker_count = max(min(capacity, len(runs)), 1)
        worker_gpus = [gpus[index % len(gpus)] if gpus else None for index in range(worker_count)]
        return cls(thread_count or max(core_count // worker_count, 1), worker_gpus)

    def __str__(self) -> str:
        unit = "thread" if self.thread_count == 1 else "threads"
        return f"{len(self.worker_gpus)} at a time, with {self.thread_count} {unit} each"

    def run_jobs(self, jobs: Sequence[Job], on_exit: JobCallback) -> None:
        """Run `jobs` in order, and call `on_exit` in this thread. Any exception terminates the workers."""
        idle_gpus: SimpleQueue[str | None] = SimpleQueue()
        for gpu in self.worker_gpus:
            idle_gpus.put(gpu)
        processes: list[subprocess.Popen[bytes]] = []
        start_lock = threading.Lock()
        is_stopping = False

        def run_job(job: Job) -> Job:
            gpu = idle_gpus.get()
            try:
                with start_lock:
                    if is_stopping:
                        return job
                    process = job.start_worker(self.thread_count, gpu)
                    processes.append(process)
                process.wait()
            finally:
                idle_gpus.put(gpu)
            return job

        with ThreadPoolExecutor(len(self.worker_gpus)) as pool:
            try:
                for future in as_completed([pool.submit(run_job, job) for job in jobs]):
                    on_exit(future.result())
            finally:
                with start_lock:
                    is_stopping = True
                for process in processes:
                    process.terminate()


def _is_small_run(settings: Mapping[str, Any]) -> bool:
    """Whether the run's kernels are too short to occupy a GPU."""
    batch_size = max(settings.get("batch_size", 0), settings["eval_batch_size"])
    is_small_batch = batch_size * settings["image_size"] ** 2 <= MAX_SMALL_BATCH_PIXELS
    return is_small_batch and bool(re.match(SMALL_BACKBONE_PATTERN, settings["backbone"]))


def _list_visible_gpus() -> list[str]:
    gpu_count = torch.cuda.device_count()
    if visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return visible_devices.split(",")[:gpu_count]
    return [str(index) for index in range(gpu_count)]
