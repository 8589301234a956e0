"""Mutants: wrappers that give any op a typical fault, knowing nothing of it but its spec."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import Frozen, is_float8, is_inexact
from opfuzz._core.formats import format_of
from opfuzz._execute import rng
from opfuzz._execute.results import rebuild
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec

Values = dict[str, Any]
Op = Callable[[Values], Any]
Mutant = Callable[[Op, Values], Any]
Change = Callable[[Tensor], Tensor]

_NARROWER = {
    torch.float64: torch.float32,
    torch.float32: torch.bfloat16,
    torch.complex128: torch.complex64,
}


def mutants_of(spec: Spec) -> dict[str, Mutant]:
    """The mutants that may apply, by name. Only running one shows whether it has an effect."""
    of_outputs: dict[str, Change] = {
        "zeros": lambda t: t.masked_fill(torch.ones_like(t, dtype=torch.bool), 0),
        # A sampler's scale shows only in statistics, so the error must be larger.
        "scale error": functools.partial(_scaled, least=0.25 if spec.is_random else 1e-3),
        "off by one": lambda t: t if is_inexact(t) else ~t if t.dtype == torch.bool else t + 1,
        "tail not written": _without_tail,
        "one NaN": _with_nan,
    }
    if not spec.is_random:
        of_outputs["narrower dtype"] = lambda t: t.to(_NARROWER.get(t.dtype, t.dtype)).to(t.dtype)
    mutants: dict[str, Mutant] = {
        name: functools.partial(_change_outputs, spec, change)
        for name, change in of_outputs.items()
    }
    read_only = [name for name, tensor in spec.tensors.items() if not tensor.mutated]
    data = [name for name in read_only if not spec.tensors[name].dtype]
    if spec.is_random:
        # Skip inputs that no check reads: they give only a shape, so misreading them is no fault.
        used = [*spec.checks["sample"].values(), *spec.invariants]
        data = [n for n in data if any(n in getattr(code, "names", ()) for code in used)]
    mutants["tail not read"] = functools.partial(_change_inputs, data[:1], _with_stale_tail)
    mutants["ignored strides"] = functools.partial(_change_inputs, data, _as_if_contiguous)
    mutants["changed input"] = functools.partial(_overwrite_input, read_only)
    if spec.is_random:
        mutants["same draws every call"] = functools.partial(_with_fixed_seed, spec)
    for name, tensor in spec.tensors.items():
        if tensor.grad and "gradient" in spec.checks and not tensor.mutated:
            mutants[f"wrong backward for {name}"] = functools.partial(
                _change_inputs, [name], _with_wrong_gradient
            )
        if tensor.optional:
            mutants[f"ignored {name}"] = functools.partial(_without, name)
    for name in spec.scalars:
        mutants[f"ignored {name}"] = functools.partial(_hard_code, spec, name)
    return mutants


def _change_outputs(spec: Spec, change: Change, op: Op, values: Values) -> Any:
    result = op(values)
    for name, tensor in spec.tensors.items():
        if tensor.mutated == "output" and result is None:
            values[name].copy_(_changed(change, values[name]))
    return rebuild(
        result, lambda leaf: _changed(change, leaf) if isinstance(leaf, Tensor) else leaf
    )


def _changed(change: Change, output: Tensor) -> Tensor:
    if not is_float8(output.dtype):
        return change(output)
    # No smaller error of scale could show in float8.
    wide = output.float()
    return (wide * 0.5 if getattr(change, "func", None) is _scaled else change(wide)).to(
        output.dtype
    )


def _change_inputs(names: list[str], change: Change, op: Op, values: Values) -> Any:
    return op(values | {name: change(values[name]) for name in names if values[name] is not None})


def _visible_error(tensor: Tensor, least: float) -> float:
    """A relative error that rounding in the tensor's dtype cannot explain."""
    return max(least, 16 * format_of(tensor.dtype).eps)


def _scaled(tensor: Tensor, least: float) -> Tensor:
    return tensor * (1 + _visible_error(tensor, least)) if is_inexact(tensor) else tensor


def _without_tail(tensor: Tensor) -> Tensor:
    if not tensor.dim() or tensor.shape[-1] < 2:
        return tensor
    return torch.cat([tensor[..., :-1], torch.zeros_like(tensor[..., -1:])], -1)


def _with_stale_tail(tensor: Tensor) -> Tensor:
    if not tensor.dim() or tensor.shape[-1] < 2:
        return tensor
    return torch.cat([tensor[..., :-1], tensor[..., -2:-1]], -1)


def _with_nan(tensor: Tensor) -> Tensor:
    if not is_inexact(tensor) or not tensor.numel():
        return tensor
    places = torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape)
    return tensor.masked_fill(places == tensor.numel() // 2, torch.nan)


def _as_if_contiguous(tensor: Tensor) -> Tensor:
    # A broadcast tensor's storage is too short to be misread.
    if tensor.is_contiguous() or 0 in tensor.stride():
        return tensor
    misread = tensor.detach().as_strided((tensor.numel(),), (1,)).view(tensor.shape)
    return _Replaced.apply(tensor, misread, 1.0) if tensor.requires_grad else misread


def _with_wrong_gradient(tensor: Tensor) -> Tensor:
    if not tensor.requires_grad:
        return tensor
    wrapped: Tensor = _Replaced.apply(tensor, tensor.detach(), 1 + _visible_error(tensor, 1e-2))
    return wrapped


class _Replaced(torch.autograd.Function):
    """Returns `values` in place of `tensor`, and multiplies the gradient by `factor`."""

    @staticmethod
    def forward(tensor: Tensor, values: Tensor, factor: float) -> Tensor:
        return values.view_as(values)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.factor = inputs[2]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.factor, None, None


def _overwrite_input(names: list[str], op: Op, values: Values) -> Any:
    """Overwrites one element of the first input. The op gets a copy, so its result is right."""
    copies = {name: values[name].clone() for name in names[:1] if values[name] is not None}
    result = op(values | copies)
    for name in copies:
        first = values[name].data[(slice(0, 1),) * values[name].dim()]
        first.copy_(first == 0)
    return result


def _with_fixed_seed(spec: Spec, op: Op, values: Values) -> Any:
    tensors = [value for value in values.values() if isinstance(value, Tensor)]
    rng.seed_all(tensors[0].device if tensors else torch.device("cpu"), 0)
    seed = spec.checks["sample"].get("seed")
    return _hard_code(spec, seed, op, values) if seed else op(values)


def _without(name: str, op: Op, values: Values) -> Any:
    return op(values | {name: None})


def _hard_code(spec: Spec, name: str, op: Op, values: Values) -> Any:
    tensors = {other: Frozen.of(values[other].cpu()) for other in spec.sizing}
    options = sizes.scalar_options(spec.scalars[name], values | tensors)
    first = options.low if isinstance(options, sizes.Interval) else options[0]
    return op(values | {name: first})
