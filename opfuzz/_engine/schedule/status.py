"""The status of one spec in one dtype."""

from opfuzz._core.coverage import NO_MEMORY, Fit, trials_to_rule_out
from opfuzz._core.results import NOT_IN_SHARD, Result
from opfuzz._engine.messages import Problem
from opfuzz._engine.schedule.budget import Budget

_MOST_UNFIT = 0.95


def status_of(
    result: Result, stop_reason: Problem | None, budget: Budget
) -> tuple[str, str | None]:
    """The status and the reason for it. `stop_reason` is None if the search was complete."""
    coverage = result.coverage
    if result.failures:
        return (
            "failed",
            stop_reason.message if stop_reason and stop_reason.status == "error" else None,
        )
    if stop_reason:
        is_partial = stop_reason.status == "skipped" and result.cases
        return "inconclusive" if is_partial else stop_reason.status, stop_reason.message
    if not result.cases and budget.distinct:
        return "skipped", NOT_IN_SHARD
    if not result.cases:
        return "inconclusive", "--time ran out before its first case."
    if result.known:
        return "known", None
    refused, dropped = coverage.fit[Fit.REFUSED_SIZES], coverage.fit[Fit.DROPPED]
    if refused + dropped > _MOST_UNFIT * result.cases:
        why = "the op refused" if refused > dropped else "the reference or an assumption rejected"
        return "inconclusive", f"{why} nearly every case."
    if not coverage.checks:
        return "inconclusive", "no check applied to any case."
    if 2 * coverage.triton["cases_given_up"] >= result.cases:
        return "inconclusive", "at least half of the cases were too large for Triton's interpreter."
    if 2 * coverage.excused[NO_MEMORY] > coverage.elements:
        return "inconclusive", "most of its elements are in cases that need a higher --memory."
    if 2 * coverage.large["doubtful"] >= result.cases or coverage.large["gross"]:
        return "inconclusive", "it has errors that only a higher --memory can tell from rounding."
    if coverage.mostly_unjudged:
        return "inconclusive", "most elements were left unjudged."
    if coverage.why_vacuous:
        return "inconclusive", coverage.why_vacuous
    if budget.rate and coverage.draw_counts.draws < (needed := trials_to_rule_out(budget.rate)):
        return "inconclusive", f"ruling out its rate of {budget.rate:g} takes --draws {needed}."
    return "passed", None
