"""The stored results that a sweep can reuse, the directories of its other runs, its manifest and its CSV."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...errors import PromptCLError
from ...experiment import Plan
from ...run_identity import compute_run_id, list_changed_hashes
from ...storage.files import write_text
from ...storage.output_files import check_replaceable, claim_output_files
from ...storage.result_file import RESULT_FILE_NAME, Result, read_result, write_result
from ..figures.seed_table import SEED_CSV_SUFFIX, format_seed_csv
from ..figures.studies import build_studies
from ..plan_hashes import PlanHasher, get_relative_path
from ..result_files import MANIFEST_FORMAT, MANIFEST_SUFFIX, find_results, read_manifest
from .expand import SweepCell
from .schema import Sweep


class ResultIndex:
    def __init__(self, root: Path, keep_directory: Path | None) -> None:
        """Index the results under `root`, and under `keep_directory`, which gets a copy of each result."""
        self.root = root
        self.keep_directory = keep_directory
        self.hasher = PlanHasher()
        self._results_by_settings: dict[str, dict[Path, Result]] = defaultdict(dict)
        for directory in filter(None, (root, keep_directory)):
            for path, result in find_results(directory).items():
                self._add_result(path, result)

    def find_result(self, plan: Plan) -> Result | None:
        """Return the oldest result with the run ID of `plan`, which is the one that figures show."""
        return next(iter(self._find_matches(plan).values()), None)

    def list_changed_hashes(self, plan: Plan) -> list[str]:
        """Return the hashes of `plan` that differ from those of the newest result with its settings."""
        results = list(self._get_results_with_settings(plan).values())
        return (
            list_changed_hashes(results[-1]["provenance"], self.hasher.get_identity(plan)) if results else []
        )

    def add_finished_run(self, directory: Path) -> None:
        self._add_result(directory / RESULT_FILE_NAME, read_result(directory))

    def copy_result(self, plan: Plan) -> None:
        """Copy the result of `plan` into `keep_directory`, unless it is there already."""
        matches = self._find_matches(plan)
        if not self.keep_directory or not matches:
            return
        if any(path.is_relative_to(self.keep_directory) for path in matches):
            return
        stem = get_relative_path(plan, self.hasher.get_run_id(plan))
        path = self.keep_directory / plan.settings["profile"] / f"{stem}.json"
        if path.exists():
            raise PromptCLError(f"{path} would be overwritten, but it is not this run's result. Move it.")
        result = next(iter(matches.values()))
        write_result(path, result)
        self._add_result(path, result)

    def write_manifest(self, sweep: Sweep, cells: Sequence[SweepCell], suffix: str) -> None:
        """Record the expected runs, so that `promptcl figures` needs neither the sweep file nor the data."""
        manifest = self._build_manifest(sweep, cells)
        name = _get_study_name(sweep, cells, suffix)
        check_replaceable(self.root / "sweeps", [name + SEED_CSV_SUFFIX])
        for directory in filter(None, (self.root, self.keep_directory)):
            path = directory / "sweeps" / (name + MANIFEST_SUFFIX)
            if path.exists():
                read_manifest(path)  # raises unless a sweep wrote it
            write_result(path, manifest)

    def write_seed_csv(self, sweep: Sweep, cells: Sequence[SweepCell], suffix: str) -> Path:
        """Write one row per finished run of `cells` beside the manifest, and return the file's path."""
        name = _get_study_name(sweep, cells, suffix)
        results = [result for cell in cells for run in cell.runs if (result := self.find_result(run.plan))]
        study, *_ = build_studies(results, {Path(name): self._build_manifest(sweep, cells)})
        path = self.root / "sweeps" / (name + SEED_CSV_SUFFIX)
        with claim_output_files(path.parent, [path.name]):
            write_text(path, format_seed_csv(study))
        return path

    def _build_manifest(self, sweep: Sweep, cells: Sequence[SweepCell]) -> dict[str, Any]:
        return {
            "format": MANIFEST_FORMAT,
            "title": sweep.title,
            "metrics": sweep.metrics,
            "figures": sweep.figures,
            "cells": [self._describe_cell(cell) for cell in cells],
        }

    def _describe_cell(self, cell: SweepCell) -> dict[str, Any]:
        return {
            **{name: getattr(cell, name) for name in ("series", "row", "column", "varied")},
            "seeds": [run.plan.settings["seed"] for run in cell.runs],
            "run_ids": [] if cell.trials else [self.hasher.get_run_id(run.plan) for run in cell.runs],
            "settings": cell.runs[0].plan.settings,
        }

    def _add_result(self, path: Path, result: Result) -> None:
        self._results_by_settings[compute_run_id(result["settings"])][path] = result

    def _get_results_with_settings(self, plan: Plan) -> dict[Path, Result]:
        return self._results_by_settings[compute_run_id(plan.settings)]

    def _find_matches(self, plan: Plan) -> dict[Path, Result]:
        """The weights are loaded only if a result has the settings, so a first dry run needs none."""
        return {
            path: result
            for path, result in self._get_results_with_settings(plan).items()
            if result["provenance"].get("run_id") == self.hasher.get_run_id(plan)
        }


def _get_study_name(sweep: Sweep, cells: Sequence[SweepCell], suffix: str) -> str:
    return f"{sweep.path.stem}-{cells[0].runs[0].plan.settings['profile']}{suffix}"
