"""Turns a problem into the keys of a spec."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from opfuzz._compare.entries import Entries
from opfuzz._compare.integers import Integers
from opfuzz._compare.problem import Problem, free_name
from opfuzz._compare.ranges import Ranges, ranges_of, small_point
from opfuzz._compare.start import accepted, start_of
from opfuzz._compare.ties import Block, Point, Ties, ties_of
from opfuzz._compare.trials import Trials, Tried
from opfuzz._config.settings import Settings
from opfuzz._core.case import dtype_name
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.pairs import Scope
from opfuzz._generate.example import period_of
from opfuzz._spec.keys import TOO_LARGE

_LETTERS = "MNKLPRSTUVWXYZ"
# Larger examples are scaled down.
_EXAMPLE_ELEMENTS, _EXAMPLE_WORK = 2**22, 2**25
# The work that a run may take, and the fewest cases that it has however much work they are.
_RUN_WORK, _LEAST_CASES = 2**27, 4
# Comparing a distribution takes many calls.
_RANDOM_CASES, _RANDOM_COST = 40, 50


@dataclass
class Inference:
    """A spec, but for its `op` and its `reference`."""

    keys: dict[str, Any]
    # The source of each argument: of the call, or for a class of module of its constructor.
    arguments: list[str]
    # The source of each size, by the name that a definition has for it.
    axes: dict[str, str]
    notes: list[str] = field(default_factory=list)


def infer(problem: Problem, scope: Scope, dtypes: Sequence[str]) -> Inference:
    """Any `dtypes` replace that of the examples."""
    trials = Trials(problem)
    start = start_of(trials)
    ties = ties_of(trials, start.sizes)
    names, tested = _dim_names(problem, ties), _tested_dtype(problem)
    point = small_point(trials, ties, any(tensor.is_exact for tensor in problem.tensors))
    tried = trials.first = accepted(trials, trials.run(ties.at(point), trials.makers))
    entries = Entries(Integers(trials, ties, point, names, tried), start, tested)
    inputs = entries.inputs()
    keys: dict[str, Any] = {"dtypes": list(dtypes) or [dtype_name(tested)], "inputs": inputs}
    axes = {name: entries.source(slot) for name, slot in problem.axes.items()}
    inference = Inference(keys, entries.arguments(inputs), axes)
    work = _add_dims(inference, trials, ties, ranges_of(trials, ties, point), names, scope.is_fixed)
    if scope.is_fixed or scope.is_contiguous:
        keys["layout"] = "contiguous"
    own = trials.run(ties.at(point), trials.makers, in_own_dtypes=True)
    _add_checks(inference, own, tested, tried, work)
    return inference


def _dim_names(problem: Problem, ties: Ties) -> dict[Block, str]:
    """In the order in which the inputs first use them."""
    taken = {*problem.inputs, *(tensor.name for tensor in problem.tensors)}
    names = {}
    for dim in dict.fromkeys(dim for slot in problem.slots for dim in ties.terms[slot].dims):
        is_whole = ties.terms[dim[0]].dims == (dim,) and ties.terms[dim[0]].factor == 1
        own = [slot.name for slot in dim if slot.name and is_whole and slot.name not in taken]
        letters = (letter for letter in _LETTERS if letter not in taken)
        names[dim] = free_name(own[0] if own else next(letters, "D"), taken)
        taken.add(names[dim])
    return names


def _tested_dtype(problem: Problem) -> torch.dtype:
    floats = [tensor.dtype for tensor in problem.tensors if not tensor.is_exact]
    if isinstance(problem.reference, nn.Module):
        floats += [parameter.dtype for parameter in problem.reference.parameters()]
    return (*floats, torch.float32 if problem.is_module else problem.tensors[0].dtype)[0]


def _add_dims(
    inference: Inference,
    trials: Trials,
    ties: Ties,
    ranges: Ranges,
    names: Mapping[Block, str],
    is_fixed: bool,
) -> int:
    """Gives the work of an average case."""
    problem, keys = trials.problem, inference.keys
    example: Point | None = None if problem.axes else ties.example
    if is_fixed and example is None:
        raise OpfuzzError("--fixed-shapes: opfuzz cannot tell how these sizes are tied.")
    lows, highs, work = dict(ranges.lows), dict(ranges.highs), ranges.work
    if example is not None:
        elements = problem.elements(problem.example)
        can_measure = trials.runs_on_meta or elements <= _EXAMPLE_ELEMENTS
        measured = trials.run(problem.example) if can_measure else None
        own_work = measured.work if measured else 4 * elements
        keys["example"] = {name: example[dim] for dim, name in names.items()}
        if is_fixed or not names:
            lows, highs, work = dict(example), dict(example), own_work
        elif elements <= _EXAMPLE_ELEMENTS and own_work <= _EXAMPLE_WORK:
            lows = {dim: min(low, example[dim]) for dim, low in lows.items()}
            highs = {dim: max(high, example[dim]) for dim, high in highs.items()}
            work += 2 * own_work // period_of(elements, example.values())
        else:
            inference.notes.append(
                f"The examples ({elements:,} elements) were scaled down. --fixed-shapes tests "
                "their own size."
            )
            keys["example"] = TOO_LARGE
    spans = {name: (lows[dim], highs[dim]) for dim, name in names.items()}
    keys["dims"] = {n: low if low >= high else f"{low}..{high}" for n, (low, high) in spans.items()}
    return work


def _add_checks(
    inference: Inference, own: Tried | None, tested: torch.dtype, tried: Tried, work: int
) -> None:
    """`own` is a trial in the examples' dtypes, which shows those of the outputs."""
    keys = inference.keys
    outputs = [
        {"dtype": dtype_name(out.dtype)} if out.is_floating_point() and out.dtype != tested else {}
        for out in (own.outputs if own else ())
    ]
    if any(outputs):
        keys["output"] = outputs
    keys |= {"partial": True, "checks": {"integrity": True}}
    cases = Settings.cases
    if tried.is_random:
        keys["checks"]["distribution"] = True
        cases, work = _RANDOM_CASES, work * _RANDOM_COST
        inference.notes.append(
            "The reference is random. Results that differ from its own are compared by "
            "distribution, and gradients are not checked."
        )
    if (cases := max(min(cases, _RUN_WORK // max(work, 1)), _LEAST_CASES)) < Settings.cases:
        keys["cases"] = cases
