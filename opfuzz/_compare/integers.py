"""Tells offsets, counts, indices, lengths and masks from plain integers."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opfuzz._compare.problem import Example, Sizes, Slot
from opfuzz._compare.ties import Block, Point, Term, Ties
from opfuzz._compare.trials import Maker, Trials, Tried, filled
from opfuzz._core.formats import format_of

OFFSETS = re.compile(r"indptr|cu_|offsets$")
_LENGTHS = re.compile(r"len|size|count|num")
# With these, an index that comes twice leaves the result to the order of the stores.
_STORES = {"index_put", "_index_put_impl", "index_copy", "scatter"}
# The most, for an input of which nothing is known.
_USUAL = 64


@dataclass(frozen=True)
class Segments:
    """Offsets or counts."""

    kind: str
    total: Slot
    longest: int

    def make(self, shape: tuple[int, ...], sizes: Sizes) -> Tensor:
        count = shape[-1] - (self.kind == "offsets")
        offsets = torch.arange(count + 1) * sizes.get(self.total, self.total.example) // count
        return (offsets if self.kind == "offsets" else offsets.diff()).expand(shape)

    def lopsided(self, shape: tuple[int, ...], sizes: Sizes) -> Tensor:
        """Every segment but the last is empty."""
        last = torch.arange(shape[-1]) == shape[-1] - 1
        return (last * sizes.get(self.total, self.total.example)).expand(shape)


def find_segments(trials: Trials) -> dict[str, Segments]:
    """Also ties each total to every axis of that size, which a loop over slices would not show."""
    problem, found = trials.problem, {}
    for example in problem.tensors:
        sample = example.sample
        if sample is None or sample.dim() != 1 or len(sample) < 2 or not example.is_exact:
            continue
        others = (slot for t in problem.tensors if t is not example for slot in t.shape)
        by_size = functools.partial(_of_size, list(dict.fromkeys(others)))
        if sample.dtype == torch.bool or sample.min() < 0:
            continue
        steps, is_named = sample.diff(), bool(OFFSETS.search(example.name))
        is_ascending = sample[0] == 0 and sample[-1] > 0 and bool((steps >= 0).all())
        if is_ascending and (is_named or (by_size(sample[-1]) and steps.max() > 1)):
            kind, total, longest = "offsets", int(sample[-1]), int(steps.max())
        elif by_size(sample.sum()) and _are_counts(trials, example, sample):
            kind, total, longest = "counts", int(sample.sum()), int(sample.max())
        else:
            continue
        slot = problem.merge(axes) if (axes := by_size(total)) else Slot(total)
        found[example.name] = Segments(kind, slot, longest)
        trials.makers[example.name] = found[example.name].make
    return found


def _of_size(slots: list[Slot], size: int | Tensor) -> list[Slot]:
    return [slot for slot in slots if slot.example == size and not slot.is_fixed]


def _are_counts(trials: Trials, example: Example, sample: Tensor) -> bool:
    """Labels may add up to a size by chance. But one more of a count is rejected, or is cut off."""
    if _LENGTHS.search(example.name):
        return True

    def with_one_more(index: int | None) -> Tried | None:
        values = sample.clone()
        if index is not None:
            values[index] += 1
        return trials.run(trials.problem.example, {example.name: lambda *_: values})

    plain = with_one_more(None)
    is_rejected = plain and sample.min() < sample.max() and not with_one_more(int(sample.argmin()))
    return bool(is_rejected or (plain and plain.is_same(with_one_more(-1))))


@dataclass
class Integers:
    """Works out the keys of integer inputs, at a point whose dims all differ."""

    trials: Trials
    ties: Ties
    point: Point
    names: Mapping[Block, str]
    tried: Tried

    def keys(self, example: Example, segments: Segments | None) -> dict[str, Any]:
        if segments:
            return self._of_segments(example, segments)
        if example.dtype == torch.bool:
            is_needed = example.shape and not self._accepts(example, filled(0))
            return {"values": "mask"} if is_needed else {}
        sample, bound = example.sample, self._bound(example)
        if not bound:
            return self._of_plain(example)
        term, offset = bound
        is_index = offset < 0
        low = 0 if self._accepts(example, filled(0)) else 1
        if not is_index and sample is None:
            # Nothing says that a length of 0 is in use.
            low = 1
        self.trials.makers[example.name] = filled(low if is_index else 1)
        keys: dict[str, Any] = {"range": f"{low}..{term.text(self.names, offset)}"}
        if sample is not None and (marks := sample[sample < 0].unique().tolist()):
            keys["also"] = marks[:4]
        if is_index and example.shape and (kind := self._without_repeats(example, term)):
            keys["values"] = kind
        return keys

    def _accepts(self, example: Example, make: Maker) -> Tried | None:
        return self.trials.accepts(self.ties.at(self.point), {example.name: make})

    def _of_segments(self, example: Example, segments: Segments) -> dict[str, Any]:
        least = 0 if self._accepts(example, segments.lopsided) else 1
        if not (term := self.ties.terms.get(segments.total)):
            return {"values": "offsets", "lengths": f"{least}..{segments.longest}"}
        total = term.text(self.names)
        key = "lengths" if segments.kind == "offsets" else "range"
        return {"values": segments.kind, "total": total} | ({key: f"1..{total}"} if least else {})

    def _bound(self, example: Example) -> tuple[Term, int] | None:
        """The size that limits its values, with -1 for an index and 0 for a length."""

        @functools.cache
        def with_all(value: int) -> Tried | None:
            return self._accepts(example, filled(value))

        sample, is_length = example.sample, bool(_LENGTHS.search(example.name))
        most = 0 if sample is None else int(sample.max())
        fitting = [term for term in self._sizes() if term.at(self._example) >= most]
        for term in fitting:
            size = term.at(self.point)
            if size >= format_of(example.dtype).max:
                break
            if not (below := with_all(size - 1)):
                continue
            if not (at := with_all(size)):
                return term, -1
            # A size and the next one may both be there, as for a batch and its offsets.
            is_next = any(other.at(self.point) == size + 1 for other in fitting)
            if not with_all(size + 1) and not is_next:
                return term, 0
            is_cut_off = at.is_same(with_all(size + 1)) and at.is_same(with_all(2 * size + 1))
            if is_cut_off and not at.is_same(below) and not self.tried.is_random:
                return term, 0 if is_length or most == term.at(self._example) else -1
        if is_length and sample is not None:
            own = {self.ties.terms[slot] for slot in example.shape}
            axes = (self.ties.terms[s] for t in self.trials.problem.tensors for s in t.shape)
            found = [term for term in axes if term in fitting and term not in own]
            return (min(found, key=lambda term: term.at(self._example)), 0) if found else None
        return None

    @property
    def _example(self) -> Point:
        return self.ties.example or self.ties.point

    def _sizes(self) -> Iterator[Term]:
        """Every size, and each product of two, ascending."""
        terms = list(dict.fromkeys(self.ties.terms.values()))
        pairs = itertools.combinations((term for term in terms if not term.offset), 2)
        products = (Term(a.factor * b.factor, a.dims + b.dims) for a, b in pairs)
        by_size: dict[int, Term] = {}
        for term in (*terms, *products):
            by_size.setdefault(term.at(self.point), term)
        return (by_size[size] for size in sorted(by_size) if size > 0)

    def _without_repeats(self, example: Example, bound: Term) -> str | None:
        sample = example.sample
        rows = None if sample is None else sample.reshape(-1, sample.shape[-1]).sort().values
        if rows is not None and ((rows.diff() == 0) & (rows[:, 1:] >= 0)).any():
            return None
        if self.ties.terms[example.shape[-1]] == bound and rows is not None and rows.shape[1] > 4:
            return "permutation"
        is_by_design = rows is not None and len(rows) > 8 and 2 * rows.shape[1] ** 2 > rows.max()
        return "distinct" if is_by_design or self.tried.operators & _STORES else None

    def _of_plain(self, example: Example) -> dict[str, Any]:
        sample = example.sample
        if sample is None:
            is_packed = example.dtype.itemsize == 1
            return {} if is_packed else {"range": f"1..{_USUAL}"}
        low, high = int(sample.min()), int(sample.max())
        # Bytes that span most of their dtype are data, such as packed weights.
        return (
            {} if example.dtype.itemsize == 1 and high - low > 127 else {"range": f"{low}..{high}"}
        )
