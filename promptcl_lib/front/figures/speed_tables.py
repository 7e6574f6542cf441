"""Tables of the records that benchmarks/bench.py writes. Each cell is a median over a case's measurements."""

from collections.abc import Callable
from operator import itemgetter
from statistics import median
from typing import Any

from .tables import Table

type Sample = dict[str, Any]
type SpeedRecord = dict[str, list[Sample]]

AVX2_CASES = {  # a heading, and the two cases that it compares
    "ten tasks: the headline": ("headline: the peers' way", "headline: ours"),
    "one task, augmented, cached queries": ("augmented: the peers' way", "augmented: ours, cached queries"),
    "one task, augmented, fresh queries": ("augmented: the peers' way", "augmented: ours, fresh queries"),
}
AVX512_CASES = {
    "fp32": ("headline: the peers' way", "headline-fp32: ours"),
    "bf16, the default": ("headline: the peers' way", "headline: ours"),
}
SCALE_CASES = {
    "cifar100 at quick: 14,000 images": "scale: lda",
    "all of CIFAR-100: 60,000 images": "scale: lda, all images",
    "a prepared set of 3 GB: 4,000 images": "scale: lda, 3 GB of images",
    "cifar100 with ViT-B at 224 px: 190 images": "scale: lda, ViT-B",
}


def build_speed_tables(record: SpeedRecord, avx512_record: SpeedRecord) -> dict[str, Table]:
    """Return the tables of docs/performance.md, by file stem."""
    return {
        "speed-peers": _build_speedup_table(record, AVX2_CASES, "AVX2"),
        "speed-avx512": _build_speedup_table(avx512_record, AVX512_CASES, "AVX-512"),
        "speed-commands": _build_command_table(record),
        "speed-methods": _build_method_table(record),
        "speed-scale": _build_scale_table(record),
    }


def _get_phase_total(sample: Sample) -> float:
    return sample["learning"] + sample["evaluation"]


def _compute_median(samples: list[Sample], get_value: Callable[[Sample], float]) -> float:
    return median(map(get_value, samples))


def _build_speedup_table(record: SpeedRecord, cases: dict[str, tuple[str, str]], cpu: str) -> Table:
    def format_speedup(baseline: str, case: str, phase: str) -> str:
        pairs = [(a[phase], b[phase]) for a, b in zip(record[baseline], record[case], strict=True)]
        baseline_seconds, seconds = map(median, zip(*pairs, strict=True))
        return f"{median(a / b for a, b in pairs):.2f} ({baseline_seconds:.1f} / {seconds:.1f})"

    rows = [
        [heading, *(format_speedup(*names, phase) for phase in ("learning", "evaluation", "seconds"))]
        for heading, names in cases.items()
    ]
    caption = f"The speed-up on a CPU with {cpu}. In brackets, the seconds the peers' way, and ours."
    return Table([["case", "training", "evaluation", "whole command"], *rows], caption)


def _build_command_table(record: SpeedRecord) -> Table:
    get_seconds = itemgetter("seconds")
    cases: list[tuple[str, str, Callable[[Sample], float]]] = [
        ("promptcl --help", "--help", get_seconds),
        ("promptcl run, of a run that has finished", "run", itemgetter("finished_seconds")),
        (
            "promptcl run, apart from learning and evaluation",
            "run",
            lambda s: s["seconds"] - _get_phase_total(s),
        ),
        ("of which importing PyTorch, timm, Matplotlib, pandas and ipykernel", "imports", get_seconds),
        ("promptcl figures, on the shipped results", "figures", get_seconds),
    ]
    rows = [
        [heading, f"{_compute_median(record[f'startup: {name}'], get_value):.1f}"]
        for heading, name, get_value in cases
    ]
    return Table([["command", "seconds"], *rows], "The fixed costs of commands.")


def _build_method_table(record: SpeedRecord) -> Table:
    def format_seconds(name: str) -> str:
        return f"{_compute_median(record[name], _get_phase_total):.1f}"

    predictions = [sample["predict_1_and_1000"] for sample in record["calls: in Python"]]
    rows = []
    for method in predictions[0]:
        single_seconds, batch_seconds = map(
            median, zip(*(times[method] for times in predictions), strict=True)
        )
        run_times = [format_seconds(f"tiny: {method}"), format_seconds(f"base: {method}")]
        rows.append([method, *run_times, f"{1000 * single_seconds:.0f}", f"{batch_seconds:.1f}"])
    rows += [
        [f"dualprompt, classifier={name.removeprefix('classifiers: ')}", format_seconds(name), "", "", ""]
        for name in record
        if name.startswith("classifiers: ")
    ]
    header = ["method", "ViT-Ti/96 (s)", "ViT-B/224 (s)", "predict 1 image (ms)", "predict 1,000 (s)"]
    return Table([header, *rows], "Small runs with a cold cache, and predictions.")


def _build_scale_table(record: SpeedRecord) -> Table:
    rows = []
    for heading, name in SCALE_CASES.items():
        seconds, peak_mb = (_compute_median(record[name], itemgetter(key)) for key in ("seconds", "peak_mb"))
        rows.append([heading, f"{seconds:.0f}", f"{peak_mb / 1000:.1f}"])
    header = ["lda on", "whole command (s)", "peak memory (GB)"]
    return Table([header, *rows], "Time and memory on large data.")
