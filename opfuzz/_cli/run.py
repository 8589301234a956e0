"""`opfuzz run`"""

import contextlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from opfuzz._cli.common import (
    Allow,
    Corpus,
    Device,
    Dims,
    Dtypes,
    FailOn,
    Html,
    Json,
    Junit,
    Op,
    Verbose,
    Workers,
    finish_run,
    interruptible,
    read_targets,
    with_config,
)
from opfuzz._cluster.on_dask import Cluster
from opfuzz._engine import run as runs
from opfuzz._engine.configure import settings_of
from opfuzz._errors import OpfuzzError
from opfuzz._options import HELP, KINDS, as_flag, read_statuses
from opfuzz._report.screen import Screen
from opfuzz._report.terminal import RunPrinter
from opfuzz._results import RUN_STATUSES, Report


def _valued(name: str, unit: str) -> object:
    return Option(metavar=unit, help=HELP[name])


def _switch(name: str) -> object:
    return Option(f"{as_flag(name)}/{as_flag('no_' + name)}", help=HELP[name], show_default=False)


def run(
    specs: Annotated[
        list[str] | None,
        Argument(metavar="SPEC...", help="Spec files, folders, or names of bundled specs."),
    ] = None,
    op: Op = None,
    device: Device = None,
    workers: Workers = None,
    dtype: Dtypes = None,
    dim: Dims = None,
    cases: Annotated[int | None, _valued("cases", "N")] = None,
    time: Annotated[str | None, _valued("time", "TIME")] = None,
    draws: Annotated[float | None, _valued("draws", "N")] = None,
    level: Annotated[float | None, _valued("level", "P")] = None,
    timeout: Annotated[str | None, _valued("timeout", "TIME")] = None,
    memory: Annotated[float | None, _valued("memory", "GIB")] = None,
    shrink_time: Annotated[str | None, _valued("shrink_time", "TIME")] = None,
    seed: Annotated[int | None, _valued("seed", "N")] = None,
    fail_fast: Annotated[bool | None, _switch("fail_fast")] = None,
    strict: Annotated[bool | None, _switch("strict")] = None,
    compile: Annotated[bool | None, _switch("compile")] = None,
    static_shapes: Annotated[bool | None, _switch("static_shapes")] = None,
    tf32: Annotated[bool | None, _switch("tf32")] = None,
    reduced_precision: Annotated[bool | None, _switch("reduced_precision")] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Do only part I of N, such as 2/8.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    ship: Annotated[
        list[Path] | None, Option(metavar="PATH", help="A further file or folder for the cluster.")
    ] = None,
    corpus: Corpus = None,
    json: Json = None,
    junit: Junit = None,
    html: Html = None,
    fail_on: FailOn = None,
    allow: Allow = None,
    verbose: Verbose = None,
) -> None:
    """Fuzz ops against their specs, and shrink and save what fails."""
    options = with_config({name: value for name, value in locals().items() if name in KINDS})
    failing = read_statuses(options.get("fail_on"), RUN_STATUSES) | {"failed"}
    if shard is not None and scheduler is not None:
        raise OpfuzzError("give --shard or --scheduler, not both.")
    if ship and scheduler is None:
        raise OpfuzzError("--ship needs --scheduler.")
    if not (specs := specs or options.get("specs")):
        raise OpfuzzError("name a spec: a file, a folder, or one that `opfuzz list` shows.")
    settings = settings_of(options)
    settings = settings if shard is None else replace(settings, shard=_read_shard(shard))
    targets = read_targets(specs, op)
    report = Report(settings.seed, settings.shard)
    with interruptible() as is_interrupted:
        with Screen() as screen:
            if scheduler is None:
                printer = RunPrinter(screen, settings, report, options.get("verbose", False))
                for event in runs.run(targets, settings, report, is_interrupted):
                    printer.show(event)
            else:
                with contextlib.closing(Cluster(scheduler, is_interrupted)) as cluster:
                    report = cluster.run(targets, settings, ship or (), workers, screen.progress)
                printer = RunPrinter(screen, settings, report)
                printer.show_all()
        printer.finish(failing, options.get("verbose", False))
    finish_run(report, failing, options)


def _read_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise OpfuzzError(f"--shard {text}: give I/N, with I from 1 to N, such as 2/8.")
    return int(match[1]), int(match[2])
