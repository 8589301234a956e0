"""`opfuzz.fuzz`"""

import os
import tempfile
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from opfuzz import _results
from opfuzz._api.options import Dims, Dtypes, Time, checked_options
from opfuzz._api.reports import Failure, Report, Result
from opfuzz._api.targets import Op, SpecLike, for_sending, target_of
from opfuzz._api.tensors import load_case
from opfuzz._engine import kept
from opfuzz._engine.configure import settings_of
from opfuzz._engine.local import LocalPool
from opfuzz._engine.run import run
from opfuzz._errors import OpfuzzError
from opfuzz._execute import device as devices
from opfuzz._execute.guest import as_guest
from opfuzz._given import UNSENT
from opfuzz._report import blocks, files, text
from opfuzz._report.escape import visible
from opfuzz._settings import Settings

PathLike = str | os.PathLike[str]

_UNISOLATED = "The op ran in this process, where a crash or a hang is not caught, as {}"


def fuzz(
    op: Op,
    spec: SpecLike,
    *,
    dtype: Dtypes = None,
    dims: Dims = None,
    cases: int | None = None,
    time: Time = None,
    draws: float | None = None,
    seed: int | None = None,
    device: str | torch.device = "auto",
    workers: int | None = None,
    timeout: Time = None,
    shrink_time: Time = None,
    fail_fast: bool = False,
    strict: bool = False,
    compile: bool = False,
    tf32: bool = False,
    allow: str | Sequence[str] = (),
    corpus: PathLike | None = None,
    json: PathLike | None = None,
    html: PathLike | None = None,
    isolate: bool | None = None,
) -> Report:
    """Fuzzes `op` against a spec, as `opfuzz run SPEC --op OP` does.

    `op` is any callable, the text of an --op, or None for the spec's own. `spec` is a bundled
    name, a file, or a dict with a file's keys. The options are the command's flags, but nothing is
    saved without a `corpus`. The op runs in other processes if it can be sent there: `isolate`
    insists on that or forbids it. A mistake in the spec or the options raises OpfuzzError.
    """
    given = {n: v for n, v in locals().items() if n not in ("op", "spec", "isolate")}
    __tracebackhide__ = True
    options = checked_options(given)
    if "PYTEST_XDIST_WORKER" in os.environ:
        options.setdefault("workers", 1)
    target = target_of(op, spec)
    with tempfile.TemporaryDirectory(prefix="opfuzz-") as scratch:
        settings = settings_of(checked_options({"corpus": scratch}) | options)
        report = _run(target, settings, isolate)
        if problems := blocks.errors(report):
            raise OpfuzzError(visible(" ".join(problems)))
        results = tuple(_result(report, result, options) for result in report.results)
    for problem in files.write_run(report, options, ("failed",)):
        raise OpfuzzError(problem.removeprefix("--"))
    used = report.environment.get("device", settings.judging.device)
    return Report(results, used, report.seed, _text(report, settings.judging.device))


def _run(target: _results.Target, settings: Settings, isolate: bool | None) -> _results.Report:
    report = _results.Report(settings.seed)
    if isolate is not False:
        try:
            sent = for_sending(target)
            deque(run([sent], settings, report, pools=kept.without_workers), maxlen=0)
            for problem in (problem for problem in blocks.errors(report) if UNSENT in problem):
                raise OpfuzzError(problem)
            return report
        except OpfuzzError as error:
            if isolate or UNSENT not in str(error):
                raise
            why = str(error).removeprefix("op: ")
            report = _results.Report(settings.seed, notes=[_UNISOLATED.format(why)])
    with as_guest(devices.resolve(settings.judging.device)):
        deque(run([target], replace(settings, workers=1), report, pools=LocalPool), maxlen=0)
    return report


def _result(report: _results.Report, result: _results.Result, options: dict[str, Any]) -> Result:
    failures, dtype = [], result.dtype or ""
    for found in result.failures:
        inputs = load_case(found.case) if found.case else None
        found.case = found.case if "corpus" in options else None
        devices = report.environment["device"], options["device"]
        shown = "\n".join(map(visible, blocks.failure(result.spec, result, found, *devices)))
        finding = found.finding
        failures.append(
            Failure(
                dtype, finding.check, finding.message, inputs, found.case, shown, finding.severity
            )
        )
    return Result(
        dtype,
        result.status or "",
        result.reason,
        result.cases,
        tuple(failures),
        dict(result.allowed),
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
