"""Says what a shrunk failure depends on, as far as further cases show it."""

from collections.abc import Iterator
from dataclasses import replace

from opfuzz._core.case import Case
from opfuzz._core.causes import listed
from opfuzz._core.layouts import allowed_layouts, compacted, is_sparse
from opfuzz._generate.recipe import layouts_of
from opfuzz._shrink import nearby
from opfuzz._shrink.dim_limit import dim_limit
from opfuzz._shrink.retest import FAILING, Retest, RetestResult
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._shrink.structure import laid_out

# In elements. It keeps any alignment.
_GAP = 4096
_SEEDS = 4


def diagnose(shrinker: Shrinker, retest: Retest, with_sizes: bool = True) -> Iterator[str]:
    """The sentences are saved, and `causes.shared` compares them to group failures by cause."""
    case = shrinker.best
    if case.earlier:
        if retest(replace(case, earlier=())) is RetestResult.PASSES:
            yield "Passes without the earlier call, so the op keeps state."
        return
    if any(map(is_sparse, case.operands.values())) and (wrapped := _wrap_hint(case, retest)):
        # Whether an offset wraps depends on the strides, so a limit on a size would mislead.
        yield wrapped
        return
    dims = shrinker.spec.dims if with_sizes else ()
    yield from filter(None, (dim_limit(shrinker, retest, name) for name in dims))
    yield from _layout_hint(shrinker, retest)


def needs_its_values(shrinker: Shrinker, retest: Retest) -> bool:
    """Whether ordinary values do not fail alike, at the same sizes or at larger ones."""
    spec, case = shrinker.spec, shrinker.best
    sizes = [case.sizes_with(spec.sizing), *(nearby.enlarged(spec, case, n) for n in (2, 4))]
    ordinary = (
        nearby.ordinary_case(spec, case, known, seed)
        for seed in range(_SEEDS)
        for known in filter(None, sizes)
    )
    return RetestResult.FAILS_ALIKE not in map(retest, filter(None, ordinary))


def _wrap_hint(case: Case, retest: Retest) -> str | None:
    sparse = {key: operand for key, operand in case.operands.items() if is_sparse(operand)}
    for key, operand in sparse.items():
        # A gap stays, so that an op which only ignores the stride still fails.
        near = replace(compacted(operand, _GAP), layout="padded rows")
        case = case.with_operand(key)(near)
    if retest(case) is not RetestResult.PASSES:
        return None
    names = listed([key if isinstance(key, str) else "the upstream gradient" for key in sparse])
    return f"An offset into {names} wrapped past 2^31, as it passes with a small stride instead."


def _layout_hint(shrinker: Shrinker, retest: Retest) -> Iterator[str]:
    spec, case = shrinker.spec, shrinker.best
    plain = laid_out(spec, case, case.operands, "contiguous").operands
    odd = [key for key, operand in case.operands.items() if operand.layout != plain[key].layout]
    if not odd or retest(laid_out(spec, case, odd, "contiguous")) is not RetestResult.PASSES:
        return
    labels = dict.fromkeys(key if isinstance(key, str) else "the upstream gradient" for key in odd)
    names = listed(list(labels))
    offsets = allowed_layouts("contiguous")
    if all(case.operands[key].layout in offsets for key in odd):
        yield f"Passes with {names} at storage offset 0."
    elif any(retest(laid_out(spec, case, odd, offset)) in FAILING for offset in offsets[1:]):
        yield f"Passes with {names} contiguous and at storage offset 0."
    elif support := _widest_support(shrinker, retest):
        # A tensor's own key overrides the spec's.
        own = [n for n, tensor in spec.tensors.items() if n in odd and tensor.layout != spec.layout]
        where = f"in the spec and for {listed(own)}" if own else "in the spec"
        advice = f"If the op needs that, set 'layout: {support}' {where}."
        if spec.partial:
            advice = "If the op needs that, it should assert it. Or give compare --contiguous."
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
        return retest(laid_out(spec, case, keys, layout, support)) in FAILING

    # A case that fails even when contiguous shows some other fault.
    cases = [case for case in cases if not fails(case, "contiguous", "any")]
    for support in ("last_contiguous", "contiguous"):
        if not any(fails(c, name, support) for name in allowed_layouts(support)[1:] for c in cases):
            return support
    return None
