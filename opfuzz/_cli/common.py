"""The flags, exit codes and signal handling that the commands share."""

import contextlib
import signal
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option

from opfuzz._config import read_config
from opfuzz._errors import OpfuzzError
from opfuzz._options import HELP, Options, checked, overridden
from opfuzz._report import files
from opfuzz._report.commands import DEFAULT_SPECS
from opfuzz._report.screen import error
from opfuzz._results import Report, Target
from opfuzz._spec.find import find_specs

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
Device = Annotated[
    str | None, Option(metavar="D", help="auto, cpu, cuda or cuda:1. [default: auto]")
]
Workers = Annotated[int | None, Option(metavar="N", help="Processes. [default: one a core, to 8]")]
Corpus = Annotated[Path | None, Option(metavar="DIR", help="Where cases go. [default: corpus]")]
Json = Annotated[Path | None, Option("--json", metavar="FILE", help="Also write a JSON report.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML page.")]
OwnSpecs = Annotated[
    list[Path] | None, Option(metavar="PATH", help="Where your own specs are. [default: specs]")
]
Allow = Annotated[list[str] | None, Option(metavar="SEVERITY", help=HELP["allow"])]
Verbose = Annotated[
    bool | None, Option("--verbose/--no-verbose", help=HELP["verbose"], show_default=False)
]
FailOn = Annotated[
    list[str] | None,
    Option(metavar="STATUS", help="Count this status, such as inconclusive, as a failure."),
]


def with_config(given: Options, inherited: Collection[str] | None = None) -> dict[str, Any]:
    """The flags that were given, over these options of pyproject.toml, or over all."""
    config = read_config(Path.cwd())
    config = {n: v for n, v in config.items() if inherited is None or n in inherited}
    return overridden(config, checked(given))


def own_specs(given: Sequence[Path] | None, options: Options) -> tuple[Path, ...]:
    for path in (path for path in given or () if path != DEFAULT_SPECS and not path.exists()):
        raise OpfuzzError(f"--specs: there is no {path}.")
    return tuple(given or dict.fromkeys([*map(Path, options.get("specs", ())), DEFAULT_SPECS]))


def read_targets(specs: Sequence[str], op: str | None) -> list[Target]:
    paths = {path.resolve(): path for text in specs for path in find_specs(text)}
    return [Target(path, op) for path in paths.values()]


def finish_run(report: Report, failing: Collection[str], options: Options) -> NoReturn:
    statuses = [result.status for result in report.results] + ["error"] * len(report.errors)
    is_judged = any(status in ("passed", "known") for status in statuses)
    code = exit_code(statuses, failing, is_judged, report.interrupted)
    finish(code, files.write_run(report, options, failing))


def exit_code(
    statuses: Sequence[str | None], failing: Collection[str], is_judged: bool, interrupted: bool
) -> int:
    if interrupted:
        return 130
    if any(status in failing for status in statuses):
        return 1
    return 2 if "error" in statuses or not is_judged else 0


def finish(code: int, problems: Iterable[str] = ()) -> NoReturn:
    for problem in problems:
        error(problem)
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
