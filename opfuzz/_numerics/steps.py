"""Intercepts each step of the reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opfuzz._case import torch_dtype
from opfuzz._dtypes import COMPLEX, FLOATS
from opfuzz._numerics import aten
from opfuzz._numerics.probes import Disturbance

_SOFTMAXES = ("_softmax", "_log_softmax")
_INEXACT = frozenset(map(torch_dtype, (*FLOATS, *COMPLEX)))


@dataclass
class Profile:
    """What one run of the reference consists of."""

    roundings: int = 0
    sums: int = 0
    # Transforms, factorisations and long products.
    mixtures: int = 0
    products: int = 0
    jumps: int = 0
    stairs: int = 0
    selections: int = 0
    # Steps that may have no derivative somewhere.
    kinks: int = 0
    narrows: bool = False


class Steps(aten.DispatchMode, Disturbance):
    """Breaks fused operators into steps, and hands each step that rounds to `step`."""

    def __init__(self) -> None:
        super().__init__()
        self.profile = Profile()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """A reference is never compiled, and torch's guard against that is slow."""
        return False

    def steps(self) -> "Steps":
        return self

    def see(self, name: str, args: Sequence[Any]) -> None:
        """Is shown every operator, exact or not."""

    def step(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return operator(*args, **kwargs)

    def fused(self, name: str, args: Sequence[Any], result: Any) -> Any:
        """Is handed the result of each operator that was broken into steps."""
        return result

    def drift(self, x: Tensor, peak: Tensor, count: int) -> Tensor | None:
        return None

    def __torch_dispatch__(
        self, operator: aten.Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, aten.name_of(operator)
        if name == "_to_copy" and args[0].dtype == torch.float64:
            target = kwargs.get("dtype") or torch.float64
            self.profile.narrows |= target.is_floating_point and target != torch.float64
        self.profile.jumps += name in aten.JUMPS
        self.profile.stairs += name in aten.STAIRS
        self.profile.selections += name in aten.SELECTIONS
        self.profile.kinks += not aten.is_smooth(operator) and bool(floats(args))
        self.see(name, args)
        if aten.is_exact(operator, args):
            return operator(*args, **kwargs)
        if name in _SOFTMAXES and args[0].numel() and args[0].dim():
            return self._softmax(args[0], args[1], log=name == "_log_softmax")
        if (decomposed := self._decomposed(operator, args, kwargs)) is not NotImplemented:
            return self.fused(name, args, decomposed)
        result = self.step(operator, args, kwargs)
        if floats(result):
            self.profile.roundings += 1
            self.profile.sums += aten.is_sum(operator, args)
            self.profile.mixtures += aten.mixes_elements(operator)
            self.profile.products += is_product(name, args)
        return result

    def _decomposed(self, operator: aten.Operator, args: Sequence[Any], kwargs: Any) -> Any:
        steps = aten.decompositions().get(operator)
        if steps is None or not floats(args):
            return NotImplemented
        kinks = self.profile.kinks
        try:
            with self:
                return steps(*args, **kwargs)
        except (RuntimeError, AssertionError, TypeError, IndexError, ZeroDivisionError):
            # Decompositions miss corner cases that the operator itself handles.
            return NotImplemented
        finally:
            # A smooth operator may have steps that are not.
            self.profile.kinks = kinks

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


def is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in _INEXACT and aten.has_values(value)


def floats(values: Any) -> list[Tensor]:
    return [t for t in (values if isinstance(values, tuple | list) else [values]) if is_float(t)]


def has_nan(values: Any) -> bool:
    return any(tensor.isnan().any() for tensor in floats(values))


def storage_of(tensor: Tensor) -> int:
    """The same for a tensor and its views."""
    return tensor.untyped_storage().data_ptr()


def finite_size(tensor: Tensor) -> Tensor:
    return tensor.abs().nan_to_num_(0.0, 0.0)


def is_product(name: str, args: Sequence[Any]) -> bool:
    """Scaling by a constant does not count."""
    return name in aten.PRODUCTS and (len(floats(args)) > 1 or name not in ("mul", "div"))


def on_floats(
    operator: aten.Operator, args: Sequence[Any], kwargs: Any, change: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    """The results of the operator on changed copies of its floating arguments."""
    changed = [change(a).to(a.dtype) if is_float(a) else a for a in args]
    options = {k: abs(v) if k in ("alpha", "beta") else v for k, v in kwargs.items()}
    return [finite_size(tensor) for tensor in floats(operator(*changed, **options))]
