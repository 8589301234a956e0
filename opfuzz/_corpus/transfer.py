"""Moves cases from one corpus to another, as bytes. This needs no torch."""

import json
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import fsync
from pathlib import Path

from opfuzz._core.errors import CaseError
from opfuzz._corpus.record import RECORD_FILE, TENSOR_FILE, cases_under, content_of, read_record


@dataclass(frozen=True)
class PackedCase:
    spec: str
    name: str
    files: dict[str, bytes]


def pack(folder: Path) -> PackedCase:
    spec = read_record(folder).spec
    try:
        files = {name: content_of(folder / name) for name in (RECORD_FILE, TENSOR_FILE)}
    except OSError as error:
        raise CaseError(f"the case cannot be read: {error.strerror}.") from None
    return PackedCase(spec, folder.resolve().name, files)


def pack_all(folders: Iterable[Path], errors: list[str]) -> Iterator[PackedCase]:
    """The cases under these folders. Each that cannot be read adds a message to `errors`."""
    # Listed in advance, because the caller may be unpacking into one of the folders.
    cases = [case for folder in folders for case in cases_under(folder)]
    for case in cases:
        try:
            yield pack(case)
        except CaseError as error:
            errors.append(f"{case}: {error}")


def unpack(case: PackedCase, corpus: Path) -> Path:
    """Writes the folder atomically. A case that the corpus already has is left alone."""
    names = case.spec, case.name, *case.files
    if any(Path(name).name != name or name in ("", "..") or "\0" in name for name in names):
        raise CaseError(f"'{case.spec}/{case.name}' is not a valid name for a case.")
    return write_folder(
        corpus / case.spec,
        case.files,
        [case.name, *(f"{case.name}-{number}" for number in range(2, 1000))],
        lambda folder, draft: _content(folder) == _content(draft),
    )


def write_folder(
    parent: Path,
    files: Mapping[str, bytes],
    names: Iterable[str],
    is_same: Callable[[Path, Path], bool],
) -> Path:
    """Writes a hidden draft, and renames it to the first of `names` that is free.

    If a name is taken and `is_same(folder, draft)`, the existing folder is returned instead.
    """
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
    """What must match for two folders to be one case. Their environments may differ."""
    try:
        document = json.loads((folder / RECORD_FILE).read_bytes())
        return document["case"], document["op"], (folder / TENSOR_FILE).read_bytes()
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return folder
