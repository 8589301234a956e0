"""Ties the sizes that the examples' values tie, and finds small ones to start the search from."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from opfuzz._compare.integers import Segments, find_segments
from opfuzz._compare.problem import Problem, Sizes, Slot
from opfuzz._compare.structures import structure_of
from opfuzz._compare.ties import modest_sizes
from opfuzz._compare.trials import Trials, Tried, filled
from opfuzz._core.errors import OpfuzzError, describe_with_line

_CUDA_ONLY = re.compile(r"CUDA|active drivers|cpu tensor|Pointer argument", re.IGNORECASE)


@dataclass(frozen=True)
class Start:
    sizes: Sizes
    segments: dict[str, Segments]
    # By name, the source of each scalar that follows from a tensor.
    maxima: dict[str, str]


def start_of(trials: Trials) -> Start:
    """Raises OpfuzzError if the reference rejects the examples."""
    segments = find_segments(trials)
    maxima = _find_maxima(trials, segments)
    _tie_squares(trials.problem)
    if not (sizes := modest_sizes(trials)):
        # An index of 1 is out of range for a table of one row.
        exact = {tensor.name for tensor in trials.problem.tensors if tensor.is_exact}
        trials.makers |= dict.fromkeys(exact - segments.keys(), filled(0))
        sizes = modest_sizes(trials)
    trials.first = accepted(trials, trials.run(sizes) if sizes else None)
    assert sizes
    return Start(_tie_ignored(trials, sizes), segments, maxima)


def accepted(trials: Trials, tried: Tried | None) -> Tried:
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
        trials.derived[name] = functools.partial(_evaluated, code)
    return found


def _evaluated(code: str, tensors: Mapping[str, Tensor]) -> int:
    return int(eval(code, dict(tensors)))


def _tie_ignored(trials: Trials, start: Sizes) -> Sizes:
    """A kernel may need a size as an argument that the reference does not even look at."""
    problem = trials.problem
    for slot in problem.slots:
        alike = [s for s in problem.slots if s.example == slot.example and not s.is_fixed]
        is_candidate = slot in alike and not slot.is_axis and alike[0].is_axis
        if is_candidate and trials.run({**start, slot: object()}):  # type: ignore[dict-item]
            problem.merge([alike[0], *(s for s in alike if s.is_axis), slot])
    return {slot: start[slot] for slot in problem.slots}
