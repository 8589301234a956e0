"""The `topk` check: `(values, indices)` are right under some order of ties."""

from typing import Any

import torch
from torch import Tensor

from opfuzz._checks.trial import Trial, at, first_index
from opfuzz._checks.values import check_form
from opfuzz._finding import Finding
from opfuzz._numerics.comparison import Comparison
from opfuzz._preview import number


def check(trial: Trial) -> None:
    options, inputs = trial.spec.checks["topk"], trial.wide_inputs
    of, reference = options["of"], trial.reference
    source = of.evaluate(inputs)
    largest, ordered = (
        k not in options or options[k].evaluate(inputs) for k in ("largest", "sorted")
    )
    truths = trial.truth(reference.expression, reference.values)
    if not isinstance(source, Tensor) or len(truths) != 2 or truths[0].dim() != source.dim():
        raise of.place.error(
            f"the reference must give (values, indices) along the last dim of `{of.text}`."
        )
    if not check_form(trial, "topk", truths):
        return
    values, indices = trial.outcome.outputs.values()
    indices = indices.long()
    trial.count("topk", values.numel())
    if not values.numel() or _report_indices(trial, indices, source.shape[-1]):
        return

    def gathered(given: Any) -> tuple[Tensor, Tensor]:
        return of(given).gather(-1, indices), indices

    # From here on, and for the gradient, the truth is what the op's own indices select.
    reference.function = gathered
    chosen = source.gather(-1, indices)
    best = source.sort(dim=-1, descending=bool(largest)).values[..., : indices.shape[-1]]
    ranked = chosen if ordered else chosen.sort(dim=-1, descending=bool(largest)).values
    is_input = of.text in trial.spec.tensors
    for kind, got, truth, what in (
        ("selection", ranked, best, "the indices select"),
        ("values", values, chosen, "the op returned"),
    ):
        # Selecting from an input is exact. Anything computed may round, and so reorder.
        if is_input or not got.is_floating_point():
            wrong = (got != truth) & ~(got.isnan() & truth.isnan())
        else:
            comparison = Comparison(got.to(values.dtype), truth, trial.precision)
            trial.prober([comparison], lambda noise: reference.values(noise)[:1]).settle()
            wrong = comparison.wrong
        if wrong.any():
            index = first_index(wrong)
            shown = [number(t[index].item(), values.dtype) for t in (got, truth)]
            message = (
                f"{int(wrong.sum())} of {wrong.numel()} entries wrong. "
                f"For {at('out[0]', index)} {what} {shown[0]}, expected {shown[1]}"
            )
            trial.report(Finding("topk", "out", kind, message), wrong)
            return


def _report_indices(trial: Trial, indices: Tensor, count: int) -> bool:
    outside = (indices < 0) | (indices >= count)
    ascending, order = indices.sort(dim=-1, stable=True)
    again = ascending[..., 1:] == ascending[..., :-1]
    repeated = torch.zeros_like(outside).scatter(-1, order[..., 1:], again)
    for kind, wrong, why in (
        ("range", outside, f"is outside 0..{count - 1}"),
        ("repeat", repeated, "repeats an index of the same row"),
    ):
        if wrong.any():
            index = first_index(wrong)
            message = f"{at('out[1]', index)} = {indices[index]} {why}."
            trial.report(Finding("topk", "out", kind, message), wrong)
            return True
    return False
