"""The part of a script that fails while the fault is there."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from opfuzz._case import Case
from opfuzz._checks.evidence import Closeness, Compared, Element, Form, Total
from opfuzz._checks.trial import at
from opfuzz._errors import OpfuzzError
from opfuzz._execute.custom_ops import CustomCall
from opfuzz._execute.derivatives import directions
from opfuzz._export import literals
from opfuzz._export.calls import Calls
from opfuzz._finding import LOST, Finding
from opfuzz._oracle.comparison import Comparison
from opfuzz._spec.expression import Expression, parameters_among

_MOST_ELEMENTS = 6
# A fixed op may round otherwise than the reference's probes did.
_MARGIN = 8
_HIGHER = ("second derivatives", "forward mode", "nested forward mode")


@dataclass(frozen=True)
class Claims:
    calls: Calls
    case: Case
    finding: Finding
    evidence: object
    # The outputs' own labels, by position.
    labels: tuple[str, ...]
    # In the dtype under test, where `case` has been widened.
    judged: Case

    def lines(self) -> Iterator[str]:
        check, spec = self.finding.check, self.calls.spec
        if isinstance(self.evidence, Compared | Total) or self.finding.subject in _HIGHER:
            return self._numbers()
        if isinstance(self.evidence, Form) or self.finding.kind in ("device", "structure"):
            return self._form()
        if check == "invariant" or check in spec.own_checks:
            return self._rule()
        return {
            "memory": self._memory,
            "searchsorted": self._searchsorted,
            "topk": self._topk,
            "contract": self._contract,
            "determinism": self._determinism,
            "opcheck": self._opcheck,
        }.get(check, self._call)()

    def _call(self, has_backward: bool | None = None, create_graph: bool = False) -> Iterator[str]:
        """For a crash or an exception, this is all."""
        calls, case = self.calls, self.case
        yield from calls.forward(case)
        if self.finding.kind == "overwritten":
            yield f"kept = bits({self._reach(self.finding.subject)})"
        for other in case.between:
            yield from calls.other(other, has_backward=False)
        if self.finding.identity in (("gradient", "out", "missing"), LOST):
            yield "used = [o for o in tree_leaves(out) if getattr(o, 'requires_grad', False)]"
            yield "assert used, 'no output requires grad'"
            yield "torch.autograd.backward(used, [torch.ones_like(o) for o in used])"
        elif self.finding.kind == "missing" and self.finding.subject in self.labels:
            yield f"assert {self._reach(self.finding.subject)}.requires_grad"
        elif case.upstream and calls.wanted(case) and has_backward is not False:
            yield from calls.backward(case, create_graph)

    def _reach(self, label: str) -> str:
        """The source of a result, from its label in a finding."""
        names, ends = self.calls.wanted(self.case), list(self.case.upstream)
        if label in self.labels:
            return self.calls.output(self.labels.index(label))
        reached = {f"{name}.grad": f"grads[{index}]" for index, name in enumerate(names)}
        reached |= {f"{name}.grad.grad": f"second[{index}]" for index, name in enumerate(names)}
        for index, end in enumerate(self.labels[end] for end in ends):
            reached[f"{end}.upstream.grad"] = f"second[{len(names) + index}]"
            reached[f"{end}.tangent"] = reached[f"{end}.tangent.tangent"] = f"tangents[{index}]"
        return reached[label]

    def _numbers(self) -> Iterator[str]:
        evidence, subject = self.evidence, self.finding.subject
        label = evidence.label if isinstance(evidence, Compared) else subject
        label = next(iter(evidence.weights)) if isinstance(evidence, Total) else label
        if label.endswith(".tangent") or subject in _HIGHER[1:]:
            yield from self._tangents(label.endswith(".tangent" * 2) or subject == _HIGHER[2])
        elif label.endswith((".grad.grad", ".upstream.grad")) or subject == _HIGHER[0]:
            yield from self._second()
        elif "topk" in self.calls.spec.checks and isinstance(evidence, Compared):
            yield from self._gradient_of_picks(label)
            return
        else:
            yield from self._call(has_backward=label not in self.labels)
        if isinstance(evidence, Compared):
            for index, right, error in _worst(evidence.comparison):
                yield f"expect({at(self._reach(label), index)}, {right}, {error})"
        elif isinstance(evidence, Total):
            terms = (
                f"({self._reach(name)}.cpu().conj() * {literals.tensor(weights, repr('cpu'))})"
                f".real.sum()"
                for name, weights in evidence.weights.items()
            )
            half = abs(evidence.got - evidence.right) / 2
            error = literals.rounded_up(half if math.isfinite(half) else 1e300)
            yield f"expect({' + '.join(terms)}, {literals.scalar(evidence.right)}, {error})"

    def _gradient_of_picks(self, label: str) -> Iterator[str]:
        """Among ties, the right gradient depends on the indices that the op returns."""
        calls, options = self.calls, self.calls.spec.checks["topk"]
        name = calls.name(label.removesuffix(".grad"))
        yield self._copies()
        yield from self._call()
        yield from self._on_cpu(is_wide=True)
        yield f"picked, {name} = {calls.output(1)}.cpu().long(), {name}.requires_grad_()"
        sources = [
            calls.source.of(options["gather" if end else "of"]) for end in self.case.upstream
        ]
        terms = (
            f"(({source}).gather(-1, picked) * upstream[{index}].cpu()).sum()"
            for index, source in enumerate(sources)
        )
        yield f"(used,) = torch.autograd.grad({' + '.join(terms)}, {name})"
        assert isinstance(self.evidence, Compared)
        error = literals.rounded_up(
            float(self.evidence.comparison.error.nan_to_num(1, 1).max()) / 2
        )
        yield f"expect(({self._reach(label)}.cpu() - used).abs().max(), 0, {error})"

    def _along(self) -> str:
        inputs = [self.case.tensors[name].values for name in self.calls.wanted(self.case)]
        made = directions(
            [self.judged.tensors[n].values for n in self.calls.wanted(self.case)], self.case.seed
        )
        return (
            f"along = [{', '.join(literals.tensor(d.to(t.dtype)) for d, t in zip(made, inputs))}]"
        )

    def _second(self) -> Iterator[str]:
        roots = ", ".join(map(self.calls.leaf, self.calls.wanted(self.case)))
        yield from self._call(create_graph=True)
        yield self._along()
        yield "used = sum((g * a.conj()).real.sum() for g, a in zip(grads, along))"
        yield "used = used + 0 * upstream[0].real.sum()"
        yield f"second = torch.autograd.grad(used, [{roots}, *upstream], materialize_grads=True)"

    def _tangents(self, is_nested: bool) -> Iterator[str]:
        calls, names = self.calls, self.calls.wanted(self.case)
        ends = ", ".join(map(calls.output, self.case.upstream))
        yield self._along()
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

    def _form(self) -> Iterator[str]:
        kind, subject = self.finding.kind, self.finding.subject
        right = self.evidence.right if isinstance(self.evidence, Form) else None
        yield from self._call(has_backward=False)
        own = self._reach(subject) if subject in self.labels else "out"
        if kind == "structure" and right is not None:
            own = "len([o for o in tree_leaves(out) if o is not None])"
        elif kind == "structure":
            own, right = f"torch.is_tensor({own})", True
        elif kind == "device":
            own, right = f"{own}.device.type", repr(self.calls.device.type)
        else:
            own = f"list({own}.shape)" if kind == "shape" else f"{own}.dtype"
        yield f"assert {own} == {right}, {own}"

    def _on_cpu(self, is_wide: bool = False) -> Iterator[str]:
        """Binds the inputs anew, as the op got them."""
        for name, operand in self.case.tensors.items():
            is_float = operand.values.is_floating_point()
            made = f"before[{name!a}]{'.double()' * (is_wide and is_float)}"
            yield f"{self.calls.name(name)} = {made}"

    def _copies(self) -> str:
        pairs = (f"{name!a}: {self.calls.name(name)}" for name in self.case.tensors)
        return f"before = on_cpu({{{', '.join(pairs)}}})"

    def _rule(self) -> Iterator[str]:
        calls, finding, spec = self.calls, self.finding, self.calls.spec
        yield self._copies()
        yield from self._call(has_backward=False)
        yield "out = on_cpu(out)"
        yield from self._on_cpu()
        if isinstance(self.evidence, Closeness):
            errors = map(literals.rounded_up, (self.evidence.absolute, self.evidence.relative))
            yield f"ABSOLUTE, RELATIVE = {', '.join(errors)}"
        if finding.check == "invariant":
            rule = next(rule for rule in spec.invariants if rule.text == finding.subject)
            yield f"assert torch.as_tensor({calls.source.of(rule)}).all(), out"
            return
        yield from self._own_check(spec.own_checks[finding.check])

    def _own_check(self, rule: Expression) -> Iterator[str]:
        calls = self.calls
        names = [*calls.spec.inputs, *calls.spec.dims]
        given = ", ".join(f"{name!a}: {calls.name(name)}" for name in names)
        yield "\ndef again(*used, **changes):"
        yield f"    changes = {{{given}}} | dict(zip({list(calls.spec.inputs)!a}, used)) | changes"
        yield "    changes = tree_map_only(torch.Tensor, lambda t: t.clone().to(device), changes)"
        yield f"    return on_cpu({calls.call({name: f'changes[{name!a}]' for name in names})})\n\n"
        source, special = calls.source.of(rule), {"op": "again", "out": "out", "close": "close"}
        if rule.arguments is None:
            yield f"verdict = (lambda op: {source})(again)"
        else:
            wanted = parameters_among(rule.target({}), rule.scope)
            pairs = (f"{n}={calls.name(n) if n in names else special[n]}" for n in wanted)
            yield f"verdict = ({source})({', '.join(pairs)})"
        yield "assert not isinstance(verdict, str), verdict"
        yield "assert verdict is None or torch.as_tensor(verdict).all(), out"

    def _memory(self) -> Iterator[str]:
        calls, subject = self.calls, self.finding.subject
        prefix = "upstream gradient of "
        if self.finding.kind == "overwritten":
            yield from self._call(has_backward=False)
            yield f"assert bits({self._reach(subject)}) == kept, 'a later call changed the result'"
        elif subject.startswith(prefix):
            index = list(self.case.upstream).index(self.labels.index(subject.removeprefix(prefix)))
            *start, last = self._call()
            yield from start
            yield from self._unchanged(f"upstream[{index}]", [last])
        elif subject in self.case.tensors:
            yield from self._unchanged(calls.name(subject), list(self._call()))
        else:
            yield from self._call()
            yield "for storage, size in tails:"
            yield "    if storage.nbytes() == size + 4096:"
            yield "        assert set(storage[size:].tolist()) == {POISON}, 'a store past the end'"

    def _unchanged(self, tensor: str, calling: list[str]) -> Iterator[str]:
        is_inside = self.finding.kind == "changed"
        yield f"before, kept = {tensor}.memory.clone(), {tensor}.detach().clone()"
        yield from calling
        if is_inside:
            yield f"assert bits({tensor}) == bits(kept), 'the op changed it'"
            return
        if (own := self.calls.spec.tensors.get(self.finding.subject)) and own.mutated:
            yield f"{tensor}.detach().copy_(kept)"
        yield f"assert torch.equal({tensor}.memory, before), 'the op wrote outside it'"

    def _searchsorted(self) -> Iterator[str]:
        yield from self._call(has_backward=False)
        if isinstance(self.evidence, Element):
            yield f"expect({at(self.calls.output(0), self.evidence.index)}, {self.evidence.right})"
        else:
            yield f"assert {self.calls.output(0)}.dtype in (torch.int32, torch.int64)"

    def _topk(self) -> Iterator[str]:
        calls, options, evidence = self.calls, self.calls.spec.checks["topk"], self.evidence
        yield self._copies()
        yield from self._call(has_backward=False)
        yield from self._on_cpu(is_wide=True)
        of = options["gather" if isinstance(evidence, Element) and evidence.position else "of"]
        yield f"picked, used = {calls.output(1)}.cpu().long(), {calls.source.of(of)}"
        yield "assert ((picked >= 0) & (picked < used.shape[-1])).all(), picked"
        yield "assert picked.sort().values.diff().all(), picked"
        if not isinstance(evidence, Element):
            return
        inputs, error = self.case.sizes, literals.rounded_up(evidence.error)
        yield "picked = used.gather(-1, picked)"
        if self.finding.kind == "values":
            got = at(calls.output(evidence.position), evidence.index)
            yield f"expect({got}, {at('picked', evidence.index)}.item(), {error})"
            return
        largest, ordered = (k not in options or options[k](inputs) for k in ("largest", "sorted"))
        if not ordered:
            yield f"picked = picked.sort(descending={bool(largest)}).values"
        yield f"expect({at('picked', evidence.index)}, {literals.scalar(evidence.right)}, {error})"

    def _contract(self) -> Iterator[str]:
        calls = self.calls
        entry = next(e for e in calls.spec.rejects if e.subject == self.finding.subject)
        names = ", ".join(map(calls.name, entry.changes))
        yield f"{names} = {', '.join(map(calls.source.of, entry.changes.values()))}"
        yield f"try:\n    {calls.call()}"
        if calls.device.type == "cuda":
            yield "    torch.cuda.synchronize()"
        yield "except Exception:\n    pass\nelse:\n    raise AssertionError('the op must raise')"

    def _determinism(self) -> Iterator[str]:
        lines = [*self.calls.inputs(self.case), *self._call()]
        lines.append(f"kept.append(bits({self._reach(self.finding.subject)}))")
        yield "kept = []\nfor _ in range(30):\n    " + "\n".join(lines).replace("\n", "\n    ")
        yield "assert all(used == kept[0] for used in kept), 'the same call gave other bits'"

    def _opcheck(self) -> Iterator[str]:
        call = self.evidence
        if not isinstance(call, CustomCall):
            raise OpfuzzError("the operator's arguments were not kept.")
        args, kwargs = (tree_map(_Verbatim.of, part) for part in (call.args, call.kwargs))
        options = f"test_utils={self.finding.kind!a}, raise_exception=False"
        yield f"used = torch.ops.{call.operator}, {args}, {kwargs}"
        yield f"verdict = torch.library.opcheck(*used, {options})"
        yield "assert list(verdict.values()) == ['SUCCESS'], verdict"


@dataclass(frozen=True)
class _Verbatim:
    source: str

    @classmethod
    def of(cls, value: Any) -> "_Verbatim":
        if not isinstance(value, Tensor):
            return cls(str(value) if isinstance(value, torch.dtype) else literals.scalar(value))
        made = literals.tensor(value.detach().cpu().contiguous())
        if not value.is_contiguous():
            made = f"strided({made}, {list(value.stride())}, 0)"
        return cls(made + ".requires_grad_()" * value.requires_grad)

    def __repr__(self) -> str:
        return self.source


def _worst(comparison: Comparison) -> Iterator[tuple[tuple[int, ...], str, str]]:
    """The index, the right value and the error to allow, of the elements that are most wrong."""
    excess = comparison.excess.nan_to_num(1e300, 1e300).clamp(min=1) * comparison.wrong
    count = min(int(comparison.wrong.sum()), _MOST_ELEMENTS)
    for place in excess.flatten().sort(descending=True, stable=True).indices[:count].sort().values:
        index = tuple(int(i) for i in torch.unravel_index(place, excess.shape))
        right, allowed = comparison.truth[index].item(), float(comparison.allowed[index])
        error = min(math.sqrt(allowed) * math.sqrt(comparison.error[index]), _MARGIN * allowed)
        error = 0.0 if comparison.is_exact else max(error / 1.1, allowed)
        if comparison.span:
            low, high = (float(end[index]) for end in comparison.span)
            right, error = (low + high) / 2, error + (high - low) / 2 / 1.05
        largest = math.inf if comparison.is_exact else torch.finfo(comparison.dtype).max
        if isinstance(right, float) and abs(right) > largest:
            right = math.copysign(math.inf, right)
        yield index, literals.scalar(right), literals.rounded_up(error)
