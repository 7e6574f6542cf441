"""Executing a notebook through Papermill. This module does not import PyTorch."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager
lazy import papermill  # slow, so it is imported while the kernel starts
lazy from nbclient.exceptions import DeadKernelError

from ..errors import PromptCLError

KERNEL_OPTIONS = [
    "--IPKernelApp.log_level=ERROR",
    "--HistoryManager.hist_file=:memory:",
]
# An expression, so that it binds no name in the notebook's namespace.
WARM_UP_OPTION = (
    "--IPKernelApp.exec_lines="
    "__import__('importlib').import_module('promptcl_lib.cli.warm_up').warm_up_kernel()"
)


@contextmanager
def start_kernel(warm_up: bool = True) -> Iterator[KernelManager]:
    """Start a kernel without waiting for it. With `warm_up`, it imports PyTorch in the meantime."""
    is_posix = sys.platform != "win32"
    # A socket's path is limited to about 100 bytes, and macOS's default temporary directory takes half.
    with tempfile.TemporaryDirectory(dir="/tmp" if is_posix else None) as socket_directory:
        # Concurrent kernels would race for TCP ports, but only POSIX has the alternative.
        transport = {"transport": "ipc", "ip": f"{socket_directory}/kernel"} if is_posix else {}
        kernel = KernelManager(
            kernel_name="python3",
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),  # this interpreter, not a registered one
            client_class="jupyter_client.asynchronous.AsyncKernelClient",
            **transport,
        )
        kernel.start_kernel(extra_arguments=[*KERNEL_OPTIONS, WARM_UP_OPTION] if warm_up else KERNEL_OPTIONS)
        try:
            yield kernel
        finally:
            if kernel.has_kernel:
                kernel.shutdown_kernel(now=True)


def execute_notebook(
    input_path: Path, output_path: Path, parameters: dict[str, Any], kernel: KernelManager
) -> None:
    """Execute `input_path` with `parameters` in `kernel`, save it as `output_path`, and echo its output."""
    try:
        papermill.execute_notebook(
            input_path,
            str(output_path.resolve()).replace("{", "{{").replace("}", "}}"),  # Papermill calls str.format
            parameters,
            kernel_name="python3",
            progress_bar=False,
            stdout_file=sys.stdout,
            stderr_file=sys.stderr,
            km=kernel,
            start_timeout=600,  # the kernel first imports PyTorch, possibly from a network file system
        )
    except papermill.PapermillExecutionError as error:
        is_user_error = error.ename in ("PromptCLError", "WriteError")
        cause = error.evalue if is_user_error else f"{error.ename}: {error.evalue}"
        raise PromptCLError(f"{cause}\nThe run stopped there. Its notebook is {output_path}") from None
    except DeadKernelError:
        raise PromptCLError(
            f"The run was interrupted, or its kernel died (out of memory?). See {output_path}"
        ) from None
