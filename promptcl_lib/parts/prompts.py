"""Prompts, keys, and selecting a prompt by its key."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..state import Part


def create_uniform_parameter(
    *shape: int, device: torch.device, low: float = -1, high: float = 1
) -> nn.Parameter:
    """The values are drawn on the CPU, so that they are the same on every device."""
    return nn.Parameter(torch.empty(shape).uniform_(low, high).to(device))


def clone_parameter(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach().clone())


def cosines(queries: Tensor, keys: Tensor) -> Tensor:
    """The cosine similarities of `queries`, (B, d), and `keys`, (K, d): (B, K)."""
    return F.normalize(queries, dim=-1) @ F.normalize(keys, dim=-1).T


def select_by_one_hot(options: Tensor, indices: Tensor) -> Tensor:
    """`options[indices]` as a matrix product, whose gradient, unlike that of indexing, is deterministic."""
    one_hot = indices[..., None] == torch.arange(len(options), device=indices.device)
    return torch.tensordot(one_hot.to(options.dtype), options, dims=1)


def compute_key_loss(queries: Tensor, keys: Tensor) -> Tensor:
    """The mean cosine distance between each query and its key."""
    return 1 - F.cosine_similarity(queries, keys, dim=-1).mean()


class Pair(Part):
    """A trainable copy of `prompt`, and of the `key` that queries are matched against to select it."""

    def __init__(self, prompt: Tensor, key: Tensor) -> None:
        self.prompt = clone_parameter(prompt)
        self.key = clone_parameter(key)

    def parameters(self) -> list[Tensor]:
        return [self.prompt, self.key]


def stack_pairs(pairs: Sequence[Pair]) -> tuple[Tensor, Tensor]:
    """The prompts and the keys of several pairs, each with the pair as its first axis."""
    return torch.stack([pair.prompt for pair in pairs]), torch.stack([pair.key for pair in pairs])


def find_nearest_key(queries: Tensor, pairs: Sequence[Pair]) -> Tensor:
    """For each query, the index of the pair with the most similar key (AdaPromptCL Eq. 4 and 14), (B,)."""
    return cosines(queries, torch.stack([pair.key for pair in pairs])).argmax(dim=1)


def gather_prompts(pairs: Sequence[Pair], indices: Tensor) -> Tensor:
    """One prompt per image: row b is the prompt of pair `indices[b]`."""
    return stack_pairs(pairs)[0][indices]
