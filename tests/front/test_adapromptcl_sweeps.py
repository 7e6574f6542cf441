"""The `paper` sweep files of AdaPromptCL follow that paper's protocol."""

import pytest
from sweep_fixtures import expand_shipped_sweep

from promptcl_lib.front.shipped import WORKBOOK
from promptcl_lib.front.sweeps.schema import read_sweep

PAPER_DIRECTORY = WORKBOOK / "experiments/paper"


def list_run_settings(path, data_directory, **overrides):
    """Return the settings of each cell's first run. `overrides` are those of the option --set."""
    sweep = read_sweep(path)
    sweep = sweep.model_copy(update={"seeds": ["0"], "settings": sweep.settings | overrides})
    return [cell.runs[0].plan.settings for cell in expand_shipped_sweep(sweep, data_directory)]


@pytest.mark.parametrize("name", ["ada_accuracy", "ada_backbones", "ada_overhead"])
def test_baselines_have_the_papers_batch_size_and_rates(name, tmp_path):
    runs = list_run_settings(PAPER_DIRECTORY / f"{name}.yml", tmp_path)
    assert len({settings["method"] for settings in runs}) == 6
    for settings in runs:
        assert settings["batch_size"] == 128
        assert settings["learning_rate"] == (0.005 if settings["method"] == "lae" else 0.025) / 2


@pytest.mark.parametrize("path", sorted(PAPER_DIRECTORY.glob("ada_*.yml")), ids=lambda path: path.stem)
def test_one_override_replaces_the_sam_weights(path, tmp_path):
    backbone = "vit_base_patch16_224.augreg_in21k"
    assert {run["backbone"] for run in list_run_settings(path, tmp_path, backbone=backbone)} == {backbone}
