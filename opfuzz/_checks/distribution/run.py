"""Compares many results of the op with many of the reference, by two-sample tests."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from opfuzz._checks.common.trial import Trial
from opfuzz._checks.reference import run as reference_check
from opfuzz._core.case import Case, is_inexact, widen
from opfuzz._core.coverage import Coverage
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.formats import FLOAT64, format_of
from opfuzz._core.preview import at
from opfuzz._execute.call import Runner
from opfuzz._oracle.reference import Reference

_NAME, _DRAWS = "distribution", 200
# Of each output, so many elements are compared.
_MOST_ELEMENTS = 512
# --level is shared by so many cases.
_CASES = 1000
_COARSE = "random, and compared only by distribution"
_NUDGE = 2.0**-20


@dataclass(frozen=True)
class Gap:
    """Where two distributions differ most: in how often a statistic is at most `threshold`."""

    # The flat position of an element. None for the share of the elements that are near `medians`.
    element: int | None
    threshold: float
    got: float
    expected: float
    positions: list[int]
    medians: list[float]
    tolerance: float
    draws: int = _DRAWS

    @property
    def size(self) -> float:
        return abs(self.got - self.expected)

    def statistic(self, values: str) -> str:
        """Source that computes it from a flat output."""
        if self.element is not None:
            return f"{values}[{self.element}]"
        distance = f"({values}[{self.positions}] - torch.tensor({self.medians}).double()).abs()"
        return f"({distance} <= {self.tolerance!r}).double().mean()"


def check(trial: Trial, runner: Runner, level: float) -> None:
    before, coverage = len(trial.reported), trial.coverage
    # An op that takes its random numbers from torch, as the reference does, is judged exactly.
    trial.coverage = Coverage()
    reference_check.check(trial)
    exact, trial.coverage = trial.coverage, coverage
    findings = trial.findings[before:]
    if not findings or not all(finding.is_mismatch for finding in findings):
        coverage.add(exact)
        trial.judged |= {(_NAME, label) for label in trial.outcome.outputs}
        return
    del trial.reported[before:]
    coverage.caveats.add(_COARSE)
    _compare_draws(trial, runner, level)


def _compare_draws(trial: Trial, runner: Runner, level: float) -> None:
    outputs, case = trial.outcome.outputs, trial.case
    positions = [
        torch.linspace(0, o.numel() - 1, min(o.numel(), _MOST_ELEMENTS)).long()
        for o in outputs.values()
    ]

    def draws(call: Callable[[Case], Iterable[Tensor]], salt: int) -> list[Tensor]:
        """For each output, one row for each call."""
        seeds = np.random.default_rng([case.seed, salt]).integers(2**31, size=_DRAWS).tolist()
        calls = (call(replace(case, seed=seed, rng_state={})) for seed in seeds)
        rows = [[o.flatten()[own].double() for o, own in zip(c, positions)] for c in calls]
        return [torch.stack(column) for column in zip(*rows)]

    def of_reference(point: dict[str, Tensor], salt: int) -> list[Tensor]:
        def call(other: Case) -> list[Tensor]:
            reference = Reference(trial.spec, other, trial.outcome.buffers).at(point)
            return trial.run_reference(reference.expression, reference.values)

        return draws(call, salt)

    def of_op(other: Case) -> Iterable[Tensor]:
        again = runner.forward(other).outputs
        is_alike = [o.shape for o in again.values()] == [o.shape for o in outputs.values()]
        # A call that raises or changes its shape counts as a draw of NaN.
        return (
            again.values()
            if is_alike
            else [torch.full(o.shape, math.nan) for o in outputs.values()]
        )

    # By the Dvoretzky-Kiefer-Wolfowitz bound for two samples of one size.
    tests = _CASES * sum(len(own) + 1 for own in positions)
    limit = math.sqrt(math.log(4 * tests / level) / _DRAWS)
    results = zip(outputs.items(), positions, draws(of_op, 0), of_reference({}, 1))
    for index, ((label, output), own, got, expected) in enumerate(results):
        gap = _widest_gap(got, expected, own, output) if len(own) else None
        is_wrong = gap is not None and gap.size > limit
        if is_wrong:
            # A tie, or a sum that cancels, lets rounding alone change the distribution.
            moved = of_reference(_nudged(trial), 2)[index]
            if _widest_gap(moved, expected, own, output).size > limit / 2:
                trial.count(_NAME, len(own), unjudged=len(own))
                continue
        trial.count(_NAME, len(own))
        trial.coverage.evidence["values"] += len(own)
        trial.judged.add((_NAME, label))
        if gap and is_wrong:
            message = _message(gap, label, output.shape)
            trial.report(Finding(_NAME, label, Kind.FREQUENCY, message), evidence=gap)


def _nudged(trial: Trial) -> dict[str, Tensor]:
    rng, tensors = np.random.default_rng(trial.case.seed), trial.case.tensors
    floats = {n: widen(o.values) for n, o in tensors.items() if is_inexact(o)}
    return {n: t * (1 - _NUDGE * torch.tensor(rng.random(t.shape))) for n, t in floats.items()}


def _widest_gap(got: Tensor, expected: Tensor, positions: Tensor, like: Tensor) -> Gap:
    largest = float(expected.abs().nan_to_num(0.0, 0.0).max())
    # Values this close count as equal, so that rounding moves no probability.
    tolerance = math.sqrt(format_of(like.dtype).eps) * largest if is_inexact(like) else 0.0
    got, expected = (t.nan_to_num(FLOAT64.max) for t in (got, expected))
    medians = torch.cat([got, expected]).median(0).values
    # One number for each call, which shows a slightly wrong rate that no single element would.
    got, expected = (
        torch.cat([t, ((t - medians).abs() <= tolerance).double().mean(1, keepdim=True)], 1)
        for t in (got, expected)
    )
    margins = torch.tensor([tolerance] * len(positions) + [0.0], dtype=torch.float64)[:, None]
    ours, theirs = (t.T.contiguous().sort().values for t in (got, expected))
    ranks, gaps = torch.arange(1, _DRAWS + 1), []
    for low, high in ((ours, theirs), (theirs, ours)):
        behind = torch.searchsorted(high, low + margins, right=True)
        column, draw = divmod(int((ranks - behind).argmax()), _DRAWS)
        shares = sorted([(draw + 1) / _DRAWS, min(int(behind[column, draw]), draw + 1) / _DRAWS])
        got_share, expected_share = shares[::-1] if low is ours else shares
        element = int(positions[column]) if column < len(positions) else None
        threshold = float(low[column, draw] + margins[column, 0] / 2)
        where = positions.tolist(), medians.tolist(), tolerance
        gaps.append(Gap(element, threshold, got_share, expected_share, *where))
    return max(gaps, key=lambda gap: gap.size)


def _message(gap: Gap, label: str, shape: Sequence[int]) -> str:
    what = f"the share of {label} that has its median value"
    if gap.element is not None:
        what = at(label, tuple(map(int, np.unravel_index(gap.element, shape))))
    return (
        f"The reference is random. In {gap.draws} calls, {what} was at most {gap.threshold:.4g} in "
        f"{gap.got:.0%} of the op's results, but in {gap.expected:.0%} of the reference's."
    )
