"""A slice of a tensor: some indices along each of a few axes, in every combination."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from opfuzz._core.fills import Patch, grid

# For each axis its indices, or None for all of them.
Indices = tuple[Sequence[int] | None, ...]


@dataclass(frozen=True)
class Slice:
    # Of the whole tensor.
    shape: tuple[int, ...]
    indices: Indices

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(n if own is None else len(own) for own, n in zip(self.indices, self.shape))

    @property
    def elements(self) -> int:
        return math.prod(self.sizes)

    def take(self, whole: Tensor) -> Tensor:
        """A view, if the indices are ranges."""
        for axis, own in enumerate(self.indices):
            if isinstance(own, range):
                whole = whole.narrow(axis, own.start, len(own))
            elif own is not None:
                whole = whole.index_select(axis, torch.tensor(own))
        return whole

    def put(self, whole: Tensor, values: Tensor) -> None:
        if all(own is None or isinstance(own, range) for own in self.indices):
            self.take(whole).copy_(values)
        else:
            whole[grid(self.indices, self.shape)] = values

    def patch(self, whole: Tensor) -> Patch:
        indices = tuple(None if own is None else tuple(own) for own in self.indices)
        return Patch(indices, self.take(whole).clone(memory_format=torch.contiguous_format))

    def spread(self, mask: Tensor) -> Tensor:
        """A mask of the slice as one of the whole tensor."""
        whole = torch.zeros(self.shape, dtype=torch.bool)
        self.put(whole, mask)
        return whole

    def outer(self, index: Sequence[int]) -> tuple[int, ...]:
        """Where an element of the slice lies in the whole tensor."""
        return tuple(i if own is None else own[i] for own, i in zip(self.indices, index))

    def inner(self, index: Sequence[int]) -> tuple[int, ...] | None:
        """The reverse. None if the slice lacks that element."""
        held = [range(size) if own is None else own for own, size in zip(self.indices, self.shape)]
        if len(index) != len(held) or any(i not in own for own, i in zip(held, index)):
            return None
        return tuple(own.index(i) for own, i in zip(held, index))

    def outer_position(self, position: int) -> int:
        """As `outer`, for flat positions."""
        return int(np.ravel_multi_index(self.outer(unravelled(position, self.sizes)), self.shape))


def unravelled(position: int, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, tuple(shape))))
