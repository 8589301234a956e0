"""The `opfuzz` command."""

import contextlib
import math
import os
import secrets
import signal
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import psutil
import typer
from typer import Argument, Option

from opfuzz import __version__, _dtypes
from opfuzz._corpus.record import cases_under
from opfuzz._engine import replay as replays
from opfuzz._engine import run as runs
from opfuzz._errors import OpfuzzError, suggest
from opfuzz._report import as_json, terminal
from opfuzz._report.commands import DEFAULT_SPECS
from opfuzz._report.screen import Screen, error
from opfuzz._results import REPLAY_STATUSES, RUN_STATUSES, Report, Target
from opfuzz._settings import MAX_TIMEOUT, Judging, Settings
from opfuzz._spec.find import find_specs

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_DEFAULT = Settings(Judging(), seed=0)
_MOST_WORKERS, _DEFAULT_WORKERS = 256, 8


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value <= MAX_TIMEOUT:
        raise typer.BadParameter(f"{value:g} is not above 0 and at most {MAX_TIMEOUT:,}.")
    return value


def _amount(unit: str, text: str) -> object:
    return Option(metavar=unit, callback=_positive, help=text)


Op = Annotated[
    str | None, Option("--op", metavar="OP", help="Test this op, as in kernels.py:softmax.")
]
Device = Annotated[str, Option(metavar="D", help="auto, cpu, cuda or cuda:1.")]
Workers = Annotated[
    int | None,
    Option(min=1, max=_MOST_WORKERS, metavar="N", help="Processes. [default: one a core, to 8]"),
]
Json = Annotated[Path | None, Option("--json", metavar="FILE", help="Also write a JSON report.")]
FailOn = Annotated[
    list[str] | None,
    Option(metavar="STATUS", help="Count this status, such as inconclusive, as a failure."),
]


def _version(asked: bool) -> None:
    if asked:
        print(f"opfuzz {__version__}")
        raise typer.Exit


@app.callback()
def _opfuzz(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A property-based fuzzer for GPU ops."""


@app.command()
def run(
    specs: Annotated[
        list[str],
        Argument(metavar="SPEC...", help="Spec files, folders, or names of bundled specs."),
    ],
    op: Op = None,
    device: Device = "auto",
    workers: Workers = None,
    dtype: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this dtype. Repeatable.")
    ] = None,
    cases: Annotated[
        int | None,
        Option(min=1, metavar="N", help=f"Cases per spec and dtype. [default: {_DEFAULT.cases}]"),
    ] = None,
    time: Annotated[float | None, _amount("SECONDS", "Search this long in all, instead.")] = None,
    draws: Annotated[
        float | None,
        Option(
            metavar="N", help="For a random op, draws per dtype in place of cases, such as 5e7."
        ),
    ] = None,
    level: Annotated[
        float, Option(metavar="P", help="The chance of any false alarm about a distribution.")
    ] = _DEFAULT.judging.level,
    timeout: Annotated[
        float, _amount("SECONDS", "The most that one call of the op may take.")
    ] = _DEFAULT.judging.timeout,
    memory: Annotated[
        float | None, _amount("GIB", "The most host memory that one case may take. [default: 4]")
    ] = None,
    shrink_time: Annotated[
        float, _amount("SECONDS", "The most that shrinking one failure may take.")
    ] = _DEFAULT.shrink_time,
    seed: Annotated[int | None, Option(metavar="N", help="Repeat the cases of a run.")] = None,
    fail_fast: Annotated[bool, Option("--fail-fast", help="Stop at the first failure.")] = False,
    strict: Annotated[bool, Option("--strict", help="Excuse no overflow inside the op.")] = False,
    compile: Annotated[bool, Option("--compile", help="Test under torch.compile.")] = False,
    corpus: Annotated[Path, Option(metavar="DIR", help="Where cases are saved.")] = _DEFAULT.corpus,
    json: Json = None,
    fail_on: FailOn = None,
) -> None:
    """Fuzz ops against their specs, and shrink and save what fails."""
    if cases is not None and time is not None:
        raise OpfuzzError("give --cases or --time, not both.")
    if draws is not None and time is not None:
        raise OpfuzzError("give --draws or --time, not both.")
    if draws is not None and not 1 <= draws <= 1e18:
        raise OpfuzzError(f"--draws: {draws:g} is not between 1 and 1e18.")
    if not 1e-100 <= level < 1:
        raise OpfuzzError(f"--level: {level:g} is not between 1e-100 and 1.")
    failing = _statuses(fail_on, RUN_STATUSES) | {"failed"}
    workers = workers or _default_workers()
    limit = int(memory * 2**30) if memory else _default_memory(workers)
    settings = Settings(
        Judging(device, strict, compile, timeout, limit, level),
        seed=secrets.randbelow(10**6) if seed is None else seed,
        workers=workers,
        dtypes=tuple(dict.fromkeys(map(_dtypes.canonical, _split(dtype)))),
        cases=cases or _DEFAULT.cases,
        draws=None if draws is None else math.ceil(draws),
        seeks_volume=cases is None,
        time=time,
        shrink_time=shrink_time,
        fail_fast=fail_fast,
        report_known="known" in failing,
        corpus=corpus,
    )
    paths = {path.resolve(): path for text in specs for path in find_specs(text)}
    targets = [Target(path, op) for path in paths.values()]
    report = Report(settings.seed)
    with _interruptible() as is_interrupted:
        with Screen() as screen:
            printer = terminal.RunPrinter(screen, settings, report)
            for event in runs.run(targets, settings, report, is_interrupted):
                printer.show(event)
        printer.finish()
    statuses = [result.status for result in report.results]
    statuses += ["error"] * len(report.errors)
    is_judged = any(status in ("passed", "known") for status in statuses)
    code = _exit_code(statuses, failing, is_judged, report.interrupted)
    _finish(code, json, as_json.run_json(report, device))


@app.command()
def replay(
    cases: Annotated[
        list[Path], Argument(metavar="CASE...", help="Saved cases, or folders that hold them.")
    ],
    specs: Annotated[
        Path, Option(metavar="PATH", help="Where your own specs are.")
    ] = DEFAULT_SPECS,
    op: Op = None,
    device: Device = "auto",
    workers: Workers = None,
    timeout: Annotated[
        float | None, _amount("SECONDS", "In place of the limit that each case records.")
    ] = None,
    json: Json = None,
    fail_on: FailOn = None,
) -> None:
    """Judge saved cases again: fixed, failing or flaky. Nothing is deleted."""
    failing = _statuses(fail_on, REPLAY_STATUSES) | {"failing", "flaky"}
    if specs != DEFAULT_SPECS and not specs.exists():
        raise OpfuzzError(f"--specs: there is no {specs}.")
    folders = list(dict.fromkeys(folder for path in cases for folder in cases_under(path)))
    settings = replays.ReplaySettings(specs, op, device, timeout, workers or _default_workers())
    verdicts = []
    with _interruptible() as is_interrupted, Screen() as screen:
        for verdict in replays.replay(folders, settings, is_interrupted):
            verdicts.append(verdict)
            terminal.show_replayed(screen, verdict, op)
            screen.progress(len(verdicts) / len(folders), "replaying")
    if verdicts:
        terminal.show_replay_summary(screen, verdicts, is_interrupted())
    else:
        error(f"there is no saved case in {' or '.join(map(str, cases))}.")
    statuses = [verdict.status for verdict in verdicts]
    is_judged = any(status in ("fixed", "known") for status in statuses)
    code = _exit_code(statuses, failing, is_judged, is_interrupted())
    _finish(code, json, as_json.replay_json(verdicts))


def main() -> None:
    try:
        app(prog_name="opfuzz")
    except OpfuzzError as problem:
        error(str(problem))
        raise SystemExit(2) from None


def _split(values: Sequence[str] | None) -> list[str]:
    return [word.strip() for value in values or () for word in value.split(",")]


def _statuses(given: Sequence[str] | None, valid: Sequence[str]) -> set[str]:
    for status in _split(given):
        if status.lower() not in valid:
            raise OpfuzzError(f"--fail-on: unknown status '{status}'.{suggest(status, valid)}")
    return {status.lower() for status in _split(given)}


def _default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _DEFAULT_WORKERS)


def _default_memory(workers: int) -> int:
    """Less than the usual limit where all workers at once would exhaust the machine."""
    share = math.floor(psutil.virtual_memory().total * 0.75 / workers)
    return max(min(share, _DEFAULT.judging.memory), 2**30)


def _exit_code(
    statuses: Sequence[str | None], failing: Collection[str], is_judged: bool, interrupted: bool
) -> int:
    if interrupted:
        return 130
    if any(status in failing for status in statuses):
        return 1
    return 2 if "error" in statuses or not is_judged else 0


def _finish(code: int, path: Path | None, document: dict[str, object]) -> None:
    try:
        if path:
            as_json.write(path, document)
    except OpfuzzError as problem:
        error(str(problem))
        code = code or 2
    raise typer.Exit(code)


@contextlib.contextmanager
def _interruptible() -> Iterator[Callable[[], bool]]:
    """The first signal asks for an orderly stop, and the second one does not wait for it."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if received:
            raise SystemExit(130)
        received.append(number)

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
