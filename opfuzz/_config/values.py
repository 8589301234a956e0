"""Reads the values that options take."""

import contextlib
import os
import re
from collections.abc import Sequence
from datetime import timedelta

from opfuzz._core import formats
from opfuzz._core.errors import OpfuzzError, suggest
from opfuzz._core.findings import ALLOWABLE, SEVERITIES

MOST_DEFAULT_WORKERS = 8
_SECONDS_IN = {
    **dict.fromkeys(("ms", "msec", "millisecond"), 1e-3),
    **dict.fromkeys(("s", "sec", "second"), 1.0),
    **dict.fromkeys(("m", "min", "minute"), 60.0),
    **dict.fromkeys(("h", "hr", "hour"), 3600.0),
    **dict.fromkeys(("d", "day"), 86400.0),
}
_TIME_PART = re.compile(rf"(\d+(?:\.\d*)?|\.\d+) *({'|'.join(_SECONDS_IN)})s?(?![a-z]) *")


def read_seconds(time: object) -> object:
    if not isinstance(time, str):
        return time.total_seconds() if isinstance(time, timedelta) else time
    with contextlib.suppress(ValueError):
        return float(time)
    text = time.strip().lower()
    if not text or _TIME_PART.sub("", text):
        raise OpfuzzError(f"'{time}' is not a duration. Give seconds, or 500ms, 10s, 5m or 1h30m.")
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in _TIME_PART.findall(text))


def split(values: Sequence[str] | None) -> list[str]:
    return [word.strip() for value in values or () for word in value.split(",")]


def read_dtypes(given: Sequence[str] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(formats.canonical, split(given))))


def read_allowed(given: Sequence[str] | None) -> tuple[str, ...]:
    words = tuple(dict.fromkeys(word.lower() for word in split(given)))
    for word in (word for word in words if word not in ALLOWABLE):
        if word in SEVERITIES:
            raise OpfuzzError(f"'{word}' cannot be allowed. Only {' and '.join(ALLOWABLE)} can.")
        raise OpfuzzError(f"unknown severity '{word}'.{suggest(word, ALLOWABLE)}")
    return words


def read_statuses(given: Sequence[str] | None, valid: Sequence[str]) -> set[str]:
    for status in split(given):
        if status.lower() not in valid:
            raise OpfuzzError(f"--fail-on: unknown status '{status}'.{suggest(status, valid)}")
    return {status.lower() for status in split(given)}


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_DEFAULT_WORKERS)
