"""Says what a shrunk failure depends on, as far as further cases show it."""

from collections.abc import Iterator
from dataclasses import replace

from opfuzz._core.case import Case
from opfuzz._core.causes import listed
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._shrink import nearby
from opfuzz._shrink.bounds import bound
from opfuzz._shrink.outcome import FAILING, Outcome, Try
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._spec.model import Spec


def diagnose(shrinker: Shrinker, attempt: Try) -> Iterator[str]:
    """Sentences that `causes.shared` finds in both of two failures with the same cause."""
    case = shrinker.best
    if case.earlier:
        if attempt(replace(case, earlier=())) is Outcome.PASSES:
            yield "Passes without the earlier call, so the op keeps state."
        return
    yield from filter(None, (bound(shrinker, attempt, name) for name in shrinker.spec.dims))
    yield from _layout(shrinker, attempt)


def _layout(shrinker: Shrinker, attempt: Try) -> Iterator[str]:
    spec, case = shrinker.spec, shrinker.best
    odd = [key for key, operand in case.operands.items() if operand.layout != "contiguous"]
    if not odd or attempt(_laid_out(case, odd, "contiguous")) is not Outcome.PASSES:
        return
    each = dict.fromkeys(key if isinstance(key, str) else "the upstream gradient" for key in odd)
    names = listed(list(each))
    dense = allowed_layouts("contiguous")
    if all(case.operands[key].layout in dense for key in odd):
        yield f"Passes with {names} at storage offset 0."
    elif any(attempt(_laid_out(case, odd, offset)) in FAILING for offset in dense[1:]):
        yield f"Passes with {names} contiguous and at storage offset 0."
    elif support := _widest_support(shrinker, attempt):
        # A tensor's own key overrides the spec's.
        own = [n for n, tensor in spec.tensors.items() if n in odd and tensor.layout != spec.layout]
        where = f"in the spec and for {listed(own)}" if own else "in the spec"
        advice = f"If the op needs that, set 'layout: {support}' {where}."
        yield f"Passes with {names} contiguous. {advice}"
    else:
        yield f"Passes with {names} contiguous."


def _widest_support(shrinker: Shrinker, attempt: Try) -> str | None:
    """The value of `layout` that ends this failure, and leaves the most to be tested."""
    spec, cases = shrinker.spec, [shrinker.best]
    larger = nearby.enlarged(spec, shrinker.best, 2)
    if fresh := larger and nearby.ordinary_case(spec, shrinker.best, larger, 0):
        # These are fitted to its outputs when the op has run.
        cases.append(replace(fresh, upstream=shrinker.best.upstream))

    def fails(case: Case, layout: str, support: str) -> bool:
        keys = [key for key in case.operands if layout in _layouts_of(spec, key)]
        return attempt(_laid_out(case, keys, layout, support)) in FAILING

    # What fails in the plainest layout is another fault.
    cases = [case for case in cases if not fails(case, "contiguous", "any")]
    for support in ("last_contiguous", "contiguous"):
        if not any(fails(c, name, support) for name in allowed_layouts(support)[1:] for c in cases):
            return support
    return None


def _layouts_of(spec: Spec, key: str | int) -> list[str]:
    if isinstance(key, int):
        return allowed_layouts(spec.layout, "upstream" in spec.checks.get("memory", {}))
    tensor = spec.tensors.get(key)
    return allowed_layouts(tensor.layout, bool(tensor.mutated)) if tensor else []


def _laid_out(case: Case, keys: list[str | int], layout: str, support: str = "any") -> Case:
    for key in keys:
        case = case.with_operand(key)(lay_out(case.operands[key].values, layout, support))
    return case
