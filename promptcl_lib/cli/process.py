"""Shortens the start and the exit of a process that only runs one command."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

# Importing PyTorch creates a million objects and no garbage. At the default, collection takes a third of it.
COLLECTION_THRESHOLD = 1_000_000


def run_process(function: Callable[[], int]) -> NoReturn:
    """Call `function`, and exit with the code that it returns.

    Threads are joined and exit handlers run as usual, but the modules are not destroyed, which takes seconds
    with PyTorch.
    """
    exit_code = None

    @atexit.register  # first, so that it is the last to run
    def exit_immediately() -> None:
        if exit_code is not None:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with suppress(BrokenPipeError):
                    stream.flush()
            os._exit(exit_code)

    gc.set_threshold(COLLECTION_THRESHOLD)
    # jsonschema imports this parser if it is installed, which takes a second. No notebook field needs it.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    exit_code = function()
    sys.exit(exit_code)
