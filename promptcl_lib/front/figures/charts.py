"""A study's charts. Each function returns a figure, or None if no result has the data that it plots."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
lazy import pandas as pd
lazy import seaborn as sns

from ..compact_figures import create_locator, shorten_label
from ..diagrams import tsne
from ..layout import CHARACTER_WIDTH, add_row_legends, split_into_facets
from ..plots import (
    ACCURACY_LABEL,
    GROUP_COUNT_LABEL,
    draw_count_curves,
    get_line_styles,
    get_source_styles,
    heat_map,
    method_style,
    panels,
)
from .names import METRICS, format_label, format_value
from .studies import Cell, Study
from .tables import describe_study

MAX_PANELS = 24
MAX_COLUMNS = 4
MIN_FIGURE_WIDTH = 5.5  # inches
LABEL_LINE_LENGTH = 28  # characters
SEED_POINT_STYLE: dict[str, Any] = {"edgecolor": "#222222", "linewidth": 0.6, "zorder": 3}


def plot_bars(study: Study) -> Figure:
    """Plot the mean, standard error and seeds of the first metric of `study`, with one panel per stream."""
    metric = study.metrics[0]
    rows = study.rows
    labels = [textwrap.fill(row, LABEL_LINE_LENGTH) for row in rows]
    row_height = 0.08 + 0.14 * max(label.count("\n") + 1 for label in labels)
    size = (2.4, 0.8 + row_height * len(rows))
    figure, axes = _create_grid(len(study.columns), size, sharey=True, sharex=True)
    label_length = min(max(map(len, rows)), LABEL_LINE_LENGTH)
    figure.set_figwidth(figure.get_figwidth() + CHARACTER_WIDTH * label_length)
    for axis, column in zip(axes, study.columns, strict=False):
        cells = [cell for cell in study.cells if cell.column == column]
        positions = [rows.index(cell.row) for cell in cells]
        seeds = _tabulate_seeds(cells, positions, metric)
        if len(seeds):
            options = {"orient": "y", "native_scale": True, "err_kws": {"linewidth": 1.2}, "ax": axis}
            sns.barplot(seeds, x="value", y="position", errorbar=_select_error_bar(seeds), **options)
        for bar in axis.patches:
            y = round(bar.get_center()[1])  # type: ignore[attr-defined]
            bar.set_facecolor(method_style(cells[positions.index(y)].method)["color"])
            bar.set(y=y - 0.38, height=0.76)  # seaborn scales it by the distance between the finished cells
        _draw_seed_points(axis, seeds, x="value", y="position", color="white", s=9)
        for y, cell in zip(positions, cells, strict=True):
            bar_end = max([0, *seeds["value"][seeds["position"] == y]])  # mean + SE never exceeds the maximum
            text = cell.format_estimate(metric, with_error=False)
            axis.annotate(text, (bar_end, y), (4, 0), textcoords="offset points", va="center", fontsize=8)
        axis.set_yticks(range(len(rows)), labels)
        axis.set_title(textwrap.fill(column, LABEL_LINE_LENGTH))
        axis.set(xlabel=METRICS[metric].heading, ylabel="", ylim=(len(rows) - 0.4, -0.6))
        axis.margins(x=0.2)
        axis.xaxis.set_major_locator(create_locator(4))
        axis.tick_params(labelbottom=True, left=False)
    return figure


def plot_setting_curves(study: Study) -> Figure | None:
    """Plot the first metric of `study` against each varied setting, with the other settings constant."""
    metric = study.metrics[0]
    curves: dict[tuple[str, str], dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in study.cells:
        for name in cell.varied:
            constants = {other: value for other, value in cell.varied.items() if other != name}
            curves[name, cell.column][format_label(cell.series, constants)].append(cell)
    if not curves:
        return None
    styles = get_line_styles({label: c[0].method for panel in curves.values() for label, c in panel.items()})
    facets = [(*key, labels) for key, panel in curves.items() for labels in split_into_facets(list(panel))]
    figure, axes = _create_grid(len(facets), (3, 2.7), max_columns=3, sharey=len(study.columns) == 1)
    for axis, (name, column, labels) in zip(axes, facets, strict=False):
        panel = curves[name, column]
        ticks = list(dict.fromkeys(format_value(c.varied[name]) for cells in panel.values() for c in cells))
        for label in labels:
            cells = panel[label]
            positions = [ticks.index(format_value(cell.varied[name])) for cell in cells]
            seeds = _tabulate_seeds(cells, positions, metric)
            _draw_mean_line(axis, seeds, label=label, err_style="bars", **styles[label])
            _draw_seed_points(axis, seeds, x="position", y="value", color=styles[label]["color"], s=7)
            for x, cell in zip(positions, cells, strict=True):
                if not cell.results:
                    axis.text(x, 0.03, "missing", transform=axis.get_xaxis_transform(), ha="center", size=8)
        axis.set_xticks(range(len(ticks)), ticks)
        axis.set_title(textwrap.fill(column, LABEL_LINE_LENGTH))
        axis.set(xlabel=name, ylabel=METRICS[metric].heading, xlim=(-0.4, len(ticks) - 0.6))
        axis.yaxis.set_major_locator(create_locator(6))
    min_range = 50 * 10.0 ** -METRICS[metric].digits  # so that negligible differences are not magnified
    for axis in axes:
        lower, upper = axis.get_ylim()
        padding = max(min_range - (upper - lower), 0) / 2
        axis.set_ylim(lower - padding, upper + padding)
    add_row_legends(figure)
    return figure


def plot_task_curves(study: Study) -> Figure:
    """Plot the mean accuracy after each task and, for the rows of `study` with groups, the group count."""
    styles = get_line_styles({cell.row: cell.method for cell in study.cells})
    cells = [cell for cell in study.cells if cell.results]

    def draw_accuracies(axis: Axes, panel_cells: Sequence[Cell]) -> None:
        for cell in panel_cells:
            matrices = [result["accuracy_matrix"] for result in cell.results]
            points = [(len(row), fmean(row)) for matrix in matrices for row in matrix if row]
            seeds = pd.DataFrame(points, columns=["position", "value"])
            marker_interval = math.ceil(seeds["position"].nunique() / 12)
            _draw_mean_line(axis, seeds, label=cell.row, markevery=marker_interval, **styles[cell.row])
        axis.set(ylabel=ACCURACY_LABEL, ylim=(0, 102), yticks=[0, 25, 50, 75, 100])

    def draw_group_counts(axis: Axes, panel_cells: Sequence[Cell]) -> None:
        curves = []
        for cell in (cell for cell in panel_cells if cell.results[0]["group_counts"]):
            counts = np.mean([result["group_counts"] for result in cell.results], axis=0).tolist()
            options = {"label": cell.row, "markevery": math.ceil(len(counts) / 12)}
            curves.append((counts, styles[cell.row] | options))
        draw_count_curves(axis, curves)
        axis.set(ylabel=GROUP_COUNT_LABEL, ylim=(0, None))
        axis.yaxis.set_major_locator(create_locator(5, integer=True))

    grouped_rows = list(dict.fromkeys(cell.row for cell in cells if cell.results[0]["group_counts"]))
    facets = [(draw_accuracies, rows) for rows in split_into_facets(study.rows)]
    facets += [(draw_group_counts, rows) for rows in split_into_facets(grouped_rows)]
    # Each block of up to MAX_COLUMNS streams has one row of panels per facet.
    columns = study.columns
    column_count = min(len(columns), MAX_COLUMNS)
    blocks = [columns[start : start + column_count] for start in range(0, len(columns), column_count)]
    contents = [
        (*facet, column)
        for block in blocks
        for facet in facets
        for column in block + [""] * (column_count - len(block))
    ]
    size = (max(2.6, 4 / column_count), 2.3)
    figure, axes = _create_grid(len(contents), size, max_columns=column_count)
    for axis, (draw_panel, rows, column) in zip(axes, contents, strict=False):
        if not column:
            axis.remove()
            continue
        draw_panel(axis, [cell for cell in cells if cell.column == column and cell.row in rows])
        axis.set(title=textwrap.fill(column, LABEL_LINE_LENGTH), xlabel="tasks learned")
        axis.xaxis.set_major_locator(create_locator(5, integer=True))
    add_row_legends(figure)
    return figure


def plot_similarity(study: Study) -> Figure | None:
    """Plot the first seed's cosines between task vectors, sorted by dataset, with one scale per method."""

    def draw_panel(axis: Axes, cell: Cell) -> None:
        result = cell.results[0]
        min_cosine = min(_get_cosines(other).min(initial=1) for other in study.cells if other.row == cell.row)
        order = np.argsort(result["sources"], kind="stable")
        names = [shorten_label(result["tasks"][task], "task") for task in order] if len(order) <= 20 else []
        cosines = _get_cosines(cell)[np.ix_(order, order)]
        heat_map(axis, cosines, names, names, "", label="cosine", vmin=min_cosine, vmax=1)

    return _plot_task_vectors(study, (4.1, 3.7), draw_panel)


def plot_tsne(study: Study) -> Figure | None:
    """Plot the t-SNE embedding of the first seed's task vectors. Lines join a group to its centroid."""
    styles = get_source_styles([source for result in study.results for source in result["sources"]])

    def draw_panel(axis: Axes, cell: Cell) -> None:
        result = cell.results[0]
        points = tsne(np.sqrt((2 - 2 * _get_cosines(cell)).clip(0)))
        segments = [(point, points[g].mean(axis=0)) for g in result["groups"] for point in points[g]]
        axis.add_collection(LineCollection(segments, color="#AAAAAA", linewidth=0.8, zorder=0))
        for source in sorted(set(result["sources"])):
            x, y = points[np.array(result["sources"]) == source].T
            axis.scatter(x, y, s=28, label=source, **styles[source])
        axis.set(xticks=[], yticks=[], xlabel=f"groups: {result['group_count']}")
        axis.spines[:].set(visible=True, color="#CCCCCC")

    figure = _plot_task_vectors(study, (3.2, 3.2), draw_panel)
    if figure:
        add_row_legends(figure)
    return figure


PLOT_FUNCTIONS: dict[str, Callable[[Study], Figure | None]] = {
    "bars": plot_bars,
    "curves": plot_setting_curves,
    "along": plot_task_curves,
    "similarity": plot_similarity,
    "tsne": plot_tsne,
}


def plot_chart(study: Study, kind: str) -> Figure | None:
    """Plot the chart `kind`, a key of `PLOT_FUNCTIONS`, under the title and caption of `study`."""
    if not study.results or not (figure := PLOT_FUNCTIONS[kind](study)):
        return None
    figure.set_figwidth(max(figure.get_figwidth(), MIN_FIGURE_WIDTH))
    line_length = round(13.5 * figure.get_figwidth())
    plots_metric = kind in ("bars", "curves")
    caption = describe_study(study, study.metrics[:1] if plots_metric else [])
    if plots_metric and any(len(cell.results) > 1 for cell in study.cells):
        caption += " Dots are seeds."
    heading = f"{textwrap.fill(study.title, line_length)}\n{textwrap.fill(caption, line_length)}"
    figure.set_figheight(figure.get_figheight() + 0.17 * (heading.count("\n") + 1))
    figure.suptitle(heading, x=0.01, ha="left", fontsize=9)
    return figure


def _tabulate_seeds(cells: Sequence[Cell], positions: Sequence[int], metric: str) -> pd.DataFrame:
    """Return one row per seed of the `cells` that have `metric`, with the cell's position and the value."""
    rows = [
        (position, METRICS[metric].read(result))
        for position, cell in zip(positions, cells, strict=True)
        if cell.estimate(metric)[0] is not None
        for result in cell.results
    ]
    return pd.DataFrame(rows, columns=["position", "value"], dtype=float)


def _select_error_bar(seeds: pd.DataFrame) -> str | None:
    return "se" if seeds["position"].duplicated().any() else None


def _draw_mean_line(axis: Axes, seeds: pd.DataFrame, **style: Any) -> None:
    """Draw the mean of "value" at each "position" of `seeds`, with its standard error."""
    options = {"markersize": 4, "markeredgecolor": style["color"], "legend": False} | style
    sns.lineplot(seeds, x="position", y="value", errorbar=_select_error_bar(seeds), ax=axis, **options)


def _draw_seed_points(axis: Axes, seeds: pd.DataFrame, **options: Any) -> None:
    """Draw the rows of `seeds` as points, except where a "position" has only one."""
    repeated_seeds = seeds[seeds["position"].duplicated(keep=False)]
    if len(repeated_seeds):
        sns.scatterplot(repeated_seeds, ax=axis, **SEED_POINT_STYLE, **options)


def _get_cosines(cell: Cell) -> np.ndarray:
    return np.array(cell.results[0]["diagnostics"].get("task_cosines", []) if cell.results else [])


def _plot_task_vectors(
    study: Study, size: tuple[float, float], draw_panel: Callable[[Axes, Cell], None]
) -> Figure | None:
    """Call `draw_panel` for each cell that has at least two task vectors."""
    cells = [cell for cell in study.cells if len(_get_cosines(cell)) > 1]
    if not cells:
        return None
    cells.sort(key=lambda cell: study.rows.index(cell.row))
    figure, axes = _create_grid(len(cells), size, max_columns=3)
    for axis, cell in zip(axes, cells, strict=False):
        draw_panel(axis, cell)
        axis.set_title("\n".join(textwrap.fill(text, 32) for text in (cell.column, cell.row)))
    return figure


def _create_grid(
    panel_count: int, size: tuple[float, float], max_columns: int = MAX_COLUMNS, **options: Any
) -> tuple[Figure, list[Axes]]:
    panel_count = min(panel_count, MAX_PANELS)
    row_count = math.ceil(panel_count / max_columns)
    figure, axes = panels(math.ceil(panel_count / row_count), row_count, size, squeeze=False, **options)
    for axis in axes.flat[panel_count:]:
        axis.remove()
    return figure, list(axes.flat[:panel_count])
