"""Keeps a reference in float64, whatever it casts to."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.formats import FORMATS
from opfuzz._oracle import aten

_WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_BESIDE_FLOAT64 = {f.dtype: torch.float64 for f in FORMATS if (f.family, f.bits) == ("float", 16)}


class Widening(aten.DispatchMode):
    """A cast to float32 means "wide enough". A narrower one defines the op, and still rounds."""

    def __init__(self) -> None:
        super().__init__()
        # Whether the reference would have left float64.
        self.narrows = False

    def __torch_dispatch__(
        self, operator: aten.Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, aten.name_of(operator)
        if (dtype := kwargs.get("dtype")) in _WIDER:
            self.narrows, kwargs = True, kwargs | {"dtype": _WIDER[dtype]}
        elif name == "view" and isinstance(args[1], torch.dtype):
            # Code that reads a float's bits means those of the float32 that it cast to.
            if args[0].dtype == torch.float64 and args[1].itemsize == 4:
                self.narrows, args = True, [self._cast(args[0], torch.float32), args[1]]
        elif not (operator.is_view or aten.written(operator) or name == "_to_copy"):
            dtypes = {arg.dtype for arg in args if isinstance(arg, Tensor) and arg.dim()}
            wider = _WIDER | _BESIDE_FLOAT64 if torch.float64 in dtypes else _WIDER
            args = [self._wide(arg, wider) for arg in args]
        self.narrows |= dtype in _BESIDE_FLOAT64
        return self.call(operator, args, kwargs)

    def call(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return operator(*args, **kwargs)

    def _wide(self, arg: Any, wider: Mapping[torch.dtype, torch.dtype]) -> Any:
        """For a table that was made before the call, and for `linear(x.half(), weight)`."""
        if not isinstance(arg, Tensor) or arg.dtype not in wider:
            return arg
        self.narrows = True
        return self._cast(arg, wider[arg.dtype])

    def _cast(self, tensor: Tensor, dtype: torch.dtype) -> Any:
        return self.call(aten.aten._to_copy.default, [tensor], {"dtype": dtype})
