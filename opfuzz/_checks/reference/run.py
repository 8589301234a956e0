"""Compares the outputs with the reference's."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from opfuzz._checks.common.forms import check_form
from opfuzz._checks.common.mismatch import report_comparison, watch_for_repeats
from opfuzz._checks.common.trial import Trial
from opfuzz._core.formats import FLOAT32, FLOAT64
from opfuzz._execute.undefined import fitted_mask
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.perturbation import settle_on_inputs
from opfuzz._oracle.rule import RoundingRule

_NARROWS = (
    "The reference casts to float32 or less, so float64 results are held only to float32's "
    "precision. Remove the cast for a sharper check."
)


def check(trial: Trial) -> None:
    reference, numpy_reference = trial.reference, trial.spec.numpy_reference
    if numpy_reference:
        truths = trial.run_reference(numpy_reference, reference.numpy_values)
    else:
        _note_narrowing(trial)
        truths = trial.run_reference(reference.expression, reference.values)
    if not check_form(trial, "reference", truths):
        return
    outputs = trial.outcome.outputs
    comparisons = [Comparison(z, y, trial.precision) for z, y in zip(outputs.values(), truths)]
    if any(comparison.is_wrong for comparison in comparisons):
        watch_for_repeats(trial, "reference", outputs, comparisons)
        settle(trial, comparisons)
    trial.overflowed = any(c.has_overflowed for c in comparisons)
    for label, comparison in zip(outputs, comparisons):
        report_comparison(trial, "reference", label, comparison, label)
    for index, truth in enumerate(truths):
        if unused := trial.spec.output(index).unused:
            # These were zeroed on both sides, and prove nothing.
            count = int(fitted_mask(unused, trial.case, truth.shape).sum())
            evidence = trial.coverage.evidence
            evidence[trial.evidence_key] = max(evidence[trial.evidence_key] - count, 0)


def settle(trial: Trial, comparisons: Sequence[Comparison]) -> None:
    """Applies the rounding rule to a comparison for each of the reference's outputs."""
    reference = trial.reference

    def full_rule() -> bool:
        RoundingRule(comparisons, tape := reference.tape, reference.values).settle()
        return bool(tape and tape.rounds and not (tape.has_jumps or tape.has_gaps))

    if not trial.spec.numpy_reference:
        trial.settle("values", comparisons, reference.values, full_rule)
        return

    @functools.cache
    def rule_for_sums() -> RoundingRule:
        # Only the torch reference's tape shows how a sum rounds. Without a sum the tape is not
        # used, as it would excuse the instability that the NumPy reference is there to expose.
        tape = reference.tape
        return RoundingRule(comparisons, tape if tape and tape.reduces else None)

    settle_on_inputs(comparisons, reference.numpy_values, lambda: rule_for_sums().probe())
    if any(comparison.is_wrong for comparison in comparisons):
        rule_for_sums().settle()


def _note_narrowing(trial: Trial) -> None:
    reference = trial.reference
    if not reference.watches_casts or not (trial.fast_path or trial.precision.work is FLOAT64):
        return
    trial.run_reference(reference.expression, reference.values)
    if reference.has_narrow_cast and trial.precision.work is FLOAT64:
        trial.coverage.notes.add(_NARROWS)
        trial.precision = replace(trial.precision, work=FLOAT32)
    elif trial.fast_path and trial.case.elements and not reference.has_narrow_cast:
        trial.fast_path.stays_float64.add(trial.code_path)
        reference.watches_casts = False
