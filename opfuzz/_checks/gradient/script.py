"""The part of an exported script that shows a wrong or missing derivative."""

import math
from collections.abc import Iterator

from opfuzz._checks.common.evidence import Compared
from opfuzz._checks.gradient import Total
from opfuzz._core.findings import Kind
from opfuzz._execute.derivatives import directions
from opfuzz._export import literals
from opfuzz._export.claim import Claim

_HIGHER = ("second derivatives", "forward mode", "nested forward mode")


def assertion(claim: Claim) -> Iterator[str]:
    finding = claim.finding
    if claim.evidence or finding.subject in _HIGHER:
        yield from _numbers(claim)
    elif finding.subject == "out" and finding.kind in (Kind.MISSING, Kind.LOST):
        yield from claim.call(has_backward=False)
        yield "used = [o for o in tree_leaves(out) if getattr(o, 'requires_grad', False)]"
        yield "assert used, 'no output requires grad'"
        yield "torch.autograd.backward(used, [torch.ones_like(o) for o in used])"
    elif finding.kind == Kind.MISSING and finding.subject in claim.labels:
        yield from claim.call(has_backward=False)
        yield f"assert {claim.reach(finding.subject)}.requires_grad"
    else:
        yield from claim.call()


def _numbers(claim: Claim) -> Iterator[str]:
    evidence, subject = claim.evidence, claim.finding.subject
    label = evidence.label if isinstance(evidence, Compared) else subject
    label = next(iter(evidence.weights)) if isinstance(evidence, Total) else label
    if label.endswith(".tangent") or subject in _HIGHER[1:]:
        yield from _tangents(claim, label.endswith(".tangent" * 2) or subject == _HIGHER[2])
    elif label.endswith((".grad.grad", ".upstream.grad")) or subject == _HIGHER[0]:
        yield from _second(claim)
    elif "topk" in claim.calls.spec.checks and isinstance(evidence, Compared):
        yield from _gradient_of_picks(claim, label)
        return
    else:
        yield from claim.call()
    if isinstance(evidence, Compared):
        yield from claim.expect_worst(label, evidence.comparison)
    elif isinstance(evidence, Total):
        terms = (
            f"({claim.reach(name)}.cpu().conj() * {literals.tensor(weights, repr('cpu'))})"
            f".real.sum()"
            for name, weights in evidence.weights.items()
        )
        half = abs(evidence.got - evidence.right) / 2
        error = literals.rounded_up(half if math.isfinite(half) else 1e300)
        yield f"expect({' + '.join(terms)}, {literals.scalar(evidence.right)}, {error})"


def _gradient_of_picks(claim: Claim, label: str) -> Iterator[str]:
    """Among ties, the right gradient depends on the indices that the op returns."""
    calls, options = claim.calls, claim.calls.spec.checks["topk"]
    name = calls.name(label.removesuffix(".grad"))
    yield claim.copies()
    yield from claim.call()
    yield from claim.on_cpu(in_float64=True)
    yield f"picked, {name} = {calls.output(1)}.cpu().long(), {name}.requires_grad_()"
    sources = [calls.source.of(options["gather" if end else "of"]) for end in claim.case.upstream]
    terms = (
        f"(({source}).gather(-1, picked) * upstream[{index}].cpu()).sum()"
        for index, source in enumerate(sources)
    )
    yield f"(used,) = torch.autograd.grad({' + '.join(terms)}, {name})"
    assert isinstance(claim.evidence, Compared)
    error = literals.rounded_up(float(claim.evidence.comparison.error.nan_to_num(1, 1).max()) / 2)
    yield f"expect(({claim.reach(label)}.cpu() - used).abs().max(), 0, {error})"


def _along(claim: Claim) -> str:
    inputs = [claim.case.tensors[name].values for name in claim.calls.wanted(claim.case)]
    made = directions(
        [claim.judged.tensors[n].values for n in claim.calls.wanted(claim.case)], claim.case.seed
    )
    return f"along = [{', '.join(literals.tensor(d.to(t.dtype)) for d, t in zip(made, inputs))}]"


def _second(claim: Claim) -> Iterator[str]:
    roots = ", ".join(map(claim.calls.leaf, claim.calls.wanted(claim.case)))
    yield from claim.call(create_graph=True)
    yield _along(claim)
    yield "used = sum((g * a.conj()).real.sum() for g, a in zip(grads, along))"
    yield "used = used + 0 * upstream[0].real.sum()"
    yield f"second = torch.autograd.grad(used, [{roots}, *upstream], materialize_grads=True)"


def _tangents(claim: Claim, is_nested: bool) -> Iterator[str]:
    calls, names = claim.calls, claim.calls.wanted(claim.case)
    ends = ", ".join(map(calls.output, claim.case.upstream))
    yield _along(claim)
    yield f"primals = ({''.join(f'{calls.name(n)}.detach().clone(), ' for n in names)})"
    yield "\ndef again(*primals):"
    yield f"    out = {calls.call({n: f'primals[{i}]' for i, n in enumerate(names)})}"
    yield f"    return [{ends}]\n\n"
    if is_nested:
        inner = "lambda *primals: torch.func.jvp(again, primals, tuple(along))[1]"
        yield f"tangents = torch.func.jvp({inner}, primals, tuple(along))[1]"
        return
    yield "with forward_ad.dual_level():"
    yield "    used = again(*map(forward_ad.make_dual, primals, along))"
    yield "    tangents = [forward_ad.unpack_dual(end).tangent for end in used]"
