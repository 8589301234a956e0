"""Keeps a reference in float64, whatever it casts to."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opfuzz._oracle import aten

_WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_HALVES = (torch.float16, torch.bfloat16)


class Widening(aten.DispatchMode):
    """A cast to float32 means "wide enough". A narrower one defines the op, and still rounds."""

    def __init__(self) -> None:
        super().__init__()
        # Whether the reference would have left float64.
        self.narrows = False
        self._latest = {4: torch.float32}

    def __torch_dispatch__(
        self, operator: aten.Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, aten.name_of(operator)
        if (dtype := kwargs.get("dtype")) in _WIDER:
            self.narrows, kwargs = True, kwargs | {"dtype": _WIDER[dtype]}
        elif name == "_to_copy" and dtype in _HALVES:
            self.narrows, self._latest[2] = True, dtype
            rounded = self.call(operator, args, kwargs)
            return self.call(operator, [rounded], {"dtype": torch.float64})
        elif name == "view" and isinstance(args[1], torch.dtype):
            # Code that reads a float's bits means those of the format that it cast to.
            if args[0].dtype == torch.float64 and (meant := self._latest.get(args[1].itemsize)):
                cast = self.call(aten.aten._to_copy.default, args[:1], {"dtype": meant})
                self.narrows, args = True, [cast, args[1]]
        elif not (operator.is_view or aten.written(operator) or name == "_to_copy"):
            args = [self._wide(arg) for arg in args]
        return self.call(operator, args, kwargs)

    def call(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return operator(*args, **kwargs)

    def _wide(self, arg: Any) -> Any:
        """For a tensor that was made before the reference was called, such as a table."""
        if not isinstance(arg, Tensor) or arg.dtype not in _WIDER:
            return arg
        self.narrows = True
        return self.call(aten.aten._to_copy.default, [arg], {"dtype": _WIDER[arg.dtype]})
