"""How often a random op fails on one case, and whether it has stopped."""

import time
from dataclasses import replace

from opfuzz._core.case import Case
from opfuzz._core.coverage import DrawCounts, rate_ruled_out, trials_to_rule_out
from opfuzz._core.findings import Finding
from opfuzz._engine.sandbox.requests import Answer
from opfuzz._engine.sandbox.sandbox import Sandbox

_FAILURES, _SECONDS = 8, 3.0


def measure(sandbox: Sandbox, case: Case, finding: Finding) -> float | None:
    """A 95% lower bound on the share of calls that fail. None if no new seed failed in time.

    The call that found the failure is not counted, as it would bias the rate upwards.
    """
    from scipy.special import gammaincinv

    deadline, failures, calls, seed = time.monotonic() + _SECONDS, 0, 0, case.seed
    while failures < _FAILURES and time.monotonic() < deadline:
        seed += 1
        answer = sandbox.judge(replace(case, seed=seed, rng_state={}, skip=None), pace="quick")
        same = [other for other in answer.findings if other.identity == finding.identity]
        if same and same[0].rate:
            return same[0].rate
        failures, calls = (
            failures + len(same[:1]),
            calls + max(answer.coverage.draw_counts.calls, 1),
        )
    return float(gammaincinv(failures, 0.05)) / calls if failures else None


def redraw(sandbox: Sandbox, case: Case, rate: float, passed: DrawCounts) -> Answer:
    """Judges the case with enough calls to rule out this rate, as far as time allows."""
    draws = trials_to_rule_out(rate) * -(-passed.draws // max(passed.calls, 1))
    return sandbox.judge(replace(case, draws=min(max(draws, case.draws), 2**62)))


def is_ruled_out(rate: float | None, passed: DrawCounts) -> bool:
    return rate is not None and passed.calls >= trials_to_rule_out(rate)


def summary(rate: float | None, passed: DrawCounts) -> str:
    planted = f" and {passed.planted:,} with a planted value" if passed.planted else ""
    then = f"at least {rate:.2g}" if rate else "too low to measure"
    limit = f"{rate_ruled_out(passed.calls):.2g} failures per call at 99%"
    return f"{passed.calls:,} calls{planted} passed: below {limit}. The recorded rate is {then}."
