"""Checks each index against its inequality. With mixed dtypes, either promotion may pass."""

from typing import Any

import torch
from torch import Tensor

from opfuzz._checks.common.evidence import Element, Form
from opfuzz._checks.common.trial import Trial
from opfuzz._core.case import dtype_name, first_index, is_index
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.preview import at, number
from opfuzz._spec.model import Spec


def operands(spec: Spec, inputs: dict[str, Any]) -> tuple[Tensor, Any]:
    """The sequence in order, and the values. Raises if no op could be asked to search them."""
    options = spec.checks["searchsorted"]
    sequence, values = options["sequence"].evaluate(inputs), options["values"].evaluate(inputs)
    place, remedy = options["sequence"].place, "Give the input 'values: sorted'."
    if not isinstance(sequence, Tensor) or not sequence.dim():
        raise place.error("the sequence must be a tensor with at least one dim.")
    if not isinstance(values, Tensor | int | float):
        raise options["values"].place.error("the values must be a tensor or a number.")
    if "sorter" in options and (sorter := options["sorter"].evaluate(inputs)) is not None:
        remedy = "Give the sorter 'sorts:' and the name of the sequence."
        is_fitting = is_index(sorter) and sorter.shape == sequence.shape
        if not is_fitting or ((sorter < 0) | (sorter >= sequence.shape[-1])).any():
            raise options["sorter"].place.error(f"this does not index the sequence. {remedy}")
        sequence = sequence.gather(-1, sorter.long())
    if _precedes(sequence[..., 1:], sequence[..., :-1]).any():
        raise place.error(f"the sequence is not always sorted. {remedy}")
    if sequence.dim() > 1 and sequence.shape[:-1] != getattr(values, "shape", ())[:-1]:
        raise place.error("the sequence must have one dim, or the leading dims of the values.")
    return sequence, values


def check(trial: Trial) -> None:
    options, inputs = trial.spec.checks["searchsorted"], trial.inputs
    right = "right" in options and bool(options["right"].evaluate(inputs))
    promotions = _promotions(*operands(trial.spec, inputs))
    sequence, values = promotions[0]
    trial.count("searchsorted", values.numel())
    trial.coverage.evidence["values"] += values.numel()
    out = next(iter(trial.outcome.outputs.values()), None)
    if out is None or not is_index(out):
        return _fail(trial, Kind.DTYPE, "The op returned no tensor of integer indices.")
    if "out_int32" in options:
        dtype = torch.int32 if options["out_int32"].evaluate(inputs) else torch.int64
        if out.dtype != dtype:
            message = f"out is {dtype_name(out.dtype)}, expected {dtype_name(dtype)}."
            _fail(trial, Kind.DTYPE, message, Form(dtype))
    if out.shape != values.shape:
        message = f"out has shape {list(out.shape)}, expected {list(values.shape)}."
        _fail(trial, Kind.SHAPE, message, Form(list(values.shape)))
    elif values.numel() and all(_wrong(*pair, right, out).any() for pair in promotions):
        _report(trial, sequence, values, right, out)


def _promotions(sequence: Tensor, values: Any) -> list[tuple[Tensor, Tensor]]:
    """Mixed dtypes may be compared as torch promotes them, or as NumPy does, in 64 bits."""
    promoted = torch.result_type(sequence, values)
    wide = torch.float64 if promoted.is_floating_point else torch.int64
    values = torch.as_tensor(values, dtype=None if isinstance(values, Tensor) else wide)
    if sequence.dtype == values.dtype:
        return [(sequence, values)]
    # Integers are compared only in 64 bits, as a narrower promotion could wrap around.
    dtypes = [promoted, wide] if promoted.is_floating_point else [wide]
    return [(sequence.to(dtype), values.to(dtype)) for dtype in dtypes]


def _precedes(a: Tensor, b: Tensor) -> Tensor:
    """`a < b` in the order of `sort`, which puts NaN last."""
    return (a < b) | (b.isnan() & ~a.isnan())


def _wrong(sequence: Tensor, values: Tensor, right: bool, out: Tensor) -> Tensor:
    length, out = sequence.shape[-1], out.long()
    wrong = (out < 0) | (out > length)
    if length:
        rows = sequence.reshape(-1, length)

        def entries(index: Tensor) -> Tensor:
            return rows.gather(1, index.clamp(0, length - 1).reshape(len(rows), -1)).view(out.shape)

        wrong |= (out > 0) & ~_goes_before(entries(out - 1), values, right)
        wrong |= (out < length) & _goes_before(entries(out), values, right)
    return wrong


def _report(trial: Trial, sequence: Tensor, values: Tensor, right: bool, out: Tensor) -> None:
    wrong = _wrong(sequence, values, right, out)
    index = first_index(wrong)
    row = sequence[index[:-1]] if sequence.dim() > 1 else sequence
    expected = int(_goes_before(row, values[index], right).sum())
    rule = "s[i-1] <= v < s[i]" if right else "s[i-1] < v <= s[i]"
    message = (
        f"{int(wrong.sum())} of {wrong.numel()} indices wrong. {at('out', index)} = {out[index]}, "
        f"expected {expected}, so that {rule} for v = {number(values[index].item(), values.dtype)}"
    )
    trial.report(
        Finding("searchsorted", "out", Kind.VALUES, message), wrong, Element(index, expected)
    )


def _goes_before(entries: Tensor, values: Tensor, right: bool) -> Tensor:
    return ~_precedes(values, entries) if right else _precedes(entries, values)


def _fail(trial: Trial, kind: Kind, message: str, right: Form | None = None) -> None:
    trial.report(Finding("searchsorted", "out", kind, message), evidence=right)
