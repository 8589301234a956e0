"""What an op returns: a tensor, a number, or tuples, lists and dicts of them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from opfuzz._core.findings import Kind
from opfuzz._spec.sizes import MAX_ELEMENTS

# Copying an expanded view that is larger would run out of memory, and leave the case unjudged.
_MAX_EXPANDED = 2 * MAX_ELEMENTS


class Unreadable(Exception):
    """A result whose values cannot be read."""

    def __init__(self, label: str, kind: Kind, problem: str) -> None:
        super().__init__(f"{label} {problem}.")
        self.label, self.kind = label, kind


def readable(label: str, leaf: Any) -> Any:
    """Returns the leaf, or raises Unreadable."""
    if not isinstance(leaf, Tensor):
        return leaf
    if leaf.is_meta or isinstance(leaf, FakeTensor):
        raise Unreadable(label, Kind.DEVICE, "is a meta or fake tensor, which holds no values")
    if leaf.is_nested or leaf.is_quantized:
        raise Unreadable(label, Kind.STRUCTURE, "is a nested or quantized tensor, not a plain one")
    if leaf.layout == torch.strided and leaf.numel() > _MAX_EXPANDED and 0 in leaf.stride():
        raise Unreadable(label, Kind.SHAPE, f"has shape {list(leaf.shape)}, too large to be right")
    return leaf


def leaves(result: Any, label: str = "out") -> Iterator[tuple[str, Any]]:
    """Each part of a result, with the expression that reaches it."""
    if isinstance(result, tuple | list):
        for index, item in enumerate(result):
            yield from leaves(item, f"{label}[{index}]")
    elif isinstance(result, Mapping):
        for key in sorted(result, key=str):
            yield from leaves(result[key], f"{label}[{key!r}]")
    elif result is not None:
        yield label, result


def rebuild(result: Any, replace: Callable[[Any], Any]) -> Any:
    """The same structure with other leaves, which are visited in the order of `leaves`."""
    if isinstance(result, tuple | list):
        items = [rebuild(item, replace) for item in result]
        return type(result)(*items) if hasattr(result, "_make") else type(result)(items)
    if isinstance(result, Mapping):
        return {key: rebuild(result[key], replace) for key in sorted(result, key=str)}
    return None if result is None else replace(result)


def or_written(result: Any, written: Mapping[str, Tensor]) -> Any:
    """The result, or the inputs that were written to if an in-place op returned None."""
    if result is not None or not written:
        return result
    return next(iter(written.values())) if len(written) == 1 else tuple(written.values())


def on_host(result: Any) -> Any:
    """The result with each tensor copied to the CPU."""
    return rebuild(result, lambda leaf: to_host(leaf) if isinstance(leaf, Tensor) else leaf)


def as_tensor(leaf: Any) -> Tensor | None:
    """None if the leaf is not numeric."""
    if isinstance(leaf, Tensor):
        return leaf
    if isinstance(leaf, bool | int | float | complex | np.ndarray | np.generic):
        array = np.array(leaf)
        return torch.from_numpy(array) if array.dtype.kind in "biufc" else None
    return None


def to_host(tensor: Tensor) -> Tensor:
    """A dense, contiguous copy on the CPU, which later calls of the op cannot overwrite."""
    if type(tensor) is not Tensor and tensor.layout == torch.strided:
        # A subclass could override the operators that compare it with the reference.
        with torch._C.DisableTorchFunctionSubclass():
            return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_cpu:
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).resolve_conj()
