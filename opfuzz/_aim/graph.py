"""What aiming needs to know about a tape: where each value comes from, and what masks it."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from opfuzz._oracle.tape import Step, Tape, Value

_MASKING = -1e4
_MAXIMA = frozenset({"amax", "max", "maximum"})


class Graph:
    def __init__(self, tape: Tape, movable: Collection[str]) -> None:
        self.tape = tape
        self._moving = {tape.named[name].storage for name in movable}
        self._makers: dict[int, Step] = {}
        for step in tape.steps:
            for value in step.results:
                self._makers[value.storage] = step
            if any(value.storage in self._moving for value in step.operands):
                self._moving.update(value.storage for value in step.results)

    def moves(self, argument: Any) -> bool:
        """Whether it is a real tensor that depends on an input that can be moved."""
        return (
            isinstance(argument, Value)
            and argument.storage in self._moving
            and argument.data.is_floating_point()
            and argument.data.numel() > 0
        )

    def maker(self, argument: Any, names: Collection[str]) -> Step | None:
        """The step that made it, if that has one of these names."""
        step = self._makers.get(argument.storage) if isinstance(argument, Value) else None
        return step if step and step.name in names else None

    def is_shift(self, step: Step | None) -> bool:
        """Whether it subtracts a maximum, as a softmax does."""
        if not step or step.name != "sub":
            return False
        # `logsumexp` first replaces an infinite maximum.
        filled = self.maker(step.args[1], ["masked_fill"])
        return bool(self.maker(filled.args[0] if filled else step.args[1], _MAXIMA))

    def masked_argument(self, step: Step) -> int | None:
        """If the step masks entries of one of its arguments, the position of that."""
        args, name = step.args, step.name
        if name in ("tril", "triu", "masked_fill"):
            is_fixed = name != "masked_fill" or args[1].storage not in self._moving
            return 0 if is_fixed and self.moves(args[0]) else None
        if name == "where":
            is_fixed = args[0].storage not in self._moving
            moving = [position for position in (1, 2) if self.moves(args[position])]
            return moving[0] if is_fixed and len(moving) == 1 else None
        for own in (0, 1) if name in ("add", "mul") else ():
            other = args[1 - own]
            if self.moves(args[own]) and isinstance(other, Value) and self._masks(name, other):
                return own
        return None

    def _masks(self, name: str, value: Value) -> bool:
        data = value.data
        if data.is_complex() or not data.dim():
            return False
        if name == "mul":
            is_fixed = value.storage not in self._moving
            return is_fixed and bool(((data == 0) | (data == 1)).all())
        # A computed value may be as low as a finite mask.
        return bool((data == -math.inf if self.moves(value) else is_masking(data)).any())


def is_masking(values: Tensor) -> Tensor:
    """Where they are so low that, as logits, they count as masked."""
    return values.double() <= _MASKING


def arguments(step: Step, operands: Sequence[Tensor]) -> list[Any]:
    """The step's positional arguments, with these tensors in place of the recorded ones."""
    by_value = dict(zip(step.operands, operands))
    return [by_value[arg] if isinstance(arg, Value) else arg for arg in step.args]


def recorded(step: Step) -> list[Tensor]:
    return [value.data for value in step.operands]


def mask_of(step: Step, position: int, operands: Sequence[Tensor]) -> Tensor:
    """True where the step masks its argument at `position`, in the shape of its result."""
    args, shape = arguments(step, operands), step.results[0].layout[0]
    if step.name in ("tril", "triu"):
        return ~step.call([torch.ones(shape, dtype=torch.bool)])[0]
    if step.name == "masked_fill":
        masked = args[1]
    elif step.name == "where":
        masked = args[0] if position == 2 else ~args[0]
    else:
        other = args[1 - position]
        masked = other == 0 if step.name == "mul" else is_masking(other)
    return torch.as_tensor(masked).bool().expand(shape)
