"""`opfuzz.fuzz`"""

import inspect
import os
import tempfile
from collections import deque
from dataclasses import replace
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
from opfuzz._execute.guest import as_guest
from opfuzz._report import blocks, files, text
from opfuzz._report.escape import visible

_UNISOLATED = "The op ran in this process, where a crash or a hang is not caught, as {}"


def fuzz(op: Op, spec: SpecLike, *, isolate: bool | None = None, **given: Any) -> Report:
    """Fuzzes `op` against a spec, as `opfuzz run SPEC --op OP` does.

    `op` is any callable, the text of an --op, or None for the spec's own. `spec` is a bundled
    name, a file, or a dict with a file's keys. The options are the command's flags, but nothing is
    saved without a `corpus`. The op runs in other processes if it can be sent there: `isolate`
    insists on that or forbids it. A mistake in the spec or the options raises OpfuzzError.
    """
    __tracebackhide__ = True
    _SIGNATURE.bind(op, spec, **given)
    options = checked_options(given)
    if "PYTEST_XDIST_WORKER" in os.environ:
        options.setdefault("workers", 1)
    target = target_of(op, spec)
    with tempfile.TemporaryDirectory(prefix="opfuzz-") as scratch:
        settings = settings_of(checked_options({"corpus": scratch}) | options)
        report = _run(target, settings, isolate)
        if problems := blocks.errors(report):
            raise OpfuzzError(visible(" ".join(problems)))
        results = tuple(
            _result(report, result, settings, "corpus" in options) for result in report.results
        )
    for problem in files.write_run(report, settings):
        raise OpfuzzError(problem.removeprefix("--"))
    used = report.environment.get("device", settings.judging.device)
    return Report(results, used, report.seed, _text(report, settings.judging.device))


# So that `help` lists the options, and a misspelt one is a TypeError.
_SIGNATURE = fuzz.__signature__ = with_options(inspect.signature(fuzz))  # type: ignore[attr-defined]


def _run(target: _results.Target, settings: Settings, isolate: bool | None) -> _results.Report:
    report = _results.Report(settings.seed)
    if isolate is not False:
        try:
            sent = for_sending(target)
            deque(run([sent], settings, report, pools=reuse.without_workers), maxlen=0)
            for problem in (problem for problem in blocks.errors(report) if UNSENT in problem):
                raise OpfuzzError(problem)
            return report
        except OpfuzzError as error:
            if isolate or UNSENT not in str(error):
                raise
            why = str(error).removeprefix("op: ")
            report = _results.Report(settings.seed, notes=[_UNISOLATED.format(why)])
    with as_guest(devices.resolve(settings.judging.device)):
        deque(run([target], replace(settings, workers=1), report, pools=in_process), maxlen=0)
    return report


def _result(
    report: _results.Report, result: _results.Result, settings: Settings, is_saved: bool
) -> Result:
    failures, dtype = [], result.dtype or ""
    for found in result.failures:
        inputs = load_case(found.case) if found.case else None
        found.case = found.case if is_saved else None
        devices = report.environment["device"], settings.judging.device
        shown = "\n".join(map(visible, blocks.failure(result.spec, result, found, *devices)))
        finding = found.finding
        failures.append(
            Failure(
                dtype,
                finding.check,
                finding.message,
                inputs,
                found.case,
                shown,
                str(finding.severity),
            )
        )
    return Result(
        dtype,
        result.status or "",
        result.reason,
        result.cases,
        tuple(failures),
        {str(severity): count for severity, count in result.allowed.items()},
    )


def _text(report: _results.Report, asked_device: str) -> str:
    lines = []
    for result in report.results:
        lines.append(f"{result.status} {result.spec}  {result.dtype}  {text.result_detail(result)}")
    lines += [
        *blocks.all_failures(report, asked_device, has_inputs=True),
        "",
        *blocks.notes(report),
    ]
    lines += blocks.closing(report, asked_device, "seed=") if report.environment else ()
    return "\n".join(map(visible, lines))
