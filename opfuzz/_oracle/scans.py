"""Principle 3 for recurrences, which kernels compute in chunks and from running sums."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations

import torch
from torch import Tensor

from opfuzz._oracle.aten import ADDS
from opfuzz._oracle.flow import Flow, flow_of, is_product
from opfuzz._oracle.sums import finite_size
from opfuzz._oracle.tape import Step, Tape, Value, slice_key

_LONGEST_CHUNK = 256


def exponents(tape: Tape, flow: Flow) -> dict[Step, Tensor]:
    """For each product with a decay, the size of the log decays that a chunk adds up.

    A chunked scan computes a decay as `exp(cumsum[i] - cumsum[j])`, so the decay has the rounding
    error of those sums.
    """
    by_shape: dict[torch.Size, list[Value]] = defaultdict(list)
    for value in decays(tape, flow):
        by_shape[value.layout[0]].append(value)
    sizes: dict[object, Tensor] = {}
    for values in by_shape.values():
        logs = torch.stack([finite_size(value.data.abs().log()) for value in values])
        total = logs.sum(0) * min(_LONGEST_CHUNK / len(values), 1)
        sizes |= {(slice_key(value), value.layout[0]): total for value in values}
    return {
        step: sizes[key]
        for step in (tape.steps if sizes else ())
        for value in (step.floats if step.name == "mul" else ())
        if (key := (slice_key(value), value.layout[0])) in sizes
    }


def erased(tape: Tape, flow: Flow) -> dict[Step, Tensor]:
    """For each update that reads its own state, as the delta rule's does, what it has erased.

    The loop erases an old value together with its rounding error. A chunk adds up the old state and
    all of its corrections, and so keeps the errors of those terms until they decay. It also forms
    the two sides of a correction, `v - k @ state`, in matmuls of their own, so those count too.
    The state's gradient follows a delta rule of its own, backwards in time.
    """
    steps = [step for step in tape.steps if flow.is_recurrent and step.results]
    forward, backward = (
        _erased([step for step in steps if step.is_backward == way], flow) for way in (False, True)
    )
    # A norm's backward also subtracts a sum over itself, but only once.
    return forward | {step: size for step, size in backward.items() if flow.roles[step].loop}


def _erased(steps: Sequence[Step], flow: Flow) -> dict[Step, Tensor]:
    # By storage: the factors of a product, those that reached it through a sum, and the largest
    # that a state has been, decayed.
    factors: dict[int, set[int]] = {}
    summed: dict[int, set[int]] = defaultdict(set)
    peaks: dict[int, Tensor] = {}
    # By storage, the subtractions within one step of the loop that it is computed from.
    corrections: dict[int, set[Step]] = defaultdict(set)
    found, updates = {}, 0
    for step in steps:
        result, pairs = step.results[0], list(permutations(step.floats, 2))
        own = {v: factors.get(v.storage, {v.storage}) for v in step.floats}
        if step.name in ADDS and any(own[a] & summed[b.storage] for a, b in pairs):
            size = peak = finite_size(result.data)
            for value in step.floats:
                peak = peak.maximum(finite_size(value.data))
                if value.is_whole and value.storage in peaks:
                    peak = peak.maximum(peaks[value.storage])
            # The loop soon erases this noise too, so it stands for that of the whole chunk so far.
            updates = min(updates + 1, flow.roles[step].loop or 1, _LONGEST_CHUNK)
            peaks[result.storage], found[step] = peak, (peak - size) * updates**0.5
            for correction in set().union(*(corrections[value.storage] for value in own)):
                sides = [finite_size(value.data) for value in correction.floats]
                found[correction] = 2 * (sides[0] + sides[-1])
            continue
        summed[result.storage] = set().union(
            *(summed[v.storage] for v in own), *(own.values() if step.is_sum else ())
        )
        is_correction = step.name in ADDS and flow.roles[step].loop and summed[result.storage]
        corrections[result.storage] = set().union(
            *(corrections[value.storage] for value in own), [step] if is_correction else []
        )
        if step.name in ADDS:
            # In the backward, each output's gradient is added between two updates.
            for value in step.floats:
                if (
                    value.is_whole
                    and value.storage in peaks
                    and value.layout[0] == result.layout[0]
                ):
                    peaks[result.storage] = peaks[value.storage]
        if step.name == "mul":
            factors[result.storage] = set().union(*own.values())
            for state, decay in pairs:
                if state.is_whole and state.storage in peaks:
                    peaks[result.storage] = peaks[state.storage] * finite_size(decay.data)
    return found


def is_scan(tape: Tape) -> bool:
    """Whether the reference has a recurrence with products in it."""
    flow = flow_of(tape)
    return flow.is_recurrent and any(map(is_product, tape.steps))


def running_sum_errors(
    tape: Tape, flow: Flow, moves: Mapping[int, Tensor], unit: float
) -> dict[int, Tensor]:
    """The extra error of each gate's gradient, by position. `moves` come from the probes.

    Kernels compute that gradient as a running sum over time of `q * dq - k * dk`. It then has the
    errors of those products, even where the true gradient is exactly 0.
    """
    powers = [v for step in tape.steps if step.name in ("exp", "exp2") for v in step.floats]
    gates = {name for v in (*powers, *decays(tape, flow)) for name in flow.origins[v].inputs}
    errors = [
        output.data * grad_output.data * unit
        for index, output in enumerate(tape.outputs)
        if (grad_output := tape.named.get(f"upstream {index}"))
    ]
    named = dict(enumerate(tape.gradients_of))
    errors += [moves[i] * tape.named[n].data for i, n in named.items() if n not in gates]
    lengths = set(tape.slices.values())
    return {i: _over_time(moves[i].shape, errors, lengths) for i, n in named.items() if n in gates}


def _over_time(shape: torch.Size, errors: Sequence[Tensor], lengths: set[int]) -> Tensor:
    """Spreads each error over all time steps of its own sequence, and no other sequence."""
    total = torch.zeros((), dtype=torch.float64)
    for error in (finite_size(error) for error in errors if error.numel()):
        pairs = enumerate(zip(shape, error.shape))
        shared = next((i for i, (a, b) in pairs if a != b), min(len(shape), error.dim()))
        squares = error.reshape(*error.shape[:shared], -1).amax(-1).square()
        time = [dim for dim in range(shared) if error.shape[dim] in lengths]
        squares = squares.sum(time, keepdim=True) if time else squares
        total = total + squares.reshape((*squares.shape, *[1] * (len(shape) - shared)))
    return total.sqrt().nan_to_num(0.0, 0.0)


def largest_of(tape: Tape, values: Iterable[Value], like: Tensor) -> list[Tensor]:
    """For each value, its largest magnitude in the sequence of each element of `like`.

    A chunked kernel groups its factors differently from the loop, and multiplies across time steps.
    """
    sizes = [torch.ones((), dtype=torch.float64)]
    for value in (value for value in values if value.data.numel()):
        size, batch = finite_size(value.data), like.shape[:1]
        time = [dim for dim, length in enumerate(size.shape) if length in tape.slices.values()]
        lanes = size.amax(time, keepdim=True) if time else size
        if not tape.reduces and (
            size.shape == like.shape or lanes.squeeze(time).shape == like.shape
        ):
            # Without a sum, each channel is a sequence of its own.
            sizes.append(lanes if size.shape == like.shape else lanes.squeeze(time))
        elif batch and size.shape[:1] == batch and batch[0] not in tape.slices.values():
            sizes.append(size.reshape(*batch, -1).amax(-1).view(-1, *[1] * (like.dim() - 1)))
        else:
            sizes.append(size.max())
    return sizes


def decays(tape: Tape, flow: Flow) -> list[Value]:
    """The factors `a` of a forward's recurrence `state = a * state + b`."""
    steps = [step for step in tape.steps if not step.is_backward] if flow.is_recurrent else []
    added = {value.storage for step in steps if step.name == "add" for value in step.floats}
    products = [s.floats for s in steps if s.name == "mul" and s.results[0].storage in added]

    def signature(value: Value) -> object:
        return flow.origins[value].inputs, flow.origins[value].is_state, value.layout[0]

    # The first decay multiplies no state yet, so it is recognised by its likeness to the others.
    signatures = {
        signature(value)
        for factors in products
        if any(flow.origins[value].is_state for value in factors)
        for value in factors
        if not flow.origins[value].is_state
    }
    return [value for factors in products for value in factors if signature(value) in signatures]
