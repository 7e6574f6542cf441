"""SHA-256 hashes of plain data, of files and of their metadata."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable
from pathlib import Path


def compute_fingerprint(*parts: object) -> str:
    """Hash JSON-serialisable `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_metadata(paths: Iterable[str | Path], recursive: bool = True) -> str:
    """Hash the inode, size and times of `paths` and, if `recursive`, of everything under them.

    Links are followed. Any write changes the hash, even one that restores the modification time, and so does
    creating a missing path.
    """
    digest = hashlib.sha256()
    pending = [os.fspath(path) for path in paths]
    visited_directories = set()
    while pending:
        path = pending.pop()
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path for each file takes longer than the system call)
            digest.update(
                ascii((path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
            )
            inode = status.st_dev, status.st_ino
            if recursive and stat.S_ISDIR(status.st_mode) and inode not in visited_directories:
                visited_directories.add(inode)
                pending += sorted(entry.path for entry in os.scandir(path))
        except OSError as error:
            digest.update(ascii((path, error.errno)).encode())
    return digest.hexdigest()
