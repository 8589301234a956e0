"""Replays the tape with real rounding instead of noise, to imitate a particular kernel."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from opfuzz._core.formats import Format
from opfuzz._oracle import aten
from opfuzz._oracle.probe import Probe
from opfuzz._oracle.rounding import Rounding
from opfuzz._oracle.sums import as_rows, finite_size
from opfuzz._oracle.tape import Step

# If an exponent's rounding error is below the first, the probes' linear estimate covers it. At most
# so many steps with a larger error get an emulation of their own.
_COARSE, _MOST_STORED = 0.25, 6
_NOISY_RUNS = 2


@dataclass
class Emulation(Probe):
    """By default a correct kernel that computes every step in float32."""

    index: int = 0
    gain: float = 0.0
    crosses_jumps: bool = True
    stores_half: bool = False
    # If set, thresholds are rounded too. With 1 or -1, one that ties is then just above or below.
    threshold_side: int | None = None
    # With `stores_half`, the only step that is stored. The others are fused.
    only: Step | None = None
    # Steps that get half-precision noise, in proportion to the values of this run.
    noisy: frozenset[Step] = frozenset()
    # Rounds a matmul's operands.
    operands: Callable[[Tensor], Tensor] | None = None
    # The format of running sums, and how many terms are added up before each is rounded.
    accumulator: Format | None = None
    block: int = 1
    # If set, a variance is computed in one pass, and clamped to at least this.
    one_pass: float | None = None

    def compute(self, step: Step, operands: list[Tensor]) -> Sequence[Tensor]:
        rounding = self.rounding
        if self.operands and step.name in aten.CONTRACTIONS:
            factors = (
                operands[-2:] if step.name in aten.MATMULS else operands[: 2 + step.is_backward]
            )
            operands = [self.operands(t) if any(t is f for f in factors) else t for t in operands]
        if (
            self.accumulator
            and (total := self._accumulated(step, operands, self.accumulator)) is not None
        ):
            return [total]
        if self.one_pass is not None and (variance := self._in_one_pass(step)) is not None:
            return [variance]
        is_carried = step.name in aten.ADDS and rounding.flow.roles[step].is_state
        narrow = self.accumulator if is_carried else None
        is_stored = self.stores_half and (self.only is None or self.only is step)
        stored_as = narrow or (is_stored and rounding.stored_in(step)) or rounding.work
        results = list(zip(step.results, step.call(operands)))
        if step in self.noisy and (half := rounding.stored_in(step)):
            for result in (r for v, r in results if v.is_float):
                result.mul_(1 + self.noise(result) * (half.unit / 4))
        return [
            r.copy_(stored_as.round(r).where(r.abs() < stored_as.max, r)) if v.is_float else r
            for v, r in results
        ]

    def threshold(self, exact: float, rounded: float) -> float:
        if self.threshold_side is None or rounded == exact:
            return exact
        return rounded + self.threshold_side * math.ulp(rounded)

    def _in_one_pass(self, step: Step) -> Tensor | None:
        if step.name not in ("sum", "mean") or not step.operands[0].is_whole:
            return None
        squares, shape = self.rounding.flow.origins[step.operands[0]], step.operands[0].layout[0]
        if not (squares.is_square and squares.centre and shape.numel()):
            return None
        rows = as_rows(step, squares.centre.floats[0].data.expand(shape)).float()
        variance = (rows.square().mean(-1) - rows.mean(-1).square()).clamp(min=self.one_pass)
        count = rows.shape[-1] if step.name == "sum" else 1
        return (variance.double() * count).view(step.results[0].layout[0])

    def _accumulated(self, step: Step, operands: list[Tensor], stored_as: Format) -> Tensor | None:
        if not step.is_sum or step.writes or not all(t.numel() for t in operands):
            return None
        like, first = step.results[0].data, operands[0]
        if step.name in ("mm", "bmm", "mv", "dot"):
            blocks = (
                first.split(self.block, -1),
                operands[1].split(self.block, -min(operands[1].dim(), 2)),
            )
            return _total((left @ right for left, right in zip(*blocks)), stored_as)
        if step.name in ("sum", "mean"):
            rows = as_rows(step, first)
            total = _total((block.sum(-1) for block in rows.split(self.block, -1)), stored_as)
            return total.view(like.shape) / (rows.shape[-1] if step.name == "mean" else 1)
        if step.name == "cumsum" and first.dim():
            dim, pieces = step.args[1], [torch.zeros_like(first.narrow(step.args[1], 0, 1))]
            for block in first.split(self.block, dim):
                pieces.append(stored_as.round(pieces[-1].narrow(dim, -1, 1) + block.cumsum(dim)))
            return torch.cat(pieces[1:], dim)
        return None


def half_emulations(rounding: Rounding) -> Iterator[list[Emulation]]:
    """A kernel that stores every step in half precision, then kernels that store only one.

    Those are steps before an exponential, where one rounding changes the result by a factor. The
    terms of later sums then change too, so each kernel is followed by its own noisy runs.
    """
    if not (half := rounding.precision.half):
        return
    exponents, coarse, others = set[int](), [], set[Step]()
    for step in reversed(rounding.tape.steps):
        is_exponent = any(value.storage in exponents for value in step.results)
        if is_exponent and rounding.stored_in(step) and step.results[0].data.numel():
            coarse += [step] * bool(finite_size(step.results[0].data).max() * half.unit > _COARSE)
        if is_exponent or step.name in aten.EXPONENTIALS:
            exponents |= {value.storage for value in step.floats}
        if not is_exponent:
            others.add(step)
    for only in (None, *coarse[:_MOST_STORED]):
        kernel = Emulation(rounding, stores_half=True, only=only)
        runs = range(_NOISY_RUNS if coarse else 0)
        yield [kernel, *(replace(kernel, index=i, noisy=frozenset(others)) for i in runs)]


def _total(parts: Iterable[Tensor], stored_as: Format) -> Tensor:
    return functools.reduce(
        lambda total, part: stored_as.round(total + part), map(stored_as.round, parts)
    )
