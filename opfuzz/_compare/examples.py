"""Calls a function that makes example inputs, with no GPU and without allocating large ones."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

_LARGE, _STAND_IN_ELEMENTS = 2**20, 2**16
# The first take their sizes one by one or as a tuple, and the others only as a tuple.
_SIZED = (torch.rand, torch.randn, torch.zeros, torch.ones, torch.empty, torch.eye)
_FACTORIES = (*_SIZED, torch.randint, torch.full, torch.normal)


class _OnCpu(TorchFunctionMode):
    """A large tensor goes to the meta device. With `side`, every size is cut to that instead."""

    def __init__(self, side: int = 0) -> None:
        super().__init__()
        self._side = side

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func in (Tensor.cuda, Tensor.cpu, Tensor.pin_memory):
            return args[0]
        if "device" in kwargs and str(kwargs["device"]) != "meta":
            del kwargs["device"]
        if func is Tensor.to:
            args = [arg for arg in args if not isinstance(arg, str | torch.device)]
        if func in _FACTORIES and not any(map(torch.is_tensor, args)):
            if self._side:
                args = [self._cut(arg, func in _SIZED) for arg in args]
                kwargs |= {"size": self._cut(kwargs["size"], True)} if "size" in kwargs else {}
            else:
                plain = {key: value for key, value in kwargs.items() if key != "generator"}
                if (made := func(*args, **plain | {"device": "meta"})).numel() > _LARGE:
                    return made
        if any(isinstance(arg, Tensor) and arg.is_meta for arg in tree_leaves([args, kwargs])):
            args, kwargs = tree_map(_on_meta, (args, kwargs))
        return func(*args, **kwargs)

    def _cut(self, argument: Any, is_size: bool) -> Any:
        if isinstance(argument, tuple | list):
            return tuple(min(size, self._side) for size in argument)
        return min(argument, self._side) if is_size else argument


def _on_meta(leaf: Any) -> Any:
    return leaf.to("meta") if isinstance(leaf, Tensor) else leaf


def inspected(make: Callable[[], Any]) -> tuple[Any, Any]:
    """The examples, of which large ones have no values. Also small ones that show their values."""
    torch.manual_seed(0)
    try:
        with _OnCpu():
            examples = make()
    except (RuntimeError, NotImplementedError, TypeError):
        # It may read the values of a large tensor, which then has to be made after all.
        with _OnCpu(side=2**62):
            return make(), None
    large = [leaf for leaf in tree_leaves(examples) if isinstance(leaf, Tensor) and leaf.is_meta]
    if large:
        side = round(_STAND_IN_ELEMENTS ** (1 / max(2, *(tensor.dim() for tensor in large))))
        with contextlib.suppress(Exception), _OnCpu(side):
            return examples, make()
    return examples, None
