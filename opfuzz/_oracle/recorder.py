"""Records a run of the reference on a tape, with fused operators broken into steps."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import is_float8
from opfuzz._oracle import aten
from opfuzz._oracle.casts import KeepFloat64
from opfuzz._oracle.tape import (
    Step,
    Tape,
    Value,
    in_float64,
    results_of,
    slice_key,
    substituted,
    tensors_in,
)


class Observer:
    """Sees the inputs and outputs of a run of the reference, and may replace the inputs."""

    def input(self, tensor: Tensor, name: str, dtype: torch.dtype) -> Tensor:
        """A copy for the reference, which may work in place. `dtype` is the one in the case."""
        return tensor.clone()

    def output(self, tensor: Tensor) -> None:
        pass


PLAIN = Observer()
# By the number of a step, the results to put in place of its own.
Forced = Mapping[int, Sequence[Tensor]]
Run = Callable[[Observer], Sequence[Tensor] | None]


def record(run: Run, forced: Forced | None = None) -> Tape | None:
    """None if the reference fails while it is recorded. A bug in the recorder itself is raised."""
    recorder = Recorder(forced or {})
    try:
        with in_float64(), recorder:
            results = run(recorder)
            results = results and [t.double() if is_float8(t.dtype) else t for t in results]
    except MemoryError:
        raise
    except Exception as error:
        if "allocate" in str(error):
            raise
        results = None
    if recorder.internal_error:
        raise recorder.internal_error
    return None if results is None else recorder.finish(results)


class Recorder(KeepFloat64, Observer):
    def __init__(self, forced: Forced) -> None:
        super().__init__()
        self._forced = forced
        self.internal_error: Exception | None = None
        self._tape = Tape()
        # By storage: the first value in it, and the recorded values that a write would change.
        self._first: dict[int, Value] = {}
        self._live: dict[int, list[Value]] = defaultdict(list)
        self._kept: list[Tensor] = []
        # By storage and the length of a dim, the slices that were taken along it.
        self._taken: dict[tuple[int, int], set[tuple[int, int, int]]] = defaultdict(set)
        self._depth = 0

    def input(self, tensor: Tensor, name: str, dtype: torch.dtype) -> Tensor:
        copy = tensor.clone(memory_format=torch.contiguous_format)
        (value,) = self._tape.steps.pop().results
        self._tape.sources.append(value)
        self._tape.inputs[value.storage] = name, dtype
        self._tape.named[name] = value
        return copy

    def output(self, tensor: Tensor) -> None:
        if aten.has_values(tensor):
            self._tape.outputs.append(self._value(tensor))

    def call(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = aten.name_of(operator)
        if operator.is_view and aten.is_composite(operator):
            with self:
                return operator.decompose(*args, **kwargs)
        if operator.is_view or name == "_unsafe_view":
            return self._view(name, args, operator(*args, **kwargs))
        if aten.changes_layout(operator):
            self._internal(self._preserve, args[:1])
            return operator(*args, **kwargs)
        if twin := aten.out_of_place(operator):
            return self.call(aten.aten.copy_.default, [args[0], self.call(twin, args, kwargs)], {})
        has_floats = any(t.is_floating_point() or t.is_complex() for t in tensors_in(args))
        is_forward = not aten.is_in_backward()
        may_have_kink = has_floats and is_forward and not self._depth and not aten.is_smooth(name)
        before = len(self._tape.steps)
        result = self._decomposed(operator, args, kwargs) if has_floats else NotImplemented
        if result is NotImplemented:
            step = self._internal(self._begin, operator, args, kwargs, not is_forward)
            result = operator(*args, **kwargs)
            self._internal(self._end, step, results_of(operator, args, kwargs, result))
            may_have_kink |= step.is_decision and is_forward and not self._depth
        if may_have_kink:
            self._tape.has_kinks = True
            self._tape.has_jumps |= any(step.is_decision for step in self._tape.steps[before:])
        return result

    def finish(self, results: Sequence[Tensor]) -> Tape:
        """Drops the steps that lead to no result."""
        tape, steps = self._tape, []
        tape.has_narrow_cast, tape.results = (
            self.has_narrow_cast,
            [self._value(result) for result in results],
        )
        for (_, length), keys in self._taken.items():
            tape.slices |= dict.fromkeys(keys if len(keys) >= length else (), length)
        # Keep a loop's forward whole: its last iteration is needed to recognise the recurrence.
        needed = {value.storage for value in tape.results + tape.outputs * bool(tape.slices)}
        for step in reversed(tape.steps):
            if any(value.storage in needed for value in step.results):
                step.frees = list({v.storage for v in (*step.operands, *step.results)} - needed)
                needed.update(step.frees)
                steps.append(step)
        tape.steps = steps[::-1]
        tape.sources = [value for value in tape.sources if value.storage in needed]
        return tape

    def _internal(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls recorder code. Its errors are kept, so that the reference is not blamed."""
        try:
            return function(*args)
        except Exception as error:
            self.internal_error = error
            raise

    def _decomposed(self, operator: aten.Operator, args: Sequence[Any], kwargs: Any) -> Any:
        if (steps := aten.decompositions().get(operator)) is None:
            return NotImplemented
        self._depth += 1
        try:
            with self:
                return steps(*args, **kwargs)
        except (RuntimeError, AssertionError, TypeError, IndexError, ZeroDivisionError):
            # Decompositions miss corner cases that the operator itself handles.
            return NotImplemented
        finally:
            self._depth -= 1

    def _view(self, name: str, args: Sequence[Any], result: Any) -> Any:
        if name in ("select", "unbind") and aten.has_values(whole := args[0]):
            length = whole.shape[args[1] if len(args) > 1 else 0]
            keys = (slice_key(Value(part)) for part in tensors_in([result]))
            self._taken[aten.storage_of(whole), length].update(keys)
            self._kept.append(whole)
        self._tape.has_gaps |= name == "lift_fresh" and result.dim() > 0
        return result

    def _begin(self, operator: aten.Operator, args: Any, kwargs: Any, is_backward: bool) -> Step:
        operands: list[Value] = []

        def operand(tensor: Tensor) -> Any:
            if not aten.has_values(tensor):
                return tensor
            operands.append(self._value(tensor))
            return operands[-1]

        name = aten.name_of(operator)
        step_args = substituted(args, Tensor, operand)
        step_kwargs = dict(zip(kwargs, substituted(kwargs.values(), Tensor, operand)))
        self._preserve(results_of(operator, args, kwargs, None))
        is_sum = aten.is_sum(name, args) and any(value.is_float for value in operands)
        return Step(
            operator, name, step_args, step_kwargs, operands, [], is_backward, False, False, is_sum
        )

    def _end(self, step: Step, results: Sequence[Tensor]) -> None:
        step.number = len(self._tape.steps)
        for result, forced in zip(results, self._forced.get(step.number, ())):
            if result.shape == forced.shape and not (
                result.is_floating_point() and len(results) > 1
            ):
                result.copy_(forced)
        step.results = [self._value(tensor, is_result=True) for tensor in results]
        name, dtypes = step.name, [value.data.dtype for value in step.results]
        gives_floats = any(value.is_float for value in step.results)
        if step.floats and not aten.ignores_values(name):
            is_narrowing = name == "_to_copy" and dtypes and dtypes[0].itemsize < 8
            has_indices = (
                name in aten.SELECTIONS and len(dtypes) > 1 and not step.results[1].is_float
            )
            step.is_decision = bool(
                name in aten.JUMPS
                or _is_mask(step)
                or is_narrowing
                or has_indices
                or not gives_floats
            )
            self._tape.has_gaps |= not results
        is_exact = name in aten.EXACT and not step.is_sum and bool(step.floats or "empty" in name)
        step.rounds = gives_floats and not (is_exact or step.is_decision or step.is_random)
        self._tape.steps.append(step)

    def _value(self, tensor: Tensor, is_result: bool = False) -> Value:
        value = Value(tensor)
        if value.storage not in self._first:
            self._first[value.storage] = value if is_result else self._constant(tensor)
            self._kept.append(tensor)
        first = self._first[value.storage]
        is_plain = not (tensor.is_conj() or tensor.is_neg()) and first.data.dtype == tensor.dtype
        value.is_whole = is_plain and first.layout == value.layout
        self._live[value.storage].append(value)
        return value

    def _constant(self, tensor: Tensor) -> Value:
        value = Value(tensor.new_empty(0).set_(tensor.untyped_storage()))
        self._tape.sources.append(value)
        self._live[value.storage].append(value)
        return value

    def _preserve(self, tensors: Sequence[Tensor]) -> None:
        """Copies the recorded values that a write to these tensors would change."""
        for tensor in tensors_in(tensors):
            for value in self._live.pop(aten.storage_of(tensor), ()):
                value.data = value.data.clone()


def _is_mask(step: Step) -> bool:
    """Whether it is like `(1 - keep) * -1e9`, which selects and does not magnify an error."""
    if step.name != "mul" or type(fill := step.args[1]) not in (int, float) or abs(fill) < 1e4:
        return False
    flags = step.floats[0].data.abs()
    return bool(((flags == 0) | (flags == 1)).all())
