"""Executing the benchmark and figures notebooks into an output directory."""

from pathlib import Path
from typing import Any

lazy from jupyter_client import KernelManager

from ..errors import PromptCLError
from ..run_identity import check_same_settings, create_conflict_error, describe_differences
from ..storage.files import lock_directory
from ..storage.output_files import claim_output_files
from ..storage.result_file import RESULT_FILE_NAME, UNFINISHED_FILE_NAME, Result, read_result
from .shipped import BENCHMARK_NOTEBOOK, FIGURES_NOTEBOOK

# A sweep's workers call only execute_benchmark, and do not import PyTorch.
lazy from ..execution.notebook import execute_notebook
lazy from ..experiment import Plan, read_checkpoint_identity
lazy from .plan_hashes import PlanHasher


def run_benchmark(
    parameters: dict[str, Any], directory: Path, hasher: PlanHasher, kernel: KernelManager
) -> Result:
    """Return the result of the run `parameters` in `directory`, executing the notebook unless it exists."""
    plan = Plan.make(**parameters)
    if (directory / RESULT_FILE_NAME).exists():
        result = read_result(directory)
        if result["provenance"].get("run_id") != hasher.get_run_id(plan):
            stored = result["provenance"] | result["settings"]
            raise create_conflict_error(directory, describe_differences(stored, hasher.get_identity(plan)))
        notes = hasher.summarise_stream(plan).notes
        announce_finished_run(directory, notes)
        return result | {"notes": notes}
    checkpoint_path = directory / UNFINISHED_FILE_NAME
    if checkpoint_path.exists():  # before its notebook is replaced; the kernel compares the hashes
        check_same_settings(directory, read_checkpoint_identity(checkpoint_path), plan.settings)
    execute_benchmark(parameters, directory, kernel)
    return read_result(directory)


def announce_finished_run(directory: Path, notes: list[str]) -> None:
    print(*notes, f"This run has already finished. To repeat it, delete {directory}", sep="\n")


def execute_benchmark(parameters: dict[str, Any], directory: Path, kernel: KernelManager) -> None:
    """Execute the benchmark notebook with `parameters` into `directory`, unless that has a result."""
    lock = lock_directory(directory, "notebook")
    try:
        if not (directory / RESULT_FILE_NAME).exists():
            _execute_into(directory, BENCHMARK_NOTEBOOK, parameters, kernel)
    finally:
        lock.release()
    if not (directory / RESULT_FILE_NAME).exists():  # Papermill reports success if a cell calls sys.exit(0)
        raise PromptCLError(
            f"The run ended early, without a result. See {directory / BENCHMARK_NOTEBOOK.name}"
        )


def run_figures(results_directory: Path, directory: Path, kernel: KernelManager) -> None:
    """Execute the figures notebook on the results under `results_directory`, into `directory`."""
    _execute_into(directory, FIGURES_NOTEBOOK, {"results_dir": str(results_directory.absolute())}, kernel)


def _execute_into(directory: Path, notebook: Path, parameters: dict[str, Any], kernel: KernelManager) -> None:
    parameters = parameters | {"output_dir": str(directory.absolute())}
    with claim_output_files(directory, [notebook.name]):
        execute_notebook(notebook, directory / notebook.name, parameters, kernel)
