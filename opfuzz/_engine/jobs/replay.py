"""Judges a saved case again, each time in a fresh process."""

from dataclasses import replace

from opfuzz._core.case import Case
from opfuzz._core.errors import CaseError, DeviceFullError, OpfuzzError, Unsupported
from opfuzz._core.fills import LEAST_ELEMENTS
from opfuzz._core.findings import Finding, failing_and_allowed
from opfuzz._core.preview import preview
from opfuzz._core.results import Failure, Replayed
from opfuzz._corpus import store
from opfuzz._corpus.fitting import fitted
from opfuzz._engine.jobs import fixed, rates
from opfuzz._engine.jobs.sanitize import Unchecked, sanitize
from opfuzz._engine.messages import Replay
from opfuzz._engine.sandbox.requests import Answer
from opfuzz._engine.sandbox.sandbox import Sandbox
from opfuzz._generate.build import in_domain
from opfuzz._judge.severity import OF_TWIN
from opfuzz._spec.model import Spec

_ATTEMPTS, _ATTEMPTS_ON_CPU, _MOST_ATTEMPTS = 3, 8, 100
_OUTSIDE = "The case lies outside what the spec now allows."


def run(sandbox: Sandbox, job: Replay) -> Replayed:
    verdict = _judged(sandbox, job)
    for tool in job.sanitizers if verdict.device else ():
        verdict = _sanitized(verdict, job, tool)
    return verdict


def _sanitized(verdict: Replayed, job: Replay, tool: str) -> Replayed:
    try:
        finding = sanitize(job, tool)
    except Unchecked as error:
        if verdict.status == "fixed":
            return replace(verdict, status="inconclusive", reason=str(error))
        return _with_remarks(verdict, str(error))
    if not finding:
        return _with_remarks(verdict, f"The sanitizer's {tool} found nothing.")
    if verdict.failure:
        return _with_remarks(verdict, finding.message, *finding.notes)
    case = store.load(job.folder)
    failure = Failure(finding, preview(case, True), case.shapes, None, case=job.folder)
    return replace(verdict, status="failing", reason=None, failure=failure, allowed=None)


def _with_remarks(verdict: Replayed, *lines: str) -> Replayed:
    failure = verdict.failure
    failure = failure and replace(failure, remarks=(*failure.remarks, *lines))
    return replace(verdict, failure=failure, remarks=(*verdict.remarks, *lines))


def _judged(sandbox: Sandbox, job: Replay) -> Replayed:
    record, spec = job.record, sandbox.spec
    job = replace(job, allow=job.allow + spec.allow)
    base = Replayed(job.folder, "error", spec=record.spec, dtype=record.dtype, op=record.op)
    try:
        case = store.load(job.folder)
    except CaseError as error:
        return replace(base, reason=str(error))
    try:
        case = fitted(spec, case)
    except CaseError as error:
        return replace(base, status="error" if job.thorough else "skipped", reason=str(error))
    remarks: tuple[str, ...] = () if _is_in_domain(spec, case) else (_OUTSIDE,)
    if remarks and not job.thorough and record.spec_folder != spec.path.resolve().parent.name:
        return replace(
            base, status="skipped", reason="it was saved for another spec with the same name."
        )
    sandbox.start()
    try:
        answers = _attempts(sandbox, job, case)
    except DeviceFullError:
        raise
    except OpfuzzError as error:
        is_error = job.thorough and not isinstance(error, Unsupported)
        return replace(base, status="error" if is_error else "skipped", reason=str(error))
    finally:
        sandbox.close()
    base = replace(base, device=sandbox.environment["device"], remarks=remarks)
    if any(_failing(answer, job) for answer in answers):
        return _still_failing(base, sandbox, job, case, answers)
    return _not_failing(base, sandbox, job, case, answers)


def _still_failing(
    base: Replayed, sandbox: Sandbox, job: Replay, case: Case, answers: list[Answer]
) -> Replayed:
    failing = [findings for answer in answers if (findings := _failing(answer, job))]
    wanted, remarks = job.record.finding.identity, base.remarks
    worst = min(failing, key=lambda findings: findings[0].rank)
    first, *others = sorted(worst, key=lambda f: (f.rank, f.identity != wanted))
    if any(answer.fingerprint != case.fingerprint() for answer in answers):
        # The process died on a variant of the case, which the judge ran to grade a failure.
        remarks = (*remarks, OF_TWIN)
    failure = Failure(
        first,
        preview(case, first.may_need_backward),
        case.shapes,
        original=None,
        cause=job.record.cause if first.identity == wanted else (),
        reproduced=(len(failing), len(answers)),
        remarks=remarks,
        case=job.folder,
        related=others,
        # Only a run's report shows a histogram.
        histogram=None if job.thorough else sandbox.chart(case, first),
    )
    sandbox.close()
    return replace(base, status="flaky" if failure.is_flaky else "failing", failure=failure)


def _not_failing(
    base: Replayed, sandbox: Sandbox, job: Replay, case: Case, answers: list[Answer]
) -> Replayed:
    """Known, inconclusive or fixed."""
    saved, remarks = job.record.finding, list(base.remarks)
    findings = [finding for answer in answers for finding in answer.findings]
    if allowed := failing_and_allowed(findings, job.allow, job.report_known)[1]:
        first = allowed[0]
        reason = f"it still fails the {first.check} check, which is allowed as {first.severity}."
        remarks.append(first.message)
        return replace(base, status="known", reason=reason, remarks=tuple(remarks), allowed=first)
    if known := next((finding.known for finding in findings), None):
        return replace(base, status="known", reason=known)
    if unjudged := answers[0].coverage.unjudged:
        excuses = answers[0].coverage.excuses_text()
        remarks.append(f"Elements left unjudged: {unjudged}, in all checks{excuses}.")
    if sandbox.spec.is_random and not saved.is_statistical:
        remarks.append(rates.summary(saved.rate, answers[-1].coverage.draw_counts))
    why = fixed.why_inconclusive(job, sandbox, case, answers)
    remarks += fixed.spec_edits(saved, sandbox.terms, why)
    status = "inconclusive" if why else "fixed"
    return replace(base, status=status, reason=why, remarks=tuple(remarks))


def _attempts(sandbox: Sandbox, job: Replay, case: Case) -> list[Answer]:
    answers: list[Answer] = []
    # Fewer on a GPU, where each new process takes seconds to start the driver, or if it is large.
    is_quick = sandbox.environment["device"] == "cpu" and case.elements < LEAST_ELEMENTS
    least = _ATTEMPTS_ON_CPU if is_quick else _ATTEMPTS
    needed = fixed.attempts_needed(job.record)
    wanted = min(max(least, needed), _MOST_ATTEMPTS) if job.thorough else 1
    while len(answers) < wanted:
        sandbox.close()
        answers.append(sandbox.judge(case))
        failures = sum(bool(_failing(answer, job)) for answer in answers)
        is_slow = job.judging.compile or any(f.is_timeout for f in answers[-1].findings)
        is_slow |= job.record.finding.is_statistical
        is_known = not failures and any(finding.known for finding in answers[-1].findings)
        is_flaky = 0 < failures < len(answers)
        if is_known or is_flaky or (is_slow and needed == 1):
            break
    rate = job.record.finding.rate
    if job.thorough and rate and not any(answer.findings for answer in answers):
        redrawn = rates.redraw(sandbox, case, rate, answers[-1].coverage.draw_counts)
        # These are other draws than the saved ones, so a failure here does not make the case flaky.
        return [redrawn] if redrawn.findings else [*answers, redrawn]
    return answers


def _failing(answer: Answer, job: Replay) -> list[Finding]:
    return failing_and_allowed(answer.findings, job.allow, job.report_known)[0]


def _is_in_domain(spec: Spec, case: Case) -> bool:
    try:
        return case.dtype in spec.dtypes and in_domain(spec, case)
    except Unsupported:
        return False
