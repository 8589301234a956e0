"""Counts what a comparison judged, and reports its wrong elements as a finding."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._checks.common.evidence import Compared
from opfuzz._checks.common.patterns import patterns
from opfuzz._checks.common.trial import KnownRepeats, Trial
from opfuzz._core.case import first_index, is_float8, is_inexact
from opfuzz._core.findings import Finding, Kind, Severity
from opfuzz._core.formats import format_of
from opfuzz._core.preview import at, number
from opfuzz._core.slices import Slice
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.infinities import excuse_undetermined
from opfuzz._oracle.sums import finite_size
from opfuzz._oracle.variants import explanations

_FEW_ROUNDINGS = 4
_MOST_ELEMENTS = 256


def report_comparison(
    trial: Trial, check: str, subject: str, comparison: Comparison, label: str
) -> None:
    part = trial.slices.get(label) if trial.slices else None
    if comparison.is_wrong and trial.spec.partial:
        _excuse_partial(trial, comparison, label, part)
    trial.count_judged(check, comparison, comparison.wrong.numel())
    _count_evidence(trial, check, comparison)
    trial.judged.add((check, subject))
    trial.compared[label], wrong = comparison, comparison.wrong
    if not comparison.is_wrong:
        return
    got, truth, excess = comparison.got, comparison.truth, comparison.excess
    if (kind := _kind_of(comparison)) == Kind.VALUES:
        excess = excess.where(got.isfinite() & truth.isfinite(), 0.0)
    index = first_index(excess == excess.max())
    place = at(label, part.outer(index) if part else index)
    message = (
        f"{int(wrong.sum())} of {wrong.numel()} elements wrong. Worst: {place} = "
        f"{number(got[index].item(), comparison.dtype)}, "
        f"expected {_truth(truth[index], comparison)}"
    )
    if not (comparison.is_exact or is_float8(comparison.dtype)) and truth[index].isfinite():
        message += f", allowed error {float(comparison.allowed[index]):.2g}"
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
    if part:
        finding, wrong = _in_whole(finding, part), part.spread(wrong)
    trial.report(finding, wrong, Compared(label, comparison, part))


def watch_for_repeats(
    trial: Trial, check: str, subjects: Iterable[str], comparisons: Sequence[Comparison]
) -> None:
    """Lets the rule stop early where it would only confirm a known failure once more."""
    if trial.repeats and not trial.slices:
        for subject, comparison in zip(subjects, comparisons):
            comparison.is_repeat = functools.partial(_is_repeat, trial.repeats, check, subject)


def _is_repeat(repeats: KnownRepeats, check: str, subject: str, comparison: Comparison) -> bool:
    finding = Finding(check, subject, _kind_of(comparison), "")
    return repeats.has_seen(finding, Compared(subject, comparison))


def _kind_of(comparison: Comparison) -> Kind:
    """A wrong number and a wrong NaN or infinity often have different causes."""
    is_finite = comparison.got.isfinite() & comparison.truth.isfinite()
    return Kind.VALUES if (comparison.wrong & is_finite).any() else Kind.NONFINITE


def _excuse_partial(trial: Trial, comparison: Comparison, label: str, part: Slice | None) -> None:
    """No author chose a partial spec's domain, so it has inputs that no kernel can get right."""
    if trial.native and (native := trial.native().get(label)) is not None:
        native = part.take(native) if part and native.shape == part.shape else native
        if native.shape == comparison.wrong.shape:
            comparison.excuse_shared_errors(native)
    labels = list(trial.outcome.outputs)
    if comparison.is_wrong and not comparison.is_all_finite and label in labels:
        tensors = ((n, trial.spec.tensors[n], o) for n, o in trial.case.tensors.items())
        plain = [
            name
            for name, own, operand in tensors
            if operand.dtype.is_floating_point
            and not (own.range or own.values or own.custom_values)
        ]
        # The reference may reject the changed values, which then excuses nothing.
        with contextlib.suppress(RuntimeError, AssertionError, ValueError):
            excuse_undetermined(comparison, trial.reference, labels.index(label), plain)


def _in_whole(finding: Finding, part: Slice) -> Finding:
    """For a finding on one slice of a large result."""
    if part.sizes == part.shape:
        return finding
    note = (
        f"That count is of a slice of shape {list(part.sizes)}, in a result of {list(part.shape)}."
    )
    # No smaller case will confirm a pattern, but so many elements do. A region may be the sample's.
    sure = [
        p for p in finding.patterns if p.startswith("Off by") and part.elements >= _MOST_ELEMENTS
    ]
    return replace(
        finding,
        notes=(note, *(f"There it is o{pattern[1:]}" for pattern in sure), *finding.notes),
        patterns=(),
        elements=tuple(map(part.outer_position, finding.elements)),
    )


def _count_evidence(trial: Trial, check: str, comparison: Comparison) -> None:
    accuracy, count = trial.precision.accuracy, comparison.wrong.numel()
    if comparison.excuses or not comparison.is_all_finite or accuracy.absolute or accuracy.relative:
        truth = comparison.truth
        informative = truth.isfinite() & ~comparison.unjudged
        if (accuracy.absolute or accuracy.relative) and not comparison.is_exact:
            # Count only the elements at which a result of 0 would fail.
            informative &= truth.abs() * (1 - accuracy.relative) > accuracy.absolute
        count = int(informative.sum())
    if check == "gradient" and trial.is_own_reference and not comparison.truth.any():
        count = 0
    trial.coverage.evidence["gradients" if check == "gradient" else trial.evidence_key] += count


def _is_slight(trial: Trial, check: str, comparison: Comparison) -> bool:
    """Whether every error is within a few roundings of the larger values in the computation.

    Those are 1, as in `exp(x) - 1`, and the result's row or, for an elementwise op, its inputs. For
    a gradient, the upstream gradient takes the place of 1.
    """
    if comparison.is_exact or is_float8(comparison.dtype):
        return False
    size, unit = finite_size(comparison.truth), format_of(comparison.dtype).unit
    grad_outputs = [
        finite_size(t) for t in trial.upstream.values() if t.numel() and check == "gradient"
    ]
    scales = [
        grad_output if grad_output.shape == size.shape else grad_output.max()
        for grad_output in grad_outputs
    ]
    scale = functools.reduce(torch.maximum, scales) if scales else torch.ones(())
    if comparison.origin and comparison.origin[0].reduces:
        # An unjudged element, such as one that overflows, says nothing about its neighbours.
        size = size.masked_fill(comparison.unjudged, 0.0)
        tolerance = size.amax(-1, keepdim=True) * unit + scale * comparison.precision.work.unit
    else:
        inputs = [x for x in trial.reference.inputs.values() if x.shape == size.shape]
        sizes = [finite_size(x) * scale for x in inputs if is_inexact(x)]
        tolerance = functools.reduce(torch.maximum, sizes, size.maximum(scale / 2)) * unit
    # In half precision, the allowance is already several roundings wide.
    tolerance = (
        _FEW_ROUNDINGS * tolerance
        if comparison.dtype.itemsize < 4
        else 4 * _FEW_ROUNDINGS * tolerance + comparison.allowed
    )
    return bool((comparison.error <= tolerance)[comparison.wrong].all())


def _truth(value: Tensor, comparison: Comparison) -> str:
    """With as many digits as the dtype under test can tell apart, and one more."""
    if not value.is_floating_point():
        return str(value.item())
    digits = 17 if comparison.is_exact else format_of(comparison.dtype).digits
    return repr(float(f"{float(value):.{digits}g}"))
