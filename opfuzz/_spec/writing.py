"""Writes an inferred spec to a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from opfuzz._core.errors import OpfuzzError

_HEADING = "# Inferred by opfuzz compare."


def yaml_text(keys: Mapping[str, Any], notes: Sequence[str]) -> str:
    lines = [_HEADING, *(f"# {note}" for note in notes)]
    for key, value in keys.items():
        if key == "inputs":
            lines += ["inputs:", *(f"  {_line(*item)}" for item in value.items())]
        else:
            lines.append(_line(key, value))
    return "\n".join(lines) + "\n"


def _line(key: str, value: Any) -> str:
    is_nested = isinstance(value, list | dict)
    options: dict[str, Any] = {"sort_keys": False, "width": 2**16, "allow_unicode": True}
    text: str = yaml.safe_dump({key: value}, default_flow_style=is_nested, **options).strip()
    return text[1:-1] if is_nested else text


def write_spec(path: Path, text: str) -> None:
    try:
        if path.exists() and not path.read_bytes().startswith(_HEADING.encode()):
            raise OpfuzzError(f"{path} exists, and opfuzz compare did not write it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise OpfuzzError(f"{path} cannot be written: {error.strerror}.") from None
