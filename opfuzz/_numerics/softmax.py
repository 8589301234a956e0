"""Finds a softmax that a reference writes out, so that probes can treat it as the operator.

The errors of a fused kernel's backward are added at that operator. Added to the written steps,
they would cancel in the division by the row's sum, or in the gradient of its maximum.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

_SUBTRACTIONS = ("sub", "subtract")
_LOG_OF_BASE = {"exp": 1.0, "exp2": math.log(2)}
_MASKS = ("mul", "multiply", "masked_fill", "where", "tril", "triu")
_COPIES = ("clone", "contiguous", "to", "type_as", "float", "double")
_SCALINGS = ("mul", "multiply", "div", "divide")
_KEEP_SHIFT = (*_MASKS, *_COPIES, *_SCALINGS, "add")


@dataclass(frozen=True)
class _Weights:
    """What is known of a tensor that equals `exp(logits - shift)`."""

    logits: Tensor
    shift: Tensor | float
    total: Tensor
    is_masked: bool
    # A later change in place makes it another tensor.
    version: int


class AsSoftmax(TorchFunctionMode):
    """Computes `exp(x - shift)` as `softmax(x) * total`, and the sums of its rows as `total`.

    With `follows_masks`, a mask on those weights becomes one on `x`. That suits a mask before the
    sum, but not one such as dropout, which a kernel applies after its softmax.
    """

    def __init__(self, follows_masks: bool) -> None:
        super().__init__()
        self._follows_masks = follows_masks
        self._shifts, self._known = WeakTensorKeyDictionary(), WeakTensorKeyDictionary()
        self._has_weights = self._is_normalised = self.masks_before_summing = False

    @property
    def has_found_one(self) -> bool:
        return self._has_weights and self._is_normalised

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name.removesuffix("_") in _LOG_OF_BASE and args and _has_rows(args[0]):
            return self._exponential(name, args[0])
        result = func(*args, **kwargs)
        if _has_rows(result):
            self._follow_shift(name.removesuffix("_"), args, result)
        if name in _MASKS and self._follows_masks:
            return self._masked(partial(func, **kwargs), args, result)
        if not args or not _has_rows(x := args[0]):
            return result
        known = self._recall(x)
        if name in _COPIES and known and _has_rows(result):
            self._known[result] = replace(known, version=result._version)
        if name == "sum" and known and _is_over_rows(args, kwargs):
            self._is_normalised = True
            self.masks_before_summing |= known.is_masked
            return known.total.reshape(result.shape).to(result, copy=True)
        if name in ("logsumexp", "log_softmax") and _is_over_rows(args, kwargs):
            self._is_normalised = True
            if name == "log_softmax":
                self._shifts[result] = x.logsumexp(-1, keepdim=True)
        return result

    def _follow_shift(self, name: str, args: Sequence[Any], result: Tensor) -> None:
        """Notes what was subtracted from each row. Any guess gives the same values."""
        if name in _SUBTRACTIONS and len(args) > 1 and _is_one_per_row(args[1]):
            self._shifts[result] = args[1]
        elif name in _KEEP_SHIFT:
            shifted = next((a for a in args if _has_rows(a) and a in self._shifts), None)
            if shifted is None:
                return
            shift, others = self._shifts[shifted], [a for a in args if a is not shifted]
            if name in _SCALINGS and len(others) == 1 and _is_scale(others[0]):
                shift = getattr(torch, name)(shift, others[0])
            self._shifts[result] = shift

    def _recall(self, tensor: Any) -> _Weights | None:
        known = self._known.get(tensor) if isinstance(tensor, Tensor) else None
        return known if known and known.version == tensor._version else None

    def _exponential(self, name: str, exponents: Tensor) -> Tensor:
        function = name.removesuffix("_")
        powers, log_of_base = getattr(exponents, function)(), _LOG_OF_BASE[function]
        shift = self._shifts.get(exponents, 0.0)
        logits = exponents + shift if exponents in self._shifts else exponents.clone()
        if log_of_base != 1:
            logits, shift = logits * log_of_base, shift * log_of_base
        weights = self._weights(logits, shift, powers, is_masked=False)
        if name == function:
            return weights
        exponents.copy_(weights)
        self._known[exponents] = replace(self._known[weights], version=exponents._version)
        return exponents

    def _masked(self, mask: Callable[..., Any], args: Sequence[Any], result: Any) -> Any:
        found = [(arg, known) for arg in args if (known := self._recall(arg))]
        if len(found) != 1 or not _has_rows(result):
            return result
        weights, known = found[0]
        offsets, factors = (
            mask(*(fill(weights) if arg is weights else arg for arg in args))
            for fill in (torch.zeros_like, torch.ones_like)
        )
        is_mask = not factors.requires_grad and not offsets.any() and (factors >= 0).all()
        if not is_mask or result.shape != weights.shape:
            return result
        return self._weights(known.logits + factors.log(), known.shift, result, is_masked=True)

    def _weights(
        self, logits: Tensor, shift: Tensor | float, powers: Tensor, is_masked: bool
    ) -> Tensor:
        # The softmax of a wholly masked row is NaN, which would excuse any result there.
        is_empty = (powers == 0).all(-1, keepdim=True)
        filled = logits.masked_fill(is_empty, 0.0)
        exponent = filled.logsumexp(-1, keepdim=True) - shift
        total = exponent.masked_fill(is_empty, -math.inf).exp()
        weights: Tensor = (filled.softmax(-1) * total).to(powers)
        self._known[weights] = _Weights(logits, shift, total, is_masked, weights._version)
        self._has_weights = True
        return weights


def _has_rows(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad and x.is_floating_point() and x.dim() > 0


def _is_one_per_row(shift: Any) -> bool:
    return isinstance(shift, Tensor) and shift.shape[-1:] in ((), (1,))


def _is_scale(factor: Any) -> bool:
    return isinstance(factor, int | float) or _is_one_per_row(factor)


def _is_over_rows(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    dim = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis"))
    dims = list(dim) if isinstance(dim, Sequence) else [dim]
    return dims in ([-1], [args[0].dim() - 1])
