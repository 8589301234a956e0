"""Groups the failures that look like one fault, so that a report prints only one in full."""

from collections.abc import Sequence

from opfuzz._core import causes
from opfuzz._core.results import PASSES_IN, Failure, Result

Group = list[tuple[Result, Failure]]


def by_fault(results: Sequence[Result], has_inputs: bool) -> list[Group]:
    """The worst comes first, both among the groups and within each."""
    groups: list[Group] = []
    members = [(result, failure) for result in results for failure in result.failures]
    for result, failure in sorted(members, key=lambda member: _order(member[1])):
        # An unsaved failure gets a group of its own, as the printout is the only copy of its case.
        can_join = has_inputs or failure.case is not None
        candidates = [group for group in groups if can_join and group[0][0].target == result.target]
        matches = [group for group in candidates if _has_same_finding(group, failure)]
        matches += [group for group in candidates if _is_same_fault(group, result, failure)]
        if matches:
            matches[0].append((result, failure))
        else:
            groups.append([(result, failure)])
    return groups


def _order(failure: Failure) -> tuple[int, bool, bool]:
    """The best example is severe, has a cause, and shows in an output rather than a gradient."""
    return failure.finding.rank, not failure.cause, failure.finding.is_about_gradient


def _has_same_finding(group: Group, failure: Failure) -> bool:
    return any(
        other.finding.identity == failure.finding.identity and _causes_agree(failure, other)
        for _, other in group
    )


def _causes_agree(one: Failure, other: Failure) -> bool:
    return causes.shared(one.cause, other.cause) is not None


def _is_same_fault(group: Group, result: Result, failure: Failure) -> bool:
    """Whether the failure is the group's fault, showing differently in another dtype."""
    first_result, first = group[0]
    # Within one dtype, the search has already told failures apart, on better evidence.
    if first_result is result or any(r is result and _causes_agree(f, failure) for r, f in group):
        return False
    if not (first.finding.is_numerical and failure.finding.is_numerical):
        return False
    if (cause := causes.shared(first.cause, failure.cause)) is None:
        return _is_beyond_bound(failure, first) and not _passes_in(failure, first_result)
    if _passes_in(failure, first_result) and _passes_in(first, result):
        return False
    shared = {f.identity for f in first.findings} & {f.identity for f in failure.findings}
    return bool(cause or shared) or first.finding.outranks(failure.finding)


def _is_beyond_bound(failure: Failure, first: Failure) -> bool:
    """Whether `first` begins at some size, and `failure` is at least as large with no other cause.

    In a low-precision dtype, rounding can hide a fault until well past the size where it begins.
    """
    has_own_cause = bool(causes.unconditional(failure.cause))
    if not causes.is_bounded(first.cause) or has_own_cause or failure.remarks or failure.is_flaky:
        return False
    pairs = [(shape, failure.shapes.get(name, [])) for name, shape in first.shapes.items()]
    return all(len(a) == len(b) and all(m <= n for m, n in zip(a, b)) for a, b in pairs)


def _passes_in(failure: Failure, other: Result) -> bool:
    """Whether the failure's case is known to pass in the other result's dtype."""
    notes = (note for note in failure.finding.notes if note.startswith(PASSES_IN))
    return any(other.dtype in note.rstrip(".").split() for note in notes)
