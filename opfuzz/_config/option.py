"""What one option is, and how a value for it is checked."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Flag, auto
from pathlib import Path
from typing import Any, TypeVar

from opfuzz._config.values import read_seconds
from opfuzz._core.errors import OpfuzzError

T = TypeVar("T")

_FORMS: dict[type, tuple[tuple[type, ...], str]] = {
    str: ((str,), "text"),
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    bool: ((bool,), "true or false"),
    Path: ((str, os.PathLike), "a path"),
    list: ((list, tuple), "a list of strings"),
}


class FrontEnd(Flag):
    """The front ends that accept an option."""

    COMMAND = auto()
    PYTEST = auto()
    PROJECT = auto()
    PYTHON = auto()
    ALL = COMMAND | PYTEST | PROJECT | PYTHON


@dataclass(frozen=True)
class Option:
    # One of str, int, float, bool, Path and list.
    kind: type
    # What the help shows for its value. A TIME may have units.
    metavar: str
    help: str
    # The least and the greatest valid value.
    span: tuple[float, float] | None = None
    # Turns a value of that kind into the setting.
    read: Callable[[Any], Any] = lambda value: value
    # The name that users write, if it is not the field's.
    name: str | None = None
    fronts: FrontEnd = FrontEnd.ALL
    # For a flag of `Judging`: whether a case records it, and is replayed with it.
    is_saved: bool = False

    @property
    def flag_type(self) -> type:
        """The type that a command line parses its value as."""
        return str if self.metavar == "TIME" else self.kind

    def checked(self, value: Any, shown: str) -> Any:
        """The value as its kind. `shown` is the option's name as the user wrote it."""
        if self.metavar == "TIME":
            value = _named(shown, read_seconds, value)
        value = [value] if self.kind is list and isinstance(value, str) else value
        types, words = _FORMS[self.kind]
        is_valid = isinstance(value, types) and isinstance(value, bool) == (self.kind is bool)
        if not is_valid or (self.kind is list and not all(isinstance(v, str) for v in value)):
            raise OpfuzzError(f"{shown} must be {words}, not {value!r}.")
        if self.span and not self.span[0] <= value <= self.span[1]:
            low, high = self.span
            if value <= 0 < low < 1:
                raise OpfuzzError(f"{shown} must be above 0, not {value}.")
            raise OpfuzzError(f"{shown}: {value} is not between {low:g} and {high:g}.")
        _named(shown, self.read, value)
        return self.kind(value)


def option(default: T, kind: type, metavar: str, help: str, **more: Any) -> T:
    """A field of the settings that users can give."""
    return field(default=default, metadata={"option": Option(kind, metavar, help, **more)})


def switch(help: str, **more: Any) -> bool:
    return option(False, bool, "", help, **more)


def _named(shown: str, read: Callable[[Any], Any], value: Any) -> Any:
    """Reads the value, and puts the option's name before any error."""
    try:
        return read(value)
    except OpfuzzError as error:
        raise OpfuzzError(f"{shown}: {error}") from None
