"""Finds spec files: the user's, and those that ship with opfuzz."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

from opfuzz._core.errors import SpecError, suggest

SUFFIXES = (".yaml", ".yml")

_PACKAGE = Path(__file__).resolve().parents[1]
# A checkout keeps the bundled specs beside the package, and a wheel inside it.
_IN_WHEEL = _PACKAGE / "_bundled"
BUNDLED = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "specs"


def specs_under(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for file in sorted(path.rglob("*")) if path.is_dir() else ():
        hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if file.suffix.lower() in SUFFIXES and not hidden and not file.is_dir():
            yield file


@functools.cache
def bundled_specs() -> Mapping[str, Path]:
    return {path.stem: path for path in specs_under(BUNDLED)}


def is_bundled(path: Path) -> bool:
    return path.resolve().is_relative_to(BUNDLED)


def find_specs(target: str) -> list[Path]:
    """The specs that a path or a bundled name stands for."""
    path = Path(target)
    if found := list(specs_under(path)):
        return found
    bundled = bundled_specs()
    if target in bundled:
        return [bundled[target]]
    if path.is_dir():
        raise SpecError(f"{target}: this folder has no .yaml or .yml files.")
    if ".py:" in target:
        remedy = f"Give it with --op, or write a spec with `opfuzz new {target}`"
        raise SpecError(f"{target}: this is an op, not a spec. {remedy}.")
    nearby = [str(p) for suffix in SUFFIXES for p in path.parent.glob(f"*{suffix}")]
    hint = suggest(target, [*bundled, *nearby])
    raise SpecError(f"{target}: no such file, folder or bundled spec.{hint}")
