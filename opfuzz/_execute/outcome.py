"""What the op did in one call, and how that is copied from the device."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import Case, is_differentiable
from opfuzz._execute.derivatives import custom_nodes
from opfuzz._execute.guards import Guarded
from opfuzz._execute.results import as_tensor, rebuild, to_host
from opfuzz._execute.undefined import without_undefined
from opfuzz._spec.model import Spec
from opfuzz._triton.launches import Launches


@dataclass
class Outcome:
    """What the op did. Every tensor is a copy on the CPU."""

    # The case, now with the upstream gradients and the RNG state that were used.
    case: Case
    result: Any = None
    outputs: dict[str, Any] = field(default_factory=dict)
    # Outputs that are inputs with `mutated: output`, which the op did not also return.
    buffers: tuple[str, ...] = ()
    # By label, the input that each output was written into.
    in_place: dict[str, str] = field(default_factory=dict)
    # By label, the device of each output that is not on the device under test.
    wrong_devices: dict[str, str] = field(default_factory=dict)
    # By label, the class of each output that is of a subclass of Tensor.
    subclasses: dict[str, str] = field(default_factory=dict)
    # None when there was no backward, for the reason in `no_gradient`.
    gradients: dict[str, Tensor | None] | None = None
    no_gradient: str | None = None
    # In a partial spec, the inputs for which the op's backward gave None, and need not give more.
    absent: tuple[str, ...] = ()
    # Whether the graph has a hand-written backward, in an `autograd.Function`.
    has_own_backward: bool = False
    # None if this case cannot tell, as when the op only returns an input.
    has_backward: bool | None = None
    # The positions of the floating-point outputs that took no part in the backward.
    detached: tuple[int, ...] = ()
    # Whether an `autograd.Function` with several outputs may have marked those non-differentiable.
    may_mark_outputs: bool = False
    # By tensor, how many elements the op changed inside it, and how many outside it.
    changed_elements: dict[str, tuple[int, int]] = field(default_factory=dict)
    # The labels of the outputs that a later call changed.
    overwritten: list[str] = field(default_factory=list)
    error: BaseException | None = None
    phase: str = "forward"
    # Whether a random op drew from Python's or NumPy's generator.
    uses_library_rng: bool = False
    launches: Launches = field(default_factory=Launches)

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The outputs and the gradients, by label."""
        gradients = {f"{name}.grad": value for name, value in (self.gradients or {}).items()}
        return {k: v for k, v in (self.outputs | gradients).items() if isinstance(v, Tensor)}


@dataclass
class DeviceCall:
    """One call's tensors, on the device."""

    guards: dict[str, Guarded]
    # The autograd leaves, by the name of their input.
    roots: dict[str, Tensor]
    result: Any
    outputs: dict[str, Any]
    buffers: tuple[str, ...]
    # By position among the outputs.
    differentiable: dict[int, Tensor]
    # By label, how many elements were stored past the end of an output or a gradient.
    overruns: dict[str, int]


def keep_outputs(spec: Spec, device: torch.device, call: DeviceCall, outcome: Outcome) -> None:
    plain = {Tensor, torch.nn.Parameter, *(type(guard.tensor) for guard in call.guards.values())}
    for index, (label, output) in enumerate(call.outputs.items()):
        tensor = as_tensor(output)
        outcome.outputs[label] = (
            output
            if tensor is None
            else without_undefined(spec, outcome.case, index, to_host(tensor))
        )
        if isinstance(output, Tensor) and output.device != device and output.dim():
            outcome.wrong_devices[label] = str(output.device)
        if isinstance(output, Tensor) and type(output) not in plain:
            outcome.subclasses[label] = type(output).__name__
    copies = iter(outcome.outputs.values())

    def copied(leaf: Any) -> Any:
        copy = next(copies)
        return copy if isinstance(leaf, Tensor) else leaf

    outcome.result = rebuild(call.result, copied)
    outcome.buffers = call.buffers
    for name in spec.written:
        address = call.guards[name].tensor.data_ptr()
        tensors = {label: t for label, t in call.outputs.items() if isinstance(t, Tensor)}
        outcome.in_place |= {
            label: name
            for label, t in tensors.items()
            if t.layout == torch.strided and t.data_ptr() == address
        }


def describe_graph(call: DeviceCall, outcome: Outcome) -> None:
    outputs, inputs = call.differentiable.values(), {id(g.tensor) for g in call.guards.values()}
    node = next(custom_nodes(outputs), None)
    outcome.has_own_backward = node is not None
    if any(out.numel() and not {id(out), id(out._base)} & inputs for out in outputs):
        outcome.has_backward = True
    if len(outputs) == len(call.outputs):
        return
    # An input that a kernel overwrote and returned does not count as detached.
    addresses = {guard.tensor.data_ptr() for guard in call.guards.values()}
    outcome.detached = tuple(
        index
        for index, output in enumerate(call.outputs.values())
        if isinstance(output, Tensor)
        and is_differentiable(output)
        and index not in call.differentiable
        if output.layout != torch.strided or output.data_ptr() not in addresses
    )
    outcome.may_mark_outputs = bool(outcome.detached) and any(
        len(node._input_metadata) > 1 for node in custom_nodes(outputs)
    )
