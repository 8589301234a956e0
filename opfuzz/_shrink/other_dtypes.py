"""Says in which other dtypes a failing case passes."""

from collections.abc import Iterator
from dataclasses import replace

from opfuzz._core.case import Case, torch_dtype
from opfuzz._core.formats import FLOATS
from opfuzz._core.results import PASSES_IN
from opfuzz._generate.build import in_domain
from opfuzz._shrink.retest import Retest, RetestResult
from opfuzz._shrink.shrinker import Shrinker


def in_other_dtypes(shrinker: Shrinker, retest: Retest) -> Iterator[str]:
    spec, case = shrinker.spec, shrinker.best
    if case.dtype not in FLOATS or case.earlier or case.between:
        return
    passing = []
    for dtype in spec.dtypes:
        other = _cast(shrinker, dtype) if dtype != case.dtype and dtype in FLOATS else None
        if other and in_domain(spec, other) and retest(other) is RetestResult.PASSES:
            passing.append(dtype)
    if passing:
        yield f"{PASSES_IN} {' and '.join(passing)}."


def _cast(shrinker: Shrinker, dtype: str) -> Case | None:
    """None if the cast changes a value, since it would then be a different case."""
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
