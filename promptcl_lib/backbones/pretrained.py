"""Pretrained ViTs from timm, by name or from a directory."""

import re
import sys
from functools import cache
from pathlib import Path
from typing import Any, TypeIs
from unittest.mock import patch

import timm
import torch
from huggingface_hub import constants as hub_constants
from timm.layers import Attention, Mlp, PatchEmbed, resample_abs_pos_embed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn

from ..errors import PromptCLError, suggest_name
from .spec import read_backbone_spec

CROP_POSITIONS_BELOW = 160  # pixels; see docs/backbones.md
HUB_PREFIX = "hf-hub:"
MAX_HUB_TIMEOUT = 2**31 // 1000  # seconds; above this, httpcore2 raises OverflowError when it connects


def resolve_pretrained_name(name: str) -> str:
    """Return timm's full name with its tag, or `name` itself for a directory or another hub repository."""
    directory = Path(name).expanduser()
    if (directory / "config.json").is_file() or _infer_directory_model(directory):
        return name
    known_names = _list_pretrained_names()
    timm_name = name.removeprefix(HUB_PREFIX).removeprefix("timm/")
    if timm_name in known_names:
        return timm_name
    if any(known_name.startswith(f"{timm_name}.") for known_name in known_names):
        return f"{timm_name}.{_get_pretrained_config(timm_name).tag}"
    if name.startswith(HUB_PREFIX):
        return name
    if directory.is_dir():
        raise PromptCLError(
            f"Bad setting backbone={name!r}: the directory has no config.json. It needs model.safetensors, "
            "and either that file or the name of its timm model."
        )
    common_names = [n for n in known_names if "patch16_224" in n and n.split("_")[2] == "patch16"]
    raise PromptCLError(
        f"Bad setting backbone={name!r}: no such ViT or directory. {suggest_name(name, common_names)}"
    )


def load_pretrained_model(name: str) -> VisionTransformer:
    """Load the model `name`, a result of `resolve_pretrained_name`, without its classifier."""
    directory = Path(name).expanduser()
    source = name
    overlay = None
    if (directory / "config.json").is_file():
        source = f"local-dir:{directory}"
    elif timm_name := _infer_directory_model(directory):
        source = timm_name
        overlay = {"file": str(directory / "model.safetensors"), "custom_load": False}
    timeout = min(hub_constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT)
    try:
        with (
            torch.random.fork_rng(devices=[]),  # building a model draws random numbers
            patch.object(hub_constants, "HF_HUB_ETAG_TIMEOUT", timeout),
        ):
            model = timm.create_model(source, pretrained=True, num_classes=0, pretrained_cfg_overlay=overlay)
    except Exception as error:  # the hub client, the network and safetensors have no common exception type
        if directory.is_dir():
            remedy = "The directory needs timm's config.json and model.safetensors."
        else:
            remedy = describe_manual_download(name)
        raise PromptCLError(f"Cannot load the weights of {name}: {error}\n{remedy}") from None
    if not _is_supported(model):
        raise PromptCLError(
            f"Bad setting backbone={name!r}: only plain ViTs are supported, with global_pool='token' or "
            "'avg', a learned position embedding, and timm's standard blocks."
        )
    return model


def list_weight_paths(name: str) -> list[Path]:
    """Return the directories that `load_pretrained_model(name)` may read. They need not exist."""
    paths = [Path(name).expanduser()]
    if name.startswith(HUB_PREFIX) or name in _list_pretrained_names():
        paths.append(Path(torch.hub.get_dir(), "checkpoints"))
        if repository := _get_repository(name):
            directory_name = f"models--{repository.partition('@')[0].replace('/', '--')}"
            paths.append(Path(hub_constants.HF_HUB_CACHE, directory_name))
    return paths


def describe_manual_download(name: str) -> str:
    """Return instructions for fetching the weights of the timm model `name` from its hub repository."""
    repository = _get_repository(name)
    if not repository:
        return f"timm downloads them from {_get_pretrained_config(name).url}"
    command = f"{Path(sys.executable).with_name('hf')} download {repository}"
    return (
        f"With access to huggingface.co, run:  {command}\n"
        "Or run it on another machine with --local-dir DIRECTORY, copy that directory here, and use:  "
        "--set backbone=DIRECTORY"
    )


def resize_position_embedding(model: VisionTransformer, image_size: int, position_resize: str) -> None:
    """Adapt `model` in place to square images of `image_size` pixels, by the setting `position_resize`."""
    spec = read_backbone_spec(model)
    is_cropped = (spec.position_resize if position_resize == "auto" else position_resize) == "crop"
    new_side, remainder = divmod(image_size, spec.patch_size)
    if remainder:
        raise PromptCLError(
            f"Bad setting image_size={image_size}: it must be a multiple of {spec.patch_size}."
        )
    assert model.pos_embed is not None
    old_side = model.patch_embed.grid_size[0]
    positions = model.pos_embed.detach()
    prefix_count = 0 if model.no_embed_class else spec.prefix_token_count
    if is_cropped and new_side < old_side and image_size < CROP_POSITIONS_BELOW:
        offset = (old_side - new_side) // 2
        centre = slice(offset, offset + new_side)
        grid = positions[:, prefix_count:].unflatten(1, (old_side, old_side))[:, centre, centre]
        positions = torch.cat([positions[:, :prefix_count], grid.flatten(1, 2)], dim=1)
    else:
        positions = resample_abs_pos_embed(
            positions, [new_side, new_side], [old_side, old_side], prefix_count
        )
    model.pos_embed = nn.Parameter(positions)
    model.patch_embed.set_input_size(image_size)


def round_image_size(name: str, image_size: int) -> int:
    """Round `image_size` to a multiple of the patch size in the model's `name`, if that gives one."""
    match = re.search(r"(?:vit|deit3?)_[a-z0-9]+_patch(\d+)_", name)
    patch_size = int(match[1]) if match else 1
    return max(round(image_size / patch_size), 1) * patch_size


def _infer_directory_model(directory: Path) -> str | None:
    """The timm model that a directory of weights is named after, as in Hugging Face's cache."""
    if not (directory / "model.safetensors").is_file():
        return None
    path = directory.absolute()
    repository = path.parent.parent if path.parent.name == "snapshots" else path
    name = repository.name.removeprefix("models--timm--")
    return name if name in _list_pretrained_names() else None


@cache
def _list_pretrained_names() -> list[str]:
    return timm.list_pretrained(["vit_*", "deit_*", "deit3_*"])


def _get_pretrained_config(name: str) -> Any:
    return timm.get_pretrained_cfg(name, allow_unregistered=False)


def _get_repository(name: str) -> str | None:
    is_hub_name = name.startswith(HUB_PREFIX)
    return name.removeprefix(HUB_PREFIX) if is_hub_name else _get_pretrained_config(name).hf_hub_id


def _is_supported(model: nn.Module) -> TypeIs[VisionTransformer]:
    return (
        type(model) is VisionTransformer
        and model.global_pool in ("token", "avg")
        and model.pos_embed is not None
        and type(model.patch_embed) is PatchEmbed
        and model.patch_embed.flatten
        and all(map(_is_standard_block, model.blocks))
    )


def _is_standard_block(block: nn.Module) -> bool:
    return (
        type(block) is Block
        and type(block.mlp) is Mlp
        and type(block.attn) is Attention
        and type(block.attn.q_norm) is type(block.attn.norm) is nn.Identity
    )
