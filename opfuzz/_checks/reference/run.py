"""Compares the outputs with the reference's."""

from collections.abc import Sequence
from dataclasses import replace

from opfuzz._checks.common.forms import check_form
from opfuzz._checks.common.mismatch import report_comparison
from opfuzz._checks.common.trial import Trial
from opfuzz._core.formats import FLOAT32, FLOAT64
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.rule import Rule
from opfuzz._oracle.shaking import settle_on_inputs

_NARROWS = (
    "The reference casts to float32 or less, so float64 results are held only to float32's "
    "precision. Remove the cast for a sharper check."
)


def check(trial: Trial) -> None:
    reference, numpy_reference = trial.reference, trial.spec.numpy_reference
    if numpy_reference:
        truths = trial.truth(numpy_reference, reference.numpy_values)
    else:
        _note_narrowing(trial)
        truths = trial.truth(reference.expression, reference.values)
    if not check_form(trial, "reference", truths):
        return
    outputs = trial.outcome.outputs
    comparisons = [Comparison(z, y, trial.precision) for z, y in zip(outputs.values(), truths)]
    if any(comparison.is_wrong for comparison in comparisons):
        _settle(trial, comparisons)
    trial.overflowed = any(c.has_overflowed for c in comparisons)
    for label, comparison in zip(outputs, comparisons):
        report_comparison(trial, "reference", label, comparison, label)


def _settle(trial: Trial, comparisons: Sequence[Comparison]) -> None:
    reference = trial.reference

    def by_the_rule() -> bool:
        Rule(comparisons, tape := reference.tape, reference.values).settle()
        return bool(tape and tape.rounds and not (tape.has_jumps or tape.has_gaps))

    if not trial.spec.numpy_reference:
        trial.settle("values", comparisons, reference.values, by_the_rule)
        return
    settle_on_inputs(comparisons, reference.numpy_values)
    # Only torch's steps show how a sum rounds. Where there is no sum they are left out, as they
    # would excuse the very instability that NumPy is there to expose.
    if any(c.is_wrong for c in comparisons) and reference.tape and reference.tape.reduces:
        Rule(comparisons, reference.tape).settle()


def _note_narrowing(trial: Trial) -> None:
    reference = trial.reference
    if not reference.widens or not (trial.shortcut or trial.precision.work is FLOAT64):
        return
    trial.truth(reference.expression, reference.values)
    if reference.narrows and trial.precision.work is FLOAT64:
        trial.coverage.notes.add(_NARROWS)
        trial.precision = replace(trial.precision, work=FLOAT32)
    elif trial.shortcut and trial.case.elements and not reference.narrows:
        trial.shortcut.stays_wide.add(trial.kind)
        reference.widens = False
