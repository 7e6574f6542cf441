"""Running a sweep: validate it, run its tuning trials, then run its unfinished experiments."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from ...errors import PromptCLError, format_list
from ...execution.job import Job
from ...execution.local import LocalExecutor
from ...execution.slurm import SlurmExecutor
from ...run_identity import HASH_SUBJECTS
from ..figures.names import format_label
from ..plan_hashes import PlanHasher
from ..result_files import TUNING_SUFFIX
from ..validation import validate_arguments
from .expand import Run, SweepCell, expand_sweep
from .result_index import ResultIndex
from .schema import Sweep, read_sweep


@validate_arguments
def run_sweep(
    file: str | Path,
    *,
    data_dir: str | Path | None = None,
    output_dir: str | Path | None = None,
    keep: str | Path | None = None,
    settings: dict[str, Any] | None = None,
    jobs: PositiveInt | None = None,
    slurm: dict[str, Any] | None = None,
    dry_run: bool = False,
) -> None:
    """Run every unfinished experiment of a sweep file, as `promptcl sweep` does.

    Args:
        file: The path of the sweep file.
        data_dir: The directory of prepared datasets. Default: the file's, $PROMPTCL_DATA, or ./data.
        output_dir: The parent of the runs' directories. Default: the file's, or ./runs.
        keep: A directory that gets a copy of each result, and whose results are reused. Default: none.
        settings: Overrides of the file's `settings`. Default: none.
        jobs: The number of concurrent runs. Default: one per GPU, or else per core.
        slurm: Options of sbatch, to submit a job array. Default: run on this machine.
        dry_run: Whether only to list the unfinished runs. Default: False.

    Raises:
        PromptCLError: Before any run, if the file or the data is invalid. After all runs, if any failed.
    """
    sweep = _apply_overrides(read_sweep(Path(file).expanduser()), data_dir, settings or {})
    cells = expand_sweep(sweep)
    trials = [trial for cell in cells for trial in cell.trials]
    root = Path(output_dir or sweep.output_dir or "runs").expanduser().resolve()
    index = ResultIndex(root, Path(keep).expanduser().resolve() if keep else None)
    runs = [run for cell in cells + trials for run in cell.runs]
    executor = _create_executor(runs, jobs, slurm, index)
    _print_stream_notes(runs, index.hasher)
    runner = _SweepRunner(sweep, index, executor, dry_run)

    if trials:
        tuning_sweep = sweep.model_copy(update={"title": f"{sweep.title}: tuning", "figures": ["curves"]})
        runner.write_manifest(tuning_sweep, trials, TUNING_SUFFIX)
        runner.run_cells(trials)
        runner.write_seed_csv(tuning_sweep, trials, TUNING_SUFFIX)
    cells = [runner.apply_best_trial(cell) for cell in cells]
    runner.write_manifest(sweep, cells)
    runner.run_cells([cell for cell in cells if not cell.trials])
    runner.write_seed_csv(sweep, cells)
    if runner.failures:
        raise PromptCLError(
            f"Failed runs, which the same command resumes:{format_list(runner.failures, 1000)}"
        )


def _apply_overrides(sweep: Sweep, data_dir: str | Path | None, settings: dict[str, Any]) -> Sweep:
    if "seed" in settings:
        raise PromptCLError("seed is not a setting of a sweep. Use the file's key seeds.")
    update: dict[str, Any] = {"settings": sweep.settings | settings}
    if data_dir:
        update["data_dir"] = str(data_dir)
    if settings:  # so that the figures of a shortened sweep are not mistaken for the full sweep's
        update["title"] = format_label(f"{sweep.title}, with", settings)
    return sweep.model_copy(update=update)


def _create_executor(
    runs: Sequence[Run], worker_count: int | None, slurm_options: dict[str, Any] | None, index: ResultIndex
) -> LocalExecutor | SlurmExecutor:
    if slurm_options is not None:
        defaults = {"array_parallelism": worker_count} if worker_count else {}
        return SlurmExecutor(defaults | slurm_options, index.root / "slurm")
    # Finished runs count too, so that a resumed sweep has the same thread count, and the same rounding.
    distinct_runs = {index.hasher.get_code_key(run.plan): run.plan.settings for run in runs}
    return LocalExecutor.allocate_resources(list(distinct_runs.values()), worker_count)


def _format_run_count(runs: Sequence[Run], noun: str = "run") -> str:
    return f"{len(runs)} {noun}{'' if len(runs) == 1 else 's'}"


def _print_stream_notes(runs: Sequence[Run], hasher: PlanHasher) -> None:
    """Load every stream, so that invalid data stops the sweep before any run, and print each note once."""
    notes_by_stream: dict[str, dict[str, None]] = defaultdict(dict)
    for run in runs:
        notes_by_stream[run.plan.stream] |= dict.fromkeys(hasher.summarise_stream(run.plan).notes)
    for stream, notes in notes_by_stream.items():
        if notes:
            print(f"Notes on the stream {stream}:{format_list(list(notes), len(notes))}", flush=True)


@dataclass
class _SweepRunner:
    sweep: Sweep
    index: ResultIndex
    executor: LocalExecutor | SlurmExecutor
    dry_run: bool
    failures: list[str] = field(default_factory=list)

    def write_manifest(self, sweep: Sweep, cells: Sequence[SweepCell], suffix: str = "") -> None:
        if not self.dry_run:
            self.index.write_manifest(sweep, cells, suffix)

    def write_seed_csv(self, sweep: Sweep, cells: Sequence[SweepCell], suffix: str = "") -> None:
        if not self.dry_run:
            print(f"One row per run: {self.index.write_seed_csv(sweep, cells, suffix)}", flush=True)

    def run_cells(self, cells: Sequence[SweepCell]) -> None:
        """Run the unfinished runs of `cells`, and append to `failures`."""
        if not cells:
            return
        runs = self._list_distinct_runs(cells)
        unfinished_runs = {name: run for name, run in runs.items() if not self.index.find_result(run.plan)}
        self._print_summary(list(runs.values()), list(unfinished_runs.values()))
        if self.dry_run:
            for name in unfinished_runs:
                print(f"  {name}")
            return
        for run in runs.values():
            self.index.copy_result(run.plan)
        jobs = [
            Job(name, run.notebook_parameters, self.index.hasher.select_directory(run.plan, self.index.root))
            for name, run in unfinished_runs.items()
        ]
        exited_count = 0

        def report_exit(job: Job) -> None:
            nonlocal exited_count
            exited_count += 1
            status = self._record_exit(job, runs[job.name])
            print(f"[{exited_count}/{len(jobs)}] {job.name}: {status}", flush=True)

        self.executor.run_jobs(jobs, report_exit)

    def apply_best_trial(self, cell: SweepCell) -> SweepCell:
        """Return `cell` with its best trial's settings, or unchanged if no trial can be selected yet.

        Of trials that tie, the first in the file is selected.
        """
        if not cell.trials:
            return cell
        results = [
            (trial, result) for trial in cell.trials if (result := self.index.find_result(trial.runs[0].plan))
        ]
        if not results or (self.dry_run and len(results) < len(cell.trials)):
            print(f"{cell.row} on {cell.column} waits for its trials, with {_format_run_count(cell.runs)}")
            return cell
        metric = self.sweep.tune_by  # `joint` has no average_accuracy
        best_trial, _ = max(results, key=lambda pair: pair[1][metric] or pair[1]["last_accuracy"])
        print(format_label(f"Best on validation images for {cell.row} on {cell.column}:", best_trial.varied))
        return cell.apply_tuned_settings(best_trial.varied)

    def _list_distinct_runs(self, cells: Sequence[SweepCell]) -> dict[str, Run]:
        """Return the runs of `cells` by name, seed by seed, so that an interrupted sweep fills every cell."""
        named_runs: dict[str, tuple[str, Run]] = {}
        for runs in zip(*(cell.runs for cell in cells), strict=True):
            for cell, run in zip(cells, runs, strict=True):
                name = f"{cell.row} on {cell.column}, seed {run.plan.settings['seed']}"
                named_runs.setdefault(self.index.hasher.get_code_key(run.plan), (name, run))
        return dict(named_runs.values())

    def _print_summary(self, runs: Sequence[Run], unfinished_runs: Sequence[Run]) -> None:
        is_validation = all(run.plan.settings["eval_split"] == "val" for run in runs)
        summary = _format_run_count(runs, "validation run" if is_validation else "run")
        summary += f": {len(runs) - len(unfinished_runs)} finished, {len(unfinished_runs)} to do"
        if unfinished_runs:
            summary += f", {self.executor}"
        print(f"{self.sweep.path.name}, {summary}", flush=True)
        changes = Counter(
            name for run in unfinished_runs for name in self.index.list_changed_hashes(run.plan)
        )
        for name, count in changes.items():
            print(
                f"Stored results that are outdated, because {HASH_SUBJECTS[name]} changed: {count}",
                flush=True,
            )

    def _record_exit(self, job: Job, run: Run) -> str:
        """Index the result of `job` or record its failure, and return its status."""
        if job.is_finished:
            self.index.add_finished_run(job.output_directory)
            if result := self.index.find_result(run.plan):
                self.index.copy_result(run.plan)
                return f"last accuracy {result['last_accuracy']:.1f}"
            error = "The code, the weights or the images changed after the sweep started."
        else:
            error = job.read_error()
        self.failures.append(f"{job.name}: {error}\n    {job.log_path}")
        return "FAILED"
