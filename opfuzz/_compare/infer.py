"""Turns a problem into the keys of a spec."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from opfuzz._compare.floats import float_keys
from opfuzz._compare.integers import Integers, Segments, find_segments
from opfuzz._compare.problem import Example, Problem, Sizes, Slot, free_name, mapped, parts
from opfuzz._compare.ranges import Ranges, ranges_of, small_point
from opfuzz._compare.structures import structure_of
from opfuzz._compare.ties import Block, Point, Ties, modest_sizes, ties_of
from opfuzz._compare.trials import Trials, Tried, filled
from opfuzz._config.settings import Settings
from opfuzz._core.case import dtype_name
from opfuzz._core.errors import OpfuzzError, describe_with_line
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
_CUDA_ONLY = re.compile(r"CUDA|active drivers|cpu tensor|Pointer argument", re.IGNORECASE)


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
    segments = find_segments(trials)
    derived = _find_maxima(trials, segments)
    _tie_squares(problem)
    start = _accepted_sizes(trials)
    start = _tie_ignored(trials, start)
    ties = ties_of(trials, start)
    names = _dim_names(problem, ties)
    point = small_point(trials, ties, any(tensor.is_exact for tensor in problem.tensors))
    sizes = ties.at(point)
    tried = trials.first = _checked(trials, trials.run(sizes, trials.makers))
    tested, integers = _tested_dtype(problem), Integers(trials, ties, point, names, tried)

    def source(leaf: Any) -> str:
        return ties.terms[leaf].text(names) if isinstance(leaf, Slot) else repr(leaf)

    def entry(example: Example) -> dict[str, Any]:
        keys: dict[str, Any] = {"shape": [_number_or(source(slot)) for slot in example.shape]}
        if example.dtype != tested or example.is_exact:
            keys["dtype"] = dtype_name(example.dtype)
        if example.is_exact:
            keys |= integers.keys(example, segments.get(example.name))
        else:
            keys |= float_keys(trials, example, sizes, tried)
        if not example.is_exact and any(tensor.requires_grad for tensor in problem.tensors):
            keys["grad"] = example.requires_grad
        if example.name in tried.mutated:
            # If it is also the result, the op need not work in place.
            keys["mutated"] = "scratch" if tried.mutated[example.name] else "output"
        return keys

    inputs: dict[str, Any] = {}
    arguments = []
    for name, value in problem.inputs.items():
        if name in derived:
            inputs[name] = derived[name]
        elif any(isinstance(leaf, Example) for leaf in parts(value)):
            inputs[name] = mapped(value, entry)
        elif all(map(_is_plain, parts(value))):
            inputs[name] = _scalar(value, source)
        elif problem.is_module:
            raise OpfuzzError(f"a module cannot be given {name}={value!r} here. Wrap it.")
        text = name if name in inputs else _source_of(value, source)
        arguments.append(f"{problem.keywords[name]}={text}" if name in problem.keywords else text)
    if problem.is_module and problem.keywords:
        raise OpfuzzError("give a module's inputs in the order of its forward, with none left out.")
    if problem.init is not None:
        arguments = [_source_of(value, source) for value in problem.init]
    if not problem.is_module:
        # A scalar can use only the tensors before it.
        inputs = dict(sorted(inputs.items(), key=lambda item: item[0] in derived))
    ranges = ranges_of(trials, ties, point)
    keys: dict[str, Any] = {"dtypes": list(dtypes) or [dtype_name(tested)]}
    inference = Inference(keys, arguments, {n: source(s) for n, s in problem.axes.items()})
    work = _add_dims(inference, trials, ties, ranges, names, scope.is_fixed)
    if scope.is_fixed or scope.is_contiguous:
        keys["layout"] = "contiguous"
    inference.keys["inputs"] = inputs
    _add_checks(
        inference, trials.run(sizes, trials.makers, in_own_dtypes=True), tested, tried, work
    )
    return inference


def _accepted_sizes(trials: Trials) -> Sizes:
    if not (start := modest_sizes(trials)):
        # An index of 1 is out of range for a table of one row.
        exact = (t.name for t in trials.problem.tensors if t.is_exact)
        trials.makers |= {n: filled(0) for n in exact if not hasattr(trials.makers[n], "__self__")}
        start = modest_sizes(trials)
    trials.first = _checked(trials, (start and trials.run(start)) or None)
    assert start
    return start


def _checked(trials: Trials, tried: Tried | None) -> Tried:
    if tried:
        return tried
    assert trials.error
    error, problem = trials.error, trials.problem
    shapes = ", ".join(f"{t.name} {list(t.shape_at(problem.example))}" for t in problem.tensors)
    if _CUDA_ONLY.search(str(error)):
        hint = "It must run on the CPU. The reference comes first, and the kernel second."
    elif trials.run(problem.example, in_own_dtypes=True):
        hint = "It must also run in float64. The reference comes first, and the kernel second."
    else:
        hint = "Are the inputs in the order of its parameters?"
    raise OpfuzzError(
        f"the reference rejects the example inputs ({shapes}): it raised "
        f"{describe_with_line(error).rstrip('.')}. {hint}"
    )


def _tie_squares(problem: Problem) -> None:
    for tensor in problem.tensors:
        if (structure := structure_of(tensor)) and structure.is_square:
            problem.merge(dict.fromkeys(tensor.shape[-2:]))


def _find_maxima(trials: Trials, segments: Mapping[str, Segments]) -> dict[str, str]:
    """Scalars such as `max_seqlen`, each with its source."""
    problem, found = trials.problem, {}
    for name, value in problem.inputs.items():
        if not (isinstance(value, Slot) and "max" in name):
            continue
        for tensor in (t for t in problem.tensors if t.is_exact and t.sample is not None):
            is_offsets = tensor.name in segments and segments[tensor.name].kind == "offsets"
            code = f"{tensor.name}{'.diff()' * is_offsets}.max()"
            # `max_seqlen_k` belongs with `cu_seqlens_k`.
            is_best = name not in found or name[-1] == tensor.name[-1]
            if is_best and eval(code, {tensor.name: tensor.sample}) == value.example:
                found[name] = code
    for name, code in found.items():
        problem.inputs[name].is_fixed = True
        trials.derived[name] = lambda tensors, code=code: int(eval(code, dict(tensors)))  # type: ignore[misc]
    return found


def _tie_ignored(trials: Trials, start: Sizes) -> Sizes:
    """A kernel may need a size as an argument that the reference does not even look at."""
    problem = trials.problem
    for slot in problem.slots:
        alike = [s for s in problem.slots if s.example == slot.example and not s.is_fixed]
        is_candidate = slot in alike and not slot.is_axis and alike[0].is_axis
        if is_candidate and trials.run({**start, slot: object()}):  # type: ignore[dict-item]
            problem.merge([alike[0], *(s for s in alike if s.is_axis), slot])
    return {slot: start[slot] for slot in problem.slots}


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


def _is_plain(leaf: Any) -> bool:
    """Whether a spec can list it as a scalar."""
    if isinstance(leaf, str):
        return bool(re.fullmatch(r"[a-z_]{4,}", leaf)) and leaf not in ("true", "false", "null")
    return not isinstance(leaf, torch.dtype)


def _scalar(value: Any, source: Any) -> Any:
    plain = mapped(value, lambda leaf: _number_or(source(leaf)) if isinstance(leaf, Slot) else leaf)
    # A list is a list of choices, so a tuple is its only entry.
    return [_as_lists(plain)] if isinstance(plain, list | tuple) else plain


def _as_lists(tree: Any) -> Any:
    return list(map(_as_lists, tree)) if isinstance(tree, list | tuple) else tree


def _source_of(tree: Any, source: Any) -> str:
    if not isinstance(tree, list | tuple):
        return str(source(tree))
    items: Iterator[str] = (_source_of(item, source) for item in tree)
    text = ", ".join(items)
    return f"[{text}]" if isinstance(tree, list) else f"({text}{',' * (len(tree) == 1)})"


def _number_or(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
