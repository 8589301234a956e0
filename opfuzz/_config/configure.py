"""Turns options that have been checked into a run's settings."""

import math
import secrets
from dataclasses import replace

import psutil

from opfuzz._config.options import Options, fields_of
from opfuzz._config.settings import Judging, Settings
from opfuzz._config.values import default_workers, read_statuses
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.results import RUN_STATUSES
from opfuzz._spec.limits import read_limits

_COMPILED_SHRINK_TIME = 120.0


def settings_of(options: Options) -> Settings:
    if options.get("static_shapes") and not options.get("compile"):
        raise OpfuzzError("--static-shapes needs --compile.")
    read_statuses(options.get("fail_on"), RUN_STATUSES)
    workers = options.get("workers") or default_workers()
    judging = replace(Judging(memory=_default_memory(workers)), **fields_of(Judging, options))
    defaults = Settings(
        judging,
        secrets.randbelow(10**6),
        workers,
        shrink_time=_COMPILED_SHRINK_TIME if judging.compile else Settings.shrink_time,
        has_default_cases="cases" not in options,
    )
    given = fields_of(Settings, options)
    given["limits"] = read_limits(given.get("limits", ()))
    return replace(defaults, **given)


def _default_memory(workers: int) -> int:
    """The default of --memory, lowered if all workers together would exhaust the machine."""
    share = math.floor(psutil.virtual_memory().total * 0.75 / workers)
    return max(min(share, Judging.memory), 2**30)
