"""Finds which sizes are free and which are tied, by changing them and trying the reference."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opfuzz._compare.problem import Sizes, Slot
from opfuzz._compare.trials import Trials

# Slots that can change only together.
Block = tuple[Slot, ...]
# A value for each dim. A dim is named by the block that it was found in.
Point = Mapping[Block, int]

# Larger sizes are lowered before the search.
_MODEST = 4
# What they are lowered to, if that works. None divides another, which would look like a tie.
_LOWERED = (4, 6, 10, 14, 22, 26, 34, 38, 46, 58)
# The most sets of equal sizes that are tried on their own, and the most that follow one dim.
_MOST_SUBSETS, _MOST_FOLLOWERS = 800, 3
# A size may be this much larger than a dim, as offsets have one more entry than their batch.
_MOST_OFFSET = 2
# A dim can change by each of these. Two would not do: 6 heads split into 1, 2 or 3 groups.
_STEPS = (1, -1, 2)


@dataclass(frozen=True)
class Term:
    """A size, as `factor` times the product of `dims`, plus `offset`."""

    factor: int
    dims: tuple[Block, ...] = ()
    offset: int = 0

    def at(self, point: Point) -> int:
        return self.factor * math.prod(point[dim] for dim in self.dims) + self.offset

    def text(self, names: Mapping[Block, str], offset: int = 0) -> str:
        offset += self.offset
        if not self.dims:
            return str(self.factor + offset)
        product = " * ".join([str(self.factor)] * (self.factor > 1) + [names[d] for d in self.dims])
        return f"{product} {'+' if offset > 0 else '-'} {abs(offset)}" if offset else product


@dataclass(frozen=True)
class Ties:
    terms: Mapping[Slot, Term]
    # One that the reference accepts.
    point: Point

    def at(self, point: Point) -> Sizes:
        return {slot: term.at({**self.point, **point}) for slot, term in self.terms.items()}

    def with_terms(self, terms: Mapping[Block, Term], point: Point) -> "Ties":
        each = {slot: term for block, term in terms.items() for slot in block}
        return Ties({**self.terms, **each}, {**self.point, **point})

    @property
    def example(self) -> Point | None:
        """The dims of the examples. None if the terms cannot give their sizes."""
        point: dict[Block, int] = {}
        for dim in self.point:
            unit = self.terms[dim[0]].at(dict.fromkeys(self.point, 1) | point)
            point[dim] = dim[0].example // unit if unit else 0
        return point if all(t.at(point) == s.example for s, t in self.terms.items()) else None


def modest_sizes(trials: Trials) -> Sizes | None:
    """Sizes that the reference accepts, and small ones if possible. Equal sizes stay equal."""
    sizes = trials.problem.example
    large = sorted({s.example for s in sizes if s.example > _MODEST and not s.is_fixed})

    def accepts(new: Mapping[int, int]) -> Sizes | None:
        # With room below, since a size that cannot go down is taken for a constant.
        halved, whole = (
            sizes
            | {s: new[s.example] // part for s in sizes if s.example in new and not s.is_fixed}
            for part in (2, 1)
        )
        return whole if trials.accepts(halved) and trials.accepts(whole) else None

    for scale in (1, 4) if large else ():
        fresh = (scale * size for size in _LOWERED if scale * size not in sizes.values())
        if found := accepts({old: new for old, new in zip(large, fresh) if new < old}):
            return found
    if not trials.accepts(sizes):
        return None
    for size in large[::-1] * 2:
        now = next(sizes[s] for s in sizes if s.example == size and not s.is_fixed)
        lower = (now >> shift for shift in range(now.bit_length(), 0, -1))
        options = (new for new in lower if new >= _MODEST and new not in sizes.values())
        sizes = dict(next(filter(None, (accepts({size: new}) for new in options)), sizes))
    return sizes


def ties_of(trials: Trials, start: Sizes) -> Ties:
    by_size: dict[tuple[int, int], list[Slot]] = {}
    for slot in (slot for slot in start if start[slot] and not slot.is_fixed):
        by_size.setdefault((start[slot], slot.example), []).append(slot)
    blocks = [block for key in sorted(by_size) for block in _blocks(trials, start, by_size[key])]
    bound = [
        block
        for block in blocks
        if not all(_accepts(trials, start, block, start[block[0]] + step) for step in _STEPS)
    ]
    ties = Ties({slot: Term(size) for slot, size in start.items()}, {})
    for block in blocks:
        ties = _with_dim(trials, ties, block, [b for b in bound if b != block], _STEPS)
    for block in blocks:
        # A batch may be at its least size. Any other such size is likely to be part of the op.
        if any(slot.is_leading for slot in block) and not ties.terms[block[0]].dims:
            ties = _with_dim(trials, ties, block, [b for b in bound if b != block], (1,))
    for block in blocks:
        # What was lowered, and then became no dim, goes back to its example.
        if not (term := ties.terms[block[0]]).dims and term.factor != block[0].example:
            restored = ties.with_terms({block: Term(block[0].example)}, {})
            ties = restored if trials.accepts(restored.at({})) else ties
    return ties


def _accepts(trials: Trials, start: Sizes, slots: Sequence[Slot], size: int) -> bool:
    return size > 0 and trials.accepts({**start, **dict.fromkeys(slots, size)}) is not None


def _blocks(trials: Trials, start: Sizes, slots: Sequence[Slot]) -> list[Block]:
    """Splits slots of one size into the smallest sets that can both grow and shrink."""
    size, left, blocks = start[slots[0]], list(slots), list[Block]()
    # A size of 1 must grow to one that nothing else has, or it would merely broadcast.
    fresh, other = itertools.islice((n for n in itertools.count(3) if n not in start.values()), 2)
    larger = (2 * size, size + 1) if size > 1 else (fresh,)
    smaller = (size - size // 2, size - 1) if size > 1 else (1,)
    subsets = (s for count in range(1, len(slots)) for s in itertools.combinations(slots, count))
    for subset in itertools.islice(subsets, _MOST_SUBSETS):
        if set(subset) < set(left) and all(
            any(_accepts(trials, start, subset, new) for new in options)
            for options in (larger, smaller)
        ):
            blocks.append(subset)
            left = [slot for slot in left if slot not in subset]
    blocks.append(tuple(left))
    if size > 1:
        return blocks
    # Of two that cannot differ, one may be meant to broadcast, and it is not clear which.
    free = [block for block in blocks if _accepts(trials, start, block, fresh)]
    vectors = {t.shape[0] for t in trials.problem.tensors if len(t.shape) == 1}
    return [
        block
        for block in free
        if not vectors.issuperset(block) or trials.problem.axes
        if all(
            _accepts(trials, {**start, **dict.fromkeys(block, fresh)}, rival, other)
            for rival in free
            if rival != block
        )
    ]


def _with_dim(
    trials: Trials, ties: Ties, block: Block, others: Sequence[Block], steps: Sequence[int]
) -> Ties:
    """Makes a dim of as much of the block's size as can change. Other blocks may follow it."""
    term, has_axis = ties.terms[block[0]], any(slot.is_axis for slot in block)
    if term.offset:
        return ties
    for size in (n for n in range(term.factor, -min(steps), -1) if n and not term.factor % n):
        own = {block: Term(term.factor // size, (*term.dims, block))}
        for followers in _followers(ties, block, size, others):
            new = ties.with_terms(own | followers, {block: size})
            tried = (trials.accepts(new.at({block: size + step})) for step in steps)
            counts = [t.parameters for t in itertools.takewhile(bool, tried) if t]
            if len(counts) == len(steps):
                # A free argument that sizes no parameter, such as a scale, keeps its value.
                return new if has_axis or followers or len(set(counts)) > 1 else ties
    return ties


def _followers(
    ties: Ties, dim: Block, size: int, others: Sequence[Block]
) -> Iterator[dict[Block, Term]]:
    """Each guess at how other sizes follow a dim that is now `size`. The first is that none do."""
    guesses = []
    for block in others:
        term = ties.terms[block[0]]
        own = [
            Term(term.factor // size**power, (*term.dims, *[dim] * power))
            for power in (1, 2, 3)[: 3 if size > 1 else 1]
            if not term.factor % size**power
        ]
        if not term.dims and 0 < term.factor - size <= _MOST_OFFSET:
            own.append(Term(1, (dim,), term.factor - size))
        if own and not term.offset and block not in ties.point:
            guesses.append([(block, guess) for guess in own])
    for count in range(_MOST_FOLLOWERS + 1):
        for chosen in itertools.combinations(guesses, count):
            yield from map(dict, itertools.product(*chosen))
