"""Finds a softmax that a reference writes out, so that probes can treat it as the operator.

The errors of a fused kernel's backward are added at that operator. Added to the written steps,
they would cancel in the division by the row's sum, or in the gradient of its maximum.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

_SUBTRACTIONS = ("sub", "sub_", "subtract")
_LOG_OF_BASE = {"exp": 1.0, "exp2": math.log(2)}


class AsSoftmax(TorchFunctionMode):
    """Computes `exp(x - shift)` as `softmax(x) * total`, and the sums of its rows as `total`."""

    def __init__(self) -> None:
        super().__init__()
        self._shifts, self._totals = WeakTensorKeyDictionary(), WeakTensorKeyDictionary()
        self._has_weights = self._is_normalised = False

    @property
    def has_found_one(self) -> bool:
        return self._has_weights and self._is_normalised

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        result = func(*args, **kwargs)
        if not args or not _has_rows(x := args[0]):
            return result
        if name in _LOG_OF_BASE:
            return self._weights(x, result, _LOG_OF_BASE[name])
        if name == "sum" and x in self._totals and _is_over_rows(args, kwargs):
            self._is_normalised = True
            return self._totals[x].reshape(result.shape).to(result, copy=True)
        if name in ("logsumexp", "log_softmax") and _is_over_rows(args, kwargs):
            self._is_normalised = True
            if name == "log_softmax":
                self._shifts[result] = x.logsumexp(-1, keepdim=True)
        if name in _SUBTRACTIONS and len(args) > 1 and _is_one_per_row(args[1]):
            self._shifts[result] = args[1]
        return result

    def _weights(self, exponents: Tensor, powers: Tensor, log_of_base: float) -> Tensor:
        shift = self._shifts.get(exponents, 0.0)
        logits = exponents + shift if exponents in self._shifts else exponents
        if log_of_base != 1:
            logits, shift = logits * log_of_base, shift * log_of_base
        # The softmax of a wholly masked row is NaN, which would excuse any result there.
        is_empty = (powers == 0).all(-1, keepdim=True)
        logits = logits.masked_fill(is_empty, 0.0)
        exponent = logits.logsumexp(-1, keepdim=True) - shift
        total = exponent.masked_fill(is_empty, -math.inf).exp()
        weights: Tensor = logits.softmax(-1) * total
        self._totals[weights], self._has_weights = total, True
        return weights


def _has_rows(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad and x.is_floating_point() and x.dim() > 0


def _is_one_per_row(shift: Any) -> bool:
    return isinstance(shift, Tensor) and shift.shape[-1:] in ((), (1,))


def _is_over_rows(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    dim = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis"))
    dims = list(dim) if isinstance(dim, Sequence) else [dim]
    return dims in ([-1], [args[0].dim() - 1])
