import pytest
from notebook_runner import run_with_sliders


@pytest.mark.parametrize(
    ("radius", "expected_lines"),
    [
        (0, ["24 orders give [(0,), (1,), (2,), (3,)]", "Refinement acted at tasks: []"]),
        (0.45, ["16 orders give [(0, 1, 2), (3,)]", "8 orders give [(0, 2), (1,), (3,)]"]),
    ],
)
def test_other_parameters_are_followed_and_the_solutions_run(tmp_path, radius, expected_lines):
    text = run_with_sliders(
        "03_grouping",
        tmp_path,
        radius=radius,
        neighbour_scale=2,
        points=[[0, 0], [1, 0], [0.4, 0], [5, 0]],
        stream="builtin_bridge",
        seed=3,
        orders=2,
        max_train=10,
        image_size=32,
    )
    for expected in [*expected_lines, f"R = {radius}.", "of 14 trials", "with spare prompts:"]:
        assert expected in text
    assert "moved sliders: R R task_order task_order\n" in text
