"""The structures that floating examples may show, such as rows that add up to 1."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from opfuzz._compare.problem import Example
from opfuzz._core.formats import format_of

# With fewer elements, a structure may well be chance.
_LEAST_ELEMENTS = 6


@dataclass(frozen=True)
class Structure:
    # A kind of `values`, or an expression over `{x}`.
    values: str
    # Gives the structure to any values, and leaves alone those that have it.
    impose: Callable[[Tensor], Tensor]
    is_square: bool = False
    range: str | None = None


def _normalised(x: Tensor) -> Tensor:
    return x.abs() / x.abs().sum(-1, keepdim=True)


def _masked(x: Tensor) -> Tensor:
    return torch.where(x < x.amax(-1, keepdim=True), -math.inf, 0.0).to(x)


def _dominant(x: Tensor) -> Tensor:
    return (x + x.mT) / 2 + torch.diag_embed(x.abs().sum(-1) + x.abs().sum(-2) + 1)


PROBABILITIES = Structure("probabilities", _normalised)
POSITIVE_PROBABILITIES = Structure("{x} / {x}.sum(-1, keepdim=True)", _normalised, range="1e-4..1")
SYMMETRIC = Structure("({x} + {x}.mT) / 2", lambda x: (x + x.mT) / 2, is_square=True)
POSITIVE_DEFINITE = Structure("positive_definite", _dominant, is_square=True)
INVERTIBLE = Structure("invertible", _dominant, is_square=True)
SORTED = Structure("sorted", lambda x: x.sort().values)
_SHOWN_BY_VALUES = (
    PROBABILITIES,
    Structure("({x} > 0) * 1.0", lambda x: (x > 0).to(x)),
    Structure("({x} > 0) * 2.0 - 1", lambda x: (x > 0).to(x) * 2 - 1),
    Structure("torch.where({x} < {x}.amax(-1, keepdim=True), -inf, 0.0)", _masked),
    Structure("{x}.log_softmax(-1)", lambda x: x.log_softmax(-1), range="-30..30"),
    Structure("{x} / {x}.norm(dim=-1, keepdim=True)", lambda x: x / x.norm(dim=-1, keepdim=True)),
    Structure("{x}.triu()", Tensor.triu, is_square=True),
    Structure("{x}.tril()", Tensor.tril, is_square=True),
    SYMMETRIC,
)


def structure_of(example: Example) -> Structure | None:
    x = example.sample
    if x is None or not x.is_floating_point() or example.dtype.itemsize == 1 or not x.dim():
        return None
    if x.numel() < _LEAST_ELEMENTS or x.shape[-1] < 2 or (x == x.flatten()[0]).all():
        return None
    is_square = x.dim() > 1 and x.shape[-1] == x.shape[-2] > 2
    tolerance = 4 * format_of(example.dtype).eps
    for structure in (own for own in _SHOWN_BY_VALUES if is_square or not own.is_square):
        if torch.allclose(structure.impose(x), x, rtol=tolerance, atol=tolerance / x.shape[-1]):
            is_definite = structure is SYMMETRIC and not torch.linalg.cholesky_ex(x).info.any()
            return POSITIVE_DEFINITE if is_definite else structure
    return None
