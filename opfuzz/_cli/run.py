"""`opfuzz run`"""

import contextlib
import math
import re
import secrets
from pathlib import Path
from typing import Annotated

import psutil
from typer import Option

from opfuzz._cli.common import (
    Device,
    Dims,
    Dtypes,
    FailOn,
    Json,
    Op,
    Specs,
    Workers,
    amount,
    default_workers,
    finish_run,
    interruptible,
    read_dtypes,
    read_statuses,
    read_targets,
)
from opfuzz._cluster.on_dask import Cluster
from opfuzz._engine import run as runs
from opfuzz._errors import OpfuzzError
from opfuzz._report.screen import Screen
from opfuzz._report.terminal import RunPrinter
from opfuzz._results import RUN_STATUSES, Report
from opfuzz._settings import Judging, Settings
from opfuzz._spec.limits import read_limits

_DEFAULT = Settings(Judging(), seed=0)
_COMPILED_SHRINK_TIME = 120.0


def run(
    specs: Specs,
    op: Op = None,
    device: Device = "auto",
    workers: Workers = None,
    dtype: Dtypes = None,
    dim: Dims = None,
    cases: Annotated[
        int | None,
        Option(
            min=1, metavar="N", help=f"Cases per spec and dtype. [default: up to {_DEFAULT.cases}]"
        ),
    ] = None,
    time: Annotated[float | None, amount("SECONDS", "Search this long in all, instead.")] = None,
    draws: Annotated[
        float | None,
        Option(
            metavar="N", help="For a random op, draws per dtype in place of cases, such as 5e7."
        ),
    ] = None,
    level: Annotated[
        float, Option(metavar="P", help="The chance of any false alarm about a distribution.")
    ] = _DEFAULT.judging.level,
    timeout: Annotated[
        float, amount("SECONDS", "The most that one call of the op may take.")
    ] = _DEFAULT.judging.timeout,
    memory: Annotated[
        float | None, amount("GIB", "The most host memory that one case may take. [default: 4]")
    ] = None,
    shrink_time: Annotated[
        float | None,
        amount("SECONDS", "The most that shrinking one failure may take. [default: 30]"),
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Repeat the cases of a run.")] = None,
    fail_fast: Annotated[bool, Option("--fail-fast", help="Stop at the first failure.")] = False,
    strict: Annotated[bool, Option("--strict", help="Excuse no overflow inside the op.")] = False,
    compile: Annotated[bool, Option("--compile", help="Test under torch.compile.")] = False,
    static_shapes: Annotated[
        bool, Option("--static-shapes", help="With --compile, a graph for each shape.")
    ] = False,
    tf32: Annotated[bool, Option("--tf32", help="Turn TF32 on, and allow for it.")] = False,
    reduced_precision: Annotated[
        bool, Option("--reduced-precision", help="The same, for half matmuls' partial sums.")
    ] = False,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Do only part I of N, such as 2/8.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    ship: Annotated[
        list[Path] | None, Option(metavar="PATH", help="A further file or folder for the cluster.")
    ] = None,
    corpus: Annotated[Path, Option(metavar="DIR", help="Where cases are saved.")] = _DEFAULT.corpus,
    json: Json = None,
    fail_on: FailOn = None,
) -> None:
    """Fuzz ops against their specs, and shrink and save what fails."""
    if cases is not None and time is not None:
        raise OpfuzzError("give --cases or --time, not both.")
    if draws is not None and time is not None:
        raise OpfuzzError("give --draws or --time, not both.")
    if draws is not None and not 1 <= draws <= 1e18:
        raise OpfuzzError(f"--draws: {draws:g} is not between 1 and 1e18.")
    if not 1e-100 <= level < 1:
        raise OpfuzzError(f"--level: {level:g} is not between 1e-100 and 1.")
    failing = read_statuses(fail_on, RUN_STATUSES) | {"failed"}
    if shard is not None and scheduler is not None:
        raise OpfuzzError("give --shard or --scheduler, not both.")
    if static_shapes and not compile:
        raise OpfuzzError("--static-shapes needs --compile.")
    if ship and scheduler is None:
        raise OpfuzzError("--ship needs --scheduler.")
    limit = int(memory * 2**30) if memory else _default_memory(workers or default_workers())
    settings = Settings(
        Judging(
            device, strict, compile, timeout, limit, level, static_shapes, tf32, reduced_precision
        ),
        seed=secrets.randbelow(10**6) if seed is None else seed,
        workers=workers or default_workers(),
        dtypes=read_dtypes(dtype),
        cases=cases or _DEFAULT.cases,
        draws=None if draws is None else math.ceil(draws),
        seeks_volume=cases is None,
        time=time,
        shrink_time=shrink_time or (_COMPILED_SHRINK_TIME if compile else _DEFAULT.shrink_time),
        fail_fast=fail_fast,
        report_known="known" in failing,
        corpus=corpus,
        shard=_DEFAULT.shard if shard is None else _read_shard(shard),
        limits=read_limits(dim or ()),
    )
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
                    report = cluster.run(targets, settings, ship or (), workers, screen.progress)
                printer = RunPrinter(screen, settings, report)
                printer.show_all()
        printer.finish()
    finish_run(report, failing, json, device)


def _read_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise OpfuzzError(f"--shard {text}: give I/N, with I from 1 to N, such as 2/8.")
    return int(match[1]), int(match[2])


def _default_memory(workers: int) -> int:
    """Less than the usual limit where all workers at once would exhaust the machine."""
    share = math.floor(psutil.virtual_memory().total * 0.75 / workers)
    return max(min(share, _DEFAULT.judging.memory), 2**30)
