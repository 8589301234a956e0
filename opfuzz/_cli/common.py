"""The flags, exit codes and signal handling that the commands share."""

import contextlib
import os
import signal
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

from opfuzz import _dtypes
from opfuzz._errors import OpfuzzError, suggest
from opfuzz._report import as_json
from opfuzz._report.screen import error
from opfuzz._results import Report, Target
from opfuzz._settings import MAX_TIMEOUT, MOST_DEFAULT_WORKERS
from opfuzz._spec.find import find_specs

_MOST_WORKERS = 256


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value <= MAX_TIMEOUT:
        raise typer.BadParameter(f"{value:g} is not above 0 and at most {MAX_TIMEOUT:,}.")
    return value


def amount(unit: str, text: str) -> object:
    return Option(metavar=unit, callback=_positive, help=text)


Specs = Annotated[
    list[str], Argument(metavar="SPEC...", help="Spec files, folders, or names of bundled specs.")
]
Dtypes = Annotated[list[str] | None, Option(metavar="NAME", help="Only this dtype. Repeatable.")]
Dims = Annotated[
    list[str] | None,
    Option(metavar="NAME=SIZES", help="Narrow a dim, as in N=1..128 or D=64,128. Repeatable."),
]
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


def split(values: Sequence[str] | None) -> list[str]:
    return [word.strip() for value in values or () for word in value.split(",")]


def read_dtypes(given: Sequence[str] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_dtypes.canonical, split(given))))


def read_targets(specs: Sequence[str], op: str | None) -> list[Target]:
    paths = {path.resolve(): path for text in specs for path in find_specs(text)}
    return [Target(path, op) for path in paths.values()]


def read_statuses(given: Sequence[str] | None, valid: Sequence[str]) -> set[str]:
    for status in split(given):
        if status.lower() not in valid:
            raise OpfuzzError(f"--fail-on: unknown status '{status}'.{suggest(status, valid)}")
    return {status.lower() for status in split(given)}


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_DEFAULT_WORKERS)


def finish_run(
    report: Report, failing: Collection[str], path: Path | None, device: str
) -> NoReturn:
    statuses = [result.status for result in report.results] + ["error"] * len(report.errors)
    is_judged = any(status in ("passed", "known") for status in statuses)
    code = exit_code(statuses, failing, is_judged, report.interrupted)
    finish(code, path, as_json.run_json(report, device))


def exit_code(
    statuses: Sequence[str | None], failing: Collection[str], is_judged: bool, interrupted: bool
) -> int:
    if interrupted:
        return 130
    if any(status in failing for status in statuses):
        return 1
    return 2 if "error" in statuses or not is_judged else 0


def finish(code: int, path: Path | None, document: dict[str, object]) -> NoReturn:
    try:
        if path:
            as_json.write(path, document)
    except OpfuzzError as problem:
        error(str(problem))
        code = code or 2
    raise typer.Exit(code)


@contextlib.contextmanager
def interruptible() -> Iterator[Callable[[], bool]]:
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
