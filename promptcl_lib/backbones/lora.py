"""Applying a low-rank update to a frozen linear layer, without modifying the layer."""

from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from .cpu import TensorFunction, is_being_transformed, prepare_linear

# Each layer's latest merge: copies of `down` and of the scaled `up`, and the merged layer.
_merged_layers = WeakKeyDictionary[nn.Module, tuple[Tensor, Tensor, nn.Linear]]()


def prepare_updated_linear(
    layer: nn.Module, bf16: bool, down: Tensor, up: Tensor, scale: float, may_merge: bool
) -> TensorFunction:
    """Return the function `layer(x) + scale * x downᵀ upᵀ`.

    With `may_merge`, inference on a CPU adds the update to a copy of the weight once, and then costs no more
    than the plain layer. `may_merge` asserts that `layer` is an unmodified `nn.Linear`.
    """
    needs_gradient = torch.is_grad_enabled() and (down.requires_grad or up.requires_grad)
    if not may_merge or needs_gradient or not down.is_cpu or is_being_transformed():
        return partial(_add_update, prepare_linear(layer, bf16), down, up, scale)
    assert isinstance(layer, nn.Linear)
    return prepare_linear(_get_or_merge_layer(layer, down.detach(), scale * up.detach()), bf16)


def _add_update(linear: TensorFunction, down: Tensor, up: Tensor, scale: float, x: Tensor) -> Tensor:
    """The rank is the row dimension of each product and of its gradient, which MKL runs four times faster."""
    output = linear(x)
    hidden = down @ x.flatten(0, -2).T
    return torch.addmm(output.flatten(0, -2), hidden.T, up.T.contiguous(), alpha=scale).view_as(output)


@torch.inference_mode(False)
def _get_or_merge_layer(layer: nn.Linear, down: Tensor, up: Tensor) -> nn.Linear:
    """The update is compared by value, because fused optimisers do not increment a tensor's version."""
    if layer in _merged_layers:
        cached_down, cached_up, merged = _merged_layers[layer]
        if torch.equal(down, cached_down) and torch.equal(up, cached_up):
            return merged
    merged = nn.Linear(layer.in_features, layer.out_features, bias=False, device="meta")
    with torch.autocast("cpu", enabled=False):
        merged.weight = nn.Parameter(torch.addmm(layer.weight, up, down), requires_grad=False)
    merged.bias = layer.bias
    _merged_layers[layer] = down.clone(), up.clone(), merged
    return merged
