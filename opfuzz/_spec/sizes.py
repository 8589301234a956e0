"""Evaluates the dims, scalars and shapes of a spec."""

import bisect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opfuzz._core.errors import SpecError
from opfuzz._core.formats import Scalar
from opfuzz._spec.expression import Expression
from opfuzz._spec.keys import SEGMENT_KINDS
from opfuzz._spec.model import Choices, Range, Spec, TensorSpec

MAX_ELEMENTS = 2**26
# A partial spec may have sizes that are in real use, so --memory is its usual limit.
MAX_PARTIAL_ELEMENTS = 2**30
# The dims that `...` stands for in a shape are called free.
MAX_FREE_DIMS = 4
FREE_SIZES = range(1, 2**16 + 2)

Shape = tuple[int, ...]


class Empty(SpecError):
    """With the sizes chosen so far, a range is empty or a size negative. Others may work."""


@dataclass(frozen=True)
class Interval:
    """An inclusive range of floats."""

    low: float
    high: float

    def __contains__(self, value: object) -> bool:
        return isinstance(value, float) and self.low <= value <= self.high


@dataclass(frozen=True)
class Segments:
    """The least and the greatest length of a segment, and what all of them add up to."""

    low: int
    high: int
    total: int | None


def free_name(index: int) -> str:
    """The name of a free dim, so that it can be stored with the named ones."""
    return f"...{index}"


def free_sizes(dims: Mapping[str, Any]) -> Shape:
    return tuple(size for name, size in dims.items() if name.startswith("..."))


def number(expression: Expression, known: Mapping[str, Any]) -> int | float:
    return _as_number(expression, expression.evaluate(known))


def _as_number(expression: Expression, value: object) -> int | float:
    if not isinstance(value, int | float):
        hint = " List each value." if value is ... or isinstance(value, range) else ""
        raise expression.place.error(f"`{expression.text}` gives {value!r}, not a number.{hint}")
    return value


def bounds(span: Range, known: Mapping[str, Any]) -> tuple[int | float, int | float]:
    low, high = number(span.low, known), number(span.high, known)
    if not low <= high:
        text = f"{span.low.text}..{span.high.text}"
        values = f" ({low}..{high})" if span.names else ""
        raise span.low.place.error(f"the range {text} is empty{values}.", Empty)
    return low, high


def dim_options(dim: Range | Choices, known: Mapping[str, Any]) -> Sequence[int]:
    """The sizes that a dim can have, ascending."""
    options: Sequence[int]
    if isinstance(dim, Range):
        bounds(dim, known)  # Raises if it is empty.
        options = range(_size(dim.low, known), _size(dim.high, known) + 1)
    else:
        options = sorted({_size(o, known) for o in dim.options if isinstance(o, Expression)})
    if dim.within is None:
        return options
    if isinstance(dim.within, range):
        ends = (bisect.bisect_left(options, end) for end in (dim.within.start, dim.within.stop))
        options = options[slice(*ends)]
    else:
        options = [size for size in dim.within if size in options]
    if not options:
        raise Empty("--dim leaves no size.")
    return options


def largest(dims: Mapping[str, Range | Choices]) -> dict[str, int]:
    """Each dim at its largest."""
    known: dict[str, int] = {}
    for name, dim in dims.items():
        known[name] = dim_options(dim, known)[-1]
    return known


def scalar_options(
    scalar: Range | Choices, known: Mapping[str, Any]
) -> Sequence[Scalar] | Interval:
    if isinstance(scalar, Choices):
        return [_scalar(o, known) if isinstance(o, Expression) else o for o in scalar.options]
    low, high = bounds(scalar, known)
    if isinstance(low, int) and isinstance(high, int):
        return range(low, high + 1)
    return Interval(float(low), float(high))


def shape_of(shape: Sequence[Expression | None], known: Mapping[str, Any]) -> Shape:
    sizes: list[int] = []
    for entry in shape:
        if entry is None:
            sizes += free_sizes(known)
        elif isinstance(value := entry.evaluate(known), tuple | list):
            sizes += [_as_size(entry, item) for item in value]
        else:
            sizes.append(_as_size(entry, value))
    return tuple(sizes)


def input_shapes(spec: Spec, known: Mapping[str, Any]) -> dict[str, Shape]:
    return {name: shape_of(t.shape, known) for name, t in settled_tensors(spec, known).items()}


def settled_tensors(spec: Spec, known: Mapping[str, Any]) -> dict[str, TensorSpec]:
    """Without the dependent ones, if the tensors that they depend on are not chosen yet."""
    if spec.sizing <= known.keys():
        return spec.tensors
    return {name: tensor for name, tensor in spec.tensors.items() if name not in spec.dependent}


def block_of(tensor: TensorSpec, known: Mapping[str, Any]) -> Shape:
    block = shape_of(tensor.block, known)
    if 0 in block or len(block) > len(shape_of(tensor.shape, known)):
        raise tensor.place.error(
            f"a block of {list(block)} does not divide this shape. Give a size of 1 or more for "
            "each of its last dims, as in 'block: 32' or 'block: [128, 128]'."
        )
    return block


def segments(tensor: TensorSpec, known: Mapping[str, Any]) -> Segments:
    """For offsets or counts. Raises Empty if no lengths add up to the total."""
    total = _size(tensor.total, known) if tensor.total else None
    span = tensor.lengths if tensor.values == "offsets" else tensor.range
    low, high = bounds(span, known) if span else (0, math.inf)
    low, high = math.ceil(max(low, 0)), math.floor(min(high, 2**62 if total is None else total))
    count = (0, *shape_of(tensor.shape, known))[-1] - (tensor.values == "offsets")
    if count < 0:
        raise tensor.place.error("offsets start with a 0. Write shape: [B + 1].", Empty)
    if tensor.total and total is not None and not count * low <= total <= count * high:
        most = f"at most {high}" if total > count * high else f"at least {low}"
        key = "lengths" if tensor.values == "offsets" else "range"
        raise tensor.total.place.error(
            f"{count} lengths of {most} cannot add up to {total}. Let the total follow their "
            f"number, as in dims: {{B: 1..8, T: B..64 * B}} for {key}: 1..64.",
            Empty,
        )
    return Segments(low, max(high, low), total)


def broadcasts(shape: Shape, to: Shape) -> bool:
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1]))


def settle(
    spec: Spec,
    free_rank: int,
    pick_dim: Callable[[str, Sequence[int]], int],
    pick_scalar: Callable[[str, Sequence[Scalar] | Interval], Scalar],
    pick_tensor: Callable[[str, Mapping[str, Any]], object] | None = None,
) -> dict[str, Any]:
    """Gives each dim, then each scalar, a value from those that the earlier ones allow.

    The tensors in `spec.sizing` are chosen among the scalars. Without `pick_tensor`, they are left
    out, and so is all that depends on them.
    """
    known: dict[str, Any] = {}
    for name, dim in spec.dims.items():
        known[name] = pick_dim(name, dim_options(dim, known))
    for name in map(free_name, range(free_rank)):
        known[name] = pick_dim(name, FREE_SIZES)
    for name in spec.inputs if pick_tensor else spec.scalars:
        if name in spec.scalars and (pick_tensor or name not in spec.dependent):
            known[name] = pick_scalar(name, scalar_options(spec.scalars[name], known))
        elif pick_tensor and name in spec.sizing:
            known[name] = pick_tensor(name, known)
    for tensor in settled_tensors(spec, known).values():
        # These raise if the tensor has no valid values.
        if tensor.range:
            bounds(tensor.range, known)
        if tensor.values in SEGMENT_KINDS:
            segments(tensor, known)
        if tensor.block:
            block_of(tensor, known)
    return known


def most_elements(spec: Spec) -> int:
    """In the inputs of one case."""
    return MAX_PARTIAL_ELEMENTS if spec.partial else MAX_ELEMENTS


def check_sizes(spec: Spec) -> None:
    """Refuses a spec that allows no case, or in which one dim alone makes too many elements."""
    names = [*spec.dims, *spec.scalars]
    # The names that are at their largest: none, each alone, and each with all before it.
    corners = [[], *([name] for name in names), *(names[: i + 1] for i in range(len(names)))]
    problems: list[SpecError] = []
    # With no free dims, `axis(x)` may be empty, so try with some too.
    ranks = (0, MAX_FREE_DIMS) if spec.has_free_dims else (0,)
    for rank, maxed in itertools.product(ranks, corners):
        try:
            shapes = _shapes_at(spec, rank, maxed)
        except Empty as problem:
            problems.append(problem)
            continue
        sizes = {name: math.prod(shape) for name, shape in shapes.items()}
        if len(maxed) <= 1 and sum(sizes.values()) > most_elements(spec):
            biggest = max(sizes, key=sizes.__getitem__)
            when = f"with {maxed[0]} at its largest" if maxed else "at its smallest"
            raise spec.tensors[biggest].place.error(
                f"{when}, a case has {sum(sizes.values()):,} elements. "
                f"The limit is {most_elements(spec):,}."
            )
    if len(problems) == len(ranks) * len(corners):
        raise SpecError(str(problems[0]))


def _shapes_at(spec: Spec, rank: int, maxed: Sequence[str]) -> dict[str, Shape]:
    """With the names in `maxed` at their largest, and the rest at their smallest."""

    def pick(name: str, options: Any) -> Any:
        ends = (options.low, options.high) if isinstance(options, Interval) else options
        return ends[-1 if name in maxed else 0]

    return input_shapes(spec, settle(spec, rank, pick, pick))


def _size(expression: Expression, known: Mapping[str, Any]) -> int:
    return _as_size(expression, expression.evaluate(known))


def _as_size(expression: Expression, given: object) -> int:
    value = _as_number(expression, given)
    if abs(value) > 2**62 or value != value or value != int(value):
        hint = " Use // to divide." if "/" in expression.text else ""
        raise expression.place.error(f"`{expression.text}` is not a usable whole number.{hint}")
    if value < 0:
        hint = " A range is LOW..HIGH." if "-" in expression.text[1:] else ""
        problem = f"`{expression.text}` gives the negative size {value}.{hint}"
        raise expression.place.error(problem, Empty)
    return int(value)


def _scalar(expression: Expression, known: Mapping[str, Any]) -> Scalar:
    def convert(value: Any) -> Scalar:
        if isinstance(value, list | tuple):
            return tuple(map(convert, value))
        if value is None or isinstance(value, int | float | str):
            return value
        raise expression.place.error(
            f"`{expression.text}` is not a number, a string or a list of them. "
            "Put any other object directly in the op's expression."
        )

    return convert(expression.evaluate(known))
