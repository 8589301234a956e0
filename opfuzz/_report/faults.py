"""Tells which failures, over all dtypes, are one fault."""

from collections.abc import Sequence

from opfuzz._results import Failure, Result

Group = list[tuple[Result, Failure]]


def by_fault(results: Sequence[Result], has_inputs: bool) -> list[Group]:
    """The worst comes first, both of the groups and in each."""
    groups: list[Group] = []
    found = [(result, failure) for result in results for failure in result.failures]
    for result, failure in sorted(found, key=lambda pair: pair[1].finding.rank):
        # One that is not saved is printed in full, as nothing else is left of it.
        own = [
            g for g in groups if g[0][0].target == result.target and (failure.case or has_inputs)
        ]
        alike = [group for group in own if any(_is_same(failure, other) for _, other in group)]
        alike += [group for group in own if _is_akin(result, failure, group)]
        if alike:
            alike[0].append((result, failure))
        else:
            groups.append([(result, failure)])
    # Values are the simplest way to show a fault that spoils gradients too.
    return [
        sorted(g, key=lambda p: (p[1].finding.rank, p[1].finding.check == "gradient"))
        for g in groups
    ]


def _is_same(one: Failure, other: Failure) -> bool:
    return (one.finding.identity, one.cause) == (other.finding.identity, other.cause)


def _is_akin(result: Result, failure: Failure, group: Group) -> bool:
    """Whether it is the group's fault, met through another check or with another severity."""
    first = group[0][1]
    # Within a dtype, the search has told them apart on better evidence.
    if any(other is result for other, _ in group):
        return False
    if not (first.finding.is_numerical and failure.finding.is_numerical):
        return False
    if first.cause != failure.cause:
        return False
    shared = {f.identity for f in first.findings} & {f.identity for f in failure.findings}
    return bool(first.cause or shared) or first.finding.outranks(failure.finding)
