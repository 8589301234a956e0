"""Turns options that have been checked into a run's settings."""

import math
from typing import Any

import psutil

from opfuzz._errors import OpfuzzError
from opfuzz._options import (
    Options,
    default_workers,
    new_seed,
    read_allowed,
    read_dtypes,
    read_statuses,
)
from opfuzz._results import RUN_STATUSES
from opfuzz._settings import Judging, Settings
from opfuzz._spec.limits import read_limits

_COMPILED_SHRINK_TIME = 120.0


def settings_of(options: Options) -> Settings:
    def picked(*names: str) -> dict[str, Any]:
        return {name: options[name] for name in names if name in options}

    if options.get("static_shapes") and not options.get("compile"):
        raise OpfuzzError("--static-shapes needs --compile.")
    workers = options.get("workers") or default_workers()
    judging = Judging(
        memory=int(options["memory"] * 2**30) if "memory" in options else _usual_memory(workers),
        **picked("device", "strict", "compile", "timeout", "level", "static_shapes", "tf32"),
        **picked("reduced_precision"),
    )
    usual_shrink_time = _COMPILED_SHRINK_TIME if judging.compile else Settings.shrink_time
    return Settings(
        judging,
        seed=options.get("seed", new_seed()),
        workers=workers,
        dtypes=read_dtypes(options.get("dtype")),
        draws=math.ceil(options["draws"]) if "draws" in options else None,
        seeks_volume="cases" not in options,
        shrink_time=options.get("shrink_time", usual_shrink_time),
        report_known="known" in read_statuses(options.get("fail_on"), RUN_STATUSES),
        allow=read_allowed(options.get("allow")),
        limits=read_limits(options.get("dim", ())),
        **picked("cases", "time", "fail_fast", "corpus"),
    )


def _usual_memory(workers: int) -> int:
    """Less than the usual limit where all workers at once would exhaust the machine."""
    share = math.floor(psutil.virtual_memory().total * 0.75 / workers)
    return max(min(share, Judging.memory), 2**30)
