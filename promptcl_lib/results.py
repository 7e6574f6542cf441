"""A run's output directory. result.json is written last, so it marks a finished run."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import monotonic

from .checkpoint.file import read_header
from .errors import PromptCLError
from .experiment import Experiment, read_checkpoint_identity
from .learner import Learner
from .run_identity import HASH_SUBJECTS, check_same_settings, compute_run_id, list_changed_hashes
from .storage.files import lock_directory
from .storage.log_file import append_log_records, read_log_records, write_log_records
from .storage.output_files import claim_output_files
from .storage.result_file import (
    LEARNER_FILE_NAME,
    LOG_FILE_NAME,
    PREDICTIONS_FILE_NAME,
    RESULT_FILE_NAME,
    UNFINISHED_FILE_NAME,
    Result,
    write_result,
)
from .storage.run_tables import write_predictions

__all__ = ["RunFolder"]

TEMPORARY_FILE_PATTERN = f".{'[0-9a-f]' * 32}.partial"  # of write_atomically
LARGE_CHECKPOINT_BYTES = 10**8
MIN_INTERVAL_RATIO = 10  # of the time between large checkpoints to the time that the earlier one took


class RunFolder:
    """The output directory `path` of one run. It is locked from construction until `store` returns."""

    def __init__(self, path: str | Path) -> None:
        if not isinstance(path, str | os.PathLike):
            raise PromptCLError(f"RunFolder takes the path of a directory, not {path!r}.")
        self.path = Path(path).expanduser()
        self._checkpoint_path = self.path / UNFINISHED_FILE_NAME
        self._log_path = self.path / LOG_FILE_NAME
        self._lock = lock_directory(self.path, "result", reentrant=True)  # a notebook cell may run twice
        self._check_overwrite()
        for temporary_path in self.path.glob(TEMPORARY_FILE_PATTERN):
            temporary_path.unlink()

    def steps(self, experiment: Experiment) -> Iterator[str]:
        """Yield from `experiment.steps()`, with a checkpoint after each task. Resume from the latest one.

        A checkpoint from other code, weights or images is renamed, and the run starts from the first task.
        The training log is written during the tasks, and the predictions after the last one.
        """
        self._check_overwrite()
        with claim_output_files(self.path, [LOG_FILE_NAME, PREDICTIONS_FILE_NAME]):
            messages = list(self._restore_progress(experiment))
            (self.path / PREDICTIONS_FILE_NAME).unlink(missing_ok=True)
            experiment.training_log.roll_back()
            write_log_records(self._log_path, experiment.training_log.records)
            yield from messages
            append_records = partial(append_log_records, self._log_path)
            experiment.callbacks.insert(0, append_records)
            try:
                yield from self._save_checkpoints(experiment)
            finally:
                experiment.callbacks.remove(append_records)
            write_predictions(self.path / PREDICTIONS_FILE_NAME, experiment.tabulate_predictions())

    def store(self, learner: Learner, result: Result) -> None:
        """Write the final `learner` and its `result`, delete the checkpoint and release the lock."""
        self._check_overwrite()
        learner.save(self.path)
        write_result(self.path / RESULT_FILE_NAME, result)
        self._checkpoint_path.unlink(missing_ok=True)
        self._lock.release(force=True)

    def _save_checkpoints(self, experiment: Experiment) -> Iterator[str]:
        """Large checkpoints are spaced out, so that a state that grows with each task costs linear time."""
        next_save_time = 0.0
        for line in experiment.steps():
            start_time = monotonic()
            if start_time >= next_save_time or len(experiment.matrix) == len(experiment.stream):
                experiment.save(self._checkpoint_path)
                if self._checkpoint_path.stat().st_size > LARGE_CHECKPOINT_BYTES:
                    end_time = monotonic()
                    next_save_time = end_time + MIN_INTERVAL_RATIO * (end_time - start_time)
            yield line

    def _restore_progress(self, experiment: Experiment) -> Iterator[str]:
        if self._checkpoint_path.exists():
            yield from self._archive_outdated_checkpoint(experiment)
        archive_path = _get_archive_path(self._checkpoint_path, experiment.run_id)
        if archive_path.exists() and not self._checkpoint_path.exists():  # the change was reverted
            _move_if_exists(_get_archive_path(self._log_path, experiment.run_id), self._log_path)
            archive_path.rename(self._checkpoint_path)
        if self._checkpoint_path.exists():
            experiment.resume(self._checkpoint_path)
            if self._log_path.exists():
                experiment.training_log.records = read_log_records(self._log_path)
            yield f"resuming after task {len(experiment.matrix)}"

    def _archive_outdated_checkpoint(self, experiment: Experiment) -> Iterator[str]:
        stored = read_checkpoint_identity(self._checkpoint_path)
        check_same_settings(self.path, stored, experiment.settings)
        if (stored_id := compute_run_id(stored)) != experiment.run_id:
            (self.path / LEARNER_FILE_NAME).unlink(missing_ok=True)  # a copy of the checkpoint's state
            archive_path = self._checkpoint_path.replace(_get_archive_path(self._checkpoint_path, stored_id))
            _move_if_exists(self._log_path, _get_archive_path(self._log_path, stored_id))
            subjects = [HASH_SUBJECTS[name] for name in list_changed_hashes(stored, experiment.identity)]
            yield f"starting again: {' and '.join(subjects)} changed. The interrupted run is {archive_path}"

    def _check_overwrite(self) -> None:
        is_finished = (self.path / RESULT_FILE_NAME).exists()
        if is_finished or self._has_foreign_learner():
            self._lock.release(force=True)
            contents = "a finished run" if is_finished else "a saved learner"
            raise PromptCLError(
                f"{self.path} holds {contents}. Delete it, or choose another output directory."
            )

    def _has_foreign_learner(self) -> bool:
        """A run that was interrupted within `store` leaves a learner with the state of its checkpoint."""
        learner_path = self.path / LEARNER_FILE_NAME
        if not learner_path.exists():
            return False
        if not self._checkpoint_path.exists():
            return True
        return read_header(learner_path).get("checksum") != read_header(self._checkpoint_path).get("checksum")


def _get_archive_path(path: Path, run_id: str) -> Path:
    return path.with_stem(f"{path.stem}-{run_id[:8]}")


def _move_if_exists(source: Path, destination: Path) -> None:
    if source.exists():
        source.replace(destination)
