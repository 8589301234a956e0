"""The part of a script that shows a sampler's fault."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from opfuzz._checks.sample.distributions.base import Distribution
from opfuzz._checks.sample.distributions.categorical import Categorical
from opfuzz._checks.sample.distributions.variates import Variates
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.findings import Kind
from opfuzz._core.preview import at
from opfuzz._export import literals
from opfuzz._export.claim import Claim

# In standard deviations: the script's threshold, and how far out the fault is expected to land.
_THRESHOLD, _TARGET = 6, 14
_MAX_CALLS = 2_000_000
_QUANTILES = (1e-4, 1e-3, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999, 0.9999)
_CPU = repr("cpu")


class SampleScript:
    def __init__(self, claim: Claim) -> None:
        self.calls, self.case, self.finding = claim.calls, claim.case, claim.finding
        self.distribution: Distribution = claim.evidence[0]
        # The draws of the failing call and of later ones, stacked.
        self.drawn: Tensor | None = claim.evidence[1]
        holds = [torch.is_tensor(t) and self.distribution.holds_draws(t) for t in claim.evidence[2]]
        # Which of the op's outputs holds the draws.
        self.position = holds.index(True) if any(holds) else 0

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
        """Defines `again()`, which returns the draws of one more call."""
        calls, of = self.calls, self.distribution.options.get("of")
        changes = {
            n: f"{calls.name(n)}.clone()" for n, t in calls.spec.tensors.items() if t.mutated
        }
        seed = self.distribution.options.get("seed")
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
        yield "assert (draws[0] != draws[1]).double().mean() < 0.1, 'same seed, different draws'"

    def _form(self) -> Iterator[str]:
        yield "draws = [again() for _ in range(32)]"
        yield "assert len({(used.shape, used.dtype) for used in draws}) == 1, draws"
        if isinstance(self.distribution, Categorical):
            batch = list(self.distribution.batch)
            yield "assert not draws[0].is_floating_point(), draws[0].dtype"
            yield f"assert list(draws[0].shape[:{len(batch)}]) == {batch}, draws[0].shape"

    def _impossible(self, drawn: Tensor) -> Iterator[str]:
        distribution, kind = self.distribution, self.finding.kind
        masks = (bad for found, bad in distribution.impossible(drawn) if found == kind)
        bad = next((bad for bad in masks if bad.any()), None)
        if bad is None:
            raise OpfuzzError("its impossible draw did not happen again.")
        if isinstance(distribution, Variates):
            index = tuple(bad[0].nonzero()[0].tolist())
            support = distribution.support_of(drawn[0])
            low, high = (literals.scalar(end[index].item()) for end in support)
            yield f"draws = {at('again()', index)}.item()"
            and_whole = " and draws % 1 == 0" * distribution.is_discrete
            yield f"assert {low} <= draws <= {high}{and_whole}, draws"
            return
        assert isinstance(distribution, Categorical)
        row, draw = bad[0].nonzero()[0].tolist()
        forbidden = distribution.forbidden[row]
        yield f"draws = again().reshape({len(distribution.forbidden)}, -1)[{row}].tolist()"
        yield f"assert 0 <= min(draws) and max(draws) < {len(forbidden)}, draws"
        if kind == Kind.REPEAT:
            yield f"assert draws[{draw}] not in draws[:{draw}], draws"
        elif kind != Kind.RANGE:
            yield f"used = {literals.tensor(~forbidden, _CPU)}"
            yield f"assert used[draws[{draw}]], f'index {{draws[{draw}]}} cannot be drawn'"

    def _frequency(self, drawn: Tensor) -> Iterator[str]:
        """Counts an event that occurs too often, against the upper bound of its probability."""
        if isinstance(self.distribution, Categorical):
            setup, count, rate, seen = _biased_entries(self.distribution, drawn)
        else:
            assert isinstance(self.distribution, Variates)
            setup, count, rate, seen = _biased_tail(self.distribution, drawn)
        if seen <= rate or (calls := _TARGET**2 * seen / (seen - rate) ** 2) > _MAX_CALLS:
            raise OpfuzzError("its bias is too slight for a short script to show.")
        calls = max(math.ceil(calls), 32)
        most = math.ceil(calls * rate + _THRESHOLD * math.sqrt(calls * rate) + _THRESHOLD)
        yield setup
        yield f"hits = sum(int({count}.sum()) for _ in range({calls}))"
        mean = f"{calls * rate:.1f}"
        yield f"assert hits <= {most}, f'these came up {{hits}} times, expected about {mean}'"

    def _independence(self, drawn: Tensor) -> Iterator[str]:
        calls = min(len(drawn), 2**14) // 2 * 2
        yield f"draws = torch.stack([again() for _ in range({calls})]).double()"
        if (drawn[1:] == drawn[:-1]).all():
            yield "assert (draws[1:] != draws[:-1]).any(), 'every call gives the same draws'"
            return
        values = drawn[:calls].double()
        distribution, axes = self.distribution, range(1, values.dim())
        if isinstance(distribution, Categorical) and not distribution.are_independent(drawn):
            # Without replacement, a row's draws rightly depend on each other.
            axes = range(1, len(distribution.batch) + 1)
        signs = (values[::2] - values[1::2]).sign().nan_to_num(0.0)
        pairs = [(a, lag) for a in axes for lag in range(1, min(values.shape[a], 1025))]
        axis, lag = max(pairs, key=lambda pair: _agreement(signs, *pair), default=(0, 0))
        if not lag or _agreement(signs, axis, lag) < 2 * _THRESHOLD:
            raise OpfuzzError("its draws depend on each other in a way that no short script tests.")
        yield "# Between two calls, independent draws move the same way as often as not."
        yield f"draws = (draws[::2] - draws[1::2]).sign().nan_to_num(0).movedim({axis}, -1)"
        yield f"products = draws[..., {lag}:] * draws[..., :-{lag}]"
        yield f"size = {_THRESHOLD} * products.abs().sum().sqrt()"
        yield "assert products.sum().abs() <= size, 'the draws move together'"


def _agreement(signs: Tensor, axis: int, lag: int) -> float:
    """A z-score for draws that are `lag` apart moving together."""
    moved = signs.movedim(axis, -1)
    products = moved[..., lag:] * moved[..., :-lag]
    return float(products.sum().abs() / products.abs().sum().sqrt().clamp(min=1))


def _biased_entries(distribution: Categorical, drawn: Tensor) -> tuple[str, str, float, float]:
    """The event that shows the bias best.

    Returns the source that sets it up and that counts it, and its expected and seen hits per call.
    """
    rows, count = distribution.forbidden.shape
    usable = distribution.unconditional(distribution.by_row(drawn))
    _, highest = distribution.probabilities_of(torch.arange(rows))
    expected = torch.from_numpy(highest) * usable.shape[2]

    def hits_per_call(draws: Tensor) -> Tensor:
        flat = draws.transpose(0, 1).flatten(1)
        hits = torch.zeros(rows, count).scatter_add(1, flat, torch.ones(flat.shape))
        return hits / max(len(draws), 1)

    # Events are chosen on one half of the draws and measured on the other, to avoid selection bias.
    early, late = map(hits_per_call, usable.tensor_split(2))
    index = torch.arange(count).expand(rows, count)
    cuts = np.unique(np.linspace(0, count - 1, 65).round())
    events = [early > expected * factor for factor in (1, 1.1, 1.5, 3)]
    events += [event for cut in cuts for event in (index <= cut, index >= cut, index == cut)]
    best = max(
        events, key=lambda e: float((late - expected)[e].sum() / late[e].sum().add(1e-9).sqrt())
    )
    counted = f"again().reshape({rows}, -1)[:, :{usable.shape[2]}].long()"
    setup = f"used = {literals.tensor(best.contiguous(), _CPU)}"
    return setup, f"used.gather(1, {counted})", float(expected[best].sum()), float(late[best].sum())


def _biased_tail(distribution: Variates, drawn: Tensor) -> tuple[str, str, float, float]:
    """Like `_biased_entries`, for the draws below or above a quantile."""
    values, options = drawn.double().numpy(), []
    # The true quantiles can all lie outside the dtype's range, so those of the draws are tried too.
    marks = np.unique(np.quantile(values, _QUANTILES))
    for limit in [*map(distribution.quantile, _QUANTILES), *(marks[1:] + marks[:-1]) / 2]:
        for sign, past in (("<", values < limit), (">", values > limit)):
            probability = distribution.tail_probability(limit, is_below=sign == "<")
            rate = float(np.broadcast_to(probability, values[0].shape).sum())
            seen = float(past.sum()) / len(values)
            options.append(((seen - rate) / math.sqrt(seen + 1e-9), sign, limit, rate, seen))
    _, sign, limit, rate, seen = max(options, key=lambda option: option[0])
    setup = f"used = {literals.tensor(torch.as_tensor(limit).contiguous(), _CPU)}"
    return setup, f"(again().double() {sign} used)", rate, seen
