"""Decides how many draws a case gets, and puts them through each test."""

import math
import time
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._checks.common.trial import Trial
from opfuzz._checks.sample import frequencies, planting
from opfuzz._checks.sample.distributions.base import Distribution
from opfuzz._checks.sample.distributions.categorical import Categorical
from opfuzz._checks.sample.distributions.events import BiasTracker, merged
from opfuzz._checks.sample.distributions.variates import Variates
from opfuzz._checks.sample.draws import DrawLoop, FailedCall, fraction_different, with_draws
from opfuzz._config.settings import Judging
from opfuzz._core.case import Case, Plant
from opfuzz._core.findings import Finding, Kind
from opfuzz._execute.call import Runner
from opfuzz._execute.repeat import Repeater
from opfuzz._execute.results import on_host
from opfuzz._spec.expression import Expression

# A case's budget is counted in elements that the op processes. This is the overhead of one call.
_CALL_COST = 2048
# On an accelerator, this many elements cost as much as one on the CPU.
_ACCELERATION = 256
# Each case gets the base budget, and more if it is mostly masked, since rare faults show there.
_BUDGET, _MASKED_BUDGET, _MAX_BUDGET = 2**18, 2**26, 2**21
_MIN_CALLS = 4
# Time limits that give a slow op fewer calls: per element of the budget, and per case.
_SECONDS_PER_ELEMENT, _MAX_SECONDS = 2e-7, 0.25
# One small case in 16 gets more calls and time, so that a slow op's distribution is still tested.
_LONG_ONE_IN, _LONG_CALLS, _LONG_SECONDS = 16, 128, 1.0
# Another one in 16 looks for a slight bias, if its calls are cheap and each has enough draws.
_BIAS_DRAWS, _BIAS_CALLS, _BIAS_SECONDS = 2**18, 2**13, 0.5
# Time limits for the draws that a failing case records, and for confirming an alarm.
_CONFIRM_SECONDS, _QUICK_CONFIRM_SECONDS = 20.0, 1.0
# The most plants and seconds: for a new case, and for one that has failed before.
_PLANTING, _FURTHER_PLANTING = (8, 0.02), (128, 0.25)
# The least seconds on an accelerator, where a call may load a kernel or wait for other workers.
_DEVICE_PLANTING = 0.5
# From the same seed this fraction of draws may differ, as GPU sums do not always round alike.
_MAX_DIFFERENT = 0.25
# The draws for a histogram or an exported script.
_MIN_DRAWS, _MAX_DRAWS = 2**14, 2**23


class Sampler:
    def __init__(self, runner: Runner, judging: Judging) -> None:
        self._spec, self._runner, self._judging = runner.spec, runner, judging
        self._bias = BiasTracker()

    def distribution(self, case: Case) -> Distribution:
        """Raises SpecError if the case is not a valid input for the sampler."""
        options = self._spec.checks["sample"]
        if "weights" in options or "logits" in options:
            return Categorical(self._spec, case, self._judging.strict)
        return (Variates if "follows" in options else Distribution)(self._spec, case)

    def check(self, trial: Trial, distribution: Distribution) -> FailedCall | None:
        """If a call fails, it becomes the trial's outcome, with its RNG state."""
        saved, loop = trial.case.plant, None
        trial.outcome = replace(trial.outcome, case=replace(trial.case, plant=None))
        try:
            if trial.outcome.error:
                raise FailedCall(trial.outcome)
            loop = DrawLoop(trial, distribution, Repeater(self._runner, trial.outcome))
            # An op that writes out of bounds is not called again.
            if loop.size and not any(
                outside for _, outside in trial.outcome.changed_elements.values()
            ):
                self._search(loop, saved)
        except FailedCall as failed:
            trial.outcome = failed.outcome
            if failed.finding:
                trial.report(failed.finding)
            if not (failed.finding and failed.finding.is_statistical):
                # A smaller shape gets other random numbers, so shrinking needs extra draws.
                made = loop.calls * loop.size if loop else 0
                trial.outcome = with_draws(failed.outcome, max(trial.case.draws, 4 * made, 1))
            return failed
        finally:
            _record_coverage(trial, distribution, loop)
        return None

    def further_draws(
        self, case: Case, seconds: float, effort: int = 1
    ) -> tuple[Distribution, Tensor | None]:
        """The draws of the failing call and of later ones, stacked. None of them is judged."""
        outcome = self._runner.run(case)
        distribution, repeater = self.distribution(outcome.case), Repeater(self._runner, outcome)
        repeater.restart(repeater.case)
        made: list[Tensor] = []
        deadline, calls = time.monotonic() + seconds, 1
        while len(made) < calls and time.monotonic() < deadline:
            call = repeater.call()
            draws = None if call.error else distribution.draws_in(on_host(call.result))
            if draws is None or distribution.form_error(draws):
                break
            if made and draws.shape != made[0].shape:
                break
            made.append(draws)
            wanted = min(max(effort * repeater.case.draws, _MIN_DRAWS), _MAX_DRAWS)
            calls = math.ceil(wanted / draws.numel()) if draws.numel() else 0
        self._runner.watch("judge", None)
        return distribution, torch.stack(made) if made and made[0].numel() else None

    def _search(self, loop: DrawLoop, saved: Plant | None) -> None:
        trial, distribution, case = loop.trial, loop.distribution, loop.repeater.case
        call, again = loop.once(case)
        is_constant = loop.repeater.drew_nothing(call)
        if again is not None and loop.first is not None and fraction_different(again, loop.first):
            is_constant = False
            if distribution.is_on("repeatable"):
                _check_repeatable(loop, case)
        if is_constant and (unused := self._unused_inputs()):
            trial.coverage.not_run["distribution"] = (
                f"the same inputs give the same draws. If {' or '.join(unused)} is a seed, "
                "name it with 'seed' under 'sample'"
            )
            return
        if self._judging.compile:
            trial.coverage.not_run["planting"] = "a compiled op's noise cannot be intercepted"
        elif distribution.is_on("planting"):
            plants, seconds = _FURTHER_PLANTING if case.draws else _PLANTING
            is_shared = loop.repeater.device.type != "cpu"
            planting.check(loop, case, saved, plants, max(seconds, _DEVICE_PLANTING * is_shared))
        loop.repeater.restart(case)
        self._draw(loop)

    def _draw(self, loop: DrawLoop) -> None:
        trial, distribution = loop.trial, loop.distribution
        time_limit = _QUICK_CONFIRM_SECONDS if trial.is_quick else _CONFIRM_SECONDS
        is_tested = bool(distribution.chunk_size) and distribution.is_on("distribution")
        calls, seconds = _budget(loop)
        batches = loop.batches(calls, time.monotonic() + seconds)
        families = frequencies.tally(loop, batches, int(is_tested))
        # A case that has failed before says how many draws to make.
        if trial.case.draws > trial.coverage.draw_counts.tested:
            counted = trial.coverage.draw_counts.tested if is_tested else loop.calls * loop.size
            further = math.ceil((trial.case.draws - counted) / loop.size)
            factor = frequencies.EXTRA_TIME if is_tested and not trial.is_quick else 1
            if loop.can_afford(further, time_limit * factor):
                max_chunks = math.inf if is_tested else 0
                more = frequencies.tally(loop, loop.batches(further), max_chunks)
                families = merged(families, more)
        if is_tested:
            frequencies.check(loop, families, self._bias, self._judging.level, time_limit)

    def _unused_inputs(self) -> list[str]:
        """The inputs that the check does not read. One of them may be the op's seed."""
        options = self._spec.checks["sample"].values()
        used = {name for e in options if isinstance(e, Expression) for name in e.names}
        return [name for name in self._spec.inputs if name not in used]


def _budget(loop: DrawLoop) -> tuple[int, float]:
    """The calls and the seconds for one case."""
    spec, case = loop.trial.spec, loop.trial.case
    speed = 1 if loop.repeater.device.type == "cpu" else _ACCELERATION
    cost = _CALL_COST + max(case.elements, loop.size) / speed
    masked_share = loop.distribution.forbidden_count / speed / cost
    budget = min(_BUDGET + _MASKED_BUDGET * masked_share**3, _MAX_BUDGET)
    # An expression that is evaluated for every call costs about as much again.
    cost *= 1 + len(spec.invariants) + ("of" in loop.distribution.options)
    calls = max(int(budget / cost), _MIN_CALLS)
    if case.seed % _LONG_ONE_IN == 0 and loop.size < _LONG_CALLS:
        return max(calls, _LONG_CALLS), _LONG_SECONDS
    seeks_bias = case.seed % _LONG_ONE_IN == 1 and isinstance(loop.distribution, Categorical)
    if seeks_bias and cost < 2 * _CALL_COST and loop.size * _BIAS_CALLS >= _BIAS_DRAWS // 2:
        return max(calls, min(_BIAS_DRAWS // loop.size, _BIAS_CALLS)), _BIAS_SECONDS
    return calls, min(calls * cost * _SECONDS_PER_ELEMENT, _MAX_SECONDS)


def _check_repeatable(loop: DrawLoop, case: Case) -> None:
    runs = []
    for _ in range(2):
        loop.repeater.restart(case)
        runs.append([draws for batch in loop.batches(4 * _MIN_CALLS) for draws in batch])
    shares = [fraction_different(*pair) for pair in zip(*runs)]
    if (share := sum(shares) / len(shares)) > _MAX_DIFFERENT:
        message = (
            f"From the same seed, {share:.0%} of the draws differ. If the op has a generator of "
            "its own, say 'repeatable: false' under 'sample'."
        )
        raise FailedCall(loop.trial.outcome, Finding("sample", "out", Kind.SEED, message))


def _record_coverage(trial: Trial, distribution: Distribution, loop: DrawLoop | None) -> None:
    volume, size = trial.coverage.draw_counts, loop.size if loop else 0
    # The first of the loop's calls repeats the trial's own.
    volume.calls = max(loop.calls if loop else 0, 1)
    unjudged = min(distribution.unjudged, volume.calls * size)
    volume.draws = volume.calls * size - unjudged
    volume.masked = volume.calls * distribution.forbidden_count
    trial.count("sample", volume.calls * size, unjudged)
    trial.coverage.evidence["values"] += volume.draws
    if unjudged:
        trial.coverage.excused[distribution.excuse] += unjudged
