"""Figures of methods' internals: attention, task vectors and groups."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.patches import Circle
lazy from sklearn.manifold import TSNE

from .plots import PALETTE, get_source_styles, heat_map, panels
lazy from ..data.images import Example, ImageSet
lazy from ..data.pixels import decode_pixels, resize_and_crop
lazy from ..parts.grouping import Partition


def attention_maps(images: ImageSet, maps: Mapping[str, Any]) -> Figure:
    """Plot a row of images, and below it a row for each attention map.

    Args:
        images: The images, one per column.
        maps: Row label -> attention weights of shape (len(images), patch_count), for a square patch grid.
    """
    figure, axes = panels(len(images), 1 + len(maps), size=(1.2, 1.2), squeeze=False)
    pixels = decode_pixels([example.source for example in images], 96).permute(0, 2, 3, 1).numpy()
    for column, image in enumerate(pixels):
        axes[0, column].imshow(image)
        max_weight = max(float(weights[column].max()) for weights in maps.values())  # one scale per image
        for axis, weights in zip(axes[1:, column], maps.values(), strict=True):
            grid_size = math.isqrt(len(weights[column]))
            grid = np.asarray(weights[column]).reshape(grid_size, grid_size)
            axis.imshow(grid, vmin=0, vmax=max_weight, cmap="magma")
    for axis in axes.flat:
        axis.set(xticks=[], yticks=[])
        axis.spines[:].set_visible(False)
    for axis, name in zip(axes[:, 0], ["image", *maps], strict=True):
        axis.set_ylabel(name)
    label = "attention, relative to the column's maximum"
    figure.colorbar(ScalarMappable(cmap="magma"), ax=axes[1:], label=label)
    return figure


def labelled_pictures(examples: Sequence[Example], captions: Sequence[str], title: str) -> Figure:
    """Plot images in rows of six.

    Args:
        examples: Items of an `ImageSet`.
        captions: The text above each image.
        title: The figure's title.
    """
    figure, axes = panels(6, max(math.ceil(len(examples) / 6), 1), size=(1.5, 1.8), squeeze=False)
    for axis in axes.flat:
        axis.axis("off")
    for axis, example, caption in zip(axes.flat, examples, captions, strict=False):
        axis.imshow(resize_and_crop(example.source, 96))
        axis.set_title(caption, fontsize=8)
    figure.suptitle(title)
    return figure


def bars(axis: Axes, table: Any, colours: Sequence[str] = PALETTE, legend: bool = True) -> None:
    """Draw a grouped bar chart, with each value above its bar.

    Args:
        axis: The axes to draw on.
        table: A DataFrame, with one row per group of bars.
        colours: One colour per column. Default: `plots.PALETTE`.
        legend: Whether to list the columns below the figure. Default: True.
    """
    table.plot.bar(ax=axis, rot=0, width=0.8, color=list(colours), legend=False)
    axis.margins(y=0.12)
    for container in axis.containers:
        axis.bar_label(container, fmt="%.0f", fontsize=8)  # type: ignore[arg-type]
    if legend:
        axis.figure.legend(loc="outside lower center", ncols=len(table.columns))


def distance_matrices(distances: Mapping[str, np.ndarray], names: Sequence[str]) -> Figure:
    """Plot distances between tasks as heat maps, in which a small distance is bright.

    Args:
        distances: Panel title -> array of shape (task_count, task_count).
        names: The name of each task. Tasks are sorted by name, so those of one dataset are adjacent.
    """
    figure, axes = panels(len(distances), size=(5.2, 4), squeeze=False)
    order = np.argsort(names)
    labels = [names[task] for task in order.tolist()]
    for axis, (title, matrix) in zip(axes[0], distances.items(), strict=True):
        distance_label = "distance between task vectors"
        heat_map(
            axis, matrix[np.ix_(order, order)], labels, labels, "{:.2f}", distance_label, cmap="viridis_r"
        )
        axis.set_title(title)
    return figure


def tsne(distances: np.ndarray) -> np.ndarray:
    """Return the t-SNE embedding, of shape (N, 2), of the pairwise `distances`, of shape (N, N).

    It preserves nearest neighbours, and not large distances.
    """
    perplexity = min(len(distances) / 3, 10)
    model = TSNE(metric="precomputed", init="random", perplexity=perplexity, method="exact", random_state=0)
    return model.fit_transform(distances.copy())  # TSNE squares its input in place


def task_map(axis: Any, points: np.ndarray, sources: Sequence[str], groups: Partition | None = None) -> None:
    """Draw a scatter plot of tasks.

    Args:
        axis: The axes to draw on.
        points: Coordinates, of shape (task_count, 2).
        sources: The dataset of each task, which sets the marker's colour and shape.
        groups: The task indices of each group. Lines join them to their centroid. Default: no groups.
    """
    for source, style in get_source_styles(sources).items():
        axis.scatter(*points[np.array(sources) == source].T, label=source, s=40, alpha=0.85, **style)
    for group in groups or []:
        centroid = points[list(group)].mean(axis=0)
        axis.scatter(*centroid, marker="+", color="black", s=60, linewidths=1, zorder=3)
        for task in group:
            axis.plot(*zip(centroid, points[task], strict=True), color="#999999", linewidth=0.8, zorder=0)
    axis.set(xticks=[], yticks=[])
    axis.margins(0.12)


def partitions_in_a_plane(points: np.ndarray, partitions: Mapping[str, Partition], radius: float) -> Figure:
    """Plot one panel per partition, with one colour per group.

    Args:
        points: Task coordinates, of shape (task_count, 2).
        partitions: Panel title -> the task indices of each group.
        radius: The radius of the circle around each group's centroid.
    """
    column_count = min(len(partitions), 4)
    row_count = math.ceil(len(partitions) / column_count)
    figure, axes = panels(column_count, row_count, size=(2.4, 2.3), squeeze=False)
    margin = max(1.15 * radius, 0.15 * np.ptp(points, axis=0).max()) or 1  # positive also for radius=0
    lower = points.min(axis=0) - margin
    upper = points.max(axis=0) + margin
    for axis in axes.flat:
        axis.axis("off")
    for axis, (title, groups) in zip(axes.flat, partitions.items(), strict=False):
        axis.set(title=title, aspect="equal", xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]))
        axis.scatter(*points.T, s=130, facecolors="none", edgecolors="#CCCCCC")
        for group in groups:
            colour = PALETTE[group[0] % len(PALETTE)]
            members = points[list(group)]
            axis.add_patch(Circle(tuple(members.mean(axis=0)), radius, color=colour, alpha=0.18, linewidth=0))
            axis.scatter(*members.T, s=130, color=colour)
            for task in group:
                axis.annotate(str(task), points[task], ha="center", va="center_baseline", color="white")
    return figure
