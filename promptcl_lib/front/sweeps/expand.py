"""Expanding a sweep into validated runs: methods x streams x settings x seeds."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, get_origin

from pydantic.fields import FieldInfo

from ...data.catalogue import NAMED_STREAMS, get_stream_label, split_stream_name
from ...data.class_orders import is_order_file
from ...errors import PromptCLError, format_list
from ...experiment import Plan
from ...registry import get_learner_class
from ...settings import CLASS_ORDER_NAMES, StreamSettings, reject_unknown_settings
from ..figures.names import format_label
from ..result_files import COLUMN_SETTINGS
from .schema import Entry, Sweep

MAX_RUNS = 10_000
PATH_PARAMETERS = {"method", "stream", "data_dir"}
type Grid = dict[str, list[Any]]  # setting -> its values


@dataclass(frozen=True)
class Run:
    parameters: dict[str, Any]  # of Plan.make

    @cached_property
    def plan(self) -> Plan:
        return Plan.make(**self.parameters)

    @property
    def notebook_parameters(self) -> dict[str, Any]:
        """`parameters`, with each setting's validated value, which is JSON-serialisable."""
        settings = self.plan.settings
        names = self.parameters.keys() - PATH_PARAMETERS
        parameters = self.parameters | {name: settings.get(name) for name in names}
        if is_order_file(self.parameters.get("class_order")):  # its names can be too long for a command line
            parameters["class_order"] = str(self.parameters["class_order"])
        return parameters


@dataclass(frozen=True)
class SweepCell:
    """One cell of a sweep's table: runs that differ only in their seeds."""

    series: str  # `row` without the settings in `varied`
    row: str
    column: str
    varied: dict[str, Any]
    runs: list[Run]
    trials: tuple[SweepCell, ...] = ()  # on validation images; the best trial's settings are added to `runs`

    def apply_tuned_settings(self, settings: dict[str, Any]) -> SweepCell:
        """Return a copy without trials, whose runs have `settings`."""
        return replace(self, runs=[Run(run.parameters | settings) for run in self.runs], trials=())


def expand_sweep(sweep: Sweep) -> list[SweepCell]:
    """Return the cells of `sweep`, or raise one PromptCLError that lists every invalid run."""
    if conflicts := sorted(sweep.tune.keys() & sweep.settings.keys()):
        raise PromptCLError(f"{sweep.path}: {', '.join(conflicts)} is under both settings and tune.")
    try:
        pairs = list(_generate_pairs(sweep))
    except PromptCLError as error:
        raise PromptCLError(f"{sweep.path}: {error}") from None
    cells = []
    errors = []
    for pair in pairs:
        if list_errors := _describe_flat_lists(pair.grid, sweep):
            errors += list_errors
            continue
        for settings in _generate_combinations(pair.grid):
            try:
                cells.append(pair.build_cell(settings, sweep))
            except PromptCLError as error:
                errors.append(f"{pair.method.label or pair.method.name}: {error}".replace("\n", "\n  "))
    for (row, column), count in Counter((cell.row, cell.column) for cell in cells).items():
        if count > 1:
            errors.append(f"{row} on {column} is repeated. Remove one entry, or give it another label.")
    if errors:
        distinct_errors = list(dict.fromkeys(errors))
        raise PromptCLError(f"{sweep.path} has errors, so nothing was run:{format_list(distinct_errors)}")
    return cells


@dataclass(frozen=True)
class _MethodStreamPair:
    method: Entry
    stream: Entry
    grid: Grid
    tuning_grid: Grid

    def build_cell(self, overrides: dict[str, Any], sweep: Sweep) -> SweepCell:
        """Build the cell for `overrides`, one combination of `grid`."""
        parameters = {
            "method": _resolve_method(self.method, sweep),
            "stream": _resolve_stream(self.stream.name, sweep),
            "data_dir": sweep.data_dir,
        }
        if isinstance(order := overrides.get("class_order"), str):
            overrides = overrides | {"class_order": _resolve_class_order(order, sweep)}
        if isinstance(pretraining_stream := overrides.get("pretraining_stream"), str):
            overrides = overrides | {"pretraining_stream": _resolve_stream(pretraining_stream, sweep)}
        runs = [Run(parameters | {"seed": seed} | overrides) for seed in sweep.seeds]
        if len({run.plan.settings["seed"] for run in runs}) < len(runs):
            raise PromptCLError("A seed is repeated.")
        settings: dict[str, Any] = dict.fromkeys(StreamSettings.model_fields) | runs[0].plan.settings
        if is_order_file(overrides.get("class_order")):  # labels have the file's path, and not its contents
            settings["class_order"] = str(order)
        varied = {name: settings[name] for name, values in self.grid.items() if len(values) > 1}
        row_settings = {name: value for name, value in varied.items() if self._is_row_setting(name)}
        column_settings = {name: value for name, value in varied.items() if name not in row_settings}

        def format_entry(entry: Entry, name: str) -> str:
            fixed = {key: settings[key] for key in entry.settings if key not in varied and key in settings}
            return entry.label or format_label(name, fixed)

        series = format_entry(self.method, settings["method"])
        row = format_label(series, row_settings)
        stream_label = format_entry(self.stream, get_stream_label(self.stream.name))
        column = format_label(stream_label, column_settings)
        trials = []
        if self.tuning_grid:
            for combination in _generate_combinations(self.tuning_grid):
                run = Run(runs[0].parameters | combination | {"eval_split": "val"})
                tuned = {name: run.plan.settings[name] for name in combination}
                trials.append(SweepCell(row, format_label(row, tuned), column, tuned, [run]))
        return SweepCell(series, row, column, row_settings, runs, tuple(trials))

    def _is_row_setting(self, name: str) -> bool:
        return name in self.method.settings or not (name in COLUMN_SETTINGS or name in self.stream.settings)


def _generate_pairs(sweep: Sweep) -> Iterator[_MethodStreamPair]:
    """Yield each method on each stream. A shared setting applies to the methods that have it: one must."""
    method_fields = [
        StreamSettings.model_fields | get_learner_class(_resolve_method(method, sweep)).Settings.model_fields
        for method in sweep.methods
    ]
    stream_names = [name for stream in sweep.streams for name in stream.settings]
    shared_names = [*sweep.settings, *sweep.tune, *stream_names]
    reject_unknown_settings(shared_names, set().union(*method_fields), " for these methods")
    run_count = 0
    for stream, (method, fields) in product(sweep.streams, zip(sweep.methods, method_fields, strict=True)):
        reject_unknown_settings([*method.settings, *method.tune], fields, f" for the method {method.name}")
        entry_settings = stream.settings | method.settings
        shared_tuning = {name: values for name, values in sweep.tune.items() if name not in entry_settings}
        tuning_grid = _build_grid(shared_tuning | method.tune, fields)
        if tuned_stream_settings := sorted(tuning_grid.keys() & StreamSettings.model_fields.keys()):
            names = ", ".join(tuned_stream_settings)
            raise PromptCLError(f"Only a method's settings can be tuned, unlike {names}.")
        settings = sweep.settings | entry_settings
        grid = _build_grid({name: settings[name] for name in settings if name not in tuning_grid}, fields)
        trial_count = _count_combinations(tuning_grid) if tuning_grid else 0
        run_count += _count_combinations(grid) * (len(sweep.seeds) + trial_count)
        if run_count > MAX_RUNS:
            raise PromptCLError(f"It has more than {MAX_RUNS:,} runs, which is the limit.")
        yield _MethodStreamPair(method, stream, grid, tuning_grid)


def _build_grid(settings: dict[str, Any], fields: dict[str, FieldInfo]) -> Grid:
    """Return the values of each setting in `fields`. Several values of a sequence type are a nested list."""

    def list_values(name: str, value: Any) -> list[Any]:
        if not isinstance(value, list):
            return [value]
        is_sequence_type = get_origin(fields[name].annotation) in (tuple, list)
        is_nested = any(isinstance(item, list) for item in value)
        return [value] if is_sequence_type and not is_nested else value

    return {name: list_values(name, value) for name, value in settings.items() if name in fields}


def _describe_flat_lists(grid: Grid, sweep: Sweep) -> list[str]:
    """Return an error for each grid axis that can only have been meant as one list of sizes or names."""
    sizes = grid.get("tasks", [])
    names = grid.get("class_order", [])
    is_one_list = {
        "tasks": all(isinstance(size, str | int) for size in sizes) and len(set(sizes)) < len(sizes),
        "class_order": len(names) > 1
        and all(isinstance(name, str) and not set(name) & set(",[./") for name in names)
        and not any(name.lower() in CLASS_ORDER_NAMES for name in names)
        and not any(is_order_file(_resolve_path(name, sweep)) for name in names),
    }
    return [
        f"A list under {name} gives a run for each value. For one run with all of them, nest it: "
        f"{name}: [[{', '.join(map(str, grid[name][:3]))}{', ...' if len(grid[name]) > 3 else ''}]]"
        for name in is_one_list
        if is_one_list[name]
    ]


def _generate_combinations(grid: Grid) -> Iterator[dict[str, Any]]:
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def _count_combinations(grid: Grid) -> int:
    return prod(map(len, grid.values()))


def _resolve_method(entry: Entry, sweep: Sweep) -> str:
    path, _, name = entry.name.rpartition(":")
    return f"{_resolve_path(path, sweep)}:{name}" if path else name


def _resolve_stream(name: str, sweep: Sweep) -> str:
    if name in NAMED_STREAMS:
        return name
    if (sweep.path.parent / name).exists():
        return _resolve_path(name, sweep)
    return ",".join(_resolve_path(item, sweep) for item in split_stream_name(name, sweep.data_dir))


def _resolve_class_order(order: str, sweep: Sweep) -> str:
    return order if order.strip().lower() in CLASS_ORDER_NAMES else _resolve_path(order, sweep)


def _resolve_path(path: str, sweep: Sweep) -> str:
    """Resolve `path` against the working directory or, if it does not exist there, the sweep file's."""
    sibling_path = sweep.path.parent / path
    return str(sibling_path) if not Path(path).exists() and sibling_path.exists() else path
