"""`opfuzz replay`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from opfuzz._cli.common import (
    Device,
    FailOn,
    Json,
    Op,
    Workers,
    amount,
    default_workers,
    exit_code,
    finish,
    interruptible,
    read_statuses,
    split,
)
from opfuzz._corpus.record import cases_under
from opfuzz._engine import replay as replays
from opfuzz._engine import sanitize as sanitizing
from opfuzz._errors import OpfuzzError, suggest
from opfuzz._report import as_json, terminal
from opfuzz._report.commands import DEFAULT_SPECS
from opfuzz._report.screen import Screen, error
from opfuzz._results import REPLAY_STATUSES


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
        float | None, amount("SECONDS", "In place of the limit that each case records.")
    ] = None,
    sanitize: Annotated[
        bool, Option("--sanitize", help="Also run each case under compute-sanitizer.")
    ] = False,
    sanitize_tool: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Its tool: memcheck, racecheck, initcheck or synccheck."),
    ] = None,
    json: Json = None,
    fail_on: FailOn = None,
) -> None:
    """Judge saved cases again: fixed, failing or flaky. Nothing is deleted."""
    failing = read_statuses(fail_on, REPLAY_STATUSES) | {"failing", "flaky"}
    if specs != DEFAULT_SPECS and not specs.exists():
        raise OpfuzzError(f"--specs: there is no {specs}.")
    folders = list(dict.fromkeys(folder for path in cases for folder in cases_under(path)))
    settings = replays.ReplaySettings(
        specs,
        op,
        device,
        timeout,
        workers or default_workers(),
        _sanitizers(sanitize, sanitize_tool),
    )
    verdicts = []
    with interruptible() as is_interrupted, Screen() as screen:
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
    code = exit_code(statuses, failing, is_judged, is_interrupted())
    finish(code, json, as_json.replay_json(verdicts))


def _sanitizers(is_on: bool, given: list[str] | None) -> tuple[str, ...]:
    tools = tuple(dict.fromkeys(split(given))) or ("memcheck",) * is_on
    for tool in (tool for tool in tools if tool not in sanitizing.TOOLS):
        raise OpfuzzError(
            f"--sanitize-tool: unknown tool '{tool}'.{suggest(tool, sanitizing.TOOLS)}"
        )
    if tools:
        sanitizing.program()
    return tools
