"""The truth for one case: the reference, in float64 on the CPU."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from opfuzz._case import Case, is_inexact, widen
from opfuzz._execute import rng
from opfuzz._execute.derivatives import Call, Derivative, pull_back
from opfuzz._execute.results import as_tensor, leaves
from opfuzz._numerics.aten import has_values
from opfuzz._numerics.probes import EXACT, Disturbance
from opfuzz._numerics.steps import Profile, Steps
from opfuzz._spec.model import Spec

Function = Callable[[Mapping[str, Any]], Any]


class Reference:
    """Each method takes the disturbance of a probe, and without one gives the truth itself."""

    def __init__(self, spec: Spec, case: Case, buffers: Sequence[str] = ()) -> None:
        self.expression = spec.reference or spec.op
        self.function: Function = self.expression
        self.inputs = {name: widen(operand.values) for name, operand in case.tensors.items()}
        self._spec, self._case, self._buffers = spec, case, buffers

    @functools.cached_property
    def profile(self) -> Profile:
        """What its forward consists of."""
        with contextlib.suppress(Exception):
            self.values(steps := Steps())
            return steps.profile
        return Profile()

    def at(self, point: Mapping[str, Tensor]) -> "Reference":
        """The same reference, with some inputs replaced."""
        moved = copy.copy(self)
        moved.inputs = self.inputs | dict(point)
        return moved

    def values(self, disturbance: Disturbance = EXACT) -> list[Tensor]:
        tensors = self._copies(disturbance)
        with self._float64(), disturbance.steps():
            outputs = self._outputs(self.function(self._case.sizes | tensors), tensors)
        return [output.detach() for output in outputs]

    def numpy_values(self, disturbance: Disturbance = EXACT) -> list[Tensor]:
        assert self._spec.numpy_reference
        tensors = self._copies(disturbance)
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        return self._outputs(self._spec.numpy_reference(self._case.sizes | arrays), tensors)

    def gradients(
        self, names: Sequence[str], upstream: Mapping[int, Tensor], disturbance: Disturbance = EXACT
    ) -> list[Tensor] | None:
        """None if the reference is not differentiable."""

        def first_order(
            call: Call, inputs: Sequence[Tensor], pulls: Mapping[int, Tensor], _: Sequence[Tensor]
        ) -> list[Tensor | None]:
            return pull_back(call([tensor.requires_grad_() for tensor in inputs]), pulls, inputs)

        gradients = self.differentiate(first_order, names, upstream, (), disturbance)
        if all(gradient is None for gradient in gradients):
            return None
        return [
            torch.zeros_like(self.inputs[n]) if g is None else g for n, g in zip(names, gradients)
        ]

    def differentiate(
        self,
        derivative: Derivative,
        names: Sequence[str],
        upstream: Mapping[int, Tensor],
        along: Sequence[Tensor],
        disturbance: Disturbance = EXACT,
    ) -> list[Tensor | None]:
        tensors = self._copies(disturbance)
        pulls = {index: disturbance.upstream(widen(t)) for index, t in upstream.items()}
        along = [disturbance.upstream(widen(direction)) for direction in along]

        def call(inputs: Sequence[Tensor]) -> list[Tensor]:
            specs = self._spec.tensors
            given = tensors | {
                n: t.clone() if specs[n].mutated else t for n, t in zip(names, inputs)
            }
            return self._outputs(self.function(self._case.sizes | given), given)

        with self._float64(), disturbance.steps():
            results = derivative(call, [tensors[name] for name in names], pulls, along)
        return [None if result is None else _plain(result.detach()) for result in results]

    def _copies(self, disturbance: Disturbance) -> dict[str, Tensor]:
        # Always copies, since a reference may work in place.
        return {
            name: disturbance.input(tensor) if is_inexact(tensor) else tensor.clone()
            for name, tensor in self.inputs.items()
        }

    def _outputs(self, result: Any, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        """In the order of the op's outputs, whether or not the two work in place."""
        written = [name for name, t in self._spec.tensors.items() if t.mutated == "output"]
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
            outputs.append(tensors[name] if in_place else returned[position])
        return [
            output if output.layout == torch.strided else output.to_dense() for output in outputs
        ]

    @contextlib.contextmanager
    def _float64(self) -> Iterator[None]:
        """Tables that a reference builds, such as RoPE's, are made in float64 too."""
        before, backends = torch.get_default_dtype(), torch.backends.cuda
        had_flash, had_math = backends.flash_sdp_enabled(), backends.math_sdp_enabled()
        torch.set_default_dtype(torch.float64)
        rng.seed_all(torch.device("cpu"), self._case.seed)
        # These flags hold for the CPU too, and only the math back end has steps to probe.
        backends.enable_flash_sdp(False)
        backends.enable_math_sdp(True)
        try:
            yield
        finally:
            backends.enable_flash_sdp(had_flash)
            backends.enable_math_sdp(had_math)
            torch.set_default_dtype(before)


def _plain(tensor: Tensor) -> Tensor:
    return tensor if has_values(tensor) else tensor.to_dense().clone()
