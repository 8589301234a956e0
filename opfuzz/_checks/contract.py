"""The spec's `rejects`: inputs for which the op must raise."""

from opfuzz._checks.trial import Trial
from opfuzz._execute.call import Runner
from opfuzz._finding import Finding


def check(trial: Trial, runner: Runner) -> None:
    for entry in trial.spec.rejects:
        subject = entry.subject
        if entry.when and not entry.when.evaluate(trial.inputs):
            trial.coverage.not_run[f"rejects {subject}"] = f"`{entry.when.text}` was false"
            continue
        trial.count(f"rejects {subject}", 0)
        trial.count("contract", 0)
        if runner.accepts(trial.case, entry.changes):
            message = f"With {subject}, the op must raise, but it returned."
            trial.report(Finding("contract", subject, "accepted", message))
