"""The identity of a planned run, computed without running it, and the directory that it gets."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..backbones.backbone import Backbone
from ..code_hash import hash_code
from ..data.catalogue import get_stream_label
from ..errors import PromptCLError
from ..experiment import Plan, read_checkpoint_identity
from ..run_identity import RunIdentity, compute_run_id, get_run_identity
from ..storage.result_file import RESULT_FILE_NAME, UNFINISHED_FILE_NAME, read_result

MAX_LIST_NAME_LENGTH = 60  # characters, of up to 4 bytes each; a file name has at most 255 bytes


class StreamSummary(NamedTuple):
    data_hash: str
    notes: list[str]


class PlanHasher:
    """Hashes each method's code, each backbone and each stream once. Use a new one for each command."""

    def __init__(self) -> None:
        self._code_hashes: dict[type, dict[str, str | None]] = {}
        self._weights_hashes: dict[str, str] = {}
        self._stream_summaries: dict[object, StreamSummary] = {}

    def get_identity(self, plan: Plan) -> RunIdentity:
        """Return the identity that the experiment of `plan` would have. This reads its images and weights."""
        hashes = {"data_hash": self.summarise_stream(plan).data_hash}
        if plan.learner_settings.pretrained:
            hashes["weights_hash"] = self._hash_weights(plan)
        return get_run_identity(plan.settings | self._hash_code(plan) | hashes)

    def get_run_id(self, plan: Plan) -> str:
        return compute_run_id(self.get_identity(plan))

    def get_code_key(self, plan: Plan) -> str:
        """Hash the settings and the code of `plan`, without reading images or weights."""
        return compute_run_id(plan.settings | self._hash_code(plan))

    def summarise_stream(self, plan: Plan) -> StreamSummary:
        key = (plan.stream, plan.data_dir, plan.stream_settings.model_dump_json())
        if key not in self._stream_summaries:
            stream = plan.load_stream()
            self._stream_summaries[key] = StreamSummary(stream.data_hash, stream.notes)
        return self._stream_summaries[key]

    def select_directory(self, plan: Plan, root: Path) -> Path:
        """Return a directory under `root` that holds the run of `plan`, or no run.

        Its name has the run ID only if the shorter name is taken, so a first run reads its images once.
        """
        directory = root / get_relative_path(plan, self.get_code_key(plan))
        if not directory.exists():
            return directory
        run_id = self.get_run_id(plan)
        alternative = directory.with_name(f"{directory.name}-{run_id[:8]}")
        is_taken = _read_run_id(directory) not in (None, run_id)
        return alternative if is_taken or alternative.exists() else directory

    def _hash_code(self, plan: Plan) -> dict[str, str | None]:
        if plan.method not in self._code_hashes:
            self._code_hashes[plan.method] = hash_code(plan.method)
        return self._code_hashes[plan.method]

    def _hash_weights(self, plan: Plan) -> str:
        name = plan.learner_settings.backbone
        if name not in self._weights_hashes:
            settings = plan.learner_settings.model_copy(update={"device": "cpu"})
            self._weights_hashes[name] = Backbone(settings).weights_hash
        return self._weights_hashes[name]


def get_relative_path(plan: Plan, digest: str) -> Path:
    """Return STREAM/METHOD-seedN-DIGEST."""
    settings = plan.settings
    is_list = "," in plan.stream
    stream_name = (
        get_stream_label(plan.stream)[:MAX_LIST_NAME_LENGTH] if is_list else Path(plan.stream).resolve().name
    )
    return Path(stream_name, f"{settings['method']}-seed{settings['seed']}-{digest[:8]}")


def _read_run_id(directory: Path) -> str | None:
    """Return the ID of the run in `directory`, or None if it has no readable result or checkpoint."""
    with suppress(PromptCLError):
        if (directory / RESULT_FILE_NAME).exists():
            return read_result(directory)["provenance"].get("run_id")
        return compute_run_id(read_checkpoint_identity(directory / UNFINISHED_FILE_NAME))
    return None
