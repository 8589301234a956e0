"""The part of a script that shows a sampler's fault."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from opfuzz._checks.sample.laws.indices import Indices
from opfuzz._checks.sample.laws.law import Law
from opfuzz._checks.sample.laws.variates import Variates
from opfuzz._core.case import Case
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.preview import at
from opfuzz._export import literals
from opfuzz._export.calls import Calls
from opfuzz._export.claim import Claim

# In standard deviations: what a script allows, and what the fault should come to in it.
_ALLOWED, _AIMED = 6, 14
_MOST_CALLS = 2_000_000
_SHARES = (1e-4, 1e-3, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999, 0.9999)
_CPU = repr("cpu")


@dataclass(frozen=True)
class Draws:
    calls: Calls
    case: Case
    finding: Finding
    law: Law
    # Those of the call that failed and of the next ones, along the first dim.
    drawn: Tensor | None
    # Which output holds them.
    position: int

    @classmethod
    def of(cls, claim: Claim) -> "Draws":
        """The claim's evidence is the law, the further draws and the op's outputs."""
        law, drawn, outputs = claim.evidence
        holds = (i for i, t in enumerate(outputs) if torch.is_tensor(t) and law.holds_draws(t))
        return cls(claim.calls, claim.case, claim.finding, law, drawn, next(holds, 0))

    def lines(self) -> Iterator[str]:
        kind = self.finding.kind
        if self.case.plant:
            raise OpfuzzError("no real seed is known for it, as its random value was planted.")
        yield from self._definition()
        if kind == Kind.SEED:
            yield from self._seed()
            return
        yield from self.calls.seeding(self.case)
        if kind in (Kind.DTYPE, Kind.SHAPE):
            yield from self._form()
        elif self.drawn is None:
            raise OpfuzzError("the op made no further draws.")
        elif kind == Kind.FREQUENCY:
            yield from self._frequency(self.drawn)
        elif kind == Kind.INDEPENDENCE:
            yield from self._independence(self.drawn)
        else:
            yield from self._impossible(self.drawn[:1])

    def _definition(self) -> Iterator[str]:
        calls, of = self.calls, self.law.options.get("of")
        changes = {
            n: f"{calls.name(n)}.clone()" for n, t in calls.spec.tensors.items() if t.mutated
        }
        seed = self.law.options.get("seed")
        if seed and self.finding.is_statistical and self.finding.kind != Kind.SEED:
            changes[seed] = "int(torch.randint(2**31, ()))"
        if written := [n for n, t in calls.spec.tensors.items() if t.mutated == "output"]:
            del changes[written[0]]
        yield f"\ndef again():\n    out = {calls.call(changes)}"
        if written:
            yield f"    out = {calls.name(written[0])} if out is None else out"
        draws = calls.source.of(of) if of else calls.output(self.position)
        yield f"    return torch.as_tensor({draws}).to('cpu', copy=True)\n\n"

    def _seed(self) -> Iterator[str]:
        yield "draws = []\nfor _ in range(2):"
        yield "    torch.manual_seed(0), random.seed(0)"
        yield "    draws.append(torch.stack([again() for _ in range(32)]))"
        yield "assert (draws[0] != draws[1]).double().mean() < 0.1, 'one seed, other draws'"

    def _form(self) -> Iterator[str]:
        yield "draws = [again() for _ in range(32)]"
        yield "assert len({(used.shape, used.dtype) for used in draws}) == 1, draws"
        if isinstance(self.law, Indices):
            batch = list(self.law.batch)
            yield "assert not draws[0].is_floating_point(), draws[0].dtype"
            yield f"assert list(draws[0].shape[:{len(batch)}]) == {batch}, draws[0].shape"

    def _impossible(self, drawn: Tensor) -> Iterator[str]:
        law, kind = self.law, self.finding.kind
        bad = next((bad for own, bad in law.impossible(drawn) if own == kind and bad.any()), None)
        if bad is None:
            raise OpfuzzError("its impossible draw did not come again.")
        if isinstance(law, Variates):
            index = tuple(bad[0].nonzero()[0].tolist())
            low, high = (literals.scalar(end[index].item()) for end in law.support_of(drawn[0]))
            yield f"draws = {at('again()', index)}.item()"
            is_whole = " and draws % 1 == 0" * law.is_discrete
            yield f"assert {low} <= draws <= {high}{is_whole}, draws"
            return
        assert isinstance(law, Indices)
        row, turn = bad[0].nonzero()[0].tolist()
        barred = law.barred[row]
        yield f"draws = again().reshape({len(law.barred)}, -1)[{row}].tolist()"
        yield f"assert 0 <= min(draws) and max(draws) < {len(barred)}, draws"
        if kind == Kind.REPEAT:
            yield f"assert draws[{turn}] not in draws[:{turn}], draws"
        elif kind != Kind.RANGE:
            yield f"used = {literals.tensor(~barred, _CPU)}"
            yield f"assert used[draws[{turn}]], f'index {{draws[{turn}]}} cannot be drawn'"

    def _frequency(self, drawn: Tensor) -> Iterator[str]:
        """Counts an event that came too often, against the most that its chance can be."""
        if isinstance(self.law, Indices):
            setup, count, each, seen = _likeliest_cells(self.law, drawn)
        else:
            assert isinstance(self.law, Variates)
            setup, count, each, seen = _likeliest_tail(self.law, drawn)
        if seen <= each or (calls := _AIMED**2 * seen / (seen - each) ** 2) > _MOST_CALLS:
            raise OpfuzzError("its bias is too slight for a short script to show.")
        calls = max(math.ceil(calls), 32)
        most = math.ceil(calls * each + _ALLOWED * math.sqrt(calls * each) + _ALLOWED)
        yield setup
        yield f"hits = sum(int({count}.sum()) for _ in range({calls}))"
        expected = f"{calls * each:.1f}"
        yield f"assert hits <= {most}, f'these came up {{hits}} times, expected about {expected}'"

    def _independence(self, drawn: Tensor) -> Iterator[str]:
        calls = min(len(drawn), 2**14) // 2 * 2
        yield f"draws = torch.stack([again() for _ in range({calls})]).double()"
        if (drawn[1:] == drawn[:-1]).all():
            yield "assert (draws[1:] != draws[:-1]).any(), 'every call gives the same draws'"
            return
        values = drawn[:calls].double()
        # Without replacement, a row's draws depend on each other by right.
        is_free = not isinstance(self.law, Indices) or self.law.are_free(drawn)
        axes = range(1, values.dim() if is_free else len(getattr(self.law, "batch", ())) + 1)
        signs = (values[::2] - values[1::2]).sign().nan_to_num(0.0)
        pairs = [(a, lag) for a in axes for lag in range(1, min(values.shape[a], 1025))]
        axis, lag = max(pairs, key=lambda pair: _agreement(signs, *pair), default=(0, 0))
        if not lag or _agreement(signs, axis, lag) < 2 * _ALLOWED:
            raise OpfuzzError("its draws depend on each other in a way that no short script tests.")
        yield "# Between two calls, independent draws move the same way as often as not."
        yield f"draws = (draws[::2] - draws[1::2]).sign().nan_to_num(0).movedim({axis}, -1)"
        yield f"products = draws[..., {lag}:] * draws[..., :-{lag}]"
        yield f"size = {_ALLOWED} * products.abs().sum().sqrt()"
        yield "assert products.sum().abs() <= size, 'the draws move together'"


def _agreement(signs: Tensor, axis: int, lag: int) -> float:
    moved = signs.movedim(axis, -1)
    products = moved[..., lag:] * moved[..., :-lag]
    return float(products.sum().abs() / products.abs().sum().sqrt().clamp(min=1))


def _likeliest_cells(law: Indices, drawn: Tensor) -> tuple[str, str, float, float]:
    """The event's setup and count as source, and its expected and its seen hits in one call."""
    rows, count = law.barred.shape
    fair = law.fair_draws(drawn.long().reshape(len(drawn), rows, -1))
    expected = torch.from_numpy(law.chances_of(torch.arange(rows))[1]) * fair.shape[2]
    early, late = (
        torch.zeros(rows, count).scatter_add(
            1, flat := h.transpose(0, 1).flatten(1), torch.ones(flat.shape)
        )
        / max(len(h), 1)
        for h in fair.tensor_split(2)
    )
    # Picked by one half of the draws and measured on the other, so that luck picks none.
    index = torch.arange(count).expand(rows, count)
    cuts = np.unique(np.linspace(0, count - 1, 65).round())
    events = [early > expected * factor for factor in (1, 1.1, 1.5, 3)]
    events += [event for cut in cuts for event in (index <= cut, index >= cut, index == cut)]
    best = max(
        events, key=lambda e: float((late - expected)[e].sum() / late[e].sum().add(1e-9).sqrt())
    )
    counted = f"again().reshape({rows}, -1)[:, :{fair.shape[2]}].long()"
    setup = f"used = {literals.tensor(best.contiguous(), _CPU)}"
    return setup, f"used.gather(1, {counted})", float(expected[best].sum()), float(late[best].sum())


def _likeliest_tail(law: Variates, drawn: Tensor) -> tuple[str, str, float, float]:
    values, options = drawn.double().numpy(), []
    # A law's own quantiles can all lie past the dtype's range, so those of the draws are tried too.
    marks = np.unique(np.quantile(values, _SHARES))
    for limit in [*map(law.quantile, _SHARES), *(marks[1:] + marks[:-1]) / 2]:
        for sign, past in (("<", values < limit), (">", values > limit)):
            each = float(
                np.broadcast_to(law.chance_past(limit, sign == "<"), values[0].shape).sum()
            )
            seen = float(past.sum()) / len(values)
            options.append(((seen - each) / math.sqrt(seen + 1e-9), sign, limit, each, seen))
    _, sign, limit, each, seen = max(options, key=lambda option: option[0])
    setup = f"used = {literals.tensor(torch.as_tensor(limit).contiguous(), _CPU)}"
    return setup, f"(again().double() {sign} used)", each, seen
