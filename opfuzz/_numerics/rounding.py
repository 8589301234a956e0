"""Adds rounding error to each step of the reference."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opfuzz._case import torch_dtype
from opfuzz._numerics import aten, normwise
from opfuzz._numerics.precision import Precision
from opfuzz._numerics.probes import Noise, Probe
from opfuzz._numerics.steps import (
    Profile,
    Steps,
    finite_size,
    floats,
    has_nan,
    is_float,
    on_floats,
    storage_of,
)

# With this much error in an exponent, its sixteen spreads leave no digit of the result.
_LOST_EXPONENT = 1 / 16


class Rounding(Steps):
    """Adds to each input and each step an error as large as its rounding may be."""

    def __init__(
        self,
        probe: Probe,
        precision: Precision,
        forward: Profile,
        steady: Sequence[tuple[Tensor, Tensor]] = (),
    ) -> None:
        super().__init__()
        self._steady = {id(tensor): elements for tensor, elements in steady}
        self.probe, self.precision, self.noise = probe, precision, Noise(probe, precision)
        self._forward = forward
        self._half = precision.half if probe.half else None
        # By storage, each result that a fused kernel would not keep, and how wrong it may be.
        self._unkept: dict[int, tuple[Tensor, Tensor]] = {}
        self._peaks: dict[torch.Size, Tensor] = {}
        self._means: dict[int, Tensor] = {}
        # Python numbers that were made tensors, and what follows from them. None is kept in half.
        self._scalars: dict[int, Tensor] = {}
        # The float32 rounding of the latest matmul, and its left operand.
        self._scores: Tensor | None = None
        self._left: Tensor | None = None
        # The latest matmul's entry in `_unkept`, if it follows the latest softmax.
        self._product: tuple[Tensor, Tensor] | None = None
        self._exponent_errors: dict[torch.Size, Tensor] = {}
        self._has_lost_weights = False

    def input(self, tensor: Tensor) -> Tensor:
        if not self.probe.inputs:
            return tensor.clone()
        shaken = self._flush(self.noise.shaken(tensor, self.precision.unit))
        return (
            tensor.where(self._steady[id(tensor)], shaken) if id(tensor) in self._steady else shaken
        )

    def upstream(self, tensor: Tensor) -> Tensor:
        return self.input(tensor)

    def drift(self, x: Tensor, peak: Tensor, count: int) -> Tensor | None:
        """The error in each exponent of a softmax that its normalisation does not undo.

        Kernels keep a row's log-sum-exp, whose rounding grows with the row's maximum. Fused ones
        also compute the scores a second time, and where those are huge nothing can be said.
        """
        self._peaks[x.shape], self._product = x == peak, None
        reach = math.log(count) + 1
        error = peak.abs().nan_to_num(0.0, 0.0) * self.precision.unit * self.noise.like(peak)
        drift = error.clamp(-reach, reach).to(peak.dtype)
        if self._scores is None or self._scores.numel() != x.numel():
            return drift
        bound = self._scores.reshape(x.shape)
        is_lost = (bound > _LOST_EXPONENT) & (x - peak > -bound / _LOST_EXPONENT)
        self._has_lost_weights |= bool(is_lost.any())
        self._exponent_errors[x.shape] = bound = bound.clamp(max=_LOST_EXPONENT)
        noise = bound * self.noise.like(x)
        return (drift + noise).masked_fill(is_lost, math.nan).to(peak.dtype)

    def see(self, name: str, args: Sequence[Any]) -> None:
        if self._has_lost_weights and aten.replaces_nan(name, args):
            self.is_lost |= has_nan(args)
        if name == "lift_fresh" and not args[0].dim():
            self._scalars[storage_of(args[0])] = args[0]
        # The backward of attention has weights of its own, beside those that made the output.
        if name == "_softmax_backward_data" and args[1].shape in self._exponent_errors:
            weights = args[1].detach()
            size = finite_size(weights)
            error = size * self._exponent_errors[weights.shape] + self._half_error(size)
            if weights.is_contiguous() and not weights.storage_offset():
                self._unkept[storage_of(weights)] = weights, error
            self._carry_product_error(args[0].detach())

    def _carry_product_error(self, gradient: Tensor) -> None:
        """The weights' gradient is a matmul's result, also once it is masked or scaled."""
        is_whole = gradient.is_contiguous() and not gradient.storage_offset()
        if not self._product or not is_whole or storage_of(gradient) in self._unkept:
            return
        product, error = self._product
        if product.numel() == gradient.numel() and product.shape[-1:] == gradient.shape[-1:]:
            size, error = finite_size(gradient), error.reshape(gradient.shape)
            before = finite_size(product.detach()).reshape(gradient.shape) + error
            scale = finite_size(size.sum(-1, keepdim=True) / before.sum(-1, keepdim=True))
            self._unkept[storage_of(gradient)] = gradient, error * scale

    def fused(self, name: str, args: Sequence[Any], result: Any) -> Any:
        """Autograd sends a row's sum of gradients, 0 but for rounding, to a subtracted maximum."""
        if not name.endswith("softmax_backward_data") or result.shape not in self._peaks:
            return result
        terms = finite_size(args[0] if "log" in name else args[0] * args[1])
        peaks, total = self._peaks[result.shape], terms.sum(args[2], keepdim=True)
        total *= 1 + result.shape[args[2]] ** 0.5 / 4
        share = peaks / peaks.sum(args[2], keepdim=True).clamp(min=1)
        error = share * total * self.precision.unit * self.noise.like(result)
        if "log" not in name and args[2] in (-1, result.dim() - 1):
            error += args[1] * self._stored_output_error(total)
        return result + error.to(result)

    def _stored_output_error(self, row_sums: Tensor) -> Tensor | float:
        """Flash attention takes a row's sum as `(upstream * out).sum()`, from its stored output.

        Where that is subnormal, it is far coarser than any step of the reference's backward.
        """
        upstream = self._left
        if not self._half or upstream is None or upstream.shape[:-1].numel() != row_sums.numel():
            return 0.0
        lengths = _square(upstream.detach()).sum(-1).sqrt().nan_to_num(0.0, 0.0)
        subnormal = self._half.tiny * self._half.eps
        return lengths.reshape(row_sums.shape) * (subnormal / 16) * self.noise.like(row_sums)

    def step(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = aten.name_of(operator)
        # The backward of a maximum finds its place by equality, and without one divides by zero.
        if self._unkept and not aten.is_mutable(operator) and name not in ("eq", "ne"):
            args = [self._recomputed(a) if torch.is_tensor(a) else a for a in args]
        operand_unit = self._operand_unit(operator)
        if operand_unit:
            args = [self.noise.shaken(a, operand_unit) if is_float(a) else a for a in args]
        args = normwise.with_shaken_matrix(name, args, self.noise)
        is_scalar = self._scalars and all(storage_of(a) in self._scalars for a in floats(args))
        is_sum = aten.is_sum(operator, args) and bool(floats(args))
        sizes = on_floats(operator, args, kwargs, finite_size) if is_sum else []
        counts = _terms(operator, args, kwargs, sizes) if is_sum else []
        if aten.collects(operator) and is_float(args[0]):
            sizes, counts = _collected(operator, args, kwargs)
        result = operator(*args, **kwargs)
        if name in aten.MATMULS:
            self._product = None
        for index, tensor in enumerate(floats(result)):
            if is_scalar and not tensor.dim():
                self._scalars[storage_of(tensor)] = tensor
            if self.noise.is_skipped():
                continue
            size = finite_size(tensor)
            # A subnormal result rounds as coarsely as the smallest normal one.
            error = size.clamp(min=self.precision.smallest).mul_(self.precision.unit)
            error.clamp_(max=size)
            if index < len(sizes):
                # Errors of many terms add up as a random walk. In a long sequential sum of
                # similar terms they all lean one way. Any term may be flushed to zero.
                terms = counts[index]
                error += (sizes[index] * terms**0.5 + size * (terms / 32)) * self.precision.unit
                error += sizes[index].clamp(max=terms * self.precision.smallest) / 4
            elif name == "pow" and isinstance(args[1], float) and (2 * args[1]) % 1:
                # Such an exponent is itself rounded.
                error *= 1 + finite_size(size.log()) / 2
            elif name in aten.CHAINS:
                length = max(args[0].shape, default=1) if "cum" in name else _ratio(args[0], tensor)
                error *= length**0.5 + length / 32
            elif (
                more := normwise.result_error(name, args, tensor, self.precision.unit)
            ) is not None:
                error += more
            if name in aten.MATMULS:
                self._scores, self._left = error.clone(), args[-2]
                if index < len(sizes):
                    error += sizes[index] * (self.precision.partial_sums / 16)
            if self._half and storage_of(tensor) not in self._scalars:
                error += self._half_error(size)
            if name in aten.MATMULS and self._forward.sums > 1 and tensor.is_contiguous():
                squares = on_floats(operator, args, kwargs, _square) if operand_unit else [size]
                own = error + squares[0].sqrt() * operand_unit
                self._unkept[storage_of(tensor)] = self._product = tensor, own
            self._note_centring(name, args, tensor)
            self._flush(tensor.addcmul_(error, self.noise.like(tensor)))
        return result

    def _half_error(self, size: Tensor) -> Tensor | float:
        if not self._half:
            return 0.0
        # A fused kernel may scale a value down before it stores it.
        subnormal = self._half.tiny * self._half.eps * (4 if self._forward.sums > 1 else 1)
        return size.clamp(max=subnormal / 2).mul_(1 / 4).add_(size, alpha=self._half.eps / 8)

    def _note_centring(self, name: str, args: Sequence[Any], result: Tensor) -> None:
        """Norms often take `x * rstd - mean * rstd`, which rounds before it cancels."""
        if name == "mean":
            self._means[storage_of(result)] = result
        is_centring = (
            name == "sub" and len(floats(args)) == 2 and storage_of(args[1]) in self._means
        )
        if is_centring and result.is_contiguous():
            error = finite_size(args[1]).expand(result.shape) * (self.precision.unit / 2)
            self._unkept[storage_of(result)] = result, error

    def _operand_unit(self, operator: aten.Operator) -> float:
        """A fused kernel may scale an operand, and round it again, before it multiplies."""
        name = aten.name_of(operator)
        if aten.is_mutable(operator) or not (name in aten.MATMULS or name in aten.CONVOLUTIONS):
            return 0.0
        unit = 2.0**-12 if self.precision.accuracy.tf32 else 0.0
        return max(unit, self._half.eps / 8) if self._half and self._forward.sums > 1 else unit

    def _recomputed(self, tensor: Tensor) -> Tensor:
        """A fused kernel reaches such a value anew for each use.

        Errors that cancel in the reference, as in the backward of attention, then do not.
        """
        kept = is_float(tensor) and self._unkept.get(storage_of(tensor))
        if not kept or kept[0].dtype != tensor.dtype or not tensor.numel():
            return tensor
        error = (
            kept[1].contiguous().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        )
        return tensor + (error * self.noise.like(tensor)).to(tensor.dtype)

    def _flush(self, tensor: Tensor) -> Tensor:
        if not self.probe.flush:
            return tensor
        return tensor.masked_fill_(tensor.abs() < self.precision.smallest, 0)


class HalfDigits(Steps):
    """Really rounds each step to a half's digits. On a coarse grid errors add up, unlike noise."""

    def __init__(self, half: torch.finfo) -> None:
        super().__init__()
        self._dtype = torch_dtype(half.dtype)

    def step(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        for tensor in (t for t in floats(result) if t.dim() and not t.is_complex()):
            digits, exponents = tensor.frexp()
            tensor.copy_(digits.to(self._dtype) * exponents.double().exp2())
        return result


def _square(tensor: Tensor) -> Tensor:
    return finite_size(tensor).square()


def _ratio(source: Tensor, result: Tensor) -> float:
    return max(source.numel() / max(result.numel(), 1), 1.0)


def _terms(
    operator: aten.Operator, args: Sequence[Any], kwargs: Any, sizes: Sequence[Tensor]
) -> Sequence[Tensor | float]:
    """How many terms each element of a sum has."""
    name = aten.name_of(operator)
    if name in aten.MATMULS:
        return [aten.terms_of_matmul(name, args)]
    if name in aten.PLAIN_SUMS:
        return [_ratio(args[0], size) for size in sizes]
    if name.endswith("_reduce") and args[4] == "mean" and args[3].dim():
        # A mean of ones tells nothing, so this takes the most that there can be.
        return [args[3].shape[args[1]] + 1]
    return on_floats(operator, args, kwargs, torch.ones_like)


def _collected(
    operator: aten.Operator, args: Sequence[Any], kwargs: Any
) -> tuple[list[Tensor], Sequence[Tensor | float]]:
    """The total size and the number of the terms. The other arguments only say where each goes."""
    upstream, *rest = args
    sizes, weights = (
        finite_size(floats(operator(change(upstream).to(upstream.dtype), *rest, **kwargs))[0])
        for change in (finite_size, torch.ones_like)
    )
    return [sizes], [weights * aten.terms_per_weight(aten.name_of(operator), args, sizes)]
