"""Evaluates predicates on the op's result, with a `close` that allows for rounding."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from opfuzz._checks.common.evidence import Closeness
from opfuzz._checks.common.trial import Trial
from opfuzz._core.case import is_inexact, widen
from opfuzz._core.coverage import Coverage
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.formats import format_of
from opfuzz._core.preview import values_text
from opfuzz._execute.outcome import Outcome
from opfuzz._execute.results import rebuild
from opfuzz._oracle import ranges
from opfuzz._oracle.aten import storage_of
from opfuzz._oracle.comparison import distance
from opfuzz._oracle.probe import MARGIN, Probe
from opfuzz._oracle.recorder import Observer, record
from opfuzz._oracle.rounding import Rounding
from opfuzz._oracle.taint import Taint
from opfuzz._spec.expression import Expression, not_a_boolean

_PROBES = 32

# A predicate runs first in the op's own dtypes. If it fails there, it is recorded for the probes,
# and then runs in float64 with the allowances that they found.
Mode = Literal["plain", "probe", "float64"]
Predicate = Callable[[dict[str, Any], Mode], bool]


def check(trial: Trial) -> None:
    for invariant in trial.spec.invariants:
        trial.count("invariant", 0)
        place = "invariant", invariant.text
        if found := violation(trial, functools.partial(holds, invariant), place):
            message = f"`{invariant.text}` is false: {found[0]}"
            trial.report(Finding("invariant", invariant.text, Kind.FALSE, message), None, found[1])
        elif "out" in invariant.names and place in trial.judged:
            trial.count_property()


def violation(
    trial: Trial, predicate: Predicate, place: tuple[str, str]
) -> tuple[str, Closeness] | None:
    """Why the predicate is false. None if it holds, or if an overflow excuses it."""
    close = _Close(trial)
    is_true = predicate(trial.inputs | {"out": _copy(trial), "close": close}, "plain")
    if not is_true and trial.overflowed:
        return None
    trial.judged.add(place)
    if is_true or (close.differences and _holds_with_rounding(trial, predicate, close)):
        return None
    shown = [values_text(t) for t in trial.outcome.outputs.values() if torch.is_tensor(t)]
    return close.complaint or f"out = {', '.join(shown)}", close.closeness


def holds(invariant: Expression, values: dict[str, Any], mode: Mode = "plain") -> bool:
    return as_truth(invariant, invariant.evaluate(values))


def as_truth(expression: Expression, result: object) -> bool:
    if isinstance(result, Tensor | np.ndarray):
        return bool(result.all())
    if not isinstance(result, bool | int | np.bool_):
        raise not_a_boolean(expression, result)
    return bool(result)


class Repeated:
    """The invariants of one case, for the many results of a random op."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._inputs, self._close = trial, trial.inputs, _Close(trial)

    def hold_exactly(self, result: Any) -> bool:
        """Quick, and false for some results that rounding excuses."""
        self._close.differences.clear()
        values = self._inputs | {"out": result, "close": self._close}
        return all(holds(invariant, values) for invariant in self._trial.spec.invariants)

    def hold(self, outcome: Outcome) -> bool:
        other = replace(self._trial, outcome=outcome, coverage=Coverage(), reported=[])
        check(other)
        return not other.findings


class _Close:
    """`close(a, b)`. Its nth call is allowed the spread that the probes found for that call."""

    def __init__(self, trial: Trial, lenient: bool = False) -> None:
        precision = trial.precision
        dtypes = [o.dtype for o in trial.outcome.outputs.values() if _is_float(o)]
        dtypes += [o.values.dtype for o in trial.case.tensors.values() if is_inexact(o.values)]
        dtype = max(dtypes, key=lambda d: format_of(d).eps, default=torch.float32)
        self._relative = precision.relative(dtype)
        self._floor = precision.floor(dtype) + precision.accuracy.absolute
        self._lenient = lenient
        self.differences: list[Tensor] = []
        self.spreads: dict[int, Tensor] = {}
        self.complaint = ""
        self.closeness = Closeness(self._relative, self._floor)

    def __call__(self, a: Any, b: Any) -> Tensor:
        a, b = (
            widen(torch.as_tensor(np.array(v) if not torch.is_tensor(v) else v)) for v in (a, b)
        )
        a, b = torch.broadcast_tensors(*(v if is_inexact(v) else v.double() for v in (a, b)))
        spread = self.spreads.get(len(self.differences), 0.0)
        self.differences.append(a - b)
        if self._lenient:
            return torch.tensor(True)
        size = a.abs().maximum(b.abs()).nan_to_num(0.0, 0.0)
        allowed = size * self._relative + self._floor + spread
        same = (a == b) | (a.isnan() & b.isnan()) | allowed.isinf()
        wrong = ~(same | ((a - b).abs() <= allowed))
        if wrong.any():
            left, right, tolerance = (t[wrong][0].item() for t in (a, b, allowed))
            self.complaint = (
                f"{left:.9g} is not close to {right:.9g}, allowed error {tolerance:.2g}"
            )
            widest = float(torch.as_tensor(spread).nan_to_num(0.0, 0.0).max()) + self._floor
            # An exported script has one bound for all pairs, under which this pair must still fail.
            middle = (
                (abs(left - right) - tolerance) / 2
                + tolerance
                - self._relative * size[wrong][0].item()
            )
            self.closeness = Closeness(self._relative, min(widest, middle / 1.1))
        return torch.tensor(not wrong.any())


def _holds_with_rounding(trial: Trial, predicate: Predicate, first: _Close) -> bool:
    """Evaluates in float64, allowing for the rounding of the op and of the invariant itself."""

    def values(close: _Close) -> dict[str, Any]:
        return trial.float64_inputs | {"out": _copy(trial, in_float64=True), "close": close}

    spreads: dict[int, Tensor] = {}
    for moves in _moves(trial, predicate):
        for call, moved in enumerate(moves):
            spreads[call] = (moved * MARGIN).maximum(spreads.get(call, moved))
        close = _Close(trial)
        close.spreads = spreads
        if predicate(values(close), "float64"):
            return True
        first.complaint, first.closeness = close.complaint, close.closeness
    return False


def _moves(trial: Trial, predicate: Predicate) -> Iterator[list[Tensor]]:
    """For each probe, how far it moves the difference in each call of `close`."""
    precision = trial.precision
    # Each output of the op, with the copy that the predicate is given.
    outputs: list[tuple[Tensor, Tensor]] = []

    def run(observer: Observer) -> list[Tensor]:
        def given(leaf: Any) -> Any:
            if not torch.is_tensor(leaf):
                return leaf
            copy = (
                observer.input(widen(leaf), "out", leaf.dtype) if is_inexact(leaf) else leaf.clone()
            )
            outputs.append((leaf, copy))
            return copy

        close, inputs = _Close(trial, lenient=True), trial.reference.copies(observer)
        out = rebuild(trial.outcome.result, given)
        predicate(trial.case.sizes | inputs | {"out": out, "close": close}, "probe")
        return close.differences

    if not (tape := record(run)):
        return
    rounding, exact = (
        Rounding(tape, precision, is_float32_result=False),
        [v.data for v in tape.results],
    )
    unknown = Taint(tape, ranges.overflows(rounding)).unknown()
    truth = None if trial.spec.is_random else trial.reference.tape
    shapes = [value.layout[0] for value in truth.results[: len(outputs)]] if truth else None
    of_truth = (
        Rounding(truth, precision, False)
        if truth and shapes == [t.shape for t, _ in outputs]
        else None
    )
    for index in range(_PROBES):
        probe = Probe(rounding, index)
        probe.given = _perturbed_outputs(probe, outputs, of_truth)
        if results := probe.run():
            moves = (distance(*pair).nan_to_num(0.0, 0.0) for pair in zip(results, exact))
            yield [moved.masked_fill(mask, torch.inf) for moved, mask in zip(moves, unknown)]


def _perturbed_outputs(
    probe: Probe, outputs: list[tuple[Tensor, Tensor]], truth: Rounding | None
) -> dict[int, Tensor]:
    """The op's outputs, moved as far as a probe moves the reference's, and rounded once more."""
    precision, perturbed = probe.rounding.precision, {}
    probed = truth and Probe(truth, probe.index).run()
    for position, (leaf, copy) in enumerate(outputs):
        if is_inexact(leaf):
            error = widen(leaf).abs().nan_to_num(0.0, 0.0) * precision.relative(leaf.dtype)
            error += precision.floor(leaf.dtype) + precision.accuracy.absolute
            moved = widen(leaf) + error * probe.noise(leaf) / (MARGIN / 2)
            if truth and probed:
                exact = truth.tape.results[position].data.detach()
                moved += (probed[position] - exact).nan_to_num(0, 0, 0)
            perturbed[storage_of(copy)] = moved
    return perturbed


def _copy(trial: Trial, in_float64: bool = False) -> Any:
    def copy(leaf: Any) -> Any:
        return (widen(leaf) if in_float64 else leaf).clone() if torch.is_tensor(leaf) else leaf

    return rebuild(trial.outcome.result, copy)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and is_inexact(value)
