"""Decides how many draws a case gets, and puts them through each test."""

import math
import time
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._checks.common.trial import Trial
from opfuzz._checks.sample import frequencies, planted
from opfuzz._checks.sample.draws import Caught, Drawer, differing_share, draws_in, with_draws
from opfuzz._checks.sample.laws.events import Pool, merged
from opfuzz._checks.sample.laws.indices import Indices
from opfuzz._checks.sample.laws.law import Law
from opfuzz._checks.sample.laws.variates import Variates
from opfuzz._config.settings import Judging
from opfuzz._core.case import Case, Plant
from opfuzz._core.findings import Finding, Kind
from opfuzz._execute.call import Runner
from opfuzz._execute.repeat import Repeater, on_host
from opfuzz._spec.expression import Expression

# A case's budget is in elements that the op works through, and a call costs so many beside its own.
_CALL_COST = 2048
# So many of an accelerator's elements count as one.
_ACCELERATION = 256
# Most of it goes to the cases whose cost lies mostly in masked elements.
_BUDGET, _MASKED_BUDGET, _MOST_BUDGET = 2**18, 2**26, 2**21
_LEAST_CALLS = 4
# A slow op gets fewer calls: the seconds for each element of the budget, and for a whole case.
_SECONDS_EACH, _MOST_SECONDS = 2e-7, 0.25
# So that its distribution is tested all the same, one case in so many gets these calls and seconds.
_LONG_ONE_IN, _LONG_CALLS, _LONG_SECONDS = 16, 128, 1.0
# Another such case looks for a slight bias, if its calls are cheap and draw enough each.
_DEEP_DRAWS, _DEEP_CALLS, _DEEP_SECONDS = 2**18, 2**13, 0.5
# For the draws that a failing case asks for, and for confirming an alarm.
_PATIENCE, _QUICK_PATIENCE = 20.0, 1.0
# Plants and seconds: in a search, and on a case that has failed.
_PLANTING, _FURTHER_PLANTING = (8, 0.02), (128, 0.25)
_DIFFERENT = 0.25
# For a histogram or a script.
_LEAST_DRAWS, _MOST_DRAWS = 2**14, 2**23


class Sampler:
    def __init__(self, runner: Runner, judging: Judging) -> None:
        self._spec, self._runner, self._judging = runner.spec, runner, judging
        self._pool = Pool()

    def law(self, case: Case) -> Law:
        """Raises if the case is no valid input for a sampler."""
        options = self._spec.checks["sample"]
        if "weights" in options or "logits" in options:
            return Indices(self._spec, case, self._judging.strict)
        return (Variates if "follows" in options else Law)(self._spec, case)

    def check(self, trial: Trial, law: Law) -> Caught | None:
        """Leaves the call that failed, with its RNG state, as the trial's outcome."""
        saved, drawer = trial.case.plant, None
        trial.outcome = replace(trial.outcome, case=replace(trial.case, plant=None))
        try:
            if trial.outcome.error:
                raise Caught(trial.outcome)
            drawer = Drawer(trial, law, Repeater(self._runner, trial.outcome))
            # Calling an op again that writes out of bounds could only do harm.
            if drawer.size and not any(outside for _, outside in trial.outcome.damage.values()):
                self._search(drawer, saved)
        except Caught as caught:
            trial.outcome = caught.outcome
            if caught.finding:
                trial.report(caught.finding)
            if not (caught.finding and caught.finding.is_statistical):
                # A smaller shape changes the stream, so a shrinker's candidates draw further.
                made = drawer.calls * drawer.size if drawer else 0
                trial.outcome = with_draws(caught.outcome, max(trial.case.draws, 4 * made, 1))
            return caught
        finally:
            _count(trial, law, drawer)
        return None

    def further_draws(
        self, case: Case, seconds: float, effort: int = 1
    ) -> tuple[Law, Tensor | None]:
        """Calls along the first dim, from the one that failed on. None of them is judged."""
        outcome = self._runner.run(case)
        law, repeater = self.law(outcome.case), Repeater(self._runner, outcome)
        repeater.restart(repeater.case)
        made: list[Tensor] = []
        deadline, calls = time.monotonic() + seconds, 1
        while len(made) < calls and time.monotonic() < deadline:
            call = repeater.call()
            draws = None if call.error else draws_in(law, on_host(call.result))
            if draws is None or law.misfit(draws) or (made and draws.shape != made[0].shape):
                break
            made.append(draws)
            wanted = min(max(effort * repeater.case.draws, _LEAST_DRAWS), _MOST_DRAWS)
            calls = math.ceil(wanted / draws.numel()) if draws.numel() else 0
        self._runner.watch("judge", None)
        return law, torch.stack(made) if made and made[0].numel() else None

    def _search(self, drawer: Drawer, saved: Plant | None) -> None:
        trial, law, case = drawer.trial, drawer.law, drawer.repeater.case
        call, again = drawer.once(case)
        is_stuck = drawer.repeater.is_stuck(call)
        if again is not None and drawer.first is not None and differing_share(again, drawer.first):
            is_stuck = False
            if law.is_on("repeatable"):
                _check_repeatable(drawer, case)
        if is_stuck and (unused := self._unused_inputs()):
            trial.coverage.not_run["distribution"] = (
                f"the same inputs give the same draws. If {' or '.join(unused)} is a seed, "
                "name it with 'seed' under 'sample'"
            )
            return
        if self._judging.compile:
            trial.coverage.not_run["planting"] = "a compiled op is opaque to it"
        elif law.is_on("planting"):
            planted.check(drawer, case, saved, *(_FURTHER_PLANTING if case.draws else _PLANTING))
        drawer.repeater.restart(case)
        self._draw(drawer)

    def _draw(self, drawer: Drawer) -> None:
        trial, law = drawer.trial, drawer.law
        patience = _QUICK_PATIENCE if trial.is_quick else _PATIENCE
        is_tested = bool(law.chunk) and law.is_on("distribution")
        calls, seconds = _budget(drawer)
        batches = drawer.batches(calls, time.monotonic() + seconds)
        families = frequencies.tally(drawer, batches, int(is_tested))
        if trial.case.draws > trial.coverage.volume.tested:
            counted = trial.coverage.volume.tested if is_tested else drawer.calls * drawer.size
            further = math.ceil((trial.case.draws - counted) / drawer.size)
            factor = frequencies.MORE_PATIENCE if is_tested and not trial.is_quick else 1
            if drawer.can_afford(further, patience * factor):
                most = math.inf if is_tested else 0
                families = merged(
                    families, frequencies.tally(drawer, drawer.batches(further), most)
                )
        if is_tested:
            frequencies.check(drawer, families, self._pool, self._judging.level, patience)

    def _unused_inputs(self) -> list[str]:
        """Those that the check does not read, and that may hold the op's randomness."""
        options = self._spec.checks["sample"].values()
        used = {name for e in options if isinstance(e, Expression) for name in e.names}
        return [name for name in self._spec.inputs if name not in used]


def _budget(drawer: Drawer) -> tuple[int, float]:
    """The calls and the seconds for one case."""
    spec, masked = drawer.trial.spec, drawer.law.masked
    speed = 1 if drawer.repeater.device.type == "cpu" else _ACCELERATION
    cost = _CALL_COST + max(drawer.trial.case.elements, drawer.size) / speed
    share = masked / speed / cost
    budget = min(_BUDGET + _MASKED_BUDGET * share**3, _MOST_BUDGET)
    # An expression that is evaluated for every call costs about as much again.
    cost *= 1 + len(spec.invariants) + ("of" in drawer.law.options)
    calls = max(int(budget / cost), _LEAST_CALLS)
    if drawer.trial.case.seed % _LONG_ONE_IN == 0 and drawer.size < _LONG_CALLS:
        return max(calls, _LONG_CALLS), _LONG_SECONDS
    is_deep = drawer.trial.case.seed % _LONG_ONE_IN == 1 and isinstance(drawer.law, Indices)
    if is_deep and cost < 2 * _CALL_COST and drawer.size * _DEEP_CALLS >= _DEEP_DRAWS // 2:
        return max(calls, min(_DEEP_DRAWS // drawer.size, _DEEP_CALLS)), _DEEP_SECONDS
    return calls, min(calls * cost * _SECONDS_EACH, _MOST_SECONDS)


def _check_repeatable(drawer: Drawer, case: Case) -> None:
    """A few draws may differ, as sums on a GPU are not always rounded alike."""
    runs = []
    for _ in range(2):
        drawer.repeater.restart(case)
        runs.append([draws for batch in drawer.batches(4 * _LEAST_CALLS) for draws in batch])
    shares = [differing_share(*pair) for pair in zip(*runs)]
    if (share := sum(shares) / len(shares)) > _DIFFERENT:
        message = (
            f"From the same seed, {share:.0%} of the draws differ. If the op has a generator of "
            "its own, say 'repeatable: false' under 'sample'."
        )
        raise Caught(drawer.trial.outcome, Finding("sample", "out", Kind.SEED, message))


def _count(trial: Trial, law: Law, drawer: Drawer | None) -> None:
    volume, size = trial.coverage.volume, drawer.size if drawer else 0
    # The first of the drawer's calls repeats the trial's own.
    volume.calls = max(drawer.calls if drawer else 0, 1)
    unjudged = min(law.unjudged, volume.calls * size)
    volume.draws, volume.masked = volume.calls * size - unjudged, volume.calls * law.masked
    trial.count("sample", volume.calls * size, unjudged)
    trial.coverage.evidence["values"] += volume.draws
    if unjudged:
        trial.coverage.excused[law.excuse] += unjudged
