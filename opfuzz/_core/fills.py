"""A large tensor as a few numbers, from which any device makes the same bytes.

Saved cases depend on `filled`, so what it gives must never change. Add a new kind instead.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

KINDS = "normal", "uniform", "integers", "rows"
# A tensor of so many elements is made by a `Fill`, where its spec allows.
LEAST_ELEMENTS = 2**18


def filled(
    shape: "Sequence[int]",
    dtype: torch.dtype,
    device: "torch.device | str",
    kind: str,
    seed: int,
    low: float = 0,
    high: float = 0,
    rows: "Tensor | None" = None,
    out: "Tensor | None" = None,
) -> "Tensor":
    """Hashes each position with SplitMix64. Every step is exact, or one IEEE rounding."""
    values = torch.empty(shape, dtype=dtype, device=device) if out is None else out
    places = values.view(-1) if rows is None else values.view(-1, shape[-1])
    step = max((2**15 if values.is_cpu else 2**22) * len(places) // values.numel(), 1)
    for start in range(0, len(places), step):
        part = places[start : start + step]
        bits = torch.arange(start + 1, start + 1 + len(part), device=device)
        bits.mul_(-0x61C8864680B583EB).add_(seed)
        bits.bitwise_xor_((bits >> 30).bitwise_and_(2**34 - 1)).mul_(-0x40A7B892E31B1A47)
        bits.bitwise_xor_((bits >> 27).bitwise_and_(2**37 - 1)).mul_(-0x6B2FB644ECCEEE15)
        bits.bitwise_xor_((bits >> 31).bitwise_and_(2**33 - 1)).bitwise_and_(2**63 - 1)
        if rows is not None:
            part.copy_(rows.to(device).index_select(0, bits % len(rows)))
        elif kind == "integers":
            part.copy_(bits % (high - low + 1) + low)
        elif kind == "uniform":
            part.copy_((bits >> 10).double().mul_((high - low) / 2**53).add_(low).float())
        else:
            # Three uniform numbers add up to a bell, with a deviation of about 1.
            total = (bits >> 21).bitwise_and_(2**21 - 1).add_(bits >> 42)
            total.add_(bits.bitwise_and_(2**21 - 1)).sub_(3 * 2**20)
            part.copy_(total.float().mul_(0.999 / 2**20))
    return values


@dataclass(frozen=True, eq=False)
class Patch:
    """Values that replace a slice. Each axis has its indices, or None for all of them."""

    indices: tuple[tuple[int, ...] | None, ...]
    values: Tensor

    def write(self, into: Tensor) -> None:
        values = self.values.to(into.device)
        if values.itemsize == 1:
            # Not every version of torch can index float8.
            into, values = into.view(torch.uint8), values.view(torch.uint8)
        into[grid(self.indices, into.shape)] = values


def grid(indices: Sequence[Sequence[int] | None], shape: Sequence[int]) -> tuple[Tensor, ...]:
    """An index that picks every combination of these indices, and keeps the axes in order."""
    each = (range(size) if own is None else own for own, size in zip(indices, shape))
    return tuple(
        torch.tensor(own).view(-1, *[1] * (len(shape) - 1 - axis)) for axis, own in enumerate(each)
    )


@dataclass(frozen=True, eq=False)
class Fill:
    shape: tuple[int, ...]
    dtype: torch.dtype
    kind: str
    seed: int
    # For "uniform" and "integers".
    low: Any = 0
    high: Any = 0
    # For "rows": each row of the tensor is one of these. A single column is repeated.
    rows: Tensor | None = None
    patch: Patch | None = None

    @classmethod
    def constant(cls, shape: tuple[int, ...], value: Tensor) -> "Fill":
        return cls(shape, value.dtype, "rows", 0, rows=value.reshape(1, 1).clone())

    def on(self, device: torch.device | str, out: Tensor | None = None) -> Tensor:
        """`out` must be contiguous."""
        values = filled(
            self.shape,
            self.dtype,
            device,
            self.kind,
            self.seed,
            self.low,
            self.high,
            self.rows,
            out,
        )
        if self.patch:
            self.patch.write(values)
        return values

    @property
    def stored(self) -> list[Tensor]:
        """The values that it holds as they are."""
        return [t for t in (self.rows, self.patch.values if self.patch else None) if t is not None]

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for equal fills."""
        sums = [zlib.crc32(t.reshape(-1).view(torch.uint8).numpy().data) for t in self.stored]
        numbers = self.kind, self.seed, self.low, self.high, self.patch and self.patch.indices
        return self.shape, self.dtype, *numbers, *sums

    def resized(self, shape: tuple[int, ...]) -> "Fill | None":
        """Values of the same sort, in a smaller shape. None if that is small enough to store."""
        if len(shape) != len(self.shape) or math.prod(shape) < LEAST_ELEMENTS:
            return None
        if any(new > old for new, old in zip(shape, self.shape)):
            return None
        rows = None if self.rows is None else self.rows[:, : shape[-1]].contiguous()
        patch = self.patch
        if patch and all(max(own or [0]) < size for own, size in zip(patch.indices, shape)):
            kept = tuple(slice(None if own else size) for own, size in zip(patch.indices, shape))
            patch = Patch(patch.indices, patch.values[kept].contiguous())
        else:
            patch = None
        return replace(self, shape=shape, rows=rows, patch=patch)
