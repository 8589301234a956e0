"""Pairs the parameters of two modules that may name, order and shape them differently.

Both were built under one seed, so partners often have the same initial values.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from opfuzz._core.case import computable


@dataclass(frozen=True)
class Pairing:
    # By the name of a parameter of the reference, its partner in the op.
    partners: dict[str, str]
    # Those of the reference that are the transpose of their partner.
    transposed: frozenset[str]
    # A tensor that the op's constructor computes from random values. New parameters would miss it.
    derived: str | None
    # The parameters of either module that have no partner, and so keep their initial values.
    single: tuple[str, ...]

    @property
    def fuzzed(self) -> dict[str, str]:
        return {} if self.derived else self.partners

    def viewed(self, name: str, partner: Tensor, reference: nn.Module) -> Tensor:
        """The op's parameter, in the shape of the reference's."""
        if name in self.transposed:
            return partner.T.contiguous()
        shape = reference.get_parameter(name).shape
        return partner if partner.shape == shape else partner.reshape(shape)

    def initial(self, op: nn.Module, reference: nn.Module) -> dict[str, Tensor]:
        """The op's initial values, for the reference."""
        pairs = self.partners.items()
        return {own: self.viewed(own, op.get_parameter(ours), reference) for own, ours in pairs}


def pairing_of(op: nn.Module, reference: nn.Module, reseeded: Callable[[], nn.Module]) -> Pairing:
    """`reseeded` builds the op under another seed."""
    ours, theirs = dict(op.named_parameters()), dict(reference.named_parameters())
    candidates = [
        (likeness, own, name, is_transposed)
        for own, wanted in theirs.items()
        for name, given in ours.items()
        for likeness, is_transposed in _likenesses(own, wanted, name, given)
    ]
    partners: dict[str, str] = {}
    transposed = set()
    # The sort is stable, so equally good candidates are paired in their order.
    for _, own, name, is_transposed in sorted(candidates, key=lambda c: c[0], reverse=True):
        if own not in partners and name not in partners.values():
            partners[own] = name
            transposed |= {own} if is_transposed else set()
    single = (*(n for n in theirs if n not in partners), *(ours.keys() - partners.values()))
    shared = [tensor for name, tensor in _tensors(reference) if name not in partners]
    derived = (
        name
        for name, tensor in _tensors(op)
        if name not in partners.values() and not any(_is_equal(tensor, t) for t in shared)
        if _is_random(name, tensor, op, reseeded())
    )
    return Pairing(partners, frozenset(transposed), next(derived, None), tuple(sorted(single)))


def _is_random(name: str, tensor: Tensor, op: nn.Module, reseeded: nn.Module) -> bool:
    if reseeded is op:
        # It was given ready-made, so all that varies within the tensor may be random.
        return tensor.is_floating_point() and len(computable(tensor).unique()) > 1
    return not _is_equal(tensor, dict(_tensors(reseeded)).get(name, tensor))


def _likenesses(
    own: str, wanted: Tensor, name: str, given: Tensor
) -> Iterator[tuple[tuple[bool, ...], bool]]:
    """For each way to view `given` as `wanted`: how well it fits, and whether it transposes."""
    is_same_shape = wanted.shape == given.shape
    views = {False: given} if is_same_shape else {}
    if not is_same_shape and wanted.numel() == given.numel():
        flat = given.reshape(wanted.shape)
        if wanted.squeeze().shape == given.squeeze().shape or _is_equal(flat, wanted):
            views[False] = flat
    if given.dim() == 2 and given.T.shape == wanted.shape:
        views[True] = given.T
    # As in `conv.weight` and `conv_weight`, or `norm.bias` and `bias`.
    words, other_words = (text.replace(".", "_").split("_") for text in (own, name))
    for is_transposed, view in views.items():
        is_equal, is_alike = _is_equal(view, wanted), words[-1] == other_words[-1]
        yield (words == other_words, is_equal, is_alike, not is_transposed), is_transposed


def _tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Its parameters, its buffers, and the tensors that are plain attributes."""
    yield from module.named_parameters()
    yield from module.named_buffers()
    for prefix, part in module.named_modules():
        own = ((name, value) for name, value in vars(part).items() if isinstance(value, Tensor))
        yield from ((f"{prefix}.{name}".removeprefix("."), value) for name, value in own)


def _is_equal(one: Tensor, other: Tensor) -> bool:
    return one.dtype == other.dtype and torch.equal(computable(one).cpu(), computable(other).cpu())
