"""Creating trainable low-rank updates for `Prompts.lora`."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from ..errors import PromptCLError
from ..vit import LowRankUpdate, PromptedViT, Prompts
from .prompts import create_uniform_parameter

SCALE_PER_WEIGHT_STD = 68  # gives 4 for ViT-Ti, on which the learning rates were tuned

type Lora = dict[int, dict[str, LowRankUpdate]]


def create_lora(
    vit: PromptedViT,
    rank: int,
    scale: float = 1,
    layers: Iterable[str] = ("qkv", "fc1", "fc2"),
    blocks: Iterable[int] | None = None,
) -> Lora:
    """Return updates that initially change nothing: `down` is initialised as in `nn.Linear`, and `up` is 0.

    Args:
        vit: The ViT to update, which gives the shapes and the device.
        rank: The number of rows of `down`.
        scale: Multiplies the update: LoRA's alpha divided by `rank`. Default 1.
        layers: Any of "qkv", "proj", "fc1" and "fc2". Default: all but "proj".
        blocks: Block indices. Default: all.
    """
    layer_names = list(layers)
    valid_names = list(vit.get_linear_layers(0))
    if rank < 1 or not set(layer_names) <= set(valid_names):
        raise PromptCLError(
            f"Expected rank >= 1 and layers among {valid_names}, got {rank} and {layer_names}."
        )

    def create_update(layer: nn.Linear) -> LowRankUpdate:
        bound = layer.in_features**-0.5
        down = create_uniform_parameter(rank, layer.in_features, device=vit.device, low=-bound, high=bound)
        return LowRankUpdate(
            down, nn.Parameter(torch.zeros(layer.out_features, rank, device=vit.device)), scale
        )

    return {
        index: {name: create_update(vit.get_linear_layers(index)[name]) for name in layer_names}
        for index in (range(vit.depth) if blocks is None else blocks)
    }


def list_lora_parameters(lora: Mapping[int, Mapping[str, LowRankUpdate]]) -> list[Tensor]:
    """Return `down` and `up` of every update in `lora`, for `TunedLearner.tune`."""
    return Prompts(lora=lora).tensors


def compute_relative_scale(vit: PromptedViT) -> float:
    """Return a LoRA scale in proportion to the standard deviation of the weights of `vit`, to one digit.

    Adam's steps do not depend on the size of the weights, which differs fourfold between ViTs.
    """
    layers = [layer for index in range(vit.depth) for layer in vit.get_linear_layers(index).values()]
    weight_std = torch.stack([layer.weight.std() for layer in layers]).mean().item()
    return float(f"{SCALE_PER_WEIGHT_STD * weight_std:.1g}")


def create_lora_vector(vit: PromptedViT, rank: int, blocks: Sequence[int]) -> Tensor:
    """Return `create_lora`'s factors for all four layers of `blocks`, as one vector."""
    lora = create_lora(vit, rank, layers=vit.get_linear_layers(0), blocks=blocks)
    return parameters_to_vector(list_lora_parameters(lora)).detach()


def unflatten_lora(vector: Tensor, vit: PromptedViT, rank: int, scale: float, blocks: Sequence[int]) -> Lora:
    """Return updates whose factors are views of `vector`, which has the layout of `create_lora_vector`."""
    layers = {index: vit.get_linear_layers(index) for index in blocks}
    sizes = [
        rank * feature_count
        for block_layers in layers.values()
        for layer in block_layers.values()
        for feature_count in (layer.in_features, layer.out_features)
    ]
    factors = iter(vector.split(sizes))
    return {
        index: {
            name: LowRankUpdate(next(factors).view(rank, -1), next(factors).view(-1, rank), scale)
            for name in block_layers
        }
        for index, block_layers in layers.items()
    }
