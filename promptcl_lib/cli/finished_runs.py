"""Remembers which run a `promptcl run` command produced, so that repeating it does not import PyTorch.

An entry is valid while no file that the run's ID was computed from has changed its metadata. Otherwise the
command computes that ID again, from the contents.
"""

import json
import os
import site
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..storage.disk_cache import get_cache_directory
from ..storage.files import write_text
from ..storage.hashing import compute_fingerprint, hash_metadata
from ..storage.result_file import RESULT_FILE_NAME
from ..storage.source_code import LIBRARY_DIRECTORY
lazy from ..backbones.pretrained import list_weight_paths
lazy from ..checkpoint.method_identity import get_registered_name
lazy from ..data.catalogue import list_input_paths
lazy from ..experiment import Plan

# Of the environment variables that locate data and weights.
PATH_VARIABLE_PREFIXES = ("HF_", "HOME", "HUGGINGFACE_", "PROMPTCL_", "TIMM_", "TORCH_HOME", "XDG_CACHE_HOME")


class FinishedRun(NamedTuple):
    directory: str
    notes: list[str]
    table: str


class FinishedRunCache:
    """The entry for the command with `parameters` and `output_directory`, in the current environment."""

    def __init__(self, parameters: dict[str, Any], output_directory: Path | None) -> None:
        key = compute_fingerprint(
            parameters,
            str(output_directory),
            str(Path.cwd()),
            {name: value for name, value in os.environ.items() if name.startswith(PATH_VARIABLE_PREFIXES)},
            hash_metadata(sorted(LIBRARY_DIRECTORY.rglob("*.py"))),
            # Installed packages supply the images of `builtin`, and a backbone's default tag.
            hash_metadata([*site.getsitepackages(), site.getusersitepackages()], recursive=False),
        )
        self._path = get_cache_directory() / "finished" / f"{key}.json"
        self._inputs: dict[str, Any] | None = None

    def read(self) -> FinishedRun | None:
        """Return the run, if its result and its inputs are unchanged."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            entry = json.loads(self._path.read_bytes())
            run = FinishedRun(*entry["run"])
            if entry["result_hash"] == _hash_result(run) and entry["hash"] == hash_metadata(entry["paths"]):
                return run
        return None

    def record_inputs(self, plan: Plan) -> None:
        """Record the metadata of the images and weights of `plan`. Call this before either is read."""
        data_paths = list_input_paths(plan.stream, plan.data_dir, plan.stream_settings)
        # A user's file can derive its settings from anything when it is imported.
        if data_paths is not None and get_registered_name(plan.method):
            settings = plan.learner_settings
            weight_paths = list_weight_paths(settings.backbone) if settings.pretrained else []
            paths = [str(path) for path in (*data_paths, *weight_paths)]
            self._inputs = {"paths": paths, "hash": hash_metadata(paths)}

    def write(self, run: FinishedRun) -> None:
        """Store `run` with the recorded inputs, if there are any and the cache is writable."""
        if self._inputs:
            with suppress(OSError):
                write_text(
                    self._path, json.dumps(self._inputs | {"run": run, "result_hash": _hash_result(run)})
                )


def _hash_result(run: FinishedRun) -> str:
    return hash_metadata([Path(run.directory, RESULT_FILE_NAME)])
