"""`python -m promptcl_lib` is the `promptcl` command."""

from .cli.main import run_command

run_command()
