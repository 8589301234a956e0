"""The steps of one run of the reference, which can be run again with other rounding."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from opfuzz._oracle import aten

# Tensors by storage, so that views and writes in place need no steps of their own.
Memory = dict[int, Tensor]
_SEQUENCES = (list, tuple)


class Undefined(Exception):
    """Perturbed values have left an operator's domain, so this replay is discarded."""


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """Tables that a reference builds, such as RoPE's, are made in float64 too."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class Value:
    """A tensor as one step read or wrote it."""

    __slots__ = ("bytes", "data", "is_float", "is_whole", "layout", "storage")

    def __init__(self, tensor: Tensor) -> None:
        self.data, self.storage = tensor, aten.storage_of(tensor)
        self.bytes = tensor.untyped_storage().nbytes()
        self.layout = tensor.shape, tensor.stride(), tensor.storage_offset()
        self.is_float = tensor.dtype.is_floating_point or tensor.dtype.is_complex
        # Whether it has the layout and dtype of the tensor that its storage was allocated for.
        self.is_whole = False

    def view_of(self, base: Tensor) -> Tensor:
        if base.dtype != self.data.dtype:
            base = self.data.new_empty(0).set_(base.untyped_storage())
        return aten.with_flags(base.as_strided(*self.layout), self.data)


@dataclass(eq=False)
class Step:
    operator: aten.Operator
    name: str
    # With a Value in place of each tensor.
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    operands: list[Value]
    results: list[Value]
    is_backward: bool
    # A decision's results jump, as those of a comparison do. The others round, or are exact.
    is_decision: bool
    rounds: bool
    is_sum: bool
    # Its position among all recorded steps, before the unused ones are dropped.
    number: int = 0
    # The storages that no later step reads.
    frees: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.floats = [value for value in self.operands if value.is_float]
        self.writes = bool(aten.written(self.operator))
        self.is_pointwise = aten.is_pointwise(self.operator)
        self.samples_grid = self.name.startswith("grid_sampler")
        self.is_random = aten.is_random(self.operator)

    def argument(self, name: str) -> Any:
        return aten.argument(self.operator, self.args, self.kwargs, name)

    def is_grid_gradient(self, index: int) -> bool:
        """Whether that result is. It is the first if the image needs no gradient."""
        if not (self.samples_grid and "backward" in self.name):
            return False
        return index > 0 or not self.argument("output_mask")[0]

    def call(self, operands: Sequence[Tensor], args: Any = None, **changes: Any) -> list[Tensor]:
        given = iter(operands)
        args, kwargs = substituted(args or self.args, Value, lambda _: next(given)), self.kwargs
        if kwargs:
            kwargs = dict(zip(kwargs, substituted(kwargs.values(), Value, lambda _: next(given))))
        try:
            result = self.operator(*args, **{**kwargs, **changes})
        except (RuntimeError, IndexError) as error:
            if "allocate" in str(error):
                raise
            raise Undefined(f"{self.name}: {error}") from error
        is_single = isinstance(result, Tensor) and not self.writes
        return [result] if is_single else results_of(self.operator, args, kwargs, result)

    def on_floats(self, change: Callable[[Tensor], Tensor], scaled: bool = True) -> list[Tensor]:
        """The absolute results, after `change` is applied to each floating operand.

        Unless `scaled`, factors such as `alpha` are 1.
        """
        operands = [
            change(v.data).to(v.data.dtype) if v.is_float else v.data for v in self.operands
        ]
        scales = {
            k: abs(v) if scaled else 1 for k, v in self.kwargs.items() if k in ("alpha", "beta")
        }
        return [result.abs() for result in self.call(operands, **scales)]


class Arithmetic(Protocol):
    def source(self, value: Value) -> Tensor:
        """A tensor that may be written to, for an input or a constant."""

    def step(self, step: Step, operands: list[Tensor]) -> Sequence[Tensor]: ...


@dataclass(eq=False)
class Tape:
    # Inputs and constants.
    sources: list[Value] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    # By storage: each input's name and its dtype in the case.
    inputs: dict[int, tuple[str, torch.dtype]] = field(default_factory=dict)
    # Every input by name, even one that no result depends on, and the forward's outputs.
    named: dict[str, Value] = field(default_factory=dict)
    outputs: list[Value] = field(default_factory=list)
    # For a first backward, the inputs whose gradients the results are.
    gradients_of: Sequence[str] = ()
    # For each slice that a loop over a dim took, the length of that dim. See `slice_key`.
    slices: dict[tuple[int, int, int], int] = field(default_factory=dict)
    # Whether the forward may have no derivative somewhere, and whether its values can jump.
    has_kinks: bool = False
    has_jumps: bool = False
    # Whether values left torch, or came from outside it, so that some steps are missing.
    has_gaps: bool = False
    # Whether the reference casts to float32 or less.
    has_narrow_cast: bool = False

    def has(self, names: frozenset[str]) -> bool:
        return any(step.name in names for step in self.steps)

    @functools.cached_property
    def rounds(self) -> bool:
        return any(step.rounds and step.floats for step in self.steps)

    @functools.cached_property
    def reduces(self) -> bool:
        """Whether a step adds up or multiplies many values."""
        has_sums = any(step.is_sum or aten.COLLECTING.search(step.name) for step in self.steps)
        return has_sums or self.has(aten.SOLVERS | aten.TRANSFORMS | aten.CHAINS)

    @torch.no_grad()
    def replay(self, arithmetic: Arithmetic) -> list[Tensor]:
        return self.replay_with_autograd(arithmetic)

    @in_float64()
    def replay_with_autograd(self, arithmetic: Arithmetic) -> list[Tensor]:
        memory: Memory = {value.storage: arithmetic.source(value) for value in self.sources}

        def read(value: Value) -> Tensor:
            base = memory[value.storage]
            return base if value.is_whole else value.view_of(base)

        for step in self.steps:
            results = arithmetic.step(step, list(map(read, step.operands)))
            for value, result in zip(step.results, results):
                if result.shape != value.layout[0]:
                    raise Undefined
                if value.storage not in memory:
                    memory[value.storage] = _laid_out(result, value)
            for storage in step.frees:
                del memory[storage]
        return [read(value) if value.storage in memory else value.data for value in self.results]


def slice_key(value: Value) -> tuple[int, int, int]:
    """The same for a slice and for what `unsqueeze` or `reshape` make of it."""
    return value.storage, int(value.layout[2]), value.layout[0].numel()


def substituted(args: Any, cls: type, change: Callable[[Any], Any]) -> list[Any]:
    return [
        change(arg)
        if isinstance(arg, cls)
        else substituted(arg, cls, change)
        if isinstance(arg, _SEQUENCES)
        else arg
        for arg in args
    ]


def tensors_in(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, _SEQUENCES):
            yield from tensors_in(value)
        elif isinstance(value, Tensor) and aten.has_values(value):
            yield value


def results_of(
    operator: aten.Operator, args: Sequence[Any], kwargs: Any, result: Any
) -> list[Tensor]:
    """What it wrote to, and then what else it returned."""
    if not (places := aten.written(operator)):
        return [*tensors_in([result])]
    written = [*tensors_in(args[i] if i < len(args) else kwargs.get(name) for i, name in places)]
    return written + [t for t in tensors_in([result]) if not any(t is w for w in written)]


def _laid_out(result: Tensor, value: Value) -> Tensor:
    shape, strides, offset = value.layout
    if (result.stride(), result.storage_offset()) == (strides, offset):
        return result
    extent = offset + 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides))
    return result.new_empty(extent).as_strided(*value.layout).copy_(result)
