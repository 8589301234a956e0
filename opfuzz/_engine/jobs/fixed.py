"""Decides whether a saved case that now passes counts as fixed."""

import math
from collections.abc import Mapping

from opfuzz._core.case import Case
from opfuzz._core.coverage import Coverage
from opfuzz._core.findings import Finding, Kind
from opfuzz._corpus.record import Record
from opfuzz._engine.jobs import rates
from opfuzz._engine.messages import Replay
from opfuzz._engine.sandbox.requests import Answer
from opfuzz._engine.sandbox.sandbox import Sandbox
from opfuzz._spec.terms import changes

# The accepted chance that a flaky case passes every attempt, and is called fixed.
_FALSE_FIX_CHANCE = 0.001


def why_inconclusive(
    job: Replay, sandbox: Sandbox, case: Case, answers: list[Answer]
) -> str | None:
    """Why passing does not prove that the failure is gone. None means that the case is fixed."""
    record, then, now = job.record, job.record.environment, sandbox.environment
    if then["device"].partition(":")[0] != now["device"].partition(":")[0]:
        return f"it passes on {now['device']}, but was found on {then['device']}."
    if "triton" in then.keys() - now.keys() and answers[0].coverage.triton["compiled"]:
        return "it passes when compiled, but was found under Triton's interpreter."
    if reason := next(filter(None, (answer.why_inconclusive for answer in answers)), None):
        return reason
    if record.finding.is_timeout and job.judging.timeout > record.judging.timeout:
        return f"it passes, but it had failed a --timeout of {record.judging.timeout:g} s."
    if record.finding.is_over_memory and job.judging.memory > record.judging.memory:
        return f"it passes, but it had failed a --memory of {record.judging.memory / 2**30:.3g}."
    if len(answers) < attempts_needed(record):
        return (
            f"it passed {len(answers)} times, but it had failed too rarely for that to prove a fix."
        )
    return _why_draws_inconclusive(record, sandbox, case, answers[-1].coverage)


def attempts_needed(record: Record) -> int:
    """How often the case must pass, given how often it had failed."""
    failed, attempts = record.reproduced
    if failed >= attempts:
        return 1
    # One failure is discounted, as the rate was measured on few attempts.
    return math.ceil(math.log(_FALSE_FIX_CHANCE) / math.log1p(-max(failed - 1, 0.5) / attempts))


def spec_edits(failed: Finding, terms: Mapping[str, str], reason: str | None) -> list[str]:
    """Remarks on how the spec has changed since the case was saved, except what `reason` says."""
    if failed.terms is None:
        return ["The case does not record its spec, so an edit of that may go unnoticed."]
    edits = [words for _, words in changes(failed.terms, terms) if words not in (reason or "")]
    return [f"Since it was saved, {words}." for words in edits]


def _why_draws_inconclusive(
    record: Record, sandbox: Sandbox, case: Case, coverage: Coverage
) -> str | None:
    """Why a random op may have passed by chance."""
    finding, volume = record.finding, coverage.draw_counts
    if not sandbox.spec.is_random and not finding.is_about_draws:
        return None
    if finding.is_statistical:
        is_short = finding.kind != Kind.SEED and volume.tested < case.draws
        return f"it passes, but {case.draws:,} draws could not be counted." if is_short else None
    then, now = record.environment, sandbox.environment
    has_same_stream = all(then.get(key) == now[key] for key in ("torch", "hardware"))
    was_forced = bool(case.skip or case.plant)
    if (
        has_same_stream
        or rates.is_ruled_out(finding.rate, volume)
        or (was_forced and volume.fully_planted)
    ):
        return None
    return (
        "it passes, but random draws can differ with the torch version and the hardware, and "
        "redrawing could not rule out the recorded rate."
    )
