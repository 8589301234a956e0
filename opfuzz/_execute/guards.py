"""Gives the op its tensors amid poison, and finds out what it did to them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from opfuzz._case import Operand

# A multiple of every alignment that an allocator promises.
_BAND = 4096


class Guarded:
    """An operand on the device, with poison before it, after it and in its gaps."""

    def __init__(self, operand: Operand, device: torch.device, poison: int) -> None:
        self._operand = operand
        dtype = operand.values.dtype
        self._size = operand.extent * dtype.itemsize
        self._before = torch.full((self._size + 2 * _BAND,), poison, dtype=torch.uint8)
        self._write(self._before, operand.values)
        # A copy drops strides and offsets, so the flat buffer moves and the view is built there.
        self._buffer = self._before.to(device, copy=True)
        # Slicing the storage hides the bands, so the op sees the offset that the case states.
        storage = self._buffer.untyped_storage()[_BAND : _BAND + self._size]
        self.tensor = torch.empty(0, dtype=dtype, device=device)
        self.tensor.set_(storage, operand.offset, operand.shape, operand.strides)

    def damage(self) -> tuple[int, int]:
        """How many elements changed inside the view, and how many outside it."""
        after = self._buffer.cpu()
        if after.numpy().data == self._before.numpy().data:
            return 0, 0
        values = self._operand.values
        changed = (after != self._before).view(-1, values.itemsize).any(1)
        marks = torch.zeros_like(after)
        self._write(marks, torch.ones_like(values))
        inside = marks.view(values.dtype) != 0
        return int((changed & inside).sum()), int((changed & ~inside).sum())

    def _write(self, buffer: Tensor, values: Tensor) -> None:
        strides = self._operand.strides
        values = values[tuple(slice(None) if stride else slice(0, 1) for stride in strides)]
        start = _BAND // values.itemsize + self._operand.offset
        buffer.view(values.dtype).as_strided(values.shape, strides, start).copy_(values)


@contextlib.contextmanager
def poisoned_allocations(poison: int, deterministic: bool) -> Iterator[None]:
    """Fills what `torch.empty` and its kin return, so that unwritten output shows.

    Deterministic mode does so for C++ code too, but also picks other kernels, so only some cases
    use it.
    """
    factories: list[tuple[object, str]]
    factories = [(torch, name) for name in ("empty", "empty_like", "empty_strided")]
    factories += [(Tensor, name) for name in ("new_empty", "new_empty_strided")]
    originals = [getattr(owner, name) for owner, name in factories]
    switch = deterministic and not torch.are_deterministic_algorithms_enabled()
    for (owner, name), original in zip(factories, originals):
        setattr(owner, name, _poisoning(original, poison))
    if switch:
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        if switch:
            torch.use_deterministic_algorithms(False)
        for (owner, name), original in zip(factories, originals):
            setattr(owner, name, original)


@functools.cache
def _poisoning(factory: Callable[..., Tensor], poison: int) -> Callable[..., Tensor]:
    def allocate(*args: Any, **kwargs: Any) -> Tensor:
        tensor = factory(*args, **kwargs)
        if torch.compiler.is_compiling() or kwargs.get("out") is not None:
            return tensor
        if type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.is_meta:
            tensor.untyped_storage().fill_(poison)  # type: ignore[attr-defined]
        return tensor

    return allocate
