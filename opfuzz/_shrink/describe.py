"""Says what kind of wrong a failure is, if other cases bear that out."""

from collections.abc import Iterator
from dataclasses import replace

from opfuzz._case import Case, torch_dtype
from opfuzz._dtypes import FLOATS
from opfuzz._generate.build import in_domain
from opfuzz._results import PASSES_IN
from opfuzz._shrink import nearby
from opfuzz._shrink.outcome import Outcome, Try
from opfuzz._shrink.shrinker import Shrinker

_SAMPLES = 3


def describe(shrinker: Shrinker, attempt: Try) -> Iterator[str]:
    yield from _patterns(shrinker)
    if passing := list(_passing_dtypes(shrinker, attempt)):
        yield f"{PASSES_IN} {' and '.join(passing)}."


def _patterns(shrinker: Shrinker) -> Iterator[str]:
    """Those of larger cases with ordinary values. One that other sizes lack names its own."""
    spec, case = shrinker.spec, shrinker.best

    def patterns_at(known: nearby.Sizes, seed: int) -> tuple[str, ...] | None:
        other = nearby.ordinary_case(spec, case, known, seed)
        failed = other and shrinker.run(other)
        return failed[1].patterns if failed else None

    if not (larger := nearby.enlarged(spec, case, 2)):
        return
    seen = list(patterns_at(larger, 0) or ())
    for seed in range(1, _SAMPLES):
        again = patterns_at(larger, seed) if seen else None
        seen = [pattern for pattern in seen if pattern in (again or ())]
    general = [pattern for pattern in seen if pattern in shrinker.finding.patterns]
    for known in (nearby.enlarged(spec, case, 3), *nearby.variations(spec, case, larger)):
        if general and known and (there := patterns_at(known, 0)) is not None:
            general = [pattern for pattern in general if pattern in there]
    for pattern in seen:
        if pattern in general:
            yield pattern
        elif sizes := ", ".join(nearby.spelt(spec, larger)):
            yield f"At {sizes}: {pattern[0].lower()}{pattern[1:]}"


def _passing_dtypes(shrinker: Shrinker, attempt: Try) -> Iterator[str]:
    spec, case = shrinker.spec, shrinker.best
    if case.dtype not in FLOATS or case.earlier or case.between:
        return
    for dtype in (dtype for dtype in spec.dtypes if dtype != case.dtype and dtype in FLOATS):
        other = _cast(shrinker, dtype)
        if other and in_domain(spec, other) and attempt(other) is Outcome.PASSES:
            yield dtype


def _cast(shrinker: Shrinker, dtype: str) -> Case | None:
    """None if the values do not survive, as passing would then show nothing."""
    case = replace(shrinker.best, dtype=dtype)
    if not shrinker.finding.may_need_backward:
        case = replace(case, upstream={})
    for key, operand in case.operands.items():
        tensor = shrinker.spec.tensors.get(str(key))
        if operand.values.is_floating_point() and not (tensor and tensor.dtype):
            values = operand.values.to(torch_dtype(dtype))
            if not values.double().allclose(operand.values.double(), 0, 0, equal_nan=True):
                return None
            case = case.with_operand(key)(replace(operand, values=values))
    return case
