"""`opfuzz replay` and `opfuzz show`, which work on saved cases."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from opfuzz._cli.common import Op, exit_code, finish, interruptible, with_config, with_options
from opfuzz._config.options import Options, fields_of
from opfuzz._config.settings import Judging, Settings
from opfuzz._config.values import default_workers, read_allowed, read_statuses, split
from opfuzz._core.errors import CaseError, OpfuzzError, suggest
from opfuzz._core.results import REPLAY_STATUSES
from opfuzz._corpus.record import cases_under, read_record
from opfuzz._engine.jobs.sanitize import TOOLS, program
from opfuzz._engine.messages import Export, Problem, Replay
from opfuzz._engine.process.pool import Pool
from opfuzz._engine.schedule import batch
from opfuzz._engine.schedule import replay as replays
from opfuzz._engine.schedule.replay import ReplaySettings
from opfuzz._report import blocks, files, scripts, terminal
from opfuzz._report.commands import DEFAULT_SPECS, command
from opfuzz._report.screen import Screen, error

OwnSpecs = Annotated[
    list[Path] | None, Option(metavar="PATH", help="Where your own specs are. [default: specs]")
]


@with_options("device", "workers", "json", "junit", "fail_on", "allow")
def replay(
    cases: Annotated[
        list[Path] | None,
        Argument(metavar="CASE", help="Saved cases, or their folders. [default: corpus]"),
    ] = None,
    specs: OwnSpecs = None,
    op: Op = None,
    *,
    timeout: Annotated[
        str | None, Option(metavar="TIME", help="Time limit for a call. [default: as saved]")
    ] = None,
    memory: Annotated[
        float | None, Option(metavar="GIB", help="Memory limit for a case. [default: as saved]")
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
        given | {"timeout": timeout, "memory": memory},
        ("device", "workers", "specs", "corpus", "fail_on", "allow"),
    )
    # pyproject.toml's statuses are for runs, so only those that a replay also has count here.
    inherited = [s for s in split(options.get("fail_on")) if s.lower() in REPLAY_STATUSES]
    failing = read_statuses(fail_on or inherited, REPLAY_STATUSES) | {"failing", "flaky"}
    cases = cases or [options.get("corpus", Settings.corpus)]
    folders = list(dict.fromkeys(folder for path in cases for folder in cases_under(path)))
    settings = ReplaySettings(
        _own_specs(specs, options),
        op,
        options.get("device", "auto"),
        options.get("timeout"),
        options.get("workers") or default_workers(),
        _sanitizers(sanitize, sanitize_tool),
        read_allowed(options.get("allow")),
        fields_of(Judging, options).get("memory"),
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


@with_options("device")
def show(
    case: Annotated[Path, Argument(metavar="CASE", help="A saved case, or a folder of them.")],
    export: Annotated[
        Path | None, Option(metavar="FILE", help="Write it as a script, or to stdout for -.")
    ] = None,
    specs: OwnSpecs = None,
    op: Op = None,
    **given: Any,
) -> None:
    """Print a saved case, or export it as a standalone script.

    The script needs only torch and the op.
    """
    if not (folders := list(cases_under(case))):
        raise OpfuzzError(f"there is no saved case in {case}.")
    if export is None:
        finish(0, _print_records(folders))
    if len(folders) > 1:
        raise OpfuzzError(f"--export takes one case, such as {folders[0]}.")
    options = with_config(given, ("device", "specs"))
    settings = ReplaySettings(_own_specs(specs, options), op, options.get("device", "auto"))
    if export == Path("-"):
        print(_script(folders[0], settings, export), end="")
        return
    scripts.check_overwritable(export)
    if problems := files.write("export", export, _script(folders[0], settings, export)):
        finish(2, problems)
    Screen().line(f"Wrote {export}. It was run once, and fails as the case does.")


def _print_records(folders: list[Path]) -> list[str]:
    """Reads only case.json, so torch is not imported. Returns the errors."""
    screen, problems = Screen(), []
    for index, folder in enumerate(folders):
        try:
            record = read_record(folder)
        except CaseError as problem:
            problems.append(f"{folder}: {problem}")
            continue
        if index:
            screen.line()
        for line in blocks.saved(folder, record):
            screen.line(line)
    return problems


def _script(folder: Path, settings: ReplaySettings, export: Path) -> str:
    (step,) = replays.prepare([folder], settings)
    if not isinstance(step, Replay):
        error(f"{folder}: {step.reason}")
        if step.specs:
            again = command("show", folder, step.op, step.specs, "--export", str(export))
            error(f"--op runs code. If you trust this one: {again}")
        finish(2)
    with interruptible() as is_interrupted, Pool(1, draws=False) as pool:
        pool.describe(settings.device, is_interrupted)
        (answer,) = batch.replies(pool, [Export(step, export.resolve())], is_interrupted)
    if isinstance(answer, Problem):
        raise OpfuzzError(f"{folder} cannot be exported: {answer.message}")
    if answer is None:
        finish(130)
    return scripts.with_heading(answer)


def _own_specs(given: Sequence[Path] | None, options: Options) -> tuple[Path, ...]:
    for path in given or ():
        if path != DEFAULT_SPECS and not path.exists():
            raise OpfuzzError(f"--specs: there is no {path}.")
    return tuple(given or dict.fromkeys([*map(Path, options.get("specs", ())), DEFAULT_SPECS]))
