"""Finds the elements of its inputs that a reference reads.

An element is read if a value that is computed from it reaches a result. One that is only copied,
and then sliced off or masked, is not.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.overrides import TorchFunctionMode

from opfuzz._oracle import aten
from opfuzz._oracle.recorder import Observer, record
from opfuzz._oracle.reference import Reference
from opfuzz._oracle.tape import Step, Tape, Undefined, Value, tensors_in

# The arguments of a data movement that say where the values go.
_STEERING = ("index", "indices", "mask", "condition")
# Positions are offset by this, so that no fill value is taken for one.
_FIRST = 2**40


def unread(reference: Reference, names: Sequence[str], kept: Sequence[str]) -> dict[str, Tensor]:
    """A mask for each of the named inputs. Empty if the reference cannot be recorded.

    The reference may return the inputs in `kept`. Returning an element unchanged is not a read.
    """
    count = 0

    def run(observer: Observer) -> list[Tensor]:
        nonlocal count
        escaped: list[Tensor] = []
        with _ToPython(escaped), _ToScalar(escaped):
            results = reference.values(observer)
        count = len(results)
        return results + escaped

    if not (tape := record(run)):
        return {}
    # Only the state's own elements are excused by being returned. Another input is read even where
    # it happens to equal the element that it overwrites.
    states = [reference.inputs[name] for name in kept]
    masks = {}
    for is_kept in {name in kept for name in names}:
        marks = _needed(tape, states if is_kept else [], count)
        for name in (name for name in names if (name in kept) == is_kept):
            masks[name] = ~marks.take(tape.named.get(name) or Value(reference.inputs[name]))
    return masks


def _needed(tape: Tape, states: Sequence[Tensor], count: int) -> "_Marks":
    """Walks back from the results. In the first `count`, not from what equals a state."""
    marks = _Marks()
    for position, value in enumerate(tape.results):
        needed = torch.ones(value.layout[0], dtype=torch.bool)
        for before in states if position < count else ():
            if before.shape == needed.shape:
                needed &= value.data.to(before.dtype) != before
        marks.add(value, needed)
    for step in reversed(tape.steps):
        needed_results = [marks.take(value) for value in step.results]
        if any(mask.any() for mask in needed_results):
            for value, mask in zip(step.operands, _of_operands(step, needed_results)):
                marks.add(value, mask)
    return marks


class _ToPython(TorchFunctionMode):
    """Notes the tensors that leave torch whole, which no operator shows."""

    def __init__(self, escaped: list[Tensor]) -> None:
        self._escaped = escaped

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__name__", "") in ("tolist", "numpy", "__array__"):
            self._escaped.append(args[0])
        return function(*args, **kwargs or {})


class _ToScalar(aten.DispatchMode):
    """Notes the operands of operators such as `item`, which give no tensor."""

    def __init__(self, escaped: list[Tensor]) -> None:
        super().__init__()
        self._escaped = escaped

    def __torch_dispatch__(
        self, operator: aten.Operator, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **kwargs or {})
        if isinstance(result, bool | int | float | complex):
            self._escaped.extend(tensors_in(args))
        return result


class _Marks:
    """For each storage, the bytes that later steps need."""

    def __init__(self) -> None:
        self._bytes: dict[int, NDArray[np.uint8]] = {}

    def add(self, value: Value, mask: Tensor) -> None:
        view = self._view(value)
        view[np.broadcast_to(mask.numpy(), view.shape[:-1])] = 1

    def take(self, value: Value) -> Tensor:
        """Also clears them, as the step that wrote them ends the need for what was there."""
        view = self._view(value)
        mask = np.asarray(view.any(-1))
        view[...] = 0
        return torch.from_numpy(mask)

    def _view(self, value: Value) -> NDArray[Any]:
        if value.storage not in self._bytes:
            self._bytes[value.storage] = np.zeros(value.bytes + 16, np.uint8)
        (shape, strides, offset), size = value.layout, value.data.itemsize
        word = min(size, 8)
        steps, start = (*(n * size for n in strides), word), int(offset) * size * (0 not in shape)
        memory = self._bytes[value.storage]
        return np.ndarray((*shape, size // word), f"u{word}", memory, start, steps)


def _of_operands(step: Step, needed: Sequence[Tensor]) -> list[Tensor]:
    """For each operand, a mask that broadcasts to it, of the elements that these results need."""
    first, shapes = needed[0], [value.layout[0] for value in step.operands]
    if aten.ignores_values(step.name):
        return []
    is_cast = step.name in ("_to_copy", "clone")
    if step.name in aten.MOVES and not (step.is_sum or is_cast) and len(needed) == 1:
        try:
            return _of_move(step, first)
        except Undefined:
            pass
    elif (step.is_pointwise or is_cast) and len(needed) == 1:
        return [first.sum_to_size(shape) > 0 for shape in shapes]
    elif step.name in ("mm", "bmm"):
        return [first.any(-1, keepdim=True), first.any(-2, keepdim=True)]
    elif step.name == "mv":
        return [first[:, None], torch.tensor(True)]
    elif step.name in ("sum", "mean", "amax", "amin") and (dims := step.argument("dim")):
        rank = len(shapes[0])
        reduced = {dim % max(rank, 1) for dim in dims}
        return [first.reshape([1 if dim in reduced else shapes[0][dim] for dim in range(rank)])]
    return [torch.tensor(True)] * len(shapes)


def _of_move(step: Step, needed: Tensor) -> list[Tensor]:
    """Runs the step on the positions of the elements, to see where each one goes."""
    arguments = [step.argument(name) for name in _STEERING]
    steering = [v for arg in arguments for v in (arg if isinstance(arg, list) else [arg])]
    operands, end = [], _FIRST
    for value in step.operands:
        count = value.layout[0].numel()
        positions = torch.arange(end, end + count, dtype=torch.float64).view(value.layout[0])
        operands.append(value.data if value in steering else positions)
        end += count
    # A step that writes in place would change its operand.
    taken = step.call([operand.clone() for operand in operands])[0][needed]
    is_taken = torch.zeros(end - _FIRST, dtype=torch.bool)
    is_taken[taken[(taken >= _FIRST) & (taken < end)].long() - _FIRST] = True
    parts = is_taken.split([value.layout[0].numel() for value in step.operands])
    return [
        torch.tensor(True) if value in steering else part.view(value.layout[0])
        for value, part in zip(step.operands, parts)
    ]
