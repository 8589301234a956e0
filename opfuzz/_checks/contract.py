"""The spec's `rejects`: inputs for which the op must raise."""

from torch import Tensor

from opfuzz._checks.invariants import not_a_truth
from opfuzz._checks.trial import Trial
from opfuzz._execute.call import Runner
from opfuzz._finding import Finding
from opfuzz._spec.expression import Expression


def check(trial: Trial, runner: Runner) -> None:
    for entry in trial.spec.rejects:
        subject = entry.subject
        if entry.when and not _is_due(entry.when, trial):
            trial.coverage.not_run[f"rejects {subject}"] = f"`{entry.when.text}` was false"
            continue
        trial.count(f"rejects {subject}", 0)
        trial.count("contract", 0)
        trial.judged.add(("contract", subject))
        if runner.accepts(trial.case, entry.changes):
            message = f"With {subject}, the op must raise, but it returned."
            trial.report(Finding("contract", subject, "accepted", message))


def _is_due(when: Expression, trial: Trial) -> bool:
    result = when.evaluate(trial.inputs)
    if callable(result):
        raise not_a_truth(when, result)
    return bool(result.all() if isinstance(result, Tensor) else result)
