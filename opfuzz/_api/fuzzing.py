"""`opfuzz.fuzz`"""

import inspect
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opfuzz._api.options import checked_options, with_options
from opfuzz._api.reports import Failure, Report, Result
from opfuzz._api.targets import Op, SpecLike, for_sending, target_of
from opfuzz._api.tensors import load_case
from opfuzz._config.configure import settings_of
from opfuzz._config.settings import Settings
from opfuzz._core import results as _results
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.given import UNSENT
from opfuzz._engine.process import reuse
from opfuzz._engine.process.in_process import in_process
from opfuzz._engine.schedule.run import run
from opfuzz._execute import device as devices
from opfuzz._execute.caller import preserving_caller_state
from opfuzz._report import blocks, files, summary, text
from opfuzz._report.escape import visible


def fuzz(op: Op, spec: SpecLike, *, isolate: bool | None = None, **given: Any) -> Report:
    """Fuzzes `op` against a spec, as `opfuzz run SPEC --op OP` does.

    `op` is any callable, the text of an --op, or None for the spec's own. `spec` is a bundled
    name, a file, or a dict with a file's keys. The options are the command's flags, but nothing is
    saved without a `corpus`. The op runs in other processes if it can be sent there: `isolate`
    insists on that or forbids it. A mistake in the spec or the options raises OpfuzzError.
    """
    __tracebackhide__ = True
    _SIGNATURE.bind(op, spec, **given)
    return reported(lambda settings: run_target(target_of(op, spec), settings, isolate), given)


def reported(work: Callable[[Settings], _results.Report], given: Mapping[str, Any]) -> Report:
    """Does the work with these options, and gives its report in the public form."""
    __tracebackhide__ = True
    options = checked_options(given)
    if "PYTEST_XDIST_WORKER" in os.environ:
        options.setdefault("workers", 1)
    # Without a corpus, cases still pass through a temporary one, to be loaded as `Failure.inputs`.
    with tempfile.TemporaryDirectory(prefix="opfuzz-") as scratch:
        settings = settings_of({"corpus": Path(scratch)} | options)
        report = work(settings)
        if problems := summary.errors(report):
            raise OpfuzzError(visible(" ".join(problems)))
        results = tuple(
            _result(report, result, settings, "corpus" in options) for result in report.results
        )
    if problems := files.write_run(report, settings):
        raise OpfuzzError(problems[0].removeprefix("--"))
    used = report.environment.get("device", settings.judging.device)
    return Report(results, used, report.seed, _text(report, settings.judging.device))


# So that `help` lists the options, and a misspelt one is a TypeError.
_SIGNATURE = fuzz.__signature__ = with_options(inspect.signature(fuzz))  # type: ignore[attr-defined]


def run_target(
    target: _results.Target, settings: Settings, isolate: bool | None
) -> _results.Report:
    report = _results.Report(settings.seed)
    if isolate is not False:
        try:
            return _run_isolated(target, settings)
        except OpfuzzError as error:
            if isolate or UNSENT not in str(error):
                raise
            why = str(error).removeprefix("op: ")
            report.notes.append(
                f"The op ran in this process, where a crash or a hang is not caught, because {why}"
            )
    with preserving_caller_state(devices.resolve(settings.judging.device)):
        for _ in run([target], replace(settings, workers=1), report, pools=in_process):
            pass
    return report


def _run_isolated(target: _results.Target, settings: Settings) -> _results.Report:
    report = _results.Report(settings.seed)
    for _ in run([for_sending(target)], settings, report, pools=reuse.without_workers):
        pass
    # An object that pickles here may still fail to unpickle in a worker.
    for problem in summary.errors(report):
        if UNSENT in problem:
            raise OpfuzzError(problem)
    return report


def _result(
    report: _results.Report, result: _results.Result, settings: Settings, has_corpus: bool
) -> Result:
    failures, dtype = [], result.dtype or ""
    for found in result.failures:
        inputs = load_case(found.case) if found.case else None
        if not has_corpus:
            found.case = None
        lines = blocks.failure(report, result.spec, result, found, settings.judging.device)
        failure = Failure(
            dtype=dtype,
            check=found.finding.check,
            message=found.finding.message,
            inputs=inputs,
            case=found.case,
            _text="\n".join(map(visible, lines)),
            severity=str(found.finding.severity),
        )
        failures.append(failure)
    allowed = {str(severity): count for severity, count in result.allowed.items()}
    verdict = result.status or "", result.reason, result.cases
    return Result(dtype, *verdict, tuple(failures), allowed, result.fails_at)


def _text(report: _results.Report, asked_device: str) -> str:
    lines = [
        *(f"{r.status} {r.spec}  {r.dtype}  {text.result_detail(r)}" for r in report.results),
        *blocks.all_failures(report, asked_device, has_inputs=True),
        "",
        *summary.all_notes(report),
        *summary.tested_on(report, asked_device, "seed="),
    ]
    return "\n".join(map(visible, lines))
