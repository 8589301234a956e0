"""Principle 2: a reduction may be in any order. This measures the terms of each sum."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from opfuzz._core.case import widen
from opfuzz._oracle import aten
from opfuzz._oracle.flow import CONSTANT, Flow
from opfuzz._oracle.tape import Step, Tape

# Shorter sums are covered by the size of their terms alone.
_LONG, _VERY_LONG = 32, 1024
# The same for a convolution or a scatter, where each partial sum costs another call.
_LONG_SCATTER = 128
# Sums that may be nested in each other, and computed as one.
_FLATTENED = ("sum", "mean", "mm", "bmm", "mv", "dot", "index_add", "scatter_add", "index_put")


@dataclass(frozen=True)
class Terms:
    """The terms of each element of a sum: `size` is the total of their absolute values."""

    size: Tensor
    count: Tensor | float
    # The largest partial sum in the order of the data, or a cheap estimate of it.
    peak: Tensor
    # For a mean, the most that its total is divided by.
    divisor: float = 1.0
    # How strongly the terms may all round in the same direction, from 0 to 1.
    bias: Tensor | float = 1.0
    # The share of the terms by which one sign outnumbers the other, beyond chance.
    majority: Tensor | None = None

    @property
    def most(self) -> float:
        counts = torch.as_tensor(self.count)
        return float(counts.max()) if counts.numel() else 0.0

    def with_most(self, count: float) -> "Terms":
        """Every count grows by the factor that takes the largest to `count`."""
        most = self.most
        return replace(self, count=self.count * (count / most)) if 0 < most < count else self

    def roundings(self) -> Tensor:
        """The error of any order, in units of one rounding, before the rule's factor of 16.

        Errors add up as a random walk, even if the terms are sorted or split by sign. If the
        partial sums grow faster than with random signs, similar terms may all round in the same
        direction. After one large term, each of them rounds a partial sum as large as the peak.
        A few large terms can hide that growth, but not that most terms have one sign.
        """
        root = self.count**0.5
        drift = (self.peak - 3 * self.size / (root + 1)).clamp(min=0)
        if self.majority is not None:
            drift = drift.maximum(self.peak * self.majority)
        return self.size * (1 / 2 + root / 24) + drift * self.bias * (self.count / 16)


def finite_size(tensor: Tensor) -> Tensor:
    return widen(tensor).abs().nan_to_num_(0.0, 0.0)


def widened(image: Tensor, places: int) -> Tensor:
    """Each pixel becomes the largest within so many places. None may be negative."""
    padded = F.pad(image, [places] * 2 * (image.dim() - 2))
    for dim in range(2, image.dim()):
        padded = padded.unfold(dim, 2 * places + 1, 1).amax(-1)
    return padded


def terms_of(step: Step) -> list[Terms]:
    """One for each result that is a sum."""
    terms = _measured(step)
    if not step.is_sum or all(own.most <= _LONG_SCATTER for own in terms):
        return terms
    surpluses = step.on_floats(torch.sgn, scaled=False)
    return [replace(own, majority=_majority(own, s)) for own, s in zip(terms, surpluses)]


def _majority(terms: Terms, sum_of_signs: Tensor) -> Tensor:
    beyond_chance = sum_of_signs * terms.divisor - 3 * terms.count**0.5
    return (beyond_chance / terms.count).nan_to_num_(0.0, 0.0, 0.0).clamp_(0, 1)


def _measured(step: Step) -> list[Terms]:
    name = step.name
    if not (step.is_sum or (step.floats and aten.COLLECTING.search(name))):
        return []
    if step.is_grid_gradient(0):
        return []
    results = [finite_size(value.data) for value in step.results]
    first = step.floats[0].data
    if not step.is_sum:
        # The other operands only say where each gradient goes.
        rest = [value.data for value in step.operands[1:]]
        size, weights = (
            finite_size(step.call([change(first).to(first.dtype), *rest])[0])
            for change in (finite_size, torch.ones_like)
        )
        return [Terms(size, weights * _terms_per_weight(step, size), results[0])]
    sizes = [size.nan_to_num_(0.0) for size in step.on_floats(finite_size)]
    ratio = max(first.numel() / max(sizes[0].numel(), 1), 1.0)
    if name in aten.MATMULS:
        left, right = (value.data for value in step.operands[-2:])
        count = left.shape[-1] * (len(left) if name == "addbmm" else 1)
        if count > _LONG and name != "addbmm":
            half = left[..., : count // 2] @ right.narrow(-min(right.dim(), 2), 0, count // 2)
            results[0] = results[0].maximum(finite_size(half * step.kwargs.get("alpha", 1)))
        return [Terms(sizes[0], count, results[0])]
    if name in ("sum", "nansum", "mean"):
        divisor = ratio if name == "mean" else 1.0
        if ratio > _LONG and first.numel():
            rows = as_rows(step, first)
            peak = finite_size(rows.cumsum(-1)).amax(-1)
            bias = _bias(rows).view(sizes[0].shape) if ratio > _VERY_LONG else 1.0
            return [Terms(sizes[0], ratio, peak.view(sizes[0].shape) / divisor, divisor, bias)]
        return [Terms(sizes[0], ratio, results[0], divisor)]
    if name.startswith("avg_pool"):
        window = float(max(step.args[1]) ** int(name[-2]))
        return [Terms(sizes[0], window, results[0], window)]
    if name == "_adaptive_avg_pool2d":
        # Its windows overlap.
        return [Terms(sizes[0], 4 * ratio, results[0], 4 * ratio)]
    if name.endswith("_reduce") and step.args[4] == "mean" and step.args[3].data.dim():
        # The terms cannot be counted by taking a mean of ones, so assume the most there can be.
        most = step.args[3].data.shape[step.args[1]] + 1.0
        return [Terms(sizes[0], most, results[0], most)]
    if name == "cumsum" and first.numel():
        results[0] = results[0].cummax(step.args[1]).values
    counts = step.on_floats(torch.ones_like, scaled=False)
    if name != "cumsum" and any(count.numel() and count.max() > _LONG_SCATTER for count in counts):
        for halves in _half_sums(step):
            results = [peak.maximum(half) for peak, half in zip(results, halves)]
    return [Terms(*own) for own in zip(sizes, counts, results)]


def truncation(step: Step, terms: Terms) -> Tensor:
    """The most that a matmul loses on Hopper's float8 tensor cores.

    They align 32 products and the running total to the largest of those, and drop all bits below
    the 13th of its fraction.
    """
    norm = step.on_floats(lambda factor: finite_size(factor).square())[0].sqrt().nan_to_num_(0, 0)
    return terms.size.minimum((terms.peak + norm) * (terms.count + 2) * 2.0**-13)


def flattened_counts(tape: Tape, flow: Flow) -> dict[Step, float]:
    """For each sum of sums, how many terms it has as one flat sum, which a kernel may compute.

    That holds for plain sums, scatters, and matmuls with constant weights as in a separable filter.
    """
    # By storage: the sums that led to it, innermost first.
    chains: dict[int, list[Step]] = {}
    counts = {}
    for step in tape.steps:
        data = [value for value in step.floats if flow.origins[value].width != CONSTANT]
        if len(data) != 1 or not step.results:
            continue
        chain = chains.get(data[0].storage, [])
        is_flattened = step.is_sum and step.name in _FLATTENED
        if is_flattened:
            chain = [*chain, step]
            if len(chain) > 1:
                most = max(value.data.numel() for value in chain[0].floats)
                counts[step] = min(math.prod(_nonzero_terms(own, flow) for own in chain), most)
        chains[step.results[0].storage] = chain if is_flattened or step.name == "clone" else []
    return counts


def _nonzero_terms(step: Step, flow: Flow) -> float:
    """The most that any one result adds up."""
    operands = [
        (v.data != 0 if flow.origins[v].width == CONSTANT else torch.ones(v.layout[0])).to(v.data)
        if v.is_float
        else v.data
        for v in step.operands
    ]
    if step.name == "mean":
        return operands[0].numel() / max(step.results[0].data.numel(), 1)
    counts = step.call(operands)[0].abs()
    return float(counts.max()) if counts.numel() else 0.0


def _half_sums(step: Step) -> Iterator[list[Tensor]]:
    """For each dim of the terms, the sizes of the sums when its second half is left out."""
    terms = step.floats[0 if step.name in aten.CONTRACTIONS else -1]
    for dim, length in enumerate(terms.layout[0]):
        if length > 1:
            first_half = terms.data.index_fill(dim, torch.arange(length // 2, length), 0)
            operands = [first_half if v is terms else v.data.clone() for v in step.operands]
            yield [finite_size(result) for result in step.call(operands)]


def as_rows(step: Step, operand: Tensor) -> Tensor:
    """The terms of a sum or a mean, in one row for each result."""
    dims = [*(step.argument("dim") or range(operand.dim()))] if operand.dim() else []
    moved = operand.movedim(dims, list(range(-len(dims), 0)))
    return moved.reshape(step.results[0].data.numel(), -1)


def _bias(rows: Tensor) -> Tensor:
    """Terms round alike only if they are within a few ulps of the total, and do not add exactly."""
    step = 2 ** (finite_size(rows).sum(-1, keepdim=True).log2().ceil() - 24)
    count = rows.shape[-1]
    pairs = (rows.roll(shift, -1).sub_(rows).abs() <= 4 * step for shift in (1, 2, count // 3))
    alike = torch.stack([pair.count_nonzero(-1) for pair in pairs]).amax(0).double() / count
    # A remainder is slow, and the first terms rule out most rows.
    is_exact = (rows.real[:, :_LONG] % step == 0).all(-1) & (not rows.is_complex())
    if is_exact.any():
        is_exact &= (rows % step == 0).all(-1)
    return (2 * (alike + 4 / count).sqrt()).clamp(max=1) * ~is_exact


def _terms_per_weight(step: Step, result: Tensor) -> float:
    """For a pooling or resampling backward, about the most terms whose weights add up to 1."""
    name = step.name
    if name.startswith("avg_pool"):
        return float(max(step.args[2]) ** int(name[8]))
    if "adaptive_avg" in name:
        return 4 * max(result.numel() / max(step.operands[0].data.numel(), 1), 1)
    return 16 if "cubic" in name else 4 if "linear" in name or "grid" in name else 1
