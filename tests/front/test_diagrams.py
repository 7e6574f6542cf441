import numpy as np
import pytest
import torch

from promptcl_lib.front import diagrams


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("radius", [0, 0.3, 2])
def test_partition_circles_have_the_radius_and_fit_in_the_panel(radius):
    points = np.array([[0.0, 0], [1, 0], [3, 0]])
    axis = diagrams.partitions_in_a_plane(points, {"groups": [(0, 1), (2,)]}, radius).axes[0]
    assert [(circle.center, circle.radius) for circle in axis.patches] == [
        ((0.5, 0), radius),
        ((3, 0), radius),
    ]
    assert axis.get_xlim()[1] > 3 + radius
    assert axis.get_ylim()[1] > radius


def test_distance_matrix_is_sorted_by_name_and_has_a_labelled_scale():
    distances = np.array([[0, 1, 2], [1, 0, 3], [2, 3, 0.0]])
    (axis,) = diagrams.distance_matrices({"title": distances}, ["c", "a", "b"]).axes
    (colour_bar,) = axis.child_axes
    assert [label.get_text() for label in axis.get_yticklabels()] == ["a", "b", "c"]
    assert [text.get_text() for text in axis.texts[:3]] == ["0.00", "3.00", "1.00"]
    assert "distance" in colour_bar.get_ylabel()


def test_attention_maps_of_one_image_share_a_labelled_scale(tasks):
    maps = {"first": torch.full((1, 4), 0.125), "second": torch.full((1, 4), 0.25)}
    _, *map_axes, colour_bar = diagrams.attention_maps(tasks[0][:1], maps).axes
    assert [axis.images[0].get_clim() for axis in map_axes] == [(0, 0.25), (0, 0.25)]
    assert "attention" in colour_bar.get_ylabel()
