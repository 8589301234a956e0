"""Puts a comparison into words."""

import functools

import torch
from torch import Tensor

from opfuzz._checks.common.evidence import Compared
from opfuzz._checks.common.patterns import patterns
from opfuzz._checks.common.trial import Trial
from opfuzz._core.case import first_index, is_inexact
from opfuzz._core.findings import Finding, Kind, Severity
from opfuzz._core.formats import format_of
from opfuzz._core.preview import at, number
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.sums import finite_size
from opfuzz._oracle.variants import explanations

_FEW = 4
_MOST_ELEMENTS = 256


def report_comparison(
    trial: Trial, check: str, subject: str, comparison: Comparison, label: str
) -> None:
    trial.count_judged(check, comparison, comparison.wrong.numel())
    _count_evidence(trial, check, comparison)
    trial.judged.add((check, subject))
    trial.compared[label], wrong = comparison, comparison.wrong
    if not comparison.is_wrong:
        return
    got, truth, excess = comparison.got, comparison.truth, comparison.excess
    # A wrong number and a wrong NaN or infinity often have different causes.
    special = wrong & ~(got.isfinite() & truth.isfinite())
    is_special = bool((special == wrong).all())
    excess = excess if is_special else excess.masked_fill(special, 0.0)
    index = first_index(excess == excess.max())
    message = (
        f"{int(wrong.sum())} of {wrong.numel()} elements wrong. Worst: {at(label, index)} = "
        f"{number(got[index].item(), comparison.dtype)}, "
        f"expected {_truth(truth[index], comparison)}"
    )
    if not comparison.is_exact and truth[index].isfinite():
        message += f", allowed error {float(comparison.allowed[index]):.2g}"
    kind = Kind.NONFINITE if is_special else Kind.VALUES
    seen = patterns(comparison) if trial.seeks_patterns else ()
    finding = Finding(
        check,
        subject,
        kind,
        message,
        float(excess[index]),
        notes=tuple(explanations(comparison, index)) if trial.explains else (),
        patterns=seen,
        elements=tuple(wrong.reshape(-1).nonzero().flatten()[:_MOST_ELEMENTS].tolist()),
        severity=Severity.IMPRECISE if _is_slight(trial, check, comparison) else Severity.WRONG,
    )
    trial.report(finding, wrong, Compared(label, comparison))


def _count_evidence(trial: Trial, check: str, comparison: Comparison) -> None:
    accuracy, count = trial.precision.accuracy, comparison.wrong.numel()
    if comparison.excuses or not comparison.is_all_finite or accuracy.absolute or accuracy.relative:
        truth = comparison.truth
        telling = truth.isfinite() & ~comparison.unjudged
        if (accuracy.absolute or accuracy.relative) and not comparison.is_exact:
            # Elsewhere a result of all zeros would pass.
            telling &= truth.abs() * (1 - accuracy.relative) > accuracy.absolute
        count = int(telling.sum())
    if check == "gradient" and trial.is_own_reference and not comparison.truth.any():
        count = 0
    trial.coverage.evidence["gradients" if check == "gradient" else trial.values_are] += count


def _is_slight(trial: Trial, check: str, comparison: Comparison) -> bool:
    """Whether every error is within a few roundings of the computation's larger values.

    Those are the result's own row and 1, as in `exp(x) - 1`, and for an elementwise op its inputs.
    """
    if comparison.is_exact:
        return False
    size, unit = finite_size(comparison.truth), format_of(comparison.dtype).unit
    pulls = [finite_size(t) for t in trial.upstream.values() if t.numel() and check == "gradient"]
    ones = [pull if pull.shape == size.shape else pull.max() for pull in pulls]
    one = functools.reduce(torch.maximum, ones) if ones else torch.ones(())
    if comparison.origin and comparison.origin[0].reduces:
        # An unjudged element, such as one that overflows, says nothing about its neighbours.
        size = size.masked_fill(comparison.unjudged, 0.0)
        room = size.amax(-1, keepdim=True) * unit + one * comparison.precision.work.unit
    else:
        inputs = [x for x in trial.reference.inputs.values() if x.shape == size.shape]
        sizes = [finite_size(x) * one for x in inputs if is_inexact(x)]
        room = functools.reduce(torch.maximum, sizes, size.maximum(one / 2)) * unit
    # In half precision, the allowance is already several roundings wide.
    room = _FEW * room if comparison.dtype.itemsize < 4 else 4 * _FEW * room + comparison.allowed
    return bool((comparison.error <= room)[comparison.wrong].all())


def _truth(value: Tensor, comparison: Comparison) -> str:
    """With as many digits as the dtype under test can tell apart, and one more."""
    if not value.is_floating_point():
        return str(value.item())
    digits = 17 if comparison.is_exact else format_of(comparison.dtype).digits
    return repr(float(f"{float(value):.{digits}g}"))
