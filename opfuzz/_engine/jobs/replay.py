"""Judges a saved case again, each time in a fresh process."""

import math
from collections.abc import Mapping
from dataclasses import replace

from opfuzz._core.case import Case
from opfuzz._core.coverage import Coverage
from opfuzz._core.errors import CaseError, DeviceFullError, OpfuzzError, Unsupported
from opfuzz._core.findings import Finding, Kind, failing_and_allowed
from opfuzz._core.preview import preview
from opfuzz._core.results import Failure, Replayed
from opfuzz._corpus import store
from opfuzz._corpus.fitting import fitted
from opfuzz._corpus.record import Record
from opfuzz._engine.jobs import rates
from opfuzz._engine.jobs.sanitize import Unchecked, sanitize
from opfuzz._engine.messages import Replay
from opfuzz._engine.sandbox.requests import Answer
from opfuzz._engine.sandbox.sandbox import Sandbox
from opfuzz._generate.build import in_domain
from opfuzz._judge.severity import OF_TWIN
from opfuzz._spec.model import Spec
from opfuzz._spec.terms import changes

_ATTEMPTS, _ATTEMPTS_WHEN_QUICK, _MOST_ATTEMPTS = 3, 8, 100
# How often a case that is still flaky may be taken for fixed.
_LUCK = 0.001
_OUTSIDE = "The case lies outside what the spec now allows."


def run(sandbox: Sandbox, job: Replay) -> Replayed:
    verdict = _judged(sandbox, job)
    for tool in job.sanitizers if verdict.device else ():
        verdict = _sanitized(verdict, job, tool)
    return verdict


def _sanitized(verdict: Replayed, job: Replay, tool: str) -> Replayed:
    failure, status = verdict.failure, verdict.status
    try:
        finding = sanitize(job, tool)
        lines = (
            (finding.message, *finding.notes)
            if finding
            else (f"The sanitizer's {tool} found nothing.",)
        )
    except Unchecked as error:
        finding, lines = None, (str(error),)
        if status == "fixed":
            return replace(verdict, status="inconclusive", reason=str(error))
    if finding and not failure:
        case = store.load(job.folder)
        failure = Failure(finding, preview(case, True), case.shapes, None, case=job.folder)
        return replace(verdict, status="failing", reason=None, failure=failure, allowed=None)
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
        return replace(base, status="skipped", reason="it is of another spec of that name.")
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
    if failing := [findings for answer in answers if (findings := _counted(answer, job))]:
        wanted = record.finding.identity
        worst = min(failing, key=lambda findings: findings[0].rank)
        first, *others = sorted(worst, key=lambda f: (f.rank, f.identity != wanted))
        if any(answer.fingerprint != case.fingerprint() for answer in answers):
            # The process was lost while the judge was grading another failure.
            remarks = (*remarks, OF_TWIN)
        failure = Failure(
            first,
            preview(case, first.may_need_backward),
            case.shapes,
            original=None,
            cause=record.cause if first.identity == wanted else (),
            reproduced=(len(failing), len(answers)),
            remarks=remarks,
            case=job.folder,
            related=others,
            # Only a run's report draws it.
            histogram=None if job.thorough else sandbox.chart(case, first),
        )
        sandbox.close()
        return replace(base, status="flaky" if failure.is_flaky else "failing", failure=failure)
    findings = [finding for answer in answers for finding in answer.findings]
    if allowed := failing_and_allowed(findings, job.allow, job.report_known)[1]:
        first = allowed[0]
        reason = f"it still fails the {first.check} check, which is allowed as {first.severity}."
        remarks = (*remarks, first.message)
        return replace(base, status="known", reason=reason, remarks=remarks, allowed=first)
    if known := next((finding.known for finding in findings), None):
        return replace(base, status="known", reason=known)
    if unjudged := answers[0].coverage.unjudged:
        why = answers[0].coverage.excuses_text()
        remark = f"Elements left unjudged: {unjudged}, in all checks{why}."
        base = replace(base, remarks=(*remarks, remark))
    coverage = answers[-1].coverage
    if spec.is_random and not record.finding.is_statistical:
        base = replace(
            base, remarks=(*base.remarks, rates.summary(record.finding.rate, coverage.volume))
        )
    doubt = _doubt(job, sandbox, case, answers)
    remarks = *base.remarks, *_edits(record.finding, sandbox.terms, doubt)
    return replace(base, status="inconclusive" if doubt else "fixed", reason=doubt, remarks=remarks)


def _edits(failed: Finding, terms: Mapping[str, str], doubt: str | None) -> list[str]:
    if failed.terms is None:
        return ["The case does not record its spec, so an edit of that may go unnoticed."]
    edits = [words for _, words in changes(failed.terms, terms) if words not in (doubt or "")]
    return [f"Since it was saved, {words}." for words in edits]


def _attempts(sandbox: Sandbox, job: Replay, case: Case) -> list[Answer]:
    answers: list[Answer] = []
    # Starting a device's driver takes seconds.
    least = _ATTEMPTS_WHEN_QUICK if sandbox.environment["device"] == "cpu" else _ATTEMPTS
    wanted = min(max(least, _attempts_needed(job.record)), _MOST_ATTEMPTS) if job.thorough else 1
    while len(answers) < wanted:
        sandbox.close()
        answers.append(sandbox.judge(case))
        failures = sum(bool(_counted(answer, job)) for answer in answers)
        is_slow = job.judging.compile or any(f.is_timeout for f in answers[-1].findings)
        is_slow |= job.record.finding.is_statistical
        is_known = not failures and any(finding.known for finding in answers[-1].findings)
        if (
            is_known
            or 0 < failures < len(answers)
            or (is_slow and _attempts_needed(job.record) == 1)
        ):
            break
    rate = job.record.finding.rate
    if job.thorough and rate and not any(answer.findings for answer in answers):
        redrawn = rates.redraw(sandbox, case, rate, answers[-1].coverage.volume)
        # Other draws are another way to fail, and no sign of flakiness.
        return [redrawn] if redrawn.findings else [*answers, redrawn]
    return answers


def _counted(answer: Answer, job: Replay) -> list[Finding]:
    return failing_and_allowed(answer.findings, job.allow, job.report_known)[0]


def _attempts_needed(record: Record) -> int:
    failed, attempts = record.reproduced
    if failed >= attempts:
        return 1
    # The rate was measured on few attempts, so it is taken to be lower.
    return math.ceil(math.log(_LUCK) / math.log1p(-max(failed - 1, 0.5) / attempts))


def _doubt(job: Replay, sandbox: Sandbox, case: Case, answers: list[Answer]) -> str | None:
    """Why passing does not show that the failure is gone. This alone makes a case fixed."""
    record, then, now = job.record, job.record.environment, sandbox.environment
    if then["device"].partition(":")[0] != now["device"].partition(":")[0]:
        return f"it passes on {now['device']}, but was found on {then['device']}."
    if doubt := next(filter(None, (answer.doubt for answer in answers)), None):
        return doubt
    if record.finding.is_timeout and job.judging.timeout > record.judging.timeout:
        return f"it passes, but it had failed a --timeout of {record.judging.timeout:g} s."
    if len(answers) < _attempts_needed(record):
        return f"it passed {len(answers)} times, but failed too rarely for that to be enough."
    return _luck(record, sandbox, case, answers[-1].coverage)


def _luck(record: Record, sandbox: Sandbox, case: Case, coverage: Coverage) -> str | None:
    """Why a random op may have passed by luck."""
    finding, volume = record.finding, coverage.volume
    if not sandbox.spec.is_random and not finding.is_about_draws:
        return None
    if finding.is_statistical:
        is_short = finding.kind != Kind.SEED and volume.tested < case.draws
        return f"it passes, but {case.draws:,} draws could not be counted." if is_short else None
    then, now = record.environment, sandbox.environment
    has_same_stream = all(then.get(key) == now[key] for key in ("torch", "hardware"))
    was_aimed = bool(case.skip or case.plant)
    if (
        has_same_stream
        or rates.is_ruled_out(finding.rate, volume)
        or (was_aimed and volume.fully_planted)
    ):
        return None
    return (
        "it passes, but random draws can differ with the torch version and the hardware, and "
        "redrawing could not rule out the recorded rate."
    )


def _is_in_domain(spec: Spec, case: Case) -> bool:
    try:
        return case.dtype in spec.dtypes and in_domain(spec, case)
    except Unsupported:
        return False
