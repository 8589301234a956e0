"""Moves cases from one corpus to another, as bytes. This needs no torch."""

import json
import secrets
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from os import fsync
from pathlib import Path

from opfuzz._core.errors import CaseError
from opfuzz._corpus.record import RECORD_FILE, TENSOR_FILE, content_of, read_record


@dataclass(frozen=True)
class Packed:
    spec: str
    name: str
    files: dict[str, bytes]


def pack(folder: Path) -> Packed:
    spec = read_record(folder).spec
    try:
        files = {name: content_of(folder / name) for name in (RECORD_FILE, TENSOR_FILE)}
    except OSError as error:
        raise CaseError(f"the case cannot be read: {error.strerror}.") from None
    return Packed(spec, folder.resolve().name, files)


def unpack(case: Packed, corpus: Path) -> Path:
    """The folder appears whole or not at all. A case that is there already is left as it is."""
    names = case.spec, case.name, *case.files
    if any(Path(name).name != name or name in ("", "..") or "\0" in name for name in names):
        raise CaseError(f"'{case.spec}/{case.name}' is no name for a case.")
    options = (case.name + f"-{number}" * (number > 1) for number in range(1, 1000))
    return place(
        corpus / case.spec,
        case.files,
        options,
        lambda folder, draft: _content(folder) == _content(draft),
    )


def place(
    parent: Path,
    files: Mapping[str, bytes],
    names: Iterable[str],
    is_same: Callable[[Path, Path], bool],
) -> Path:
    """Writes a hidden draft, and gives it the first name that is free or holds the same case."""
    draft = parent / f".{secrets.token_hex(8)}"
    draft.mkdir(parents=True)
    try:
        for name, data in files.items():
            _write(draft / name, data)
        for folder in (parent / name for name in names):
            try:
                return draft.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
                if is_same(folder, draft):
                    return folder
        raise FileExistsError(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        fsync(file.fileno())


def _content(folder: Path) -> object:
    """Two machines may find the same case, and differ in what they say of themselves."""
    try:
        document = json.loads((folder / RECORD_FILE).read_bytes())
        return document["case"], document["op"], (folder / TENSOR_FILE).read_bytes()
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return folder
