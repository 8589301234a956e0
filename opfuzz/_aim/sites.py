"""Finds the steps of a tape at which each kind of rare condition can be met."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from opfuzz._aim import goals
from opfuzz._aim.goals import Goal, Operands, Target
from opfuzz._aim.graph import Graph, arguments, is_masking
from opfuzz._core.formats import FLOAT16, FLOAT32
from opfuzz._oracle import aten
from opfuzz._oracle.tape import Step, Value

# Each try of the solver replays all steps up to its own, so later steps of a loop are left out.
_MOST_STEPS = 200
# The most that an epsilon can be.
_SMALL = 1e-2

_COMPARISONS = {
    "gt",
    "ge",
    "lt",
    "le",
    "eq",
    "ne",
    "maximum",
    "minimum",
    "fmax",
    "fmin",
    "clamp_min",
    "clamp_max",
}
_AT_ZERO = frozenset({"relu", "abs", "sign", "sgn"})
# By name, the offset from a whole number at which it jumps.
_STAIRS = {"round": 0.5, "floor": 0.0, "ceil": 0.0, "trunc": 0.0}
_SELECTIONS = {
    "amax",
    "amin",
    "max",
    "min",
    "argmax",
    "argmin",
    "topk",
    "sort",
    "kthvalue",
    "median",
}
# By name, what its argument is, as a multiple of the natural exponent that a kernel may take.
_EXPONENTS = dict.fromkeys(
    {"exp", "expm1", "sigmoid", "sinh", "cosh", "logaddexp", "logcumsumexp"}, 1.0
)
_EXPONENTS |= {"exp2": 1 / math.log(2), "tanh": 0.5}
# By name, the position of the argument that has a pole at 0, in the value or in the gradient.
_POLES = {"div": 1, "reciprocal": 0, "rsqrt": 0, "sqrt": 0, "log": 0, "log2": 0}
_SUMS = aten.MATMULS | {"sum", "mean", "cumsum", "convolution"}


@dataclass(frozen=True)
class Site:
    # These two name the condition in the report.
    kind: str
    label: str
    step: Step
    # None for a fully masked row, which is no equation.
    goal: Callable[[Target], Goal | None] | None
    # How often it is aimed at with exact arithmetic.
    exact_share: float = 0.0
    # An earlier rounding that the goal looks through.
    skipped: Step | None = None


def sites_of(graph: Graph) -> list[Site]:
    finders = (_thresholds, _selections, _masks, _exponents, _denominators, _sums)
    steps = [step for step in graph.tape.steps[:_MOST_STEPS] if step.results]
    steps = [step for step in steps if step.results[0].data.numel()]
    return [site for step in steps for finder in finders for site in finder(graph, step)]


def _thresholds(graph: Graph, step: Step) -> Iterator[Site]:
    name, args = step.name, step.args

    def against(label: str, position: int | None) -> Iterator[Site]:
        def sides(operands: Operands) -> tuple[Any, Any]:
            own = arguments(step, operands)
            return own[0], 0.0 if position is None else own[position]

        other = 0.0 if position is None else args[position] if position < len(args) else None
        is_real = isinstance(other, int | float) and math.isfinite(other)
        is_real |= isinstance(other, Value) and not other.data.is_complex()
        if is_real and (graph.moves(args[0]) or graph.moves(other)):
            stair = _stair_before(graph, args[0])
            # A rounded value passes a threshold where the unrounded one is at the edge of a stair.
            edge = (_STAIRS[stair.name] or 1.0) if stair else 0.0
            goal = partial(goals.threshold, sides=sides, edge=edge)
            yield Site("threshold", label, step, goal, 1.0, stair)

    if name in _COMPARISONS:
        yield from against(name, 1)
    elif name in ("clamp", "hardtanh"):
        yield from against(f"{name} min", 1)
        yield from against(f"{name} max", 2)
    elif name in _AT_ZERO:
        yield from against(name, None)
    elif name in _STAIRS and graph.moves(args[0]):
        yield Site("threshold", name, step, partial(goals.stair, offset=_STAIRS[name]), 1.0)
    elif name == "_to_copy" and graph.moves(args[0]) and not step.results[0].is_float:
        yield Site("threshold", "cast", step, partial(goals.stair, offset=0.0), 1.0)


def _stair_before(graph: Graph, argument: Any) -> Step | None:
    """The rounding that made it, perhaps before a zero point was added."""
    shift = graph.maker(argument, ["add", "sub"])
    stair = graph.maker(shift.args[0] if shift else argument, _STAIRS)
    return stair if stair and graph.moves(stair.args[0]) else None


def _selections(graph: Graph, step: Step) -> Iterator[Site]:
    if step.name in _SELECTIONS and len(step.operands) == 1 and graph.moves(step.args[0]):
        yield Site("tie", step.name, step, goals.tie, 1.0)
        yield Site("late maximum", step.name, step, goals.late_maximum)
        yield Site("far below", step.name, step, goals.row_far_below)


def _masks(graph: Graph, step: Step) -> Iterator[Site]:
    if (position := graph.masked_argument(step)) is not None:
        name = step.name
        yield Site("masked winner", name, step, partial(goals.masked_winner, position=position))
        if is_masking(step.results[0].data).any():
            yield Site("far below", name, step, partial(goals.kept_far_below, position=position))
        yield Site("fully masked row", name, step, None)


def _exponents(graph: Graph, step: Step) -> Iterator[Site]:
    # A kernel may skip the shift, so the logits before it are exponents too.
    is_shift = graph.is_shift(step)
    if (is_shift or step.name in _EXPONENTS) and graph.moves(step.args[0]):
        has_half = any(dtype.itemsize < 4 for _, dtype in graph.tape.inputs.values())
        for info in (FLOAT16, FLOAT32) if has_half else (FLOAT32,):
            scale = _EXPONENTS.get(step.name, 1.0)
            goal = partial(goals.exponent, info=info, scale=scale, is_signed=is_shift)
            name = "logits" if is_shift else step.name
            yield Site("exponent at a limit", f"{name} in {info.name}", step, goal)


def _denominators(graph: Graph, step: Step) -> Iterator[Site]:
    is_root = step.name == "pow" and isinstance(step.args[1], int | float) and step.args[1] < 1
    position, label, epsilon = 0 if is_root else _POLES.get(step.name), step.name, None
    if position is None or not graph.moves(step.args[position]):
        return
    # What matters is the value that an epsilon guards.
    while guard := graph.maker(step.args[position], ["add", "clamp", "clamp_min", "maximum"]):
        small = guard.args[1]
        if not (isinstance(small, float) and 0 < small <= _SMALL):
            break
        step, position, epsilon = guard, 0, small
    total = graph.maker(step.args[position], ["sum"])
    weights = total and graph.maker(total.args[0], ["exp"])
    # The denominator of a softmax is at least 1.
    if not (weights and graph.is_shift(graph.maker(weights.args[0], ["sub"]))):
        goal = partial(goals.small_denominator, position=position, epsilon=epsilon)
        yield Site("denominator near 0", label, step, goal, 0.3)


def _sums(graph: Graph, step: Step) -> Iterator[Site]:
    if step.writes or not graph.moves(step.results[0]):
        return
    if step.name in aten.ADDS:
        can_cancel = all(map(graph.moves, step.args[:2])) and not graph.is_shift(step)
    else:
        can_cancel = step.name in _SUMS and any(bool((v.data < 0).any()) for v in step.floats)

    def site(label: str, sums_of: Callable[[Operands], Tensor]) -> Site:
        return Site(
            "cancelling sum", label, step, partial(goals.cancelling_sum, sums_of=sums_of), 0.6
        )

    if can_cancel:
        yield site(step.name, lambda operands: step.call(operands)[0])
    # A kernel may sum the rows of a factor too, for a zero point or to skip empty ones.
    if can_cancel and step.name in aten.MATMULS and graph.moves(step.operands[-2]):
        yield site(f"row before {step.name}", lambda operands: operands[-2].sum(-1))
