"""Says what a shrunk failure depends on, as far as further cases show it."""

from collections.abc import Iterator
from dataclasses import replace

from opfuzz._core.case import Case
from opfuzz._core.causes import listed
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._generate.recipe import layouts_of
from opfuzz._shrink import nearby
from opfuzz._shrink.dim_limit import dim_limit
from opfuzz._shrink.retest import FAILING, Retest, RetestResult
from opfuzz._shrink.shrinker import Shrinker


def diagnose(shrinker: Shrinker, retest: Retest) -> Iterator[str]:
    """The sentences are saved, and `causes.shared` compares them to group failures by cause."""
    case = shrinker.best
    if case.earlier:
        if retest(replace(case, earlier=())) is RetestResult.PASSES:
            yield "Passes without the earlier call, so the op keeps state."
        return
    yield from filter(None, (dim_limit(shrinker, retest, name) for name in shrinker.spec.dims))
    yield from _layout_hint(shrinker, retest)


def _layout_hint(shrinker: Shrinker, retest: Retest) -> Iterator[str]:
    spec, case = shrinker.spec, shrinker.best
    odd = [key for key, operand in case.operands.items() if operand.layout != "contiguous"]
    if not odd or retest(_laid_out(case, odd, "contiguous")) is not RetestResult.PASSES:
        return
    labels = dict.fromkeys(key if isinstance(key, str) else "the upstream gradient" for key in odd)
    names = listed(list(labels))
    offsets = allowed_layouts("contiguous")
    if all(case.operands[key].layout in offsets for key in odd):
        yield f"Passes with {names} at storage offset 0."
    elif any(retest(_laid_out(case, odd, offset)) in FAILING for offset in offsets[1:]):
        yield f"Passes with {names} contiguous and at storage offset 0."
    elif support := _widest_support(shrinker, retest):
        # A tensor's own key overrides the spec's.
        own = [n for n, tensor in spec.tensors.items() if n in odd and tensor.layout != spec.layout]
        where = f"in the spec and for {listed(own)}" if own else "in the spec"
        advice = f"If the op needs that, set 'layout: {support}' {where}."
        yield f"Passes with {names} contiguous. {advice}"
    else:
        yield f"Passes with {names} contiguous."


def _widest_support(shrinker: Shrinker, retest: Retest) -> str | None:
    """The value of `layout` that avoids this failure, and still allows the most layouts."""
    spec, cases = shrinker.spec, [shrinker.best]
    larger = nearby.enlarged(spec, shrinker.best, 2)
    if fresh := larger and nearby.ordinary_case(spec, shrinker.best, larger, 0):
        # The upstream gradients are resized to the larger outputs when the op runs.
        cases.append(replace(fresh, upstream=shrinker.best.upstream))

    def fails(case: Case, layout: str, support: str) -> bool:
        keys = [key for key in case.operands if layout in layouts_of(spec, key)]
        return retest(_laid_out(case, keys, layout, support)) in FAILING

    # A case that fails even when contiguous shows some other fault.
    cases = [case for case in cases if not fails(case, "contiguous", "any")]
    for support in ("last_contiguous", "contiguous"):
        if not any(fails(c, name, support) for name in allowed_layouts(support)[1:] for c in cases):
            return support
    return None


def _laid_out(case: Case, keys: list[str | int], layout: str, support: str = "any") -> Case:
    for key in keys:
        case = case.with_operand(key)(lay_out(case.operands[key].values, layout, support))
    return case
