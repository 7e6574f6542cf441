"""The hardware that results ran on, which determines whether their `seconds` are comparable."""

from collections.abc import Sequence

from ...storage.result_file import Result


def describe_hardware(results: Sequence[Result]) -> str:
    """Name each distinct combination of processor, device and thread count in `results`."""
    return "; ".join(sorted(_get_hardware_names(results)))


def has_comparable_seconds(results: Sequence[Result]) -> bool:
    """Whether all `results` record one processor, device and thread count. Older results lack `processor`."""
    return len(_get_hardware_names(results)) == 1 and "processor" in results[0]["provenance"]


def describe_timing(results: Sequence[Result]) -> str:
    """Return a sentence on the hardware of `results`, for a table, chart or comparison of their `seconds`."""
    if len(_get_hardware_names(results)) > 1:
        return f"Seconds are not comparable, because the hardware differs: {describe_hardware(results)}."
    return f"Seconds are on {describe_hardware(results)}."


def correct_thread_count(hardware: str) -> str:
    """Replace "1 threads", which release 0.1.0 stored in `hardware`, with "1 thread"."""
    return hardware.replace(" 1 threads", " 1 thread")


def _get_hardware_names(results: Sequence[Result]) -> set[str]:
    return {
        f"{correct_thread_count(provenance['hardware'])} ({provenance.get('processor', 'unknown processor')})"
        for provenance in (result["provenance"] for result in results)
    }
