"""Whether a saved case that now passes shows that its failure is gone."""

import cmath
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._checks.common.trial import Trial
from opfuzz._core.case import dtype_name
from opfuzz._core.findings import CALL_FAILURES, IN_INFERENCE, Finding, Kind
from opfuzz._core.preview import at
from opfuzz._judge.saved_message import WrongElement, right_form, wrong_element
from opfuzz._spec.terms import NONE, OWN_REFERENCE, changes

# Margins for a message's rounding: it has two digits of an allowance, and five or more of a truth.
_ALLOWANCE_DIGITS, _TRUTH_DIGITS = 1.1, 1e-4


def why_unproven(failed: Finding, trial: Trial, terms: Mapping[str, str]) -> str | None:
    """Why the pass does not prove a fix, or None if it does.

    It does if the check that failed has judged the same thing again, under a spec that is no
    easier. `trial` has no finding, and `terms` are those of today's spec.
    """
    changed = dict(changes(failed.terms or {}, terms))
    if why := _not_run(failed, trial):
        return why
    is_gradient = failed.is_about_gradient and failed.subject in (trial.outcome.gradients or {})
    label = failed.subject + ".grad" * is_gradient
    if element := wrong_element(failed.message, label):
        return _why_element_unproven(failed, element, label, trial, terms, changed)
    if failed.kind in (Kind.DTYPE, Kind.SHAPE) and (form := right_form(failed.message)):
        return _why_form_unproven(failed, form, trial)
    if why := next((words for name, words in changed.items() if _depends_on(failed, name)), None):
        return f"{why}, so its passing shows no fix."
    elements, unjudged = trial.coverage.checks.get(failed.check, (0, 0))
    return _mostly_unjudged(failed, elements, unjudged)


def _not_run(failed: Finding, trial: Trial) -> str | None:
    check, subject, coverage = failed.check, failed.subject, trial.coverage
    if check not in (*coverage.checks, *CALL_FAILURES):
        why = coverage.not_run.get(check, "it is off, or does not apply")
        return f"the {check} check, which had failed, did not run: {why}."
    if _needed_backward(failed, trial) and trial.outcome.gradients is None:
        why = trial.outcome.no_gradient or "the spec asks for no gradient"
        return f"the backward, in which it had failed, did not run: {why}."
    if failed.kind == Kind.SLOPE:
        if trial.is_own_reference and "finite differences" not in coverage.checks:
            return "finite differences, which had failed, gave no verdict."
        subject = subject if (check, subject) in trial.judged else f"{subject}.grad"
    is_named = check in ("gradient", "invariant", "contract") or check in trial.spec.own_checks
    if (is_named or failed.kind in (Kind.CHANGED, Kind.UNUSED)) and (
        check,
        subject,
    ) not in trial.judged:
        return f"the {check} check did not judge `{failed.subject}`, which had failed."
    gradients = trial.outcome.gradients or {}
    if failed.kind == Kind.MISSING and gradients.get(subject, ()) is None:
        return f"there is still no gradient of {subject}, but the reference now has none either."
    return None


def _needed_backward(failed: Finding, trial: Trial) -> bool:
    if failed.check in CALL_FAILURES:
        return failed.message.startswith("The backward")
    # The case holds upstream gradients only if its backward had run.
    return (
        IN_INFERENCE not in failed.notes and failed.may_need_backward and bool(trial.case.upstream)
    )


def _depends_on(failed: Finding, term: str) -> bool:
    check = failed.check
    if failed.kind in (Kind.UNUSED, Kind.OTHER_SLOTS):
        return term.startswith(("unused of ", "reference", "output", "mutated"))
    if check in (*CALL_FAILURES, "memory", "determinism", "opcheck"):
        # Any check may make the call that failed, and autograd may choose its path.
        starts = (
            "check ",
            "grad of ",
            "unused of ",
            "invariance",
            *["rejects "] * (failed.subject == "rejection"),
        )
        return term.startswith(starts)
    if check == "invariant":
        is_tolerant = "close" in failed.subject or failed.kind == Kind.VARIES
        own = f"invariant `{failed.subject}`", f"invariance {failed.subject}"
        return term in own or (term == "accuracy" and is_tolerant)
    if check == "contract":
        return term == f"rejects {failed.subject}"
    truth = () if check in ("sample", "searchsorted") else ("reference",)
    return term in (f"check {check}", "accuracy", "output", "mutated", *truth)


def _why_element_unproven(
    failed: Finding,
    saved: WrongElement,
    label: str,
    trial: Trial,
    terms: Mapping[str, str],
    changed: Mapping[str, str],
) -> str | None:
    comparison, where = trial.compared.get(label), at(label, saved.index)
    for each in trial.of_slices:
        index = each.part.inner(saved.index) if each.part and each.label == label else None
        if index is not None:
            comparison, saved = each.comparison, replace(saved, index=index, count=1)
            failed = replace(failed, elements=())
            break
    is_exact = "searchsorted" in trial.spec.checks
    result = (
        comparison.got if comparison else trial.outcome.tensors.get(label) if is_exact else None
    )
    if not isinstance(result, Tensor) or not _has(result, saved.index):
        return f"{where}, which had failed, was not compared with a reference."
    if comparison and (why := _unjudged(failed, saved, comparison.unjudged)):
        return why
    got = result[saved.index].item()
    if _is_near(got, saved.expected, saved.allowed * _ALLOWANCE_DIGITS):
        return None
    # Another value may be right too, as at a kink, but only if the spec has not changed.
    edits = [words for name, words in changed.items() if _depends_on(failed, name)]
    unmet = f"{where} is {got:.9g}, where the case expects {saved.expected:.9g}"
    if edits:
        return f"{unmet}. It passes only as {edits[0]}."
    # These truths change with the op: its own values, or its own choice among ties.
    is_own = (failed.terms or {}).get("reference") == OWN_REFERENCE or "topk" in trial.spec.checks
    truth = comparison.truth[saved.index].item() if comparison else saved.expected
    tolerance = max(abs(saved.expected) * _TRUTH_DIGITS, saved.allowed / 4)
    has_new_truth = not _is_near(truth, saved.expected, tolerance)
    if has_new_truth and not is_own:
        return f"{unmet}. It passes only as the reference has changed, and now gives {truth:.9g}."
    if failed.terms is None and terms["accuracy"] != NONE:
        return f"{unmet}. It may pass only by the spec's accuracy, which the case does not record."
    stored = torch.tensor(saved.got, dtype=comparison.dtype if comparison else result.dtype)
    if _is_near(got, stored.item(), 0) and not has_new_truth:
        return f"{unmet}, as when it failed. So the judge or the spec has changed, and not the op."
    return None


def _unjudged(failed: Finding, saved: WrongElement, unjudged: Tensor) -> str | None:
    places = [place for place in failed.elements if place < unjudged.numel()]
    count = int(unjudged.reshape(-1)[places].sum()) or int(unjudged[saved.index])
    if count:
        return f"{count} of the {saved.count} elements that had failed were left unjudged."
    is_complete = max(len(places), 1) >= saved.count
    return None if is_complete else _mostly_unjudged(failed, unjudged.numel(), int(unjudged.sum()))


def _mostly_unjudged(failed: Finding, elements: int, unjudged: int) -> str | None:
    if unjudged and 2 * unjudged >= elements:
        return f"{unjudged} of {elements} elements were left unjudged by the {failed.check} check."
    return None


def _why_form_unproven(failed: Finding, right: str, trial: Trial) -> str | None:
    output = trial.outcome.outputs.get(failed.subject)
    if not isinstance(output, Tensor):
        return f"the op no longer returns {failed.subject}, which had failed."
    form = dtype_name(output.dtype) if failed.kind == Kind.DTYPE else str(list(output.shape))
    if form == right:
        return None
    return (
        f"the {failed.kind} of {failed.subject} is {form}, where the case expects {right}. It "
        "passes only as the spec's reference or output has changed."
    )


def _has(tensor: Tensor, index: tuple[int, ...]) -> bool:
    return tensor.dim() == len(index) and all(i < size for i, size in zip(index, tensor.shape))


def _is_near(a: complex, b: complex, tolerance: float) -> bool:
    if cmath.isfinite(a) and cmath.isfinite(b):
        return abs(a - b) <= tolerance
    return a == b or (cmath.isnan(a) and cmath.isnan(b))
