"""The options by name, and the checking of those that a user gave."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from opfuzz._config.option import FrontEnd, Option
from opfuzz._config.settings import Judging, Settings
from opfuzz._core.errors import OpfuzzError, suggest

# Values by name, as `checked` gives them.
Options = Mapping[str, Any]

_BUDGETS = ("cases", "draws", "time")


def _table(owner: type) -> dict[str, Option]:
    return {own.name: own.metadata["option"] for own in dataclasses.fields(owner) if own.metadata}


OPTIONS = {o.name or field: o for field, o in (_table(Settings) | _table(Judging)).items()}
SAVED_FLAGS = tuple(name for name, option in OPTIONS.items() if option.is_saved)


def offered(front: FrontEnd) -> dict[str, Option]:
    return {name: option for name, option in OPTIONS.items() if front in option.fronts}


def as_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def checked(
    given: Options, spell: Callable[[str], str] = as_flag, valid: Mapping[str, Option] = OPTIONS
) -> dict[str, Any]:
    """Checks and converts the values, and drops None. `spell` gives a name as users write it."""
    found = {}
    for name, value in given.items():
        if name not in valid:
            nearest = suggest(spell(name), map(spell, valid))
            raise OpfuzzError(f"{spell(name)} is not an option.{nearest}")
        if value is not None:
            found[name] = valid[name].checked(value, spell(name))
    for name in ("cases", "draws"):
        if name in found and "time" in found:
            raise OpfuzzError(f"give {spell(name)} or {spell('time')}, not both.")
    return found


def overridden(defaults: Options, given: Options) -> dict[str, Any]:
    """Merges the two. Giving any of cases, draws and time drops all three defaults."""
    has_budget = any(name in given for name in _BUDGETS)
    return {n: v for n, v in defaults.items() if not (has_budget and n in _BUDGETS)} | dict(given)


def fields_of(owner: type, given: Options) -> dict[str, Any]:
    """The arguments for `Judging` or for `Settings` that these options stand for."""
    named = ((field, option, option.name or field) for field, option in _table(owner).items())
    return {field: option.read(given[name]) for field, option, name in named if name in given}
