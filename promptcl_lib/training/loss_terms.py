"""Named terms of a loss, for the training log."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce

import torch
from torch import Tensor

from ..errors import PromptCLError

_collected_terms = ContextVar[dict[str, Tensor]]("collected_terms")


def sum_loss_terms(**terms: Tensor | float) -> Tensor:
    """Return the sum of the scalars `terms`. Within a training step, each is logged as `loss/NAME`."""
    if not terms:
        raise PromptCLError("sum_loss_terms() needs at least one term, as in sum_loss_terms(key=key_loss).")
    for name, term in terms.items():
        _record_term(name, term)
    return torch.as_tensor(reduce(operator.add, terms.values()))


@contextmanager
def collect_loss_terms() -> Iterator[dict[str, Tensor]]:
    """Yield a dict that receives the detached terms of `sum_loss_terms`. A repeated name accumulates."""
    terms: dict[str, Tensor] = {}
    with _collected_terms.set(terms):
        yield terms


def check_scalar(value: object, subject: str) -> None:
    """Raise PromptCLError about `subject` unless `value` is a tensor with one element."""
    if not isinstance(value, Tensor):
        raise PromptCLError(f"{subject} must be a scalar tensor, not {type(value).__name__}.")
    if value.numel() != 1:
        raise PromptCLError(f"{subject} must be a scalar tensor, but has shape {tuple(value.shape)}.")


def _record_term(name: str, term: Tensor | float) -> None:
    if not isinstance(term, int | float):
        check_scalar(term, f"The loss term {name!r}")
    terms = _collected_terms.get({})
    # The addition also copies the term, which may be a view of a parameter that the optimiser updates.
    terms[name] = torch.as_tensor(term).detach() + terms.get(name, 0)
