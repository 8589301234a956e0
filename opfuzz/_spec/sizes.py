"""Evaluates the dims, scalars and shapes of a spec."""

import bisect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opfuzz._core.errors import SpecError
from opfuzz._core.formats import Scalar
from opfuzz._spec.document import Place
from opfuzz._spec.expression import Expression
from opfuzz._spec.model import Choices, Range, Spec

MAX_ELEMENTS = 2**26
MAX_FREE_DIMS = 4
FREE_SIZES = range(1, 2**16 + 2)

Shape = tuple[int, ...]


class Empty(SpecError):
    """These dims leave nothing to choose from. Other dims may."""


@dataclass(frozen=True)
class Interval:
    """An inclusive range of floats."""

    low: float
    high: float

    def __contains__(self, value: object) -> bool:
        return isinstance(value, float) and self.low <= value <= self.high


def free_name(index: int) -> str:
    """The key under which one of the dims of `...` is kept beside the named ones."""
    return f"...{index}"


def free_sizes(dims: Mapping[str, Any]) -> Shape:
    return tuple(size for name, size in dims.items() if name.startswith("..."))


def number(expression: Expression, known: Mapping[str, Any]) -> int | float:
    return _as_number(expression, expression.evaluate(known))


def _as_number(expression: Expression, value: object) -> int | float:
    if not isinstance(value, int | float):
        hint = " List each value." * (value is ... or isinstance(value, range))
        raise expression.place.error(f"`{expression.text}` gives {value!r}, not a number.{hint}")
    return value


def bounds(span: Range, known: Mapping[str, Any]) -> tuple[int | float, int | float]:
    low, high = number(span.low, known), number(span.high, known)
    if not low <= high:
        text = f"{span.low.text}..{span.high.text}"
        values = f" ({low}..{high})" if span.low.names or span.high.names else ""
        raise _empty(span.low.place, f"the range {text} is empty{values}.")
    return low, high


def dim_options(dim: Range | Choices, known: Mapping[str, Any]) -> Sequence[int]:
    """The sizes that a dim can have, ascending."""
    options: Sequence[int]
    if isinstance(dim, Range):
        bounds(dim, known)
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
    known: dict[str, int] = {}
    for name, dim in dims.items():
        known[name] = dim_options(dim, known)[-1]
    return known


def scalar_options(
    scalar: Range | Choices, known: Mapping[str, Any]
) -> Sequence[Scalar] | Interval:
    if isinstance(scalar, Choices):
        return [_plain(o, known) if isinstance(o, Expression) else o for o in scalar.options]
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
            sizes += [_whole(entry, item) for item in value]
        else:
            sizes.append(_whole(entry, value))
    return tuple(sizes)


def input_shapes(spec: Spec, known: Mapping[str, Any]) -> dict[str, Shape]:
    return {name: shape_of(tensor.shape, known) for name, tensor in spec.tensors.items()}


def broadcasts(shape: Shape, to: Shape) -> bool:
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1]))


def settle(
    spec: Spec,
    free_rank: int,
    pick_dim: Callable[[str, Sequence[int]], int],
    pick_scalar: Callable[[str, Sequence[Scalar] | Interval], Scalar],
) -> dict[str, Any]:
    """Gives each dim, then each scalar, a value from those that the earlier ones allow."""
    known: dict[str, Any] = {}
    for name, dim in spec.dims.items():
        known[name] = pick_dim(name, dim_options(dim, known))
    for name in map(free_name, range(free_rank)):
        known[name] = pick_dim(name, FREE_SIZES)
    for name, scalar in spec.scalars.items():
        known[name] = pick_scalar(name, scalar_options(scalar, known))
    for tensor in spec.tensors.values():
        if tensor.range:
            bounds(tensor.range, known)
    return known


def check_sizes(spec: Spec) -> None:
    """Refuses a spec that has no case, or that names a size which no case may reach."""
    names = [*spec.dims, *spec.scalars]
    corners = [[], *([name] for name in names), *(names[: i + 1] for i in range(len(names)))]
    problems: list[SpecError] = []
    # An axis needs a dim to name.
    ranks = (0, MAX_FREE_DIMS) if spec.has_free_dims else (0,)
    for rank, at_top in itertools.product(ranks, corners):
        try:
            shapes = _corner(spec, rank, at_top)
        except Empty as problem:
            problems.append(problem)
            continue
        sizes = {name: math.prod(shape) for name, shape in shapes.items()}
        if len(at_top) <= 1 and sum(sizes.values()) > MAX_ELEMENTS:
            biggest = max(sizes, key=sizes.__getitem__)
            when = f"with {at_top[0]} at its largest" if at_top else "at its smallest"
            raise spec.tensors[biggest].place.error(
                f"{when}, a case has {sum(sizes.values()):,} elements. "
                f"The limit is {MAX_ELEMENTS:,}."
            )
    if len(problems) == len(ranks) * len(corners):
        raise SpecError(str(problems[0]))


def _corner(spec: Spec, rank: int, at_top: Sequence[str]) -> dict[str, Shape]:
    def pick(name: str, options: Any) -> Any:
        ends = (options.low, options.high) if isinstance(options, Interval) else options
        return ends[-1 if name in at_top else 0]

    return input_shapes(spec, settle(spec, rank, pick, pick))


def _size(expression: Expression, known: Mapping[str, Any]) -> int:
    return _whole(expression, expression.evaluate(known))


def _whole(expression: Expression, given: object) -> int:
    value = _as_number(expression, given)
    if abs(value) > 2**62 or value != value or value != int(value):
        hint = " Use // to divide." if "/" in expression.text else ""
        raise expression.place.error(f"`{expression.text}` is not a usable whole number.{hint}")
    if value < 0:
        problem = f"`{expression.text}` gives the negative size {value}."
        raise _empty(
            expression.place, problem + " A range is LOW..HIGH." * ("-" in expression.text[1:])
        )
    return int(value)


def _plain(expression: Expression, known: Mapping[str, Any]) -> Scalar:
    def convert(value: Any) -> Scalar:
        if isinstance(value, list | tuple):
            return tuple(map(convert, value))
        if value is None or isinstance(value, int | float | str):
            return value
        raise expression.place.error(
            f"`{expression.text}` is not a number, a string or a list of them. "
            "Write other objects into the op's expression."
        )

    return convert(expression.evaluate(known))


def _empty(place: Place, message: str) -> Empty:
    return Empty(str(place.error(message)))
