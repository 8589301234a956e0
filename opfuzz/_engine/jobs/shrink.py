"""Turns a hit into a saved failure, unless an earlier failure has the same cause."""

import re
from dataclasses import replace
from pathlib import Path

from opfuzz._core import causes
from opfuzz._core.case import Case
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.results import Failure
from opfuzz._core.version import VERSION
from opfuzz._corpus import store
from opfuzz._corpus.record import NO_FOLDER, TENSOR_FILE, Record
from opfuzz._engine.jobs.minimizer import Minimizer
from opfuzz._engine.messages import SameCause, Shrink
from opfuzz._engine.sandbox.host import Stopped
from opfuzz._engine.sandbox.sandbox import Sandbox

_MOST_BYTES = 8 * 2**20


def run(sandbox: Sandbox, job: Shrink) -> Failure | SameCause:
    minimizer = Minimizer(sandbox, job)
    try:
        if job.has_time:
            minimizer.run()
    except Stopped:
        pass
    except OpfuzzError as error:
        minimizer.remarks.append(f"Shrinking stopped: {error}")
    finally:
        sandbox.close()
    failure = minimizer.failure()
    for position, (earlier, is_same_case) in enumerate(job.earlier):
        if _has_same_cause(earlier, failure, is_same_case):
            return SameCause(position, failure.finding)
    return _saved(sandbox, job, failure, minimizer.shrinker.best)


def _has_same_cause(earlier: Failure, later: Failure, is_same_case: bool) -> bool:
    """One fault often shows in the values, in several gradients, and as a NaN."""
    first, second = earlier.finding, later.finding
    if second.rank < first.rank:
        return False
    if first.kind == Kind.POISON and second.is_numerical and later.is_flaky:
        # Uninitialized memory that was not poisoned gives other wrong values on each run.
        return True
    if first.kind == second.kind == Kind.POISON and _lines(first) & _lines(second):
        # One masked load may spoil several results.
        return True
    cause = causes.shared(earlier.cause, later.cause)
    if not (first.is_numerical and second.is_numerical) or cause is None:
        return False
    if is_same_case and first.is_about_gradient and second.is_about_gradient:
        return True
    return bool(cause) and (not first.is_about_gradient or not second.is_about_reference)


def _lines(finding: Finding) -> set[str]:
    return {note for note in finding.notes if re.match(r"At \S+:\d+: ", note)}


def _relative(path: Path) -> str | None:
    """None for a path outside the project, as a saved case may be published."""
    path, project = path.resolve(), Path.cwd().resolve()
    return path.relative_to(project).as_posix() if path.is_relative_to(project) else None


def _saved(sandbox: Sandbox, job: Shrink, failure: Failure, case: Case) -> Failure:
    spec, settings = sandbox.spec, job.settings
    accuracy = spec.accuracy.with_flags(settings.judging.tf32, settings.judging.reduced_precision)
    record = Record(
        spec=spec.name,
        bundled=spec.bundled,
        spec_folder=NO_FOLDER if job.target.is_dict else spec.path.resolve().parent.name,
        spec_path=None if spec.bundled or job.target.is_dict else _relative(spec.path),
        op=job.target.op,
        dtype=case.dtype,
        finding=failure.finding,
        cause=failure.cause,
        reproduced=failure.reproduced,
        preview=failure.preview,
        judging=replace(
            settings.judging, tf32=accuracy.tf32, reduced_precision=accuracy.reduced_precision
        ),
        environment=(sandbox.environment or job.environment) | {"opfuzz": VERSION},
    )
    try:
        folder = store.save(settings.corpus, record, case)
        if (size := (folder / TENSOR_FILE).stat().st_size) > _MOST_BYTES:
            remark = f"The saved case takes {size / 2**20:.0f} MiB, which is large for git."
            failure = replace(failure, remarks=(*failure.remarks, remark))
        return replace(failure, case=folder)
    except OSError as error:
        why = f"Not saved: {settings.corpus} cannot be written ({error.strerror})."
        return replace(failure, remarks=(*failure.remarks, why))
