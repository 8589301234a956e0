"""An `nn.Module` as the op. Its parameters are added to the case's inputs, and judged like them."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from opfuzz._core.case import Case, Operand, is_inexact, torch_dtype, widen
from opfuzz._core.errors import SpecError, describe_with_line
from opfuzz._core.layouts import lay_out
from opfuzz._execute.compiled import Compiler
from opfuzz._execute.pairing import Pairing, pairing_of
from opfuzz._generate.build import fit
from opfuzz._spec.expression import Expression
from opfuzz._spec.model import Spec, TensorSpec
from opfuzz._spec.sizes import Interval, settle

_DROPOUTS = [getattr(nn.functional, f"dropout{dims}") for dims in ("", "1d", "2d", "3d")]


# Larger parameters get plain values, as the usual mix takes several copies in float64.
_LARGE_PARAMETER = 2**22


class Unbuilt(SpecError):
    """A module's constructor raised the exception that is this one's `__cause__`."""

    made_by: Expression


def is_module(spec: Spec, expression: Expression) -> bool:
    """Whether this is a module, a class of module, or a call that makes one from the dims."""
    if expression.arguments is None and expression.names & spec.tensors.keys():
        return False
    if spec.partial and any(map(is_module_class, expression.imported())):
        # Its constructor may refuse any sizes that are tried here.
        return True
    with contextlib.suppress(Exception):
        # Any valid sizes will do, so take the first option of each.
        first = settle(spec, 0, lambda _, o: o[0], _first_scalar)
        made = expression.target(first)
        return isinstance(made, nn.Module) or is_module_class(made)
    return False


def is_module_class(found: object) -> bool:
    return isinstance(found, type) and issubclass(found, nn.Module)


def _first_scalar(name: str, options: Any) -> Any:
    return options.low if isinstance(options, Interval) else options[0]


@functools.lru_cache(maxsize=16)
def _built(expression: Expression, sizes: tuple[tuple[str, Any], ...], seed: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            made = expression.target(dict(sizes))
            module: nn.Module = made() if isinstance(made, type) else made
        except Exception as error:
            hint = " Give its arguments, which may be dims." if expression.arguments else ""
            problem = f"making the module raised {describe_with_line(error)}.{hint}"
            unbuilt = Unbuilt(str(expression.place.error(problem)))
            unbuilt.made_by = expression
            raise unbuilt from error
    return module


def _module(expression: Expression, values: Mapping[str, Any], seed: int = 0) -> nn.Module:
    sizes = tuple((name, values[name]) for name in sorted(expression.names))
    return _built(expression, sizes, seed)


class _SharedDropout(TorchFunctionMode):
    """Draws each mask on the CPU, so that it is the same for every device, dtype and layout."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _DROPOUTS or not args:
            return func(*args, **kwargs)
        mask = func(torch.ones(args[0].shape, dtype=torch.float64), *args[1:], **kwargs)
        return args[0] * mask.to(args[0])


def _forward(module: nn.Module, state: dict[str, Tensor], arguments: tuple[Any, ...]) -> Any:
    with _SharedDropout():
        return torch.func.functional_call(module, state, arguments)


@dataclass(frozen=True, eq=False)
class ModuleCall(Expression):
    """Stands in for the spec's op or reference."""

    made_by: Expression
    loss: Expression | None
    owner: "Modules"
    is_reference: bool
    # Whether a reference runs in the dtype under test, and not in float64.
    is_native: bool = False

    def __call__(self, values: Mapping[str, Any]) -> Any:
        module = _module(self.made_by, values)
        device = values[next(iter(self.owner.given.tensors))].device
        names = self.owner.names(self.made_by, values)
        state = {parameter: values[name] for parameter, name in names.items()}
        kept: dict[str, Tensor] = {n: p for n, p in module.named_parameters() if n not in state}
        if self.is_reference and self.owner.given.partial:
            pairing = self.owner.pairing(values)
            state = {n: pairing.viewed(n, tensor, module) for n, tensor in state.items()}
            kept |= {} if state else pairing.initial(_module(self.owner.given.op, values), module)
        for name, tensor in (*kept.items(), *module.named_buffers()):
            tensor = tensor.detach().to(self.owner.dtype) if tensor.is_floating_point() else tensor
            tensor = widen(tensor) if self.is_reference and not self.is_native else tensor
            # A copy, since training updates running statistics in place.
            state[name] = tensor.to(device, copy=True)
        arguments = tuple(values[name] for name in self.arguments_for(values))
        out = (_forward if self.is_reference else self.owner.forward)(module, state, arguments)
        return self.loss({**values, "out": out}) if self.loss else out

    def arguments_for(self, values: Mapping[str, Any]) -> list[str]:
        """The inputs, less those that are only for the constructor or the loss."""
        spec, module = self.owner.given, _module(self.made_by, values)
        others = self.made_by.names | spec.op.names | (spec.loss.names if spec.loss else set())
        named = {next(iter(spec.tensors)), *signature(module.forward).parameters}
        return [name for name in spec.inputs if name in named or name not in others]


class Modules:
    """Turns the `given` spec of a module into `spec`, where it is a function of its parameters."""

    def __init__(self, given: Spec, compiler: Compiler | None) -> None:
        self.given, self.dtype = given, torch.float32
        # By the names of the op's parameters, which may depend on a dim.
        self._pairings: dict[tuple[str, ...], Pairing] = {}
        self.forward = compiler.function(_forward) if compiler else _forward
        if not given.tensors:
            raise given.op.place.error("a module needs a tensor among the inputs.")
        if given.reference and not is_module(given, given.reference):
            raise given.reference.place.error("the op is a module, so its reference must be one.")
        if given.numpy_reference:
            raise given.numpy_reference.place.error("a module cannot have a NumPy reference.")
        op = self._call(given.op, given.loss, is_reference=False)
        reference_loss = given.reference_loss or given.loss
        reference = self._call(given.reference or given.op, reference_loss, is_reference=True)
        # Each parameter is added to its `tensors` when a case first has it.
        self.spec = replace(given, op=op, reference=reference)

    def names(self, made_by: Expression, values: Mapping[str, Any]) -> dict[str, str]:
        """For each parameter of a module, the name that the case has for it."""
        taken = {*self.given.inputs, *self.given.dims}
        pairs = self._pairs(made_by, values)
        return {own: f"module.{name}" if name in taken else name for own, name in pairs}

    def pairing(self, values: Mapping[str, Any]) -> Pairing:
        """For a partial spec. It is made at sizes that all differ, where the op allows those."""
        op, reference = self.given.op, self.given.reference or self.given.op

        def names_at(sizes: Mapping[str, Any]) -> tuple[str, ...]:
            return tuple(name for name, _ in _module(op, sizes).named_parameters())

        # Built here, as the reference's own call would build it in float64.
        _module(reference, values)
        if (key := names_at(values)) not in self._pairings:
            with contextlib.suppress(SpecError):
                steps = itertools.count(1)
                apart = settle(
                    self.given, 0, lambda _, o: o[min(next(steps), len(o) - 1)], _first_scalar
                )
                _module(reference, apart)
                values = apart if names_at(apart) == key else values
            reseeded = functools.partial(_module, op, values, seed=1)
            found = pairing_of(_module(op, values), _module(reference, values), reseeded)
            self._pairings[key] = found
        return self._pairings[key]

    def _pairs(self, made_by: Expression, values: Mapping[str, Any]) -> Iterable[tuple[str, str]]:
        """Each fuzzed parameter of a module, with the op's name for it."""
        if self.given.partial:
            pairs = self.pairing(values).fuzzed.items()
            return [(ours if made_by is self.given.op else own, ours) for own, ours in pairs]
        ours, theirs = (
            {name: p.shape for name, p in _module(source, values).named_parameters()}
            for source in (self.given.op, made_by)
        )
        if ours != theirs and list(ours.values()) != list(theirs.values()):
            problem = f"its parameters are ({_listed(theirs)}), but the op's are ({_listed(ours)})."
            raise made_by.place.error(problem)
        # Parameters are paired by name if all names agree, and otherwise by position.
        return zip(ours, ours) if ours == theirs else zip(theirs, ours)

    def parameters(self, case: Case) -> dict[str, Operand]:
        """The parameters that the case stores, resized if need be, or else random ones."""
        self.dtype = torch_dtype(case.dtype)
        names, found = self.names(self.given.op, case.sizes), {}
        for index, (own, initial) in enumerate(
            _module(self.given.op, case.sizes).named_parameters()
        ):
            if own not in names:
                continue
            name, stored = names[own], case.parameters.get(names[own])
            self.spec.tensors[name] = TensorSpec(
                self.given.op.place, grad=initial.requires_grad, needs_grad=initial.requires_grad
            )
            if (
                stored
                and stored.fill
                and (stored.shape, stored.dtype) == (initial.shape, self.dtype)
            ):
                found[name] = stored
                continue
            if stored and stored.values.numel():
                values = fit(stored.values, tuple(initial.shape))
            else:
                values = _fuzzed(initial.detach().cpu(), case.seed, index)
            dtype = self.dtype
            if initial.is_complex():
                dtype = torch.promote_types(dtype, torch.float32).to_complex()
            found[name] = lay_out(values.to(dtype) if is_inexact(initial) else values, "contiguous")
        return found

    def expand(self, case: Case) -> Case:
        """Moves the parameters in among the inputs. `collapse` moves them out again."""
        return replace(
            case,
            inputs={**case.inputs, **self.parameters(case)},
            parameters={},
            earlier=tuple(map(self.expand, case.earlier)),
            between=tuple(map(self.expand, case.between)),
        )

    def collapse(self, case: Case) -> Case:
        return replace(
            case,
            inputs={name: case.inputs[name] for name in self.given.inputs},
            parameters={n: o for n, o in case.tensors.items() if n not in self.given.inputs},
            earlier=tuple(map(self.collapse, case.earlier)),
            between=tuple(map(self.collapse, case.between)),
        )

    def _call(self, made_by: Expression, loss: Expression | None, is_reference: bool) -> Expression:
        return ModuleCall(
            **vars(made_by), made_by=made_by, loss=loss, owner=self, is_reference=is_reference
        )


def _listed(shapes: Mapping[str, torch.Size]) -> str:
    return ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())


def _fuzzed(initial: Tensor, seed: int, index: int) -> Tensor:
    """Random values, mostly scaled by the fan-in so that a deep model's activations stay ordinary.

    The initial values are seldom used, since they hide faults: a norm's weight is all ones, and a
    bias all zeros.
    """
    if not is_inexact(initial):
        return initial.clone()
    rng, shape = np.random.default_rng([seed, index]), tuple(initial.shape)
    scale = max(math.prod(shape[1:]), 1) ** -0.5
    if initial.numel() > _LARGE_PARAMETER and not initial.is_complex():
        return torch.from_numpy(rng.standard_normal(shape, np.float32)).mul_(scale)
    values = torch.from_numpy(rng.standard_normal(shape))
    if initial.is_complex():
        values = values + 1j * torch.from_numpy(rng.standard_normal(shape))
    sparse = values * (torch.from_numpy(rng.random(shape)) < 0.5)
    near_initial = initial + values * scale / 4
    options = (
        [values * scale] * 3 + [near_initial] * 2 + [initial, sparse * scale, values * scale * 4]
    )
    return torch.clone(options[int(rng.integers(len(options)))])
