"""The truth for one case: the reference, in float64 on the CPU."""

import contextlib
import copy
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import Case, is_inexact, widen
from opfuzz._execute import rng
from opfuzz._execute.derivatives import Call, Derivative, directions, pull_back
from opfuzz._execute.results import as_tensor, leaves
from opfuzz._execute.undefined import fitted_mask
from opfuzz._oracle import aten
from opfuzz._oracle.casts import KeepFloat64
from opfuzz._oracle.recorder import PLAIN, Observer, Recorder, record
from opfuzz._oracle.tape import Tape, in_float64
from opfuzz._spec.model import Spec

Function = Callable[[Mapping[str, Any]], Any]
# Values for some of the inputs, by name.
Point = Mapping[str, Tensor]


class Reference:
    """Each method takes an observer, which may record the run or perturb its inputs."""

    def __init__(self, spec: Spec, case: Case, buffers: Sequence[str] = ()) -> None:
        self.expression = spec.reference or spec.op
        self.function: Function = self.expression
        self.inputs = {name: widen(operand.values) for name, operand in case.tensors.items()}
        self._spec, self._case, self._buffers = spec, case, buffers
        # Intercepting casts is slow, so a search turns it off where it has seen none.
        self.watches_casts, self.has_narrow_cast = True, False
        # By position, the outputs that the op gave in float8.
        self.float8_outputs: dict[int, torch.dtype] = {}

    @functools.cached_property
    def tape(self) -> Tape | None:
        """The tape of its forward, or None if it cannot be recorded."""
        return record(self.values)

    def at(self, point: Point) -> "Reference":
        """The same reference, with some inputs replaced."""
        moved = copy.copy(self)
        moved.inputs = self.inputs | dict(point)
        return moved

    def values(self, observer: Observer = PLAIN) -> list[Tensor]:
        tensors = self.copies(observer)
        with self._float64(observer):
            outputs = self._outputs(self.function(self._case.sizes | tensors), tensors, observer)
        return [output.detach() for output in outputs]

    def numpy_values(self, observer: Observer = PLAIN) -> list[Tensor]:
        assert self._spec.numpy_reference
        tensors = self.copies(observer)
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        return self._outputs(self._spec.numpy_reference(self._case.sizes | arrays), tensors)

    def gradients(
        self, names: Sequence[str], upstream: Mapping[int, Tensor], observer: Observer = PLAIN
    ) -> list[Tensor] | None:
        """None if the reference is not differentiable."""

        def first_order(
            call: Call,
            inputs: Sequence[Tensor],
            grad_outputs: Mapping[int, Tensor],
            _: Sequence[Tensor],
        ) -> list[Tensor | None]:
            return pull_back(
                call([tensor.requires_grad_() for tensor in inputs]), grad_outputs, inputs
            )

        gradients = self.differentiate(first_order, names, upstream, (), observer)
        if all(gradient is None for gradient in gradients):
            return None
        return [
            torch.zeros_like(self.inputs[n]) if g is None else g for n, g in zip(names, gradients)
        ]

    def depends(self, names: Sequence[str], outputs: Collection[int]) -> bool:
        """Whether a gradient other than 0 goes from any of these outputs to any of the inputs."""

        def first_order(call: Call, inputs: Sequence[Tensor], *_: object) -> list[Tensor | None]:
            ends = call([tensor.requires_grad_() for tensor in inputs])
            own = {i: end for i, end in enumerate(ends) if i in outputs and torch.is_tensor(end)}
            return pull_back(ends, dict(zip(own, directions([*own.values()], 0))), inputs)

        gradients = self.differentiate(first_order, names, {}, ())
        return any(g is not None and bool(g.nan_to_num(0.0).any()) for g in gradients)

    def differentiate(
        self,
        derivative: Derivative,
        names: Sequence[str],
        upstream: Mapping[int, Tensor],
        along: Sequence[Tensor],
        observer: Observer = PLAIN,
    ) -> list[Tensor | None]:
        tensors = self.copies(observer)
        dtypes = {index: operand.values.dtype for index, operand in self._case.upstream.items()}
        grad_outputs = {
            i: observer.input(widen(t), f"upstream {i}", dtypes[i]) for i, t in upstream.items()
        }
        along = [
            observer.input(widen(direction), "a direction", direction.dtype) for direction in along
        ]

        def call(inputs: Sequence[Tensor]) -> list[Tensor]:
            specs = self._spec.tensors
            given = tensors | {
                n: t.clone() if specs[n].mutated else t for n, t in zip(names, inputs)
            }
            return self._outputs(self.function(self._case.sizes | given), given, observer)

        with self._float64(observer):
            results = derivative(call, [tensors[name] for name in names], grad_outputs, along)
        return [None if result is None else _plain(result.detach()) for result in results]

    def copies(self, observer: Observer) -> dict[str, Tensor]:
        given = self._case.tensors
        return {
            name: observer.input(tensor, name, given[name].values.dtype)
            if is_inexact(tensor)
            else tensor.clone()
            for name, tensor in self.inputs.items()
        }

    def _outputs(
        self, result: Any, tensors: Mapping[str, Tensor], observer: Observer = PLAIN
    ) -> list[Tensor]:
        """In the order of the op's outputs, whether or not the two work in place."""
        written = self._spec.written
        found = [leaf for _, leaf in leaves(result)] or [tensors[name] for name in written]
        outputs = [tensor for leaf in found if (tensor := as_tensor(leaf)) is not None]
        if not outputs or len(outputs) < len(found):
            raise TypeError(f"the result is a {type(result).__name__}, not a tensor or tensors")
        if stray := next(
            (output.device for output in outputs if output.device.type != "cpu"), None
        ):
            raise TypeError(f"the result is on {stray}")
        returned = list(outputs)
        for name in self._buffers:
            position = written.index(name)
            in_place = tensors[name]._version > 0 or position >= len(returned)
            # Not every write counts as one: batch norm's to its running statistics does not.
            in_place = in_place or returned[position].shape != tensors[name].shape
            # An inferred spec says `mutated` of the reference's own inputs only if it writes them.
            in_place |= self._spec.partial and name in self.expression.names
            outputs.append(tensors[name] if in_place else returned[position])
        outputs = [self._as_declared(index, output) for index, output in enumerate(outputs)]
        for output in outputs:
            observer.output(output)
        return [
            output if output.layout == torch.strided else output.to_dense() for output in outputs
        ]

    def _as_declared(self, index: int, output: Tensor) -> Tensor:
        """Zero where the op may leave it undefined, and rounded if the op's output is float8."""
        declared = self._spec.output(index)
        if declared.unused:
            with aten.unobserved():
                mask = fitted_mask(declared.unused, self._case, output.shape)
            output = torch.where(mask, output.new_zeros(()), output)
        dtype = self.float8_outputs.get(index)
        return output.to(dtype) if dtype and output.dtype == torch.float64 else output

    @contextlib.contextmanager
    def _float64(self, observer: Observer) -> Iterator[None]:
        backends = torch.backends.cuda
        had_flash, had_math = backends.flash_sdp_enabled(), backends.math_sdp_enabled()
        rng.seed_all(torch.device("cpu"), self._case.seed)
        # These flags apply to the CPU too. Only the math back end has steps to probe.
        backends.enable_flash_sdp(False)
        backends.enable_math_sdp(True)
        is_watched = self.watches_casts and not isinstance(observer, Recorder)
        try:
            with in_float64(), KeepFloat64() if is_watched else contextlib.nullcontext() as casts:
                yield
            self.has_narrow_cast |= bool(casts and casts.has_narrow_cast)
        finally:
            backends.enable_flash_sdp(had_flash)
            backends.enable_math_sdp(had_math)


def _plain(tensor: Tensor) -> Tensor:
    return tensor if aten.has_values(tensor) else tensor.to_dense().clone()
