"""A reference and its example inputs, with a slot for each size that might vary."""

import inspect
import keyword
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from opfuzz._core.case import dtype_name, widen
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.formats import NAMES
from opfuzz._execute.modules import is_module_class
from opfuzz._spec.expression import RESERVED
from opfuzz._spec.lists import member_name

# These arguments define an op, and a kernel may fairly be written for their values.
_SETTING = re.compile(r"kernel|stride|pad|dilat|pool|window")
_MOST_SAMPLED = 2**20


@dataclass(eq=False)
class Slot:
    """The size of an axis, or an integer argument. Sizes that are known to be tied share one."""

    example: int
    # What its argument or its axis is called, if anything.
    name: str | None = None
    is_axis: bool = False
    is_leading: bool = False
    is_fixed: bool = False


Sizes = Mapping[Slot, int]


@dataclass(eq=False)
class Example:
    """A tensor input."""

    name: str
    shape: tuple[Slot, ...]
    dtype: torch.dtype
    # Its values on the CPU, widened. For a large one, those of a smaller one. None if unknown.
    sample: Tensor | None = None
    requires_grad: bool = False
    # Its axes by descending stride, if it is a permuted view, as a transposed weight is.
    order: tuple[int, ...] | None = None

    @classmethod
    def of(cls, name: str, tensor: Tensor, stand_in: Tensor | None) -> "Example":
        if dtype_name(tensor.dtype) not in NAMES or tensor.layout != torch.strided:
            raise OpfuzzError(f"the example of {name} is not a dense tensor of a known dtype.")
        shape = (Slot(n, is_axis=True, is_leading=not i) for i, n in enumerate(tensor.shape))
        values = stand_in if tensor.is_meta else tensor.detach()
        while values is not None and values.numel() > _MOST_SAMPLED:
            # Rows stay whole for as long as possible, since they may have a structure.
            axis = next(i for i, size in enumerate(values.shape) if size > 1)
            values = values.narrow(axis, 0, values.shape[axis] // 2)
        sample = None if values is None or not values.numel() else widen(values.cpu())
        order = tuple(sorted(range(tensor.dim()), key=tensor.stride().__getitem__, reverse=True))
        is_permuted = not tensor.is_contiguous() and tensor.permute(order).is_contiguous()
        own = sample, tensor.requires_grad, order if is_permuted else None
        return cls(name, tuple(shape), tensor.dtype, *own)

    @property
    def is_exact(self) -> bool:
        return not (self.dtype.is_floating_point or self.dtype.is_complex)

    def shape_at(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(sizes[slot] for slot in self.shape)


@dataclass
class Problem:
    # A function, a module, or a class of module.
    reference: Any
    # In the reference's order: examples, slots, constants, and lists or tuples of those.
    inputs: dict[str, Any]
    # By input, the parameter that takes it by keyword.
    keywords: dict[str, str] = field(default_factory=dict)
    # Whether the examples came as a dict, so that the op may take them in another order.
    is_by_name: bool = False
    # For a class, the arguments of its constructor.
    init: list[Any] | None = None
    # A definition's constraints, as source. They name inputs and the keys of `axes`.
    constraints: Sequence[str] = ()
    axes: dict[str, Slot] = field(default_factory=dict)

    @property
    def is_module(self) -> bool:
        return self.init is not None or isinstance(self.reference, nn.Module)

    @property
    def tensors(self) -> list[Example]:
        return [leaf for leaf in parts(list(self.inputs.values())) if isinstance(leaf, Example)]

    @property
    def slots(self) -> list[Slot]:
        axes = (slot for tensor in self.tensors for slot in tensor.shape)
        others = parts([self.init, *self.inputs.values(), *self.axes.values()])
        return list(dict.fromkeys([*axes, *(leaf for leaf in others if isinstance(leaf, Slot))]))

    @property
    def example(self) -> dict[Slot, int]:
        return {slot: slot.example for slot in self.slots}

    def elements(self, sizes: Sizes) -> int:
        return sum(math.prod(tensor.shape_at(sizes)) for tensor in self.tensors)

    def merge(self, slots: Collection[Slot]) -> Slot:
        """Ties slots of one size, by putting the first in place of the others."""
        first = next(iter(slots))

        def kept(leaf: Any) -> Any:
            return first if isinstance(leaf, Slot) and leaf in slots else leaf

        for tensor in self.tensors:
            tensor.shape = mapped(tensor.shape, kept)
        self.inputs = {name: mapped(value, kept) for name, value in self.inputs.items()}
        self.init = mapped(self.init, kept)
        return first


def parts(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list | tuple):
        yield from (leaf for item in tree for leaf in parts(item))
    else:
        yield tree


def mapped(tree: Any, function: Callable[[Any], Any]) -> Any:
    if not isinstance(tree, list | tuple):
        return function(tree)
    items = [mapped(item, function) for item in tree]
    return items if isinstance(tree, list) else tuple(items)


def problem_of(
    reference: Any, examples: Any, init: Sequence[Any] | None = None, stand_ins: Any = None
) -> Problem:
    """`stand_ins` are like the examples, with a small tensor for each one on the meta device."""
    given, keywords = _by_name(reference, examples)
    small = _by_name(reference, stand_ins)[0] if stand_ins is not None else {}
    inputs = {
        free_name(name, given.keys() - {name}): (name, value) for name, value in given.items()
    }
    problem = Problem(
        reference,
        {own: _input(own, value, small.get(name)) for own, (name, value) in inputs.items()},
        {own: name for own, (name, _) in inputs.items() if name in keywords},
        isinstance(examples, Mapping),
    )
    if init is not None:
        names = _names(parameters_of(reference, of_constructor=True), len(init))
        problem.init = [_with_slots(name, value) for name, value in zip(names, init)]
    if not problem.tensors:
        raise OpfuzzError("there is no tensor among the example inputs.")
    return problem


def parameters_of(function: Any, of_constructor: bool = False) -> list[inspect.Parameter] | None:
    """For a module, those of its forward. None if they cannot be read, as for a builtin."""
    is_unbound = is_module_class(function) and not of_constructor
    if is_unbound or isinstance(function, nn.Module):
        function = function.forward
    try:
        return list(inspect.signature(function).parameters.values())[is_unbound:]
    except (TypeError, ValueError):
        return None


def positional_names(parameters: Sequence[inspect.Parameter] | None) -> list[str]:
    return [p.name for p in parameters or () if p.kind <= p.POSITIONAL_OR_KEYWORD]


def free_name(name: str, taken: Collection[str]) -> str:
    """A name that a spec can give to an input or a dim."""
    name = re.sub(r"\W|^(?=\d)", "_", name)
    while name in taken or name in RESERVED or keyword.iskeyword(name):
        name += "_"
    return name


def _by_name(reference: Any, examples: Any) -> tuple[dict[str, Any], set[str]]:
    """The examples in the reference's order, and the names of those that need their keyword."""
    parameters = parameters_of(reference)
    if isinstance(examples, Tensor):
        examples = [examples]
    if isinstance(examples, list | tuple):
        return dict(zip(_names(parameters, len(examples)), examples)), set()
    if not isinstance(examples, Mapping) or not all(isinstance(key, str) for key in examples):
        kind = type(examples).__name__
        raise OpfuzzError(f"the example inputs must be a list or a dict, not a {kind}.")
    is_open = parameters is None or any(p.kind == p.VAR_POSITIONAL for p in parameters)
    if is_open and not examples.keys() & set(positional_names(parameters)):
        return dict(examples), set()
    leading = []
    for name in positional_names(parameters):
        if name not in examples:
            break
        leading.append(name)
    return {name: examples[name] for name in (*leading, *examples)}, examples.keys() - leading


def _names(parameters: Sequence[inspect.Parameter] | None, count: int) -> list[str]:
    names = positional_names(parameters)[:count]
    return names + [free_name(f"x{index}", names) for index in range(len(names), count)]


def _input(name: str, value: Any, stand_in: Any) -> Any:
    if isinstance(value, Tensor):
        return Example.of(name, value, stand_in)
    if isinstance(value, list | tuple) and value and all(isinstance(v, Tensor) for v in value):
        pairs = enumerate(zip(value, stand_in or [None] * len(value)))
        return [Example.of(member_name(name, index), *pair) for index, pair in pairs]
    return _with_slots(name, value)


def _with_slots(name: str, value: Any) -> Any:
    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, int | float | str | torch.dtype | None):
            raise OpfuzzError(
                f"the example of {name} holds a {type(leaf).__name__}. opfuzz takes tensors, "
                "numbers, strings, dtypes and None, and lists of those. Wrap the two functions."
            )
        is_size = type(leaf) is int and leaf > 1 and not _SETTING.search(name)
        return Slot(leaf, name if leaf is value else None) if is_size else leaf  # type: ignore[arg-type]

    return mapped(value, convert)
