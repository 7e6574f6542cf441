"""Derived arrays, cached in PROMPTCL_CACHE between runs. If it is unwritable, they are recomputed."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile

from filelock import FileLock
from platformdirs import user_cache_path
lazy import numpy as np

from .files import write_atomically

CORRUPT_ENTRY_ERRORS = (OSError, ValueError, EOFError, KeyError, BadZipFile, NotImplementedError)


def get_cache_directory() -> Path:
    return Path(os.environ.get("PROMPTCL_CACHE") or user_cache_path("promptcl")).expanduser()


@contextmanager
def lock_cache_entry(key: str) -> Iterator[None]:
    """Block while another process computes the entry `key`. Without a writable cache, take no lock."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(FileLock(get_cache_directory() / "locks" / key))
        yield


def get_or_compute_array(kind: str, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Load the array `kind/key`, or store and return `compute()`.

    An .npz file has a checksum, so a corrupt entry is detected and recomputed.
    """
    path = get_cache_directory() / kind / f"{key}.npz"
    with suppress(*CORRUPT_ENTRY_ERRORS), path.open("rb") as file:
        return np.load(file)["array"]
    array = compute()
    with suppress(OSError), write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, array=array)
    return array
