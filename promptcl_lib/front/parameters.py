"""Reading a notebook's parameters from its kernel. Papermill only warns about an undeclared parameter."""

import symtable
from typing import Any

from ..settings import StreamSettings, reject_unknown_settings
lazy from ..registry import get_learner_class

INJECTED_CELL_PREFIX = "# Parameters\n"  # of the cell that Papermill inserts after the parameters cell


def other_parameters(namespace: dict[str, Any], besides: str) -> dict[str, Any]:
    """Return the benchmark notebook's additional parameters, by name.

    They are the variables of the parameters cell and of Papermill's, and any setting assigned after those.

    Args:
        namespace: The notebook's `globals()`.
        besides: The declared parameters, separated by spaces. They identify the parameters cell.
    """
    declared_names = set(besides.split())
    setting_names = {
        *StreamSettings.model_fields,
        *get_learner_class(namespace["method"]).Settings.model_fields,
    }
    if "In" not in namespace:  # exported as a script
        return {name: namespace[name] for name in sorted(setting_names & namespace.keys() - declared_names)}

    names: set[str] = set()
    follows_parameters_cell = False
    for cell in namespace["In"]:  # IPython's record of the executed cells
        assigned_names = _list_assigned_names(cell)
        has_most_declared_names = 2 * len(assigned_names & declared_names) > len(declared_names)
        is_injected = cell.startswith(INJECTED_CELL_PREFIX)
        if has_most_declared_names and not (is_injected and follows_parameters_cell):
            names = assigned_names  # a line that was deleted since an earlier execution no longer counts
        else:
            names |= assigned_names if is_injected else assigned_names & setting_names
        follows_parameters_cell = has_most_declared_names
    return {name: namespace[name] for name in sorted(names & namespace.keys() - declared_names)}


def check_parameters(namespace: dict[str, Any]) -> None:
    """Raise PromptCLError if Papermill injected an undeclared parameter. `namespace` is `globals()`."""
    declared_names: set[str] = set()
    for cell in namespace.get("In", []):
        assigned_names = _list_assigned_names(cell)
        if declared_names and cell.startswith(INJECTED_CELL_PREFIX):
            reject_unknown_settings(sorted(assigned_names), declared_names)
            return
        declared_names |= assigned_names


def _list_assigned_names(cell: str) -> set[str]:
    """Return the public variables that `cell` assigns, without its functions, classes and imports."""
    try:
        symbols = symtable.symtable(cell, "<cell>", "exec").get_symbols()
    except SyntaxError:  # the cell did not run
        return set()
    names = {symbol.get_name() for symbol in symbols if symbol.is_assigned() and not symbol.is_namespace()}
    return {name for name in names if not name.startswith("_")}
