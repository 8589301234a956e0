"""`opfuzz run`"""

import contextlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from opfuzz._cli.common import (
    Op,
    finish_run,
    interruptible,
    read_targets,
    with_config,
    with_options,
)
from opfuzz._cluster.on_dask import Cluster
from opfuzz._config.configure import settings_of
from opfuzz._config.option import Front
from opfuzz._config.options import offered
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.results import Report
from opfuzz._engine.schedule import run as runs
from opfuzz._report.screen import Screen
from opfuzz._report.terminal import RunPrinter


@with_options(*offered(Front.COMMAND))
def run(
    specs: Annotated[
        list[str] | None,
        Argument(metavar="SPEC...", help="Spec files, folders, or names of bundled specs."),
    ] = None,
    op: Op = None,
    *,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Run only part I of N, such as 2/8.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    ship: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Also send this file or folder to Dask.")
    ] = None,
    **given: Any,
) -> None:
    """Fuzz ops against their specs, and shrink and save what fails."""
    options = with_config(given)
    if shard is not None and scheduler is not None:
        raise OpfuzzError("give --shard or --scheduler, not both.")
    if ship and scheduler is None:
        raise OpfuzzError("--ship needs --scheduler.")
    if not (specs := specs or options.get("specs")):
        raise OpfuzzError("name a spec: a file, a folder, or one that `opfuzz list` shows.")
    settings = settings_of(options)
    if shard is not None:
        settings = replace(settings, shard=_read_shard(shard))
    targets = read_targets(specs, op)
    report = Report(settings.seed, settings.shard)
    with interruptible() as is_interrupted:
        with Screen() as screen:
            if scheduler is None:
                printer = RunPrinter(screen, settings, report)
                for event in runs.run(targets, settings, report, is_interrupted):
                    printer.show(event)
            else:
                with contextlib.closing(Cluster(scheduler, is_interrupted)) as cluster:
                    report = cluster.run(
                        targets, settings, ship or (), given["workers"], screen.progress
                    )
                printer = RunPrinter(screen, settings, report)
                printer.show_all()
        printer.finish()
    finish_run(report, settings)


def _read_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise OpfuzzError(f"--shard {text}: give I/N, with I from 1 to N, such as 2/8.")
    return int(match[1]), int(match[2])
