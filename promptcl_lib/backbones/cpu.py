"""Fast forms of the ViT's linear layers and attention, equal to the plain forms up to rounding.

This is the only module that uses private PyTorch names, so it also detects changes to a module.
"""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

type TensorFunction = Callable[[Tensor], Tensor]

# oneDNN selects kernels by instruction set. MKL, which F.linear calls, does not use AVX-512 on AMD CPUs.
# On Intel's it does, and packing would only triple the weights' memory.
PACK_WEIGHTS = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "Intel" not in torch.cpu.get_capabilities()["cpu_name"]
)
EXPECTED_ROW_COUNT = 1024  # a hint for oneDNN's choice of layout
_prepared_layers: WeakKeyDictionary[nn.Module, tuple[object, TensorFunction]] = WeakKeyDictionary()


def prepare_linear(layer: nn.Module, bf16: bool) -> TensorFunction:
    """Return a function equal to `layer`. A frozen layer's weights are cast to bf16, or packed, only once.

    A subclass, or a layer with hooks or trainable weights, is returned unchanged.
    """
    if type(layer) is not nn.Linear or "forward" in vars(layer) or any(_get_hook_tables(layer)):
        return layer
    weight, bias = layer.weight, layer.bias
    if weight.requires_grad or bias is None or bias.requires_grad:
        return layer
    if not bf16 and not (PACK_WEIGHTS and weight.is_cpu and weight.dtype == torch.float32):
        return layer
    version = bf16, weight.data_ptr(), weight._version, bias.data_ptr(), bias._version
    if layer not in _prepared_layers or _prepared_layers[layer][0] != version:
        with torch.inference_mode(False):  # a later call may need gradients
            _prepared_layers[layer] = (
                version,
                _cast_linear(weight, bias) if bf16 else _pack_linear(weight, bias),
            )
    return _prepared_layers[layer][1]


def _cast_linear(weight: Tensor, bias: Tensor) -> TensorFunction:
    return partial(F.linear, weight=weight.bfloat16(), bias=bias.bfloat16())


def _pack_linear(weight: Tensor, bias: Tensor) -> TensorFunction:
    """Convert `weight` to oneDNN's layout, and its transpose likewise for the backward pass."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, EXPECTED_ROW_COUNT)
    transposed = torch.ops.mkldnn._reorder_linear_weight(weight.T.contiguous(), EXPECTED_ROW_COUNT)
    return lambda x: _PackedLinear.apply(x, packed, transposed, bias)


class _PackedLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, transposed: Tensor, bias: Tensor | None) -> Tensor:
        context.weights = transposed, weight
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        return _PackedLinear.apply(gradient, *context.weights, None), None, None, None


def compute_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """softmax(q kᵀ / √width) v. PyTorch's fused kernel is faster, except in bf16 on a CPU."""
    if q.is_cpu and q.dtype == torch.bfloat16:
        return (q @ k.mT * q.shape[-1] ** -0.5).softmax(dim=-1) @ v
    return F.scaled_dot_product_attention(q, k, v)


class ModuleSnapshot:
    """Detects replaced submodules, new hooks, and replaced or modified parameters of `module`.

    A write through `parameter.data` is not detected.
    """

    def __init__(self, module: nn.Module) -> None:
        modules = list(module.modules())
        self._hook_tables = [table for each in modules for table in _get_hook_tables(each)]
        self._member_tables = [
            table for each in modules for table in (each._modules, each._parameters) if table
        ]
        self._parameters = list(module.parameters())
        self._initial_state = self._read_state()

    def is_current(self) -> bool:
        return not any(self._hook_tables) and self._read_state() == self._initial_state

    def _read_state(self) -> object:
        member_ids = [id(member) for table in self._member_tables for member in table.values()]
        return member_ids, [(p.data_ptr(), p._version, p.requires_grad) for p in self._parameters]


def _get_hook_tables(module: nn.Module) -> tuple[dict[int, Any], ...]:
    return (
        module._forward_pre_hooks,
        module._forward_hooks,
        module._backward_pre_hooks,
        module._backward_hooks,
    )


def is_being_transformed() -> bool:
    """Whether the caller runs under `torch.compile` or a `torch.func` transform."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
