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
        Path | None, Option(metavar="FILE", help="Write it as a script. With -, print that.")
    ] = None,
    specs: OwnSpecs = None,
    op: Op = None,
    **given: Any,
) -> None:
    """Print a saved case, or export it as a script that needs only torch and the op."""
    if not (folders := list(cases_under(case))):
        raise OpfuzzError(f"there is no saved case in {case}.")
    if export is None:
        finish(0, _print(folders))
    if len(folders) > 1:
        raise OpfuzzError(f"--export takes one case, such as {folders[0]}.")
    options = with_config(given, ("device", "specs"))
    settings = ReplaySettings(own_specs(specs, options), op, options.get("device", "auto"))
    if is_file := export != Path("-"):
        scripts.check_free(export)
    script = _script(folders[0], settings, export)
    if not is_file:
        print(script, end="")
        finish(0)
    for problem in files.write({"export": export}, {"export": lambda: script}):
        raise OpfuzzError(problem)
    Screen().line(f"Wrote {export}, which was run and fails as the case does.")


def _print(folders: list[Path]) -> list[str]:
    """From the records alone, so that nothing is imported. Gives those that cannot be read."""
    screen, problems = Screen(), []
    for index, folder in enumerate(folders):
        try:
            for line in [""] * bool(index) + list(blocks.saved(folder, read_record(folder))):
                screen.line(line)
        except CaseError as problem:
            problems.append(f"{folder}: {problem}")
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
