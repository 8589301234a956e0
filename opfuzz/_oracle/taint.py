"""Finds the elements of the results that depend on given elements of the steps."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from opfuzz._core.case import widen
from opfuzz._oracle import aten
from opfuzz._oracle.sums import widened
from opfuzz._oracle.tape import Step, Tape, Undefined, Value

# A SUSPECT value is still judged if it is a result, but what is computed from it is UNKNOWN.
SUSPECT, UNKNOWN = 1, 2
# Where the taint starts: for some values of the tape, the level of each element.
Seeds = Mapping[Value, Tensor]
# To follow a data movement, levels are encoded as multiples of this, which no fill value equals.
_CODE = 1.2345e300
_ALONG_A_DIM = aten.SELECTIONS | {"argmax", "argmin", "any", "all", "nansum"}


class Taint:
    """Propagates levels along the tape, in a shadow copy of each storage."""

    def __init__(self, tape: Tape, seeds: Seeds) -> None:
        self._tape, self._shadows = tape, dict[int, Tensor]()
        # The levels of the results of decisions that read tainted values.
        self.decided: dict[Value, Tensor] = {}
        for value in (value for value in tape.sources if value in seeds):
            self._write(value, seeds[value])
        for step in tape.steps:
            levels = [self._read(value) for value in step.operands]
            is_tainted = any(level is not None for level in levels)
            found = _through(step, levels) if is_tainted else [None] * len(step.results)
            for value, level in zip(step.results, found):
                if step.is_decision and level is not None:
                    self.decided[value] = level
                if (seed := seeds.get(value)) is not None:
                    level = seed if level is None else level.maximum(seed)
                if level is not None:
                    self._write(value, level)

    def unknown(self) -> list[Tensor]:
        return [_or_clean(self._read(value), value) == UNKNOWN for value in self._tape.results]

    def suspect(self) -> list[Tensor]:
        return [_or_clean(self._read(value), value) == SUSPECT for value in self._tape.results]

    def _read(self, value: Value) -> Tensor | None:
        if (shadow := self._shadows.get(value.storage)) is None:
            return None
        return self._view(shadow, value).amax(-1)

    def _write(self, value: Value, level: Tensor) -> None:
        if value.storage not in self._shadows:
            self._shadows[value.storage] = torch.zeros(value.bytes, dtype=torch.uint8)
        self._view(self._shadows[value.storage], value).copy_(level[..., None])

    @staticmethod
    def _view(shadow: Tensor, value: Value) -> Tensor:
        """The value's part of the shadow, with a level per byte, as a view may change the dtype."""
        (shape, strides, offset), size = value.layout, value.data.itemsize
        return shadow.as_strided((*shape, size), (*(n * size for n in strides), 1), offset * size)


def copied_from(tape: Tape, name: str) -> list[Tensor]:
    """For each result, the elements that come from this input with no rounding on the way."""
    source = tape.named[name]
    return Taint(tape, {source: torch.full(source.layout[0], SUSPECT, dtype=torch.uint8)}).suspect()


def _or_clean(level: Tensor | None, value: Value) -> Tensor:
    return torch.zeros(value.layout[0], dtype=torch.uint8) if level is None else level


def _through(step: Step, given: Sequence[Tensor | None]) -> list[Tensor]:
    levels = [_or_clean(level, value) for level, value in zip(given, step.operands)]
    name, shapes = step.name, [value.layout[0] for value in step.results]
    if aten.ignores_values(name):
        return [_or_clean(None, value) for value in step.results]
    is_choice = name in ("where", "masked_fill")
    if not is_choice and (step.is_pointwise or name in ("_to_copy", "clone")):
        highest = torch.stack(torch.broadcast_tensors(*levels)).amax(0)
        highest = highest.sign() * UNKNOWN if step.rounds or step.is_decision else highest
        return [highest.expand(shape) for shape in shapes]
    if aten.RESAMPLING.search(name):
        return _through_resampling(step, levels)
    found = [_or_clean(None, value) for value in step.results]
    # Indices, masks and pivots choose where values go, so they taint all that they could pick.
    is_opaque = name in aten.SOLVERS or name in _ALONG_A_DIM or not step.results[0].is_float
    steering = [level for level, v in zip(levels, step.operands) if is_opaque or not v.is_float]
    if not is_opaque or "pool" in name:
        try:
            found, steering = _of_values(step, levels), [] if is_opaque else steering
        except Undefined:
            steering = levels
    for level in (level for level in steering if level.any()):
        found = [own.maximum(_spread(step, level > 0, own.shape) * UNKNOWN) for own in found]
    if is_choice:
        # A kernel may mask by multiplying with 0, or by adding -inf.
        result = step.results[0].data
        is_masked = (result == 0) | (result.real < -1e30)
        found[0] = found[0].maximum(
            torch.stack(torch.broadcast_tensors(*levels)).amax(0).sign() * UNKNOWN * is_masked
        )
    return [level.to(torch.uint8) for level in found]


def _through_resampling(step: Step, levels: list[Tensor]) -> list[Tensor]:
    """A rounded coordinate may fall in the next cell, and so touch one more pixel."""
    is_backward = "backward" in step.name
    if step.samples_grid or not is_backward:
        # A backward's first operand is the upstream gradient.
        image = 1 if is_backward else 0
        levels[image] = widened(levels[image], 1)
    found = [level.to(torch.uint8) for level in _of_values(step, levels)]
    if is_backward and not step.is_grid_gradient(0):
        found[0] = widened(found[0], 1)
    return found


def _of_values(step: Step, levels: Sequence[Tensor]) -> list[Tensor]:
    """Runs the operator on stand-ins. NaN shows up in any sum."""
    is_move = step.name in aten.MOVES and not step.rounds

    def stand_in(level: Tensor, value: Value) -> Tensor:
        if not value.is_float:
            return value.data.clone()
        wide = widen(value.data)
        if is_move:
            return (level.double() * _CODE).to(wide.dtype)
        return wide.where(wide.abs() < 1e30, 1).masked_fill(level > 0, math.nan)

    results = step.call([stand_in(*pair) for pair in zip(levels, step.operands)])
    if is_move:
        return [(r == _CODE) * SUSPECT + (r == 2 * _CODE) * UNKNOWN for r in results]
    first = results[0].isnan()
    return [
        (r.isnan() if v.is_float or r.shape != first.shape else first) * UNKNOWN
        for r, v in zip(results, step.results)
    ]


def _spread(step: Step, mask: Tensor, shape: torch.Size) -> Tensor:
    """Spreads an operand's taint to the result: along the operator's dim, or within a batch."""
    if step.name in ("where", "masked_fill"):
        return mask.expand(shape)
    dim = step.argument("dim")
    if dim not in (None, []) and mask.dim():
        lines = mask.any(dim, keepdim=True)
        if lines.numel() == shape.numel():
            return lines.reshape(shape)
        if mask.dim() == len(shape) and all(a in (1, b) for a, b in zip(lines.shape, shape)):
            return lines.expand(shape)
    most = (
        mask.dim() - 2
        if step.name in aten.SOLVERS
        else mask.dim() * (step.name in ("index", "embedding"))
    )
    shared = next((i for i, (a, b) in enumerate(zip(mask.shape, shape)) if a != b), len(shape))
    batch = mask.shape[: max(min(shared, most), 0)]
    return (
        mask.reshape(*batch, -1)
        .any(-1)
        .view((*batch, *[1] * (len(shape) - len(batch))))
        .expand(shape)
    )
