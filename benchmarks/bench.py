"""Time the product through its real commands. docs/performance.md describes the cases.

    python benchmarks/bench.py [--data-dir D] [--record FILE] [--repeats N] [SECTION ...]

The record has a list of measurements for each case. The cases of a section alternate, so that measurements
with the same index are paired. Each is saved as soon as it finishes, and those in the record are skipped.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

from promptcl_lib.storage.result_file import write_result

BENCHMARK_DIRECTORY = Path(__file__).parent
PROMPTCL = [sys.executable, "-m", "promptcl_lib"]
# Not imported: that loads PyTorch here, and a child's peak memory starts from its parent's.
METHODS = sorted(
    file.stem for file in (BENCHMARK_DIRECTORY.parent / "promptcl_lib" / "methods").glob("[!_]*.py")
)
VIT_B = ["backbone=vit_base_patch16_224.augreg_in21k", "image_size=224"]
SMALL_RUNS = {
    "ViT-Ti/96": ["max_tasks=2", "max_train=96", "max_test=48"],
    "ViT-B/224": [*VIT_B, "max_tasks=1", "max_train=5", "max_test=5"],
}
type Measurements = dict[str, Any]
type Cases = Iterator[tuple[str, Callable[[], Measurements]]]


def time_command(command: list[str], cache_directory: str) -> tuple[Measurements, str]:
    """The wall time, the peak memory of the largest process, and what the command printed."""
    start_time = perf_counter()
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"PROMPTCL_CACHE": cache_directory}
    )
    assert process.stdout
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Command failed: {' '.join(command)}")
    return {"seconds": round(perf_counter() - start_time, 2), "peak_mb": usage.ru_maxrss // 1024}, output


def get_phase_seconds(result: Measurements) -> Measurements:
    measurements = result["seconds_by_phase"] | {"accuracy": result["last_accuracy"]}
    return {name: round(value, 2) for name, value in measurements.items()}


def time_run(method: str, stream: str, settings: list[str], also_finished: bool = False) -> Measurements:
    """`promptcl run` with a cold cache. With `also_finished`, the same command is timed again afterwards."""
    with tempfile.TemporaryDirectory() as directory:
        command = [
            *PROMPTCL,
            "run",
            "--method",
            method,
            "--stream",
            stream,
            "--output-dir",
            f"{directory}/run",
        ]
        command += [f"--set={setting}" for setting in settings]
        measurements, _ = time_command(command, directory)
        if also_finished:
            measurements["finished_seconds"] = time_command(command, directory)[0]["seconds"]
        result = json.loads(Path(directory, "run", "result.json").read_text())
    measurements["peak_mb"] = result["peak_bytes"] // 2**20  # a run resets the operating system's peak
    provenance = {name: result["provenance"][name] for name in ("hardware", "precision")}
    return measurements | get_phase_seconds(result) | provenance


def time_plain_command(*command: str) -> Measurements:
    """`{}` in `command` is replaced by an empty directory."""
    with tempfile.TemporaryDirectory() as directory:
        return time_command([argument.replace("{}", f"{directory}/out") for argument in command], directory)[
            0
        ]


def time_script(name: str, *arguments: str) -> Measurements:
    with tempfile.TemporaryDirectory() as cache_directory:
        measurements, output = time_command(
            [sys.executable, str(BENCHMARK_DIRECTORY / name), *arguments], cache_directory
        )
    report = json.loads(output)
    return measurements | (get_phase_seconds(report) if "seconds_by_phase" in report else report)


def list_headline_cases() -> Cases:
    yield "ours", partial(time_run, "dualprompt", "cifar100", [])
    yield "the peers' way", partial(time_script, "peers_way.py")


def list_fp32_cases() -> Cases:
    """For hardware whose default is bf16."""
    yield "ours", partial(time_run, "dualprompt", "cifar100", ["precision=fp32"])


def list_augmented_cases() -> Cases:
    augmented = ["max_tasks=1", "augment=true"]
    yield "ours, cached queries", partial(time_run, "dualprompt", "cifar100", augmented)
    yield "the peers' way", partial(time_script, "peers_way.py", *augmented)
    yield (
        "ours, fresh queries",
        partial(time_run, "dualprompt", "cifar100", [*augmented, "cached_queries=false"]),
    )


def list_gpu_cases(settings: list[str]) -> Cases:
    settings = ["device=cuda", *settings]
    yield "ours", partial(time_run, "dualprompt", "cifar100", settings)
    yield "ours, CUDA graphs", partial(time_run, "dualprompt", "cifar100", [*settings, "cuda_graphs=true"])
    yield "the peers' way", partial(time_script, "peers_way.py", *settings)
    yield "the peers' way, bf16 autocast", partial(time_script, "peers_way.py", "--autocast", *settings)


def list_method_cases(model: str) -> Cases:
    for method in METHODS:
        yield method, partial(time_run, method, "builtin", SMALL_RUNS[model])


def list_classifier_cases() -> Cases:
    for classifier in ("ncm", "lda", "ridge", "aligned"):
        settings = [*SMALL_RUNS["ViT-Ti/96"], f"classifier={classifier}"]
        yield classifier, partial(time_run, "dualprompt", "builtin", settings)


def list_call_cases() -> Cases:
    yield "in Python", partial(time_script, "calls.py")


def list_startup_cases() -> Cases:
    libraries = "ipykernel.kernelapp, torch, timm, matplotlib.figure, pandas"
    imports = f"import gc, os; gc.disable(); import {libraries}; os._exit(0)"
    yield "--help", partial(time_plain_command, *PROMPTCL, "--help")
    yield "imports", partial(time_plain_command, sys.executable, "-c", imports)
    yield "run", partial(time_run, "dualprompt", "builtin", SMALL_RUNS["ViT-Ti/96"], also_finished=True)
    yield "figures", partial(time_plain_command, *PROMPTCL, "figures", "--output-dir", "{}")


def list_task_count_cases() -> Cases:
    """A group for each task is the worst case: the state grows with every task."""
    settings = ["max_separation=0", "repeat_images=true", "image_size=32", "max_train=20", "max_test=10"]
    for task_count in (10, 150):
        repeats = f"repeats={task_count // 5}"
        yield f"{task_count} tasks", partial(time_run, "grouppool", "recurring", [*settings, repeats])


def list_solve_cases() -> Cases:
    yield "ViT-B", partial(time_script, "solves.py")


def list_long_stream_cases() -> Cases:
    yield "50 tasks", partial(time_script, "long_stream.py")


def list_scale_cases() -> Cases:
    yield "lda", partial(time_run, "lda", "cifar100", [])
    yield "lda, all images", partial(time_run, "lda", "cifar100", ["max_train=null", "max_test=null"])
    yield "lda, 3 GB of images", time_large_dataset
    yield (
        "lda, ViT-B",
        partial(time_run, "lda", "cifar100", [*VIT_B, "max_tasks=1", "max_train=130", "max_test=60"]),
    )


def time_large_dataset() -> Measurements:
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run([sys.executable, BENCHMARK_DIRECTORY / "large_set.py", directory], check=True)
        return time_run("lda", directory, ["max_train=null"])


SECTIONS: dict[str, Callable[[], Cases]] = {
    "startup": list_startup_cases,
    "calls": list_call_cases,
    "tiny": partial(list_method_cases, "ViT-Ti/96"),
    "classifiers": list_classifier_cases,
    "base": partial(list_method_cases, "ViT-B/224"),
    "solves": list_solve_cases,
    "headline": list_headline_cases,
    "augmented": list_augmented_cases,
    "scale": list_scale_cases,
    "task-count": list_task_count_cases,
    "long-stream": list_long_stream_cases,
}
OPTIONAL_SECTIONS: dict[str, Callable[[], Cases]] = {
    "headline-fp32": list_fp32_cases,
    "gpu-quick": partial(list_gpu_cases, []),
    "gpu-paper": partial(list_gpu_cases, ["profile=paper", "max_tasks=2"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", help="all sections but the first six need real data")
    parser.add_argument("--record", type=Path, default=Path("runs/speed.json"))
    parser.add_argument("--repeats", type=int, default=3, help="measurements of each case (default: 3)")
    all_sections = SECTIONS | OPTIONAL_SECTIONS
    description = f"{', '.join(all_sections)}; default: all but the last three"
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=description)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(all_sections):
        parser.error(f"no such section: {', '.join(unknown)}")
    if options.data_dir:
        os.environ["PROMPTCL_DATA"] = options.data_dir
    record = json.loads(options.record.read_text()) if options.record.exists() else {}
    for section in options.sections or SECTIONS:
        for index, (name, measure) in product(range(options.repeats), all_sections[section]()):
            samples = record.setdefault(f"{section}: {name}", [])
            if len(samples) == index:
                samples.append(measure())
                write_result(options.record, record)
            print(f"{section}: {name}", samples[index], flush=True)


if __name__ == "__main__":
    main()
