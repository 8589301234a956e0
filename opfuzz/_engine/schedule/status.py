"""The status that one spec has earned in one dtype."""

from opfuzz._core.coverage import trials_to_rule_out
from opfuzz._core.results import NOT_IN_SHARD, Result
from opfuzz._engine.messages import Problem
from opfuzz._engine.schedule.budget import Budget


def status_of(result: Result, ending: Problem | None, budget: Budget) -> tuple[str, str | None]:
    """With the reason for it. `ending` is what stopped the search early."""
    coverage = result.coverage
    if result.failures:
        return "failed", ending.message if ending and ending.status == "error" else None
    if ending:
        is_partial = ending.status == "skipped" and result.cases
        return "inconclusive" if is_partial else ending.status, ending.message
    if not result.cases and budget.distinct:
        return "skipped", NOT_IN_SHARD
    if not result.cases:
        return "inconclusive", "--time ran out before its first case."
    if result.known:
        return "known", None
    if not coverage.checks:
        return "inconclusive", "no check applied to any case."
    if coverage.mostly_unjudged:
        return "inconclusive", "most elements were left unjudged."
    if coverage.why_vacuous:
        return "inconclusive", coverage.why_vacuous
    if budget.rate and coverage.volume.draws < (needed := trials_to_rule_out(budget.rate)):
        return "inconclusive", f"its rate of {budget.rate:g} takes --draws {needed}."
    return "passed", None
