"""`opfuzz show`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from opfuzz._cli.common import (
    Op,
    OwnSpecs,
    finish,
    interruptible,
    own_specs,
    with_config,
    with_options,
)
from opfuzz._core.errors import CaseError, OpfuzzError
from opfuzz._corpus.record import cases_under, read_record
from opfuzz._engine.messages import Export, Problem, Replay
from opfuzz._engine.process.pool import Pool
from opfuzz._engine.schedule import batch
from opfuzz._engine.schedule.replay import ReplaySettings, prepare
from opfuzz._report import blocks, files, scripts
from opfuzz._report.commands import command
from opfuzz._report.screen import Screen, error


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
    settings = ReplaySettings(own_specs(specs, options), op, options.get("device", "auto"))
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
    (step,) = prepare([folder], settings)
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
