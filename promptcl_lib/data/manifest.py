"""Datasets that a manifest lists, and the tasks that it assigns."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

lazy from natsort import natsorted

from ..errors import PromptCLError, format_list
from ..settings import MAX_TASKS
from .images import ImageSet, build_examples
from .manifest_file import MAX_ERRORS, Row, read_manifest
from .pixels import ImageSummary, show_progress
from .summaries import UnreadableFilesError, summarise_files

type Split = Literal["train", "test"]
CHUNK_SIZE = 4096  # images per cache entry, so that an edit invalidates few summaries


class ManifestSource:
    """The `DatasetSource` of the manifest `path`. Relative image paths start from its directory."""

    def __init__(self, path: Path, label_column: str | None = None) -> None:
        self.name = path.name
        self.location = str(path)
        self.notes: list[str] = []
        self._directory = path.absolute().parent
        rows = read_manifest(path, label_column, self.notes)
        self._check_labels(rows)
        rows_by_kind = defaultdict[str, list[Row]](list)
        for row in rows:
            rows_by_kind[row.split or "train"].append(row)
        self.rows = {"train": rows_by_kind["train"], "test": rows_by_kind["test"] or rows_by_kind["val"]}
        if not self.rows["train"]:
            raise PromptCLError(f"{path} has no row whose split is train.")
        if rows_by_kind["test"] and (count := len(rows_by_kind["val"])):
            self.notes.append(f"Skipped in {path}, as not the training or test split: {count:,} val rows.")
        for column, values in (
            ("labels", {row.label for row in rows}),
            ("tasks", {row.task for row in rows}),
        ):
            if similar_names := _find_similar_names(values):
                self.notes.append(
                    f"These {column} of {path} differ only in case or format, and are kept distinct:"
                    f"{format_list(similar_names, 5)}"
                )
        self._results: dict[Split, ImageSet | PromptCLError] = {}

    def list_classes(self) -> list[str]:
        """Return the labels of the training rows."""
        return sorted({row.label for row in self.rows["train"]})

    def has_split(self, split: Split) -> bool:
        """Return whether `split` has rows. Validation rows serve if there are no test rows."""
        return bool(self.rows[split])

    def read_split(self, split: Split) -> ImageSet:
        """Read the images of `split` in row order, once for all tasks. An error names the invalid lines."""
        if split not in self._results:
            try:
                self._results[split] = self._read_rows(self.rows[split])
            except PromptCLError as error:
                self._results[split] = error
        if isinstance(result := self._results[split], PromptCLError):
            raise result
        return result

    def split_by_task(self) -> dict[str, ManifestTaskSource]:
        """Return a source for each value of the column `task`, in natural order, or none without tasks."""
        if not self.rows["train"][0].task:
            return {}
        indices_by_task = defaultdict[str, dict[str, list[int]]](lambda: {"train": [], "test": []})
        for split, rows in self.rows.items():
            for index, row in enumerate(rows):
                indices_by_task[row.task][split].append(index)
        if len(indices_by_task) > MAX_TASKS:
            raise PromptCLError(
                f"{self.location} has {len(indices_by_task):,} tasks. The limit is {MAX_TASKS:,}."
            )
        for task, indices in indices_by_task.items():
            if not indices["train"]:
                line = self.rows["test"][indices["test"][0]].line
                raise PromptCLError(f"The task {task!r} on line {line} of {self.location} has no train rows.")
        tasks = natsorted(sorted(indices_by_task), key=str.casefold)
        if tasks != list(indices_by_task) and not all(task.isdecimal() for task in tasks):
            self.notes.append(
                f"The tasks of {self.location} are in order of name, not of rows:{format_list(tasks, 5)}"
            )
        return {task: ManifestTaskSource(self, task, indices_by_task[task]) for task in tasks}

    def _check_labels(self, rows: list[Row]) -> None:
        first_rows: dict[tuple[str, str], Row] = {}
        errors = [
            f"line {row.line}: {row.path} is {row.label!r} here, but {first.label!r} on line {first.line}."
            for row in rows
            if (first := first_rows.setdefault((row.path, row.task), row)).label != row.label
        ]
        if errors:
            raise PromptCLError(f"{self.location} has invalid rows:{format_list(errors, MAX_ERRORS)}")

    def _read_rows(self, rows: list[Row]) -> ImageSet:
        # The functions of os.path take a fraction of the time of Path's methods.
        names = [os.path.join(self._directory, os.path.expanduser(row.path)) for row in rows]  # noqa: PTH111, PTH118
        if errors := [
            f"line {row.line}: there is no file {row.path}"
            for row, name in zip(rows, names, strict=True)
            if not os.path.isfile(name)  # noqa: PTH113
        ]:
            raise PromptCLError(
                f"{self.location} lists missing images. Relative paths start from {self._directory}:"
                f"{format_list(errors, MAX_ERRORS)}"
            )
        paths = list(map(Path, names))
        summaries: list[ImageSummary] = []
        for start in show_progress(range(0, len(rows), CHUNK_SIZE), f"reading {self.name}"):
            chunk = slice(start, start + CHUNK_SIZE)
            try:
                summaries += summarise_files(paths[chunk])
            except UnreadableFilesError as error:
                errors += [
                    f"line {row.line}: {error.messages[path]}"
                    for row, path in zip(rows[chunk], paths[chunk], strict=True)
                    if path in error.messages
                ]
        if errors:
            raise PromptCLError(f"{self.location} lists unreadable images:{format_list(errors, MAX_ERRORS)}")
        return ImageSet(build_examples(paths, [row.label for row in rows], summaries, self.notes))


class ManifestTaskSource:
    """The `DatasetSource` of one task of `manifest`. `indices[split]` selects its rows of that split."""

    def __init__(self, manifest: ManifestSource, task: str, indices: dict[str, list[int]]) -> None:
        self.name = f"task {task} of {manifest.name}"
        self.location = f"{manifest.location} (task {task})"
        self.notes: list[str] = []
        self._manifest = manifest
        self._indices = indices

    def list_classes(self) -> list[str]:
        """Return the labels of the task's training rows."""
        rows = self._manifest.rows["train"]
        return sorted({rows[index].label for index in self._indices["train"]})

    def has_split(self, split: Split) -> bool:
        """Return whether the task has rows in `split`."""
        return bool(self._indices[split])

    def read_split(self, split: Split) -> ImageSet:
        """Return the task's images of `split`. They have the sample range of the whole manifest."""
        examples = self._manifest.read_split(split).examples
        return ImageSet(examples[index] for index in self._indices[split])


def _find_similar_names(names: Iterable[str]) -> list[str]:
    """Return the groups of `names` such as "Cat, cat" and "1, 1.0"."""
    names_by_key = defaultdict(list)
    for name in sorted(names):
        names_by_key[" ".join(name.casefold().split()).removesuffix(".0").lstrip("0")].append(name)
    return [", ".join(map(repr, group)) for group in names_by_key.values() if len(group) > 1]
