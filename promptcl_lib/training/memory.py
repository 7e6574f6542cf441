"""The peak memory of an interval: what PyTorch allocated on a CUDA device, or else the resident set."""

import re
import sys
from contextlib import suppress
from pathlib import Path

import torch

if sys.platform == "win32":
    import psutil
else:
    import resource

RESET_PEAK_RSS_COMMAND = "5"  # see proc_pid_clear_refs(5)


def reset_peak_bytes(device: torch.device) -> None:
    """Reset the peak to the current usage. Only CUDA and Linux permit this; elsewhere it is cumulative."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    elif sys.platform == "linux":
        with suppress(OSError):  # some containers do not have this file
            Path("/proc/self/clear_refs").write_text(RESET_PEAK_RSS_COMMAND)


def measure_peak_bytes(device: torch.device) -> int:
    """Return the peak since the process started, or since `reset_peak_bytes(device)`."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    # getrusage also counts the peak before exec, which cannot be reset.
    if sys.platform == "linux" and (
        match := re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
    ):
        return 1024 * int(match[1])
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes
