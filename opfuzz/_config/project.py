"""Reads `[tool.opfuzz]` from the project's pyproject.toml."""

import contextlib
import os
import tomllib
from pathlib import Path
from typing import Any

from opfuzz._config.option import FrontEnd, Option
from opfuzz._config.options import checked, offered
from opfuzz._config.values import read_statuses
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.results import RUN_STATUSES
from opfuzz._spec.find import bundled_specs


def read_config(start: Path) -> dict[str, Any]:
    """The options of the nearest such table. Paths are made relative to the working directory."""
    if not (found := _nearest(start)):
        return {}
    file, table = found
    try:
        return _options(table, file.parent)
    except OpfuzzError as error:
        raise OpfuzzError(f"{os.path.relpath(file)}: [tool.opfuzz]: {error}") from None


def turns_pytest_on(start: Path) -> bool:
    """Reads only `pytest`, so that a mistake in another key cannot stop unrelated tests."""
    with contextlib.suppress(OpfuzzError):
        _, table = _nearest(start) or (None, None)
        return isinstance(table, dict) and table.get("pytest", False) is not False
    return False


def _nearest(start: Path) -> tuple[Path, object] | None:
    for folder in (start, *start.parents):
        if (table := _table(file := folder / "pyproject.toml")) is not None:
            return file, table
        if (folder / ".git").exists():
            break
    return None


def _table(file: Path) -> object:
    try:
        text = file.read_text("utf-8-sig", errors="replace")
    except OSError:
        return None
    try:
        # Another tool's mistake is not for opfuzz to report.
        tool = tomllib.loads(text).get("tool") if "opfuzz" in text else None
    except tomllib.TOMLDecodeError as error:
        raise OpfuzzError(f"{os.path.relpath(file)} is not valid TOML: {error}.") from None
    return tool.get("opfuzz") if isinstance(tool, dict) else None


def _options(table: object, folder: Path) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise OpfuzzError("this must be a table.")
    valid = offered(FrontEnd.PROJECT) | {
        "specs": Option(list, "", ""),
        "pytest": Option(bool, "", ""),
    }
    given = {name.replace("-", "_"): value for name, value in table.items()}
    options = checked(given, lambda name: name.replace("_", "-"), valid)
    read_statuses(options.get("fail_on"), RUN_STATUSES)

    def located(path: Path | str) -> Path:
        whole = folder / Path(path).expanduser()
        return whole if Path(path).is_absolute() else Path(os.path.relpath(whole))

    options.setdefault("corpus", Path("corpus"))
    options |= {name: located(options[name]) for name in options if valid[name].kind is Path}
    options["specs"] = [
        text if not located(text).exists() and text in bundled_specs() else str(located(text))
        for text in options.get("specs", ["specs"])
    ]
    return options
