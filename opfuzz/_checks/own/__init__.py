"""The spec's own checks, which may call the op again. Each finding has its check's name."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from opfuzz._checks.common.base import Check
from opfuzz._checks.invariant import before_predicate
from opfuzz._spec.expression import parameters_among

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim
    from opfuzz._spec.model import Spec


class OwnCheck(Check):
    name, keys = "own checks", None

    @classmethod
    def is_on(cls, spec: Spec) -> bool:
        return bool(spec.own_checks)

    def run(self, trial: Trial) -> None:
        from opfuzz._checks.own import run

        run.check(trial, self.runner)

    def assertion(self, claim: Claim) -> Iterator[str]:
        calls, check = claim.calls, self.spec.own_checks[claim.finding.check]
        yield from before_predicate(claim)
        names = [*calls.spec.inputs, *calls.spec.dims]
        given = ", ".join(f"{name!a}: {calls.name(name)}" for name in names)
        yield "\ndef again(*used, **changes):"
        yield f"    changes = {{{given}}} | dict(zip({list(calls.spec.inputs)!a}, used)) | changes"
        yield "    changes = tree_map_only(torch.Tensor, lambda t: t.clone().to(device), changes)"
        yield f"    return on_cpu({calls.call({name: f'changes[{name!a}]' for name in names})})\n\n"
        source, special = calls.source.of(check), {"op": "again", "out": "out", "close": "close"}
        if check.arguments is None:
            yield f"verdict = (lambda op: {source})(again)"
        else:
            wanted = parameters_among(check.target({}), check.scope)
            pairs = (f"{n}={calls.name(n) if n in names else special[n]}" for n in wanted)
            yield f"verdict = ({source})({', '.join(pairs)})"
        yield "assert not isinstance(verdict, str), verdict"
        yield "assert verdict is None or torch.as_tensor(verdict).all(), out"
