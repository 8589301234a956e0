"""`opfuzz replay`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from opfuzz._cli.common import (
    Op,
    OwnSpecs,
    exit_code,
    finish,
    interruptible,
    own_specs,
    with_config,
    with_options,
)
from opfuzz._config.settings import Settings
from opfuzz._config.values import default_workers, read_allowed, read_statuses, split
from opfuzz._core.errors import OpfuzzError, suggest
from opfuzz._core.results import REPLAY_STATUSES
from opfuzz._corpus.record import cases_under
from opfuzz._engine.jobs.sanitize import TOOLS, program
from opfuzz._engine.schedule import replay as replays
from opfuzz._report import files, terminal
from opfuzz._report.screen import Screen, error


@with_options("device", "workers", "json", "junit", "fail_on", "allow")
def replay(
    cases: Annotated[
        list[Path] | None,
        Argument(metavar="[CASE]...", help="Saved cases, or their folders. [default: corpus]"),
    ] = None,
    specs: OwnSpecs = None,
    op: Op = None,
    *,
    timeout: Annotated[
        str | None, Option(metavar="TIME", help="Time limit for a call. [default: as saved]")
    ] = None,
    sanitize: Annotated[
        bool, Option("--sanitize", help="Also run each case under compute-sanitizer.")
    ] = False,
    sanitize_tool: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Run this tool of compute-sanitizer: memcheck, racecheck, initcheck or synccheck.",
        ),
    ] = None,
    prune: Annotated[bool, Option("--prune", help="Delete the cases that are fixed.")] = False,
    **given: Any,
) -> None:
    """Run saved cases again, to see if each is fixed, failing or flaky."""
    fail_on = given.pop("fail_on")
    options = with_config(
        given | {"timeout": timeout}, ("device", "workers", "specs", "corpus", "fail_on", "allow")
    )
    # pyproject.toml's statuses are for runs, so only those that a replay also has count here.
    inherited = [s for s in split(options.get("fail_on")) if s.lower() in REPLAY_STATUSES]
    failing = read_statuses(fail_on or inherited, REPLAY_STATUSES) | {"failing", "flaky"}
    cases = cases or [options.get("corpus", Settings.corpus)]
    folders = list(dict.fromkeys(folder for path in cases for folder in cases_under(path)))
    settings = replays.ReplaySettings(
        own_specs(specs, options),
        op,
        options.get("device", "auto"),
        options.get("timeout"),
        options.get("workers") or default_workers(),
        _sanitizers(sanitize, sanitize_tool),
        read_allowed(options.get("allow")),
    )
    verdicts = []
    with interruptible() as is_interrupted, Screen() as screen:
        for verdict in replays.replay(folders, settings, is_interrupted):
            verdict = replays.pruned(verdict, op) if prune else verdict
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
    finish(code, files.write_replay(verdicts, options, failing))


def _sanitizers(is_on: bool, given: list[str] | None) -> tuple[str, ...]:
    tools = tuple(dict.fromkeys(split(given)))
    if is_on and not tools:
        tools = ("memcheck",)
    for tool in tools:
        if tool not in TOOLS:
            raise OpfuzzError(f"--sanitize-tool: unknown tool '{tool}'.{suggest(tool, TOOLS)}")
    if tools:
        program()  # Raises now if compute-sanitizer is not installed.
    return tools
