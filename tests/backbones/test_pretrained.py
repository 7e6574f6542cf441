"""Loading timm's pretrained weights, by name or from a directory."""

import re
from pathlib import Path

import pytest
import timm
import torch
from huggingface_hub import close_session, constants, hf_hub_download
from timm.models._hub import save_for_hf

from promptcl_lib import PromptCLError, make_learner
from promptcl_lib.backbones.pretrained import list_weight_paths

VIT_TINY = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"


@pytest.mark.parametrize("image_size", [160, 224])
def test_pretrained_output_equals_timm(image_size):
    images = torch.rand(2, 3, image_size, image_size)
    reference = timm.create_model(VIT_TINY, pretrained=True, num_classes=0, img_size=image_size).eval()
    vit = make_learner("ncm", image_size=image_size, precision="fp32", device="cpu").vit
    torch.testing.assert_close(vit(images), reference(images), atol=1e-4, rtol=1e-4)


def test_weights_load_with_a_hub_timeout_that_overflows_the_sockets(monkeypatch):
    expected = make_learner("ncm").backbone.weights_hash
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    close_session()  # the timeout applies to a new connection
    assert make_learner("ncm").backbone.weights_hash == expected
    assert constants.HF_HUB_ETAG_TIMEOUT == 10**9


def test_small_images_use_a_centre_crop_of_the_position_embedding():
    positions = timm.create_model(VIT_TINY, pretrained=True).pos_embed[0]
    indices = [0] + [1 + 14 * y + x for y in range(4, 10) for x in range(4, 10)]
    assert torch.equal(make_learner("ncm", device="cpu").vit.model.pos_embed[0], positions[indices])


def test_name_without_a_tag_is_stored_with_the_default_tag():
    assert make_learner("ncm", backbone="vit_tiny_patch16_224").settings.backbone == VIT_TINY


@pytest.mark.parametrize(
    ("backbone", "repository"),
    [
        (VIT_TINY, f"timm/{VIT_TINY}"),
        ("vit_base_patch32_clip_quickgelu_224.openai", "timm/vit_base_patch32_clip_224.openai"),
    ],
)
def test_download_error_gives_a_command_for_the_repository_that_timm_requested(
    monkeypatch, backbone, repository
):
    requested_repositories = set()

    def fail_download(repo_id, *arguments, **options):
        requested_repositories.add(repo_id)
        raise OSError("network is unreachable")

    monkeypatch.setattr("timm.models._hub.hf_hub_download", fail_download)
    message = rf"(?s)network is unreachable.*hf download {re.escape(repository)}\n"
    with pytest.raises(PromptCLError, match=message):
        make_learner("ncm", backbone=backbone)
    assert requested_repositories == {repository}


def test_error_for_a_misspelt_name_suggests_a_valid_one():
    with pytest.raises(PromptCLError, match="Did you mean 'vit_small_patch16_224"):
        make_learner("ncm", backbone="vit_smal_patch16_224.augreg_in1k")


def test_error_for_an_incomplete_directory_names_config_json(tmp_path):
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(PromptCLError, match=r"has no config\.json"):
        make_learner("ncm", backbone=str(tmp_path))


def test_image_size_must_be_a_multiple_of_the_patch_size(make_small_learner):
    with pytest.raises(PromptCLError, match="multiple of 16"):
        make_small_learner("ncm", image_size=40)


def test_unsupported_architecture_is_rejected(tmp_path):
    model_args = {"depth": 1, "embed_dim": 24}
    model = timm.create_model("deit_tiny_distilled_patch16_224", **model_args)
    save_for_hf(model, tmp_path, model_args=model_args, safe_serialization=True)
    with pytest.raises(PromptCLError, match="only plain ViTs"):
        make_learner("ncm", backbone=str(tmp_path))


def test_weight_paths_contain_the_file_that_the_hub_client_returns():
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    file = Path(hf_hub_download(f"timm/{name}", "model.safetensors"))
    for spelling in (name, f"hf-hub:timm/{name}@main"):
        assert any(file.is_relative_to(path) for path in list_weight_paths(spelling))
