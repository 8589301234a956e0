"""A run's options, whether they come from flags, pyproject.toml, pytest or Python."""

import contextlib
import os
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from opfuzz import _dtypes
from opfuzz._errors import OpfuzzError, suggest
from opfuzz._finding import ALLOWABLE, SEVERITIES
from opfuzz._settings import MAX_TIMEOUT, MOST_DEFAULT_WORKERS, Judging, Settings

Options = Mapping[str, Any]

MOST_WORKERS = 256
BUDGETS = ("cases", "draws", "time")
TIMES = ("time", "timeout", "shrink_time")
KINDS: dict[str, type] = {
    "device": str,
    **dict.fromkeys(("workers", "cases", "seed"), int),
    **dict.fromkeys(("time", "draws", "level", "timeout", "memory", "shrink_time"), float),
    **dict.fromkeys(("dtype", "dim", "fail_on", "allow"), list),
    **dict.fromkeys(("strict", "compile", "static_shapes", "tf32", "reduced_precision"), bool),
    **dict.fromkeys(("fail_fast", "verbose"), bool),
    **dict.fromkeys(("corpus", "json", "junit", "html"), Path),
}
HELP = {
    "cases": f"Cases per spec and dtype. [default: up to {Settings.cases}]",
    "time": "Search this long in all, instead: 90, 10s, 5m or 1h30m.",
    "draws": "For a random op, draws per dtype in place of cases, such as 5e7.",
    "level": f"The chance of any false alarm about a distribution. [default: {Judging.level}]",
    "timeout": f"The most that one call of the op may take. [default: {Judging.timeout:g}]",
    "memory": "The most host memory that one case may take. [default: 4]",
    "shrink_time": "The most that shrinking one failure may take. [default: 30]",
    "seed": "Repeat the cases of a run.",
    "fail_fast": "Stop at the first failure.",
    "strict": "Excuse no overflow inside the op.",
    "compile": "Test under torch.compile.",
    "static_shapes": "With --compile, a graph for each shape.",
    "tf32": "Turn TF32 on, and allow for it.",
    "reduced_precision": "The same as --tf32, for half matmuls' partial sums.",
    "allow": "Count failures that are imprecise or extreme, and do not fail on them. Repeatable.",
    "verbose": "List every known failure and note.",
}
_FORMS: dict[type, tuple[tuple[type, ...], str]] = {
    str: ((str,), "text"),
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    bool: ((bool,), "true or false"),
    Path: ((str, os.PathLike), "a path"),
    list: ((list, tuple), "a list of texts"),
}
_RANGES: dict[str, tuple[float, float]] = {
    "workers": (1, MOST_WORKERS),
    "cases": (1, 1e18),
    "draws": (1, 1e18),
    "level": (1e-100, 0.999999),
    **dict.fromkeys(("time", "timeout", "memory", "shrink_time"), (1e-9, MAX_TIMEOUT)),
}
_SECONDS_IN = {
    **dict.fromkeys(("ms", "msec", "millisecond"), 1e-3),
    **dict.fromkeys(("s", "sec", "second"), 1.0),
    **dict.fromkeys(("m", "min", "minute"), 60.0),
    **dict.fromkeys(("h", "hr", "hour"), 3600.0),
    **dict.fromkeys(("d", "day"), 86400.0),
}
_TIME_PART = re.compile(rf"(\d+(?:\.\d*)?|\.\d+) *({'|'.join(_SECONDS_IN)})s?(?![a-z]) *")


def as_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def checked(
    options: Options, spell: Callable[[str], str] = as_flag, kinds: Mapping[str, type] = KINDS
) -> dict[str, Any]:
    """Those that are not None, each as its kind. `spell` gives a name as the user wrote it."""
    found = {}
    for name, value in options.items():
        if name not in kinds:
            nearest = suggest(spell(name), map(spell, kinds))
            raise OpfuzzError(f"{spell(name)} is not an option.{nearest}")
        if value is not None:
            value = _seconds(spell(name), value) if name in TIMES else value
            found[name] = _as_kind(spell(name), value, kinds[name], _RANGES.get(name))
    for name in ("cases", "draws") if "time" in found else ():
        if name in found:
            raise OpfuzzError(f"give {spell(name)} or {spell('time')}, not both.")
    for name, read in (("dtype", read_dtypes), ("allow", read_allowed)):
        try:
            read(found.get(name))
        except OpfuzzError as error:
            raise OpfuzzError(f"{spell(name)}: {error}") from None
    return found


def _seconds(shown: str, time: object) -> object:
    if not isinstance(time, str):
        return time.total_seconds() if isinstance(time, timedelta) else time
    with contextlib.suppress(ValueError):
        return float(time)
    text = time.strip().lower()
    if not text or _TIME_PART.sub("", text):
        raise OpfuzzError(
            f"{shown}: '{time}' is no time. Give seconds, or 500ms, 10s, 5m or 1h30m."
        )
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in _TIME_PART.findall(text))


def _as_kind(shown: str, value: Any, kind: type, span: tuple[float, float] | None) -> Any:
    value = [value] if kind is list and isinstance(value, str) else value
    types, words = _FORMS[kind]
    is_valid = isinstance(value, types) and isinstance(value, bool) == (kind is bool)
    if not is_valid or (kind is list and not all(isinstance(item, str) for item in value)):
        raise OpfuzzError(f"{shown} must be {words}, not {value!r}.")
    if span and not span[0] <= value <= span[1]:
        raise OpfuzzError(f"{shown}: {value} is not between {span[0]:g} and {span[1]:g}.")
    return kind(value)


def overridden(defaults: Options, given: Options) -> dict[str, Any]:
    """A budget that is given replaces one of any other kind."""
    has_budget = any(name in given for name in BUDGETS)
    return {n: v for n, v in defaults.items() if not (has_budget and n in BUDGETS)} | dict(given)


def new_seed() -> int:
    return secrets.randbelow(10**6)


def split(values: Sequence[str] | None) -> list[str]:
    return [word.strip() for value in values or () for word in value.split(",")]


def read_dtypes(given: Sequence[str] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_dtypes.canonical, split(given))))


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
