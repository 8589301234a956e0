"""Tries mutants of the op on one case, in the sandbox."""

import functools
from collections.abc import Sequence

from torch import Tensor

from opfuzz._audit.mutants import mutants_of
from opfuzz._core.case import Case
from opfuzz._core.findings import Finding, failing_and_allowed
from opfuzz._execute.outcome import Outcome
from opfuzz._judge.judge import Judge


def try_mutants(judge: Judge, case: Case, names: Sequence[str]) -> dict[str, Finding | None] | None:
    """Maps each mutant that changes the result to the finding that caught it, or to None.

    Returns None for a case that is of no use: the op itself raises, fails or is not repeatable.
    """
    original = judge.call(case)
    if original.error or not _is_same(original, judge.call(case)) or judge(case, "quick").findings:
        return None
    mutants, found = mutants_of(judge.spec), dict[str, Finding | None]()
    for name in names:
        with judge.wrapping(lambda op: functools.partial(mutants[name], op)):  # noqa: B023
            outcome = judge.call(case)
            # A mutant that merely raises would be caught by any spec.
            if not outcome.error and not _is_same(original, outcome):
                findings, _ = failing_and_allowed(judge(case).findings, judge.spec.allow)
                found[name] = next((f for f in findings if not f.is_exception), None)
    return found


def _is_same(one: Outcome, other: Outcome) -> bool:
    first, second = ([*o.outputs.values(), *(o.gradients or {}).values()] for o in (one, other))
    is_alike = len(first) == len(second) and one.changed_elements == other.changed_elements
    return is_alike and all(map(_is_equal, first, second))


def _is_equal(one: object, other: object) -> bool:
    if not (isinstance(one, Tensor) and isinstance(other, Tensor)):
        return type(one) is type(other)
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    # Not bit for bit: no check tells 0.0 from -0.0, or one NaN from another.
    same = (one == other) | (one.isnan() & other.isnan())
    return bool(same.all())
