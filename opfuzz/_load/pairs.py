"""Reads the pairs of a bulk comparison, from a folder or a file of JSON lines."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

from opfuzz._core.errors import OpfuzzError, suggest
from opfuzz._core.pairs import Pair, Scope
from opfuzz._corpus.fields import Fields
from opfuzz._spec.imports import FILE_SUFFIXES

_KEYS = ("id", "reference", "op", "inputs", "fixed_shapes", "contiguous")
_REFERENCES = ("problem.py", "definition.json")
_LAYOUT = "a folder with problem.py or definition.json, and solution*.py"


def read_pairs(reference: Path, op: Path | None, scope: Scope) -> dict[str, Pair]:
    """By their ids. With `op`, both are folders, whose files are matched by name."""
    if op:
        pairs = list(_of_two_folders(reference, op, scope))
        wanted = f"no file in {op} is named like one in {reference}."
    elif reference.is_dir():
        pairs = list(_of_folder(reference, scope))
        wanted = f"there is no pair in {reference}. A pair is {_LAYOUT}."
    else:
        pairs, wanted = list(_of_lines(reference, scope)), f"{reference} has no pair."
    if not pairs:
        raise OpfuzzError(wanted)
    for name, count in Counter(name for name, _ in pairs).most_common(1):
        if count > 1:
            raise OpfuzzError(f"{reference}: {count} pairs have the id '{name}'.")
    return dict(pairs)


def _of_two_folders(references: Path, ops: Path, scope: Scope) -> Iterator[tuple[str, Pair]]:
    """A solution without a reference is kept, and so is reported."""
    found = [(op, references / op.relative_to(ops)) for op in sorted(ops.rglob("*.py"))]
    pairs = [
        (op, path.with_suffix(".json") if path.with_suffix(".json").exists() else path)
        for op, path in found
        if not op.name.startswith((".", "_"))
    ]
    for op, path in pairs if any(path.exists() for _, path in pairs) else ():
        yield (
            op.relative_to(ops).with_suffix("").as_posix(),
            Pair(str(path), str(op), None, scope),
        )


def _of_folder(folder: Path, scope: Scope) -> Iterator[tuple[str, Pair]]:
    for reference in sorted(path for name in _REFERENCES for path in folder.rglob(name)):
        home = reference.parent
        for op in sorted(home.glob("solution*.py")) or [home / "solution.py"]:
            name = op.relative_to(folder).with_suffix("").as_posix().removesuffix("/solution")
            yield name, Pair(str(reference), str(op), None, scope)


def _of_lines(path: Path, scope: Scope) -> Iterator[tuple[str, Pair]]:
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except OSError as error:
        raise OpfuzzError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise OpfuzzError(f"{path} is not UTF-8 text.") from None

    def located(text: str) -> str:
        is_file = text.endswith(FILE_SUFFIXES) or text.rpartition(":")[0].endswith(FILE_SUFFIXES)
        return os.path.join(path.parent, os.path.expanduser(text)) if is_file else text

    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            fields = Fields(json.loads(line), "", "this line")
            if unknown := fields.data.keys() - _KEYS:
                raise OpfuzzError(f"unknown key '{min(unknown)}'.{suggest(min(unknown), _KEYS)}")
            reference, op = fields.get("reference", str), fields.get("op", str)
            inputs, defaults = fields.optional("inputs", str), zip(_KEYS[-2:], astuple(scope))
            flags = [fields.get(key, bool) if fields.has(key) else own for key, own in defaults]
        except (OpfuzzError, ValueError, RecursionError) as error:
            problem = error if isinstance(error, OpfuzzError) else "this line is not JSON."
            raise OpfuzzError(f"{path}:{number}: {problem}") from None
        texts = located(reference), located(op), inputs and located(inputs)
        yield str(fields.data.get("id", number)), Pair(*texts, Scope(*flags))
