"""The flags, exit codes and signal handling that the commands share."""

import contextlib
import signal
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar

import typer
from typer import Argument, Option

from opfuzz._config.options import OPTIONS, Options, as_flag, checked, overridden
from opfuzz._config.project import read_config
from opfuzz._core.results import Target
from opfuzz._report.screen import error
from opfuzz._spec.find import find_specs

Command = TypeVar("Command", bound=Callable[..., None])
Specs = Annotated[
    list[str], Argument(metavar="SPEC", help="Spec files, folders, or names of bundled specs.")
]
Op = Annotated[
    str | None, Option("--op", metavar="OP", help="Test this op, as in kernels.py:softmax.")
]


def with_options(*names: str) -> Callable[[Command], Command]:
    """Gives a command the flags of these options, whose values arrive in its `**given`.

    In the help, they come before the command's own keyword-only parameters.
    """

    def add(command: Command) -> Command:
        own = signature(command).parameters.values()
        first = [p for p in own if p.kind == p.POSITIONAL_OR_KEYWORD]
        last = [p for p in own if p.kind == p.KEYWORD_ONLY]
        command.__signature__ = Signature([*first, *map(_parameter, names), *last])  # type: ignore[attr-defined]
        return command

    return add


def _parameter(name: str) -> Parameter:
    option, flag = OPTIONS[name], as_flag(name)
    kind: Any = list[str] if option.kind is list else option.flag_type
    if kind is bool:
        flag += "/" + as_flag(f"no_{name}")
    shown = Option(flag, metavar=option.metavar or None, help=option.help, show_default=False)
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, shown]
    )


def with_config(given: Options, inherited: Collection[str] | None = None) -> dict[str, Any]:
    """The given flags on top of pyproject.toml, of which only the `inherited` options count."""
    config = read_config(Path.cwd())
    config = {n: v for n, v in config.items() if inherited is None or n in inherited}
    return overridden(config, checked(given))


def read_targets(specs: Sequence[str], op: str | None) -> list[Target]:
    paths = {path.resolve(): path for text in specs for path in find_specs(text)}
    return [Target(path, op) for path in paths.values()]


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
    """Yields a test for whether to stop. The first signal sets it, and a second exits at once."""
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        if received:
            raise SystemExit(130)
        received.append(number)

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
