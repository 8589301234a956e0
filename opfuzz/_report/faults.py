"""Tells which failures, over all dtypes, are one fault."""

from collections.abc import Sequence

from opfuzz._core import causes
from opfuzz._core.results import PASSES_IN, Failure, Result

Member = tuple[Result, Failure]


def by_fault(results: Sequence[Result], has_inputs: bool) -> list[list[Member]]:
    """The worst comes first, both of the groups and in each."""
    groups: list[list[Member]] = []
    members = [(result, failure) for result in results for failure in result.failures]
    for result, failure in sorted(members, key=lambda member: _order(member[1])):
        # One that is not saved is printed in full, as nothing else is left of it.
        is_kept = has_inputs or failure.case is not None
        own = [group for group in groups if is_kept and group[0][0].target == result.target]
        alike = [group for group in own if any(_is_same(failure, other) for _, other in group)]
        alike += [group for group in own if _is_akin(result, failure, group)]
        if alike:
            alike[0].append((result, failure))
        else:
            groups.append([(result, failure)])
    return groups


def _order(failure: Failure) -> tuple[int, bool, bool]:
    """The one that is printed in full should have a cause, and show in the values."""
    return failure.finding.rank, not failure.cause, failure.finding.is_about_gradient


def _is_same(one: Failure, other: Failure) -> bool:
    return one.finding.identity == other.finding.identity and _agree(one, other)


def _agree(one: Failure, other: Failure) -> bool:
    return causes.shared(one.cause, other.cause) is not None


def _is_akin(result: Result, failure: Failure, group: Sequence[Member]) -> bool:
    """Whether it is the group's fault, as another dtype meets it."""
    home, first = group[0]
    # Within a dtype, the search has told such failures apart on better evidence.
    if home is result or any(r is result and _agree(f, failure) for r, f in group):
        return False
    if not (first.finding.is_numerical and failure.finding.is_numerical):
        return False
    if (cause := causes.shared(first.cause, failure.cause)) is None:
        return _lies_past(failure, first) and not _passes_in(failure, home)
    if _passes_in(failure, home) and _passes_in(first, result):
        return False
    shared = {f.identity for f in first.findings} & {f.identity for f in failure.findings}
    return bool(cause or shared) or first.finding.outranks(failure.finding)


def _lies_past(failure: Failure, first: Failure) -> bool:
    """A coarse dtype may show a fault only some way past the size at which it begins."""
    has_own_cause = bool(causes.firm(failure.cause))
    if not causes.is_bounded(first.cause) or has_own_cause or failure.remarks or failure.is_flaky:
        return False
    pairs = [(shape, failure.shapes.get(name, [])) for name, shape in first.shapes.items()]
    return all(len(a) == len(b) and all(m <= n for m, n in zip(a, b)) for a, b in pairs)


def _passes_in(failure: Failure, other: Result) -> bool:
    notes = (note for note in failure.finding.notes if note.startswith(PASSES_IN))
    return any(other.dtype in note.rstrip(".").split() for note in notes)
