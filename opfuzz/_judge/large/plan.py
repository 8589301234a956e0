"""How one large case is cut: its axes, what a cut of them costs, and the reference in blocks."""

import contextlib
import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from opfuzz._core.case import Case, Operand
from opfuzz._core.errors import SpecError
from opfuzz._core.layouts import lay_out
from opfuzz._core.slices import Slice
from opfuzz._judge.large.axes import Axis, ReferenceOf, cut_inputs, find_axes, slice_of
from opfuzz._judge.large.meter import LEAN, PRODUCTS_PER_ELEMENT, Measured, TooLarge, measured
from opfuzz._oracle.recorder import Observer
from opfuzz._oracle.reference import Reference
from opfuzz._spec.model import Spec

# For each axis its indices, or None for all of them.
Cut = tuple[Sequence[int] | None, ...]


@dataclass
class Limits:
    """Each counts float64 elements: those of the inputs, and those that the reference computes."""

    # With fewer in its inputs and outputs, a case is small, and is not even measured.
    measured: int = 2**17
    # With more work, or with half as many in its inputs and outputs, it is large.
    large: int = 2**23
    # The slice that is always judged exactly, and the most for one that is judged without cause.
    sample: int = 2**18
    exact: int = 2**21
    # One block of the reference's forward, and one of its backward.
    forward: int = 2**25 + 2**20
    backward: int = 2**20
    # With more work, the reference runs only on slices.
    compared: int = 2**31


LIMITS = Limits()
# The bytes for each element: of the plain reference, and of the rule with its tape and probes.
PLAIN_BYTES, RULE_BYTES = 8, 128


class TooLittleMemory(SpecError):
    """The case is refused. As a SpecError, it is never taken for an error of the reference."""

    def __init__(self, needed: float | None = None) -> None:
        super().__init__()
        self.needed = needed


@dataclass
class Plan:
    spec: Spec
    case: Case
    reference_of: ReferenceOf
    memory: int
    axes: Sequence[Axis]
    miniature: Case
    # Whether the reference has run on the case as it is, with no cut.
    ran_whole: bool = False
    _prepared: list[Tensor] | None = None

    def __post_init__(self) -> None:
        """Raises TooLittleMemory, or whatever the reference raises."""
        least = self._measure([1] * len(self.axes))
        is_cheap = 3 ** len(self.axes) * least.elements <= LIMITS.forward
        if not is_cheap:
            # Its cost is then taken to grow with every axis, as it does with a batch's.
            sizes = {name: operand.elements for name, operand in self.case.tensors.items()}
            main = {name for name, size in sizes.items() if 4 * size > max(sizes.values())}
            if (batches := [axis for axis in self.axes if main <= axis.inputs.keys()]) != self.axes:
                self.axes = batches
                least = self._measure([1] * len(batches))
        self.shapes = [list(output.shape) for output in least.outputs]
        for axis in self.axes:
            for shape, position in zip(self.shapes, axis.outputs, strict=True):
                shape[position] = axis.size
        self.forms = [
            torch.empty(shape, dtype=output.dtype, device="meta")
            for shape, output in zip(self.shapes, least.outputs)
        ]
        # A step grows with some axes and not with others, so one or two indices of each tell all.
        self._corners: dict[tuple[int, ...], tuple[int, int]] = {}
        for corner in itertools.product((1, 2), repeat=len(self.axes)):
            own = self._measure(corner) if is_cheap and 2 in corner else least
            times = 1 if is_cheap else math.prod(corner)
            self._corners[corner] = own.elements * times, own.products * times

    def join(self) -> None:
        """Gives up the axes, which have proved wrong. Raises TooLittleMemory."""
        self.axes = []
        self.__post_init__()

    def _measure(self, counts: Sequence[int]) -> Measured:
        reference = self.reference(tuple(map(range, counts)))
        try:
            return measured(reference, self.memory / PLAIN_BYTES, counts_products=False)
        except TooLarge:
            raise TooLittleMemory from None

    def _steps(self, counts: Sequence[int]) -> tuple[int, int]:
        """The elements and the products of the reference's steps, extrapolated along each axis."""
        elements = products = 0
        for corner, own in self._corners.items():
            weight = math.prod(n - 1 if c == 2 else 2 - n for c, n in zip(corner, counts))
            elements, products = elements + weight * own[0], products + weight * own[1]
        return max(elements, 0), max(products, 0)

    @property
    def whole(self) -> Cut:
        return (None,) * len(self.axes)

    @property
    def is_compared(self) -> bool:
        """Whether the reference is affordable on all of the case."""
        counts = self.counts(self.whole)
        products = self._steps(counts)[1] / PRODUCTS_PER_ELEMENT
        return not self.axes or self.cost(counts) + products <= LIMITS.compared

    def counts(self, cut: Cut) -> list[int]:
        return [axis.size if own is None else len(own) for axis, own in zip(self.axes, cut)]

    def cost(self, counts: Sequence[int]) -> int:
        """The elements of the reference's forward, with so many indices of each axis."""
        total = self._steps(counts)[0]
        for name, operand in self.case.tensors.items():
            own = [(axis.size, n) for axis, n in zip(self.axes, counts) if name in axis.inputs]
            total += operand.elements // math.prod(s for s, _ in own) * math.prod(n for _, n in own)
        return total

    def fitted(self, most: float, start: Sequence[int], least: Sequence[int]) -> list[int]:
        """Halves counts, never below `least`, until they cost so much or it gains little."""
        counts = list(start)
        while (cost := self.cost(counts)) > most:
            options = [
                [*counts[:i], max(-(-count // 2), least[i]), *counts[i + 1 :]]
                for i, count in enumerate(counts)
                if count > least[i]
            ]
            if not options or self.cost(best := min(options, key=self.cost)) > 0.9 * cost:
                break
            counts = best
        return counts

    def of_input(self, name: str, cut: Cut) -> Slice:
        positions = [axis.inputs.get(name) for axis in self.axes]
        return slice_of(self.case.tensors[name].shape, positions, cut)

    def of_output(self, index: int, cut: Cut) -> Slice:
        return slice_of(self.shapes[index], [axis.outputs[index] for axis in self.axes], cut)

    def case_of(self, cut: Cut, upstream: Mapping[int, Operand] | None = None) -> Case:
        parts = {i: self.of_output(i, cut).take(o.values) for i, o in (upstream or {}).items()}
        laid = {index: lay_out(values, "contiguous") for index, values in parts.items()}
        return replace(cut_inputs(self.case, self.axes, cut), upstream=laid)

    def reference(self, cut: Cut) -> Reference:
        return self.reference_of(self.case_of(cut))

    def truths(self, reference: Reference, observer: Observer) -> list[Tensor]:
        run = reference.numpy_values if self.spec.numpy_reference else reference.values
        return run(observer)

    def prepare(self) -> None:
        """Runs the reference ahead of `take_prepared`."""
        self._prepared = self.values(LIMITS.forward) if self.is_compared else None

    def take_prepared(self) -> list[Tensor] | None:
        prepared, self._prepared = self._prepared, None
        return prepared

    def values(self, most: float, observer: Callable[[], Observer] = lambda: LEAN) -> list[Tensor]:
        """The reference's outputs on all of the case, from blocks of at most so many elements."""
        blocks = list(self._blocks(self.whole, min(most, self.memory / PLAIN_BYTES / 4)))
        if len(blocks) == 1:
            self.ran_whole = True
            return self.truths(self.reference(self.whole), observer())
        outputs: list[Tensor] = []
        for block in blocks:
            parts = self.truths(self.reference(block), observer())
            outputs = outputs or [p.new_empty(s) for p, s in zip(parts, self.shapes, strict=True)]
            for index, part in enumerate(parts):
                self.of_output(index, block).put(outputs[index], part)
        return outputs

    def gradients(
        self,
        names: Sequence[str],
        upstream: Mapping[int, Operand],
        cut: Cut,
        observer: Callable[[], Observer] = lambda: LEAN,
    ) -> list[Tensor] | None:
        """Those of the whole inputs, from the outputs in the cut, which is made of ranges."""
        totals: list[Tensor] = []
        for block in self._blocks(cut, LIMITS.backward):
            case = self.case_of(block, upstream)
            given = {index: operand.values for index, operand in case.upstream.items()}
            parts = self.reference_of(case).gradients(names, given, observer())
            if parts is None:
                return None
            totals = totals or [
                torch.zeros(self.case.tensors[name].shape, dtype=part.dtype)
                for name, part in zip(names, parts)
            ]
            for name, total, part in zip(names, totals, parts):
                self.of_input(name, block).take(total).add_(part)
        return totals

    def _blocks(self, cut: Cut, most: float) -> Iterator[Cut]:
        counts = self.fitted(most, self.counts(cut), [1] * len(self.axes))
        spans = [range(axis.size) if own is None else own for axis, own in zip(self.axes, cut)]
        return itertools.product(
            *(
                [span[start : start + count] for start in range(0, len(span), count)]
                for span, count in zip(spans, counts)
            )
        )

    def sample(self, wanted: Sequence[Sequence[int]], most: int = 0) -> Cut | None:
        """The indices that are `wanted` of each axis, and then the likeliest to be wrong.

        None if even the smallest cut is too large to be judged without cause.
        """
        sizes = self.counts(self.whole)
        for floor in (1,) if most else (4, 2, 1):
            counts = self.fitted(most or LIMITS.sample, sizes, [min(floor, size) for size in sizes])
            if self.cost(counts) <= LIMITS.exact:
                break
        else:
            return None
        rng, cut = random.Random(self.case.seed), list[Sequence[int] | None]()
        for axis, count, own in zip(self.axes, counts, wanted):
            ranked = list(dict.fromkeys([*own, *self._likely(axis, count, rng)]))
            cut.append(None if count == axis.size else sorted(ranked[:count]))
        return tuple(cut)

    def _likely(self, axis: Axis, count: int, rng: random.Random) -> Iterator[int]:
        """The ends, where offsets pass 2^31, and then in turn a block's edge and any index."""
        yield from (axis.size - 1, 0)
        for name, position in axis.inputs.items():
            operand = self.case.tensors[name]
            for stride in {operand.strides[position] * n for n in (1, operand.dtype.itemsize)} - {
                0
            }:
                past = (-(-limit // stride) for limit in (2**31, 2**32))
                yield from (index for index in past if index < axis.size)
        blocks = [2**power for power in range(4, (axis.size - 1).bit_length())]
        starts = [start for n in blocks for start in (n, (axis.size - 1) // n * n)]
        rng.shuffle(starts)
        edges = [index for start in starts for index in (start, start - 1)]
        for turn, index in enumerate(rng.sample(range(axis.size), min(count, 2**16))):
            yield from (*edges[turn : turn + 1], index)


def plan_of(
    spec: Spec,
    case: Case,
    reference_of: ReferenceOf,
    memory: int,
    is_own: bool,
    outputs: int = 0,
) -> Plan | None:
    """None for a small case, and for one on which the reference raises. Raises TooLittleMemory.

    `outputs` is the number of their elements, if the op has run.
    """
    try:
        if 2 * (case.elements + outputs) < LIMITS.large:
            with contextlib.suppress(TooLarge):
                results = measured(reference_of(case), LIMITS.large - case.elements).outputs
                if 2 * (case.elements + sum(map(Tensor.numel, results))) < LIMITS.large:
                    return None
        axes, miniature = find_axes(spec, case, reference_of, is_own)
        if axes:
            try:
                return Plan(spec, case, reference_of, memory, axes, miniature)
            except TooLittleMemory:
                raise
            except Exception:
                # The miniature misled, as the reference cannot take that cut of the real case.
                pass
        return Plan(spec, case, reference_of, memory, [], miniature)
    except TooLittleMemory:
        raise
    except Exception:
        return None
