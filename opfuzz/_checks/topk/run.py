"""Judges the indices first, and then the values that they select."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from opfuzz._checks.common.evidence import Element
from opfuzz._checks.common.forms import check_form
from opfuzz._checks.common.trial import Trial
from opfuzz._core.case import first_index
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.preview import at, number
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.recorder import Observer, record
from opfuzz._oracle.reference import Reference
from opfuzz._oracle.rule import RoundingRule


def check(trial: Trial) -> None:
    options, inputs = trial.spec.checks["topk"], trial.float64_inputs
    of, reference = options["of"], trial.reference
    source = of.evaluate(inputs)
    largest, ordered = (
        k not in options or options[k].evaluate(inputs) for k in ("largest", "sorted")
    )
    truths = trial.run_reference(reference.expression, reference.values)
    if not isinstance(source, Tensor) or len(truths) < 2 or truths[0].dim() != source.dim():
        raise of.place.error(
            f"the reference must give (values, indices) along the last dim of `{of.text}`."
        )
    # A second tensor, of which the op returns the entries at the same indices.
    others = [options["gather"]] if "gather" in options else []
    payloads = [other.evaluate(inputs) for other in others]
    if any(not isinstance(p, Tensor) or p.shape != source.shape for p in payloads):
        raise others[0].place.error(f"this must be a tensor of the shape of `{of.text}`.")
    if not check_form(trial, "topk", [*truths[:2], *(p.gather(-1, truths[1]) for p in payloads)]):
        return
    values, indices, *carried = trial.outcome.outputs.values()
    indices = indices.long()
    trial.count("topk", values.numel())
    trial.coverage.evidence["values"] += values.numel()
    if not values.numel() or _report_indices(trial, indices, source.shape[-1]):
        return

    def gathered(given: Any) -> list[Tensor]:
        picked = [expression(given).gather(-1, indices) for expression in (of, *others)]
        return [picked[0], indices, *picked[1:]]

    # From here on, and for the gradient, the truth is what the op's own indices select.
    reference.function = gathered
    chosen = source.gather(-1, indices)
    best = source.sort(dim=-1, descending=bool(largest)).values[..., : indices.shape[-1]]
    ranked = chosen if ordered else chosen.sort(dim=-1, descending=bool(largest)).values
    steps = [
        (Kind.SELECTION, 0, of, ranked, best, "the indices select"),
        (Kind.VALUES, 0, of, values, chosen, "the op returned"),
    ]
    for other, got, payload in zip(others, carried, payloads):
        steps.append((Kind.VALUES, 2, other, got, payload.gather(-1, indices), "the op returned"))
    for kind, position, expression, got, truth, what in steps:
        # Selecting from an input is exact. A computed tensor may round, which can change its order.
        if expression.text in trial.spec.tensors or not got.is_floating_point():
            wrong = (got != truth) & ~(got.isnan() & truth.isnan())
        else:
            comparison = Comparison(got.to(values.dtype), truth, trial.precision)
            if comparison.is_wrong:
                run = functools.partial(_output, reference, position)
                RoundingRule([comparison], record(run), run).settle()
            trial.count_judged("topk", comparison, 0)
            wrong = comparison.wrong
        if wrong.any():
            index = first_index(wrong)
            shown = [number(t[index].item(), values.dtype) for t in (got, truth)]
            message = (
                f"{int(wrong.sum())} of {wrong.numel()} entries wrong. "
                f"For {at(f'out[{position}]', index)} {what} {shown[0]}, expected {shown[1]}"
            )
            right = truth[index].item()
            error = abs(got[index].item() - right) / 2
            evidence = Element(index, right, error if math.isfinite(error) else 0.0, position)
            trial.report(Finding("topk", "out", kind, message), wrong, evidence)
            return


def _output(reference: Reference, position: int, observer: Observer) -> list[Tensor]:
    return [reference.values(observer)[position]]


def _report_indices(trial: Trial, indices: Tensor, count: int) -> bool:
    outside = (indices < 0) | (indices >= count)
    ascending, order = indices.sort(dim=-1, stable=True)
    again = ascending[..., 1:] == ascending[..., :-1]
    repeated = torch.zeros_like(outside).scatter(-1, order[..., 1:], again)
    for kind, wrong, why in (
        (Kind.RANGE, outside, f"is outside 0..{count - 1}"),
        (Kind.REPEAT, repeated, "repeats an index of the same row"),
    ):
        if wrong.any():
            index = first_index(wrong)
            message = f"{at('out[1]', index)} = {indices[index]} {why}."
            trial.report(Finding("topk", "out", kind, message), wrong)
            return True
    return False
