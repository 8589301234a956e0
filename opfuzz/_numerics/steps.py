"""Intercepts each step of the reference, to add rounding error or to mark overflow."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opfuzz._case import is_inexact
from opfuzz._numerics import aten
from opfuzz._numerics.precision import Precision
from opfuzz._numerics.probes import Disturbance, Noise, Probe

_SOFTMAXES = ("_softmax", "_log_softmax")
_LOST_EXPONENT = 1 / 16


@dataclass
class Profile:
    """What one run of the reference consists of."""

    roundings: int = 0
    sums: int = 0
    products: int = 0
    jumps: int = 0
    # Steps that may have no derivative somewhere.
    kinks: int = 0
    narrows: bool = False


class _Steps(aten.DispatchMode, Disturbance):
    """Breaks fused operators into steps, and hands each step that rounds to `step`."""

    def __init__(self) -> None:
        super().__init__()
        self.profile = Profile()

    def steps(self) -> "_Steps":
        return self

    def step(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return operator(*args, **kwargs)

    def drift(self, x: Tensor, peak: Tensor, count: int) -> Tensor | None:
        return None

    def drifted_again(self, gradient: Tensor) -> Tensor:
        return gradient

    def __torch_dispatch__(
        self, operator: aten.Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, aten.name_of(operator)
        if name == "_to_copy" and args[0].dtype == torch.float64:
            target = kwargs.get("dtype") or torch.float64
            self.profile.narrows |= target.is_floating_point and target != torch.float64
        self.profile.jumps += name in aten.JUMPS
        self.profile.kinks += not aten.is_smooth(operator)
        if aten.is_exact(operator, args):
            return operator(*args, **kwargs)
        if name in _SOFTMAXES and args[0].numel() and args[0].dim():
            return self._softmax(args[0], args[1], log=name == "_log_softmax")
        if (decomposed := self._decomposed(operator, args, kwargs)) is not NotImplemented:
            is_softmax = name == "_softmax_backward_data"
            return self.drifted_again(decomposed) if is_softmax else decomposed
        result = self.step(operator, args, kwargs)
        if _floats(result):
            self.profile.roundings += 1
            self.profile.sums += aten.is_sum(operator, args)
            self.profile.products += _is_product(name, args)
        return result

    def _decomposed(self, operator: aten.Operator, args: Sequence[Any], kwargs: Any) -> Any:
        steps = aten.decompositions().get(operator)
        if steps is None or not _floats(args):
            return NotImplemented
        try:
            with self:
                return steps(*args, **kwargs)
        except (RuntimeError, AssertionError, TypeError, IndexError, ZeroDivisionError):
            # Decompositions miss corner cases that the operator itself handles.
            return NotImplemented

    def _softmax(self, x: Tensor, dim: int, log: bool) -> Tensor:
        peak = x.amax(dim, keepdim=True)
        drift = self.drift(x.detach(), peak, x.shape[dim])
        with self:
            shifted = x - peak
            weights = shifted.exp()
            total = weights.sum(dim, keepdim=True)
            result = shifted - total.log() if log else weights / total
        if drift is not None:
            result = result + drift if log else result * drift.exp()
        return result.contiguous()


class Rounding(_Steps):
    """Adds to each input and each step an error as large as its rounding may be."""

    def __init__(self, probe: Probe, precision: Precision, forward: Profile) -> None:
        super().__init__()
        self.probe, self.precision, self.noise = probe, precision, Noise(probe, precision)
        self._forward = forward
        self._half = precision.half if probe.half else None
        # By storage, the result of each matmul and how wrong it may be.
        self._matmuls: dict[int, tuple[Tensor, Tensor]] = {}
        # The float32 rounding of the latest one.
        self._scores: Tensor | None = None
        self._exponent_errors: dict[torch.Size, Tensor] = {}

    def input(self, tensor: Tensor) -> Tensor:
        if not self.probe.inputs:
            return tensor.clone()
        return self._flushed(self.noise.shaken(tensor, self.precision.unit))

    def upstream(self, tensor: Tensor) -> Tensor:
        return self.input(tensor)

    def drift(self, x: Tensor, peak: Tensor, count: int) -> Tensor | None:
        """The error in each exponent of a softmax that its normalisation does not undo.

        Kernels keep a row's log-sum-exp, whose rounding grows with the row's maximum. Fused ones
        also compute the scores a second time, and where those are huge nothing can be said.
        """
        reach = math.log(count) + 1
        error = peak.abs().nan_to_num(0.0, 0.0) * self.precision.unit * self.noise.like(peak)
        drift = error.clamp(-reach, reach).to(peak.dtype)
        if self._scores is None or self._scores.numel() != x.numel():
            return drift
        bound = self._scores.reshape(x.shape)
        is_lost = (bound > _LOST_EXPONENT) & (x - peak > -bound / _LOST_EXPONENT)
        self._exponent_errors[x.shape] = bound = bound.clamp(max=_LOST_EXPONENT)
        noise = bound * self.noise.like(x)
        return (drift + noise).masked_fill(is_lost, math.nan).to(peak.dtype)

    def drifted_again(self, gradient: Tensor) -> Tensor:
        """The backward's own softmax errs in another way than the forward's did."""
        bound = self._exponent_errors.get(gradient.shape, 0.0)
        return gradient * (1 + bound * self.noise.like(gradient)).to(gradient.dtype)

    def step(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = aten.name_of(operator)
        if self._matmuls and not aten.is_mutable(operator):
            args = [self._recomputed(a) if torch.is_tensor(a) else a for a in args]
        operand_unit = self._operand_unit(operator)
        if operand_unit:
            args = [self.noise.shaken(a, operand_unit) if _is_float(a) else a for a in args]
        is_sum = aten.is_sum(operator, args) and bool(_floats(args))
        sizes = _on_floats(operator, args, kwargs, _finite_size) if is_sum else []
        counts = _terms(operator, args, kwargs, sizes) if is_sum else []
        result = operator(*args, **kwargs)
        for index, tensor in enumerate(_floats(result)):
            if self.noise.is_skipped():
                continue
            size = _finite_size(tensor)
            error = size * self.precision.unit
            if index < len(sizes):
                # Errors of many terms add up as a random walk. In a long sequential sum of
                # similar terms they all lean one way. Any term may be flushed to zero.
                terms = counts[index]
                error += (sizes[index] * terms**0.5 + size * (terms / 32)) * self.precision.unit
                error += sizes[index].clamp(max=terms * self.precision.smallest) / 4
            elif name in aten.CHAINS:
                length = max(args[0].shape, default=1) if "cum" in name else _ratio(args[0], tensor)
                error *= length**0.5 + length / 32
            if name in aten.MATMULS:
                self._scores = error.clone()
            if self._half:
                # A fused kernel may scale a value down before it stores it.
                subnormal = self._half.tiny * self._half.eps * (4 if self._forward.sums > 1 else 1)
                error += size * (self._half.eps / 8) + size.clamp(max=subnormal / 2) / 4
            if name in aten.MATMULS and self._forward.sums > 1 and tensor.is_contiguous():
                squares = _on_floats(operator, args, kwargs, _square) if operand_unit else [size]
                own = error + squares[0].sqrt() * operand_unit
                self._matmuls[tensor.untyped_storage().data_ptr()] = tensor, own
            tensor.copy_(self._flushed(tensor + error * self.noise.like(tensor)))
        return result

    def _operand_unit(self, operator: aten.Operator) -> float:
        """A fused kernel may scale an operand, and round it again, before it multiplies."""
        name = aten.name_of(operator)
        if aten.is_mutable(operator) or not (name in aten.MATMULS or name in aten.CONVOLUTIONS):
            return 0.0
        unit = 2.0**-12 if self.precision.accuracy.tf32 else 0.0
        return max(unit, self._half.eps / 8) if self._half and self._forward.sums > 1 else unit

    def _recomputed(self, tensor: Tensor) -> Tensor:
        """A fused kernel keeps no matmul, and reaches its value anew for each use.

        Errors that cancel in the reference, as in the backward of attention, then do not.
        """
        kept = _is_float(tensor) and self._matmuls.get(tensor.untyped_storage().data_ptr())
        if not kept or kept[0].dtype != tensor.dtype or not tensor.numel():
            return tensor
        error = (
            kept[1].contiguous().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        )
        return tensor + (error * self.noise.like(tensor)).to(tensor.dtype)

    def _flushed(self, tensor: Tensor) -> Tensor:
        if not self.probe.flush:
            return tensor
        return tensor.masked_fill(tensor.abs() < self.precision.smallest, 0)


class Overflow(_Steps):
    """Turns each intermediate that leaves the range into NaN, which marks all that depends on it.

    A kernel multiplies in another order than its reference. So where the reference has several
    products, one past the square root of the range counts as overflow too.
    """

    def __init__(self, largest: float, whole: Profile, spare_last: bool, margin: bool) -> None:
        super().__init__()
        self._largest = largest
        self._last = whole.roundings - 1 if spare_last else -1
        self._product = math.sqrt(largest) if margin and whole.products > 1 else largest

    def step(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        is_sum = aten.is_sum(operator, args) and bool(_floats(args))
        sizes = _on_floats(operator, args, kwargs, _finite_size) if is_sum else []
        # An infinity that was handed in, such as a mask, is no overflow.
        makes_infinity = self._largest > 1e300 and all(t.isfinite().all() for t in _floats(args))
        is_product = _is_product(aten.name_of(operator), args)
        result = operator(*args, **kwargs)
        for index, tensor in enumerate(_floats(result)):
            if index < len(sizes):
                size = sizes[index]
            elif self.profile.roundings != self._last:
                size = tensor.abs() if makes_infinity else _finite_size(tensor)
            else:
                continue
            tensor.masked_fill_(size > (self._product if is_product else self._largest), math.nan)
        return result


class HugeInputs(Disturbance):
    """Marks all that depends on an input so large that a kernel's own steps may overflow."""

    def __init__(self, limit: float) -> None:
        self._limit = limit

    def input(self, tensor: Tensor) -> Tensor:
        return tensor.masked_fill(_finite_size(tensor) > self._limit, math.nan)


class Underflow(_Steps):
    """Flushes products below the square root of the range, for the same reason."""

    def __init__(self, smallest: float) -> None:
        super().__init__()
        self._smallest = math.sqrt(smallest)

    def step(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        for tensor in _floats(result) if _is_product(aten.name_of(operator), args) else ():
            tensor.masked_fill_(tensor.abs() < self._smallest, 0)
        return result


def profile_of(run: Callable[[Disturbance], Any]) -> Profile:
    steps = _Steps()
    run(steps)
    return steps.profile


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and is_inexact(value) and value.layout == torch.strided


def _floats(values: Any) -> list[Tensor]:
    return [t for t in (values if isinstance(values, tuple | list) else [values]) if _is_float(t)]


def _square(tensor: Tensor) -> Tensor:
    return _finite_size(tensor).square()


def _finite_size(tensor: Tensor) -> Tensor:
    return tensor.abs().nan_to_num_(0.0, 0.0)


def _is_product(name: str, args: Sequence[Any]) -> bool:
    """Scaling by a constant does not count."""
    return name in aten.PRODUCTS and (len(_floats(args)) > 1 or name not in ("mul", "div"))


def _ratio(source: Tensor, result: Tensor) -> float:
    return max(source.numel() / max(result.numel(), 1), 1.0)


def _on_floats(
    operator: aten.Operator, args: Sequence[Any], kwargs: Any, change: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    """The results of the operator on changed copies of its floating arguments."""
    changed = [change(a).to(a.dtype) if _is_float(a) else a for a in args]
    options = {k: abs(v) if k in ("alpha", "beta") else v for k, v in kwargs.items()}
    return [_finite_size(tensor) for tensor in _floats(operator(*changed, **options))]


def _terms(
    operator: aten.Operator, args: Sequence[Any], kwargs: Any, sizes: Sequence[Tensor]
) -> Sequence[Tensor | float]:
    """How many terms each element of a sum has."""
    name = aten.name_of(operator)
    if name in aten.MATMULS:
        return [aten.terms_of_matmul(name, args)]
    if name in aten.PLAIN_SUMS:
        return [_ratio(args[0], size) for size in sizes]
    return _on_floats(operator, args, kwargs, torch.ones_like)
