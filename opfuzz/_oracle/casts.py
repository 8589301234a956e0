"""Keeps a reference in float64, whatever it casts to."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.formats import FORMATS
from opfuzz._oracle import aten

_UPCASTS = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_NARROW_UPCASTS = {f.dtype: torch.float64 for f in FORMATS if f.family == "float" and f.bits <= 16}


class KeepFloat64(aten.DispatchMode):
    """Turns casts to float32 into float64. A cast to less is part of the op, and still rounds."""

    def __init__(self) -> None:
        super().__init__()
        # Whether the reference would have left float64.
        self.has_narrow_cast = False

    def __torch_dispatch__(
        self, operator: aten.Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, aten.name_of(operator)
        if (dtype := kwargs.get("dtype")) in _UPCASTS:
            self.has_narrow_cast, kwargs = True, kwargs | {"dtype": _UPCASTS[dtype]}
        elif name == "view" and isinstance(args[1], torch.dtype):
            # Bit tricks expect the float32 that the reference asked for, so really cast here.
            if args[0].dtype == torch.float64 and args[1].itemsize == 4:
                self.has_narrow_cast, args = True, [self._cast(args[0], torch.float32), args[1]]
        elif name in ("index_put", "index_copy") and args[0].dtype == torch.float64:
            # A cache is in float64 here, though what the reference stores in it was cast to less.
            args = [self._upcast(arg, _UPCASTS | _NARROW_UPCASTS) for arg in args]
        elif not (operator.is_view or aten.written(operator) or name == "_to_copy"):
            dtypes = {arg.dtype for arg in args if isinstance(arg, Tensor) and arg.dim()}
            upcasts = _UPCASTS | _NARROW_UPCASTS if torch.float64 in dtypes else _UPCASTS
            args = [self._upcast(arg, upcasts) for arg in args]
        self.has_narrow_cast |= dtype in _NARROW_UPCASTS
        return self.call(operator, args, kwargs)

    def call(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return operator(*args, **kwargs)

    def _upcast(self, arg: Any, upcasts: Mapping[torch.dtype, torch.dtype]) -> Any:
        """Upcasts an operand, such as a precomputed float32 table or `x.half()` in a matmul."""
        if not isinstance(arg, Tensor) or arg.dtype not in upcasts:
            return arg
        self.has_narrow_cast = True
        return self._cast(arg, upcasts[arg.dtype])

    def _cast(self, tensor: Tensor, dtype: torch.dtype) -> Any:
        return self.call(aten.aten._to_copy.default, [tensor], {"dtype": dtype})
