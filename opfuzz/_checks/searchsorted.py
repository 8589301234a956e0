"""The `searchsorted` check: each index obeys the inequality that defines it, exactly."""

import torch
from torch import Tensor

from opfuzz._checks.trial import Trial, at, first_index, is_index
from opfuzz._finding import Finding
from opfuzz._preview import number


def check(trial: Trial) -> None:
    options, inputs = trial.spec.checks["searchsorted"], trial.inputs
    sequence, values = options["sequence"].evaluate(inputs), options["values"].evaluate(inputs)
    right = "right" in options and bool(options["right"].evaluate(inputs))
    place = options["sequence"].place
    if not isinstance(sequence, Tensor) or not sequence.dim():
        raise place.error("the sequence must be a tensor with at least one dim.")
    # Mixed dtypes are compared as torch compares them, after promotion.
    dtype = torch.result_type(sequence, values)
    sequence, values = sequence.to(dtype), torch.as_tensor(values, dtype=dtype)
    if _precedes(sequence[..., 1:], sequence[..., :-1]).any():
        raise place.error("the sequence is not always sorted. Give the input 'values: sorted'.")
    if sequence.dim() > 1 and sequence.shape[:-1] != values.shape[:-1]:
        raise place.error("the sequence must have one dim, or the leading dims of the values.")
    trial.count("searchsorted", values.numel())
    out = next(iter(trial.outcome.outputs.values()), None)
    if out is None or not is_index(out):
        _fail(trial, "dtype", "The op returned no tensor of integer indices.")
    elif out.shape != values.shape:
        _fail(trial, "shape", f"out has shape {list(out.shape)}, expected {list(values.shape)}.")
    elif values.numel():
        _check_indices(trial, sequence, values, right, out.long())


def _precedes(a: Tensor, b: Tensor) -> Tensor:
    """`a < b` in the order of `sort`, which puts NaN last."""
    return (a < b) | (b.isnan() & ~a.isnan())


def _check_indices(
    trial: Trial, sequence: Tensor, values: Tensor, right: bool, out: Tensor
) -> None:
    length = sequence.shape[-1]
    wrong = (out < 0) | (out > length)
    if length:
        rows = sequence.reshape(-1, length)

        def entries(index: Tensor) -> Tensor:
            return rows.gather(1, index.clamp(0, length - 1).reshape(len(rows), -1)).view(out.shape)

        wrong |= (out > 0) & ~_goes_before(entries(out - 1), values, right)
        wrong |= (out < length) & _goes_before(entries(out), values, right)
    if not wrong.any():
        return
    index = first_index(wrong)
    row = sequence[index[:-1]] if sequence.dim() > 1 else sequence
    expected = int(_goes_before(row, values[index], right).sum())
    rule = "s[i-1] <= v < s[i]" if right else "s[i-1] < v <= s[i]"
    message = (
        f"{int(wrong.sum())} of {wrong.numel()} indices wrong. {at('out', index)} = {out[index]}, "
        f"expected {expected}, so that {rule} for v = {number(values[index].item(), values.dtype)}"
    )
    trial.report(Finding("searchsorted", "out", "values", message), wrong)


def _goes_before(entries: Tensor, values: Tensor, right: bool) -> Tensor:
    return ~_precedes(values, entries) if right else _precedes(entries, values)


def _fail(trial: Trial, kind: str, message: str) -> None:
    trial.report(Finding("searchsorted", "out", kind, message))
