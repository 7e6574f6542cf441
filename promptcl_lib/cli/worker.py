"""The process of one sweep run: `python -m promptcl_lib.cli.worker PARAMETERS_JSON OUTPUT_DIRECTORY`."""

import json
import sys
from pathlib import Path

from ..errors import PromptCLError
from ..execution.job import ERROR_FILE_NAME
from ..execution.notebook import start_kernel
from ..front.runner import execute_benchmark
from ..storage.files import write_text
from .main import run_with_exit_code
from .process import run_process


def run_job(parameters_json: str, output_directory: Path) -> None:
    """Execute the benchmark notebook. If it fails, store the error's message for the sweep to report."""
    try:
        with start_kernel() as kernel:
            execute_benchmark(json.loads(parameters_json), output_directory, kernel)
    except Exception as error:
        message = str(error) if isinstance(error, PromptCLError) else f"{type(error).__name__}: {error}"
        write_text(output_directory / ERROR_FILE_NAME, message)
        raise


if __name__ == "__main__":
    run_process(lambda: run_with_exit_code(lambda: run_job(sys.argv[1], Path(sys.argv[2]))))
