"""Finds the operators of `torch.library` that an op calls."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

_BUILT_IN = ("aten", "prims", "prim", "profiler", "inductor", "quantized", "mkldnn", "c10d")


@dataclass(frozen=True)
class CustomCall:
    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.operator).removesuffix(".default")

    def detached(self) -> "CustomCall":
        args, kwargs = tree_map_only(Tensor, Tensor.detach, (self.args, self.kwargs))
        return CustomCall(self.operator, args, kwargs)


class CustomCallRecorder(TorchFunctionMode):
    """Keeps the first call of each custom operator, with copies of its arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[str, CustomCall] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operator = kwargs or {}, func
        if isinstance(func, torch._ops.OpOverloadPacket) and len(func.overloads()) == 1:
            operator = getattr(func, func.overloads()[0])
        is_custom = isinstance(operator, torch._ops.OpOverload)
        if is_custom and operator.namespace not in _BUILT_IN and str(operator) not in self.calls:
            copies = tree_map_only(Tensor, _copy, (args, kwargs))
            self.calls[str(operator)] = CustomCall(operator, *copies)
        return func(*args, **kwargs)


def _copy(tensor: Tensor) -> Tensor:
    # Inside an autograd.Function grad mode is off, so the operator needs no autograd formula.
    return tensor.detach().clone().requires_grad_(tensor.requires_grad and torch.is_grad_enabled())
