"""At a kink or a tie the gradient is not unique, and any valid subgradient is right."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from opfuzz._core.formats import format_of
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.reference import Point

_NUDGE = 2.0**-36
# In nudges. The first is enough to separate the ties of a large tensor.
_FINER_THAN_FLOAT32, _BELOW_ANY_VALUE = 2.0**7, 1e-100
_GUIDED_ROUNDS, _SHUFFLES = 12, 4


class OneSided:
    """The reference's derivatives at inputs that are nudged slightly to either side."""

    def __init__(
        self,
        point: Point,
        derivatives: Callable[[Point], Sequence[Tensor] | None],
        comparisons: Sequence[Comparison],
        only: str | None = None,
    ) -> None:
        """`only` names the one input that is nudged."""
        self._only = only
        self._point, self._derivatives, self._comparisons = point, derivatives, comparisons
        self._seen: list[Sequence[Tensor]] = []
        # Equal values must move by different amounts, within a tensor and between tensors.
        self._ramps = [
            index + torch.linspace(1, 1.5, x.numel(), dtype=torch.float64).view(x.shape)
            for index, x in enumerate(point.values())
        ]
        self._try_both_signs(self._ramps)
        self._noted = self._used = 0
        self.jumps = [torch.zeros_like(comparison.wrong) for comparison in comparisons]
        self.is_kink = self._note_jumps()
        # Among ties the median stays the middle entry under either sign of a ramp, so shuffle too.
        shuffler = torch.Generator().manual_seed(0)
        for _ in range(_SHUFFLES):
            if not self.is_kink:
                self._try([r + torch.rand(r.shape, generator=shuffler) for r in self._ramps])
                self.is_kink = self._note_jumps()

    def points_on_both_sides(self) -> list[Point]:
        return [self._moved([sign * ramp for ramp in self._ramps]) for sign in (1, -1)]

    def accept_subgradients(self) -> None:
        """Lets each element lie anywhere between its one-sided values."""
        self._try_both_signs([1 / ramp for ramp in self._ramps])
        self._accept_seen()
        for dim in range(max(x.dim() for x in self._point.values())):
            if self._count_wrong():
                self._follow_picks(-1 - dim)
        # Of many tied entries, an op may pick any. Those that it gave a gradient move first.
        for _ in range(_GUIDED_ROUNDS):
            if not (wrong := self._count_wrong()):
                return
            picked = [c.wrong * (c.got != 0) for c in self._comparisons]
            self._try_both_signs([mask * ramp for mask, ramp in zip(picked, self._ramps)])
            self._accept_seen()
            if self._count_wrong() == wrong:
                return
        # Every round helped, so the op spreads its gradient over more tied entries than were tried.
        for comparison, jump in zip(self._comparisons, self.jumps):
            comparison.excuse("near ties", jump | (comparison.got != 0) & _in_line_with(jump))

    def excuse_jumps(self, has_ties: bool) -> None:
        """A higher derivative has no value at a kink, nor at the entries that tie with one."""
        for comparison, jump in zip(self._comparisons, self.jumps):
            comparison.excuse("no derivative", _in_line_with(jump) if has_ties else jump)

    def tie_sums(self) -> tuple[Comparison, Callable[[Sequence[Tensor]], Tensor], Tensor] | None:
        """However tied entries split their gradient, its sum is fixed, and so can be judged.

        Returns the comparison of those sums, the function that forms them, and each entry's group.
        """
        values = torch.cat([x.reshape(-1) for x in self._point.values()])
        if values.is_complex():
            return None
        groups = values.nan_to_num().unique(return_inverse=True)[1]
        first = self._comparisons[0]

        def sums(gradients: Sequence[Tensor]) -> Tensor:
            flat = torch.cat([gradient.reshape(-1).double() for gradient in gradients])
            return torch.bincount(groups, flat)

        got, truths = ([getattr(c, side) for c in self._comparisons] for side in ("got", "truth"))
        comparison = Comparison(sums(got), sums(truths), first.precision)
        rounding = sums(
            [c.allowed + c.got.abs() * format_of(c.dtype).eps for c in self._comparisons]
        )
        comparison.allow(rounding.nan_to_num(torch.inf))
        # At a kink, unlike a tie, the sum is not unique either.
        is_unconstrained = (sums(self.jumps) == 0) | (torch.bincount(groups) < 2)
        for side in self._seen:
            is_unconstrained |= comparison.is_far_from(sums(side))
        comparison.accept(is_unconstrained)
        return comparison, sums, groups

    def _note_jumps(self) -> bool:
        for side in self._seen[self._noted :]:
            for jump, one_sided, comparison in zip(self.jumps, side, self._comparisons):
                # A pole is no kink, and is left unjudged anyway.
                jump |= comparison.is_far_from(one_sided) & comparison.truth.isfinite()
        self._noted = len(self._seen)
        if any(jump.any() for jump in self.jumps):
            for jump, is_steep in zip(self.jumps, self._steep):
                jump &= ~is_steep
        return any(jump.any() for jump in self.jumps)

    @functools.cached_property
    def _steep(self) -> list[Tensor]:
        """Where a derivative is steep but smooth, so that a longer step moves it further."""
        steep = [torch.zeros_like(comparison.wrong) for comparison in self._comparisons]
        abrupt = [mask.clone() for mask in steep]
        for sign in (1, -1):
            near, far = (
                self._at([ramp * sign * nudges for ramp in self._ramps]) for nudges in (1, 16)
            )
            for index, (one, other, c) in enumerate(zip(near or (), far or (), self._comparisons)):
                grows = ((other - c.truth).abs() > 8 * (one - c.truth).abs()) & (one != c.truth)
                steep[index] |= grows
                abrupt[index] |= c.is_far_from(one) & ~grows
        return [one & ~other for one, other in zip(steep, abrupt)]

    def _follow_picks(self, dim: int) -> None:
        """Breaks the ties along a dim in such a way that the reference picks what the op picked.

        A median's pick is neither the first nor the last of its ties, so moving it alone fails.
        """
        amounts = [ramp * _FINER_THAN_FLOAT32 for ramp in self._ramps]
        if not (side := self._try(amounts, at_zero=_BELOW_ANY_VALUE)):
            return
        for x, amount, picked, comparison in zip(
            self._point.values(), amounts, side, self._comparisons
        ):
            if x.dim() < -dim or x.is_complex():
                continue
            order = torch.arange(x.numel()).view(x.shape).movedim(dim, -1).reshape(-1)
            picks = []
            for one, other in ((picked, comparison.got), (comparison.got, picked)):
                found = order[((one != 0) & (other == 0)).reshape(-1)[order]]
                picks.append(found[x.reshape(-1)[found].argsort(stable=True)])
            if torch.equal(*(x.reshape(-1)[found] for found in picks)):
                flat = amount.view(-1)
                flat[picks[0]], flat[picks[1]] = flat[picks[1]], flat[picks[0]]
        self._try(amounts, at_zero=_BELOW_ANY_VALUE)
        self._accept_seen()

    def _try_both_signs(self, amounts: Sequence[Tensor]) -> None:
        self._try(amounts)
        self._try([-amount for amount in amounts])

    def _try(self, amounts: Sequence[Tensor], at_zero: float = 1.0) -> Sequence[Tensor] | None:
        if side := self._at(amounts, at_zero):
            self._seen.append(side)
        return side

    def _moved(self, amounts: Sequence[Tensor], at_zero: float = 1.0) -> Point:
        return {
            name: x + x.abs().nan_to_num(0.0, 0.0).masked_fill(x == 0, at_zero) * amount * _NUDGE
            if self._only in (None, name)
            else x
            for (name, x), amount in zip(self._point.items(), amounts)
        }

    def _at(self, amounts: Sequence[Tensor], at_zero: float = 1.0) -> Sequence[Tensor] | None:
        moved = self._moved(amounts, at_zero)
        try:
            side = self._derivatives(moved)
        except Exception:
            # That side lies outside the reference's domain.
            return None
        if not side or [t.shape for t in side] != [c.truth.shape for c in self._comparisons]:
            return None
        return side

    def _accept_seen(self) -> None:
        unused, self._used = self._seen[self._used :], len(self._seen)
        for index, comparison in enumerate(self._comparisons):
            comparison.accept_between([side[index] for side in unused])

    def _count_wrong(self) -> int:
        return sum(int(comparison.wrong.sum()) for comparison in self._comparisons)


def accept_kinks_of_each(
    point: Point,
    derivatives: Callable[[Point], Sequence[Tensor] | None],
    comparisons: Sequence[Comparison],
) -> None:
    """Nudges one input at a time. Nudged zeros of another can drown a kink among tiny values."""
    for name in point:
        has_zeros = any((x == 0).any() for other, x in point.items() if other != name)
        if has_zeros and any(comparison.is_wrong for comparison in comparisons):
            sides = OneSided(point, derivatives, comparisons, only=name)
            if sides.is_kink:
                sides.accept_subgradients()


def _in_line_with(mask: Tensor) -> Tensor:
    """The elements that share a row, a column or the like with one of these."""
    return functools.reduce(torch.logical_or, (mask.any(d, True) for d in range(mask.dim())), mask)
