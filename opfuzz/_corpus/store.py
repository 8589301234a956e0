"""Writes and reads a case's folder."""

import hashlib
from dataclasses import replace
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from opfuzz._config.options import SAVED_FLAGS
from opfuzz._core.case import Case
from opfuzz._core.errors import CaseError
from opfuzz._core.json_text import json_text
from opfuzz._corpus import codec
from opfuzz._corpus.record import (
    FORMAT,
    RECORD_FILE,
    TENSOR_FILE,
    Record,
    content_of,
    read_json,
    read_record,
)
from opfuzz._corpus.transfer import write_folder

_MAX_BYTES = 8 * 2**30
# How many modes the first release had. Later ones, too, count in a name only if one is on.
_FIRST_MODES = 3


def save(corpus: Path, record: Record, case: Case) -> Path:
    """Writes the folder atomically. Saving the same case again returns the same folder."""
    tensors: dict[str, Tensor] = {}
    inputs = codec.encode(case, tensors)
    data = safetensors.torch.save(tensors)
    checksum = hashlib.sha256(data).hexdigest()
    document = record.as_json() | {"case": inputs, "sha256": checksum}
    if codec.has_fills(case):
        document["format"] = FORMAT
    name = hashlib.sha256(repr((_context(record), inputs, checksum)).encode()).hexdigest()
    return write_folder(
        corpus / record.spec,
        {TENSOR_FILE: data, RECORD_FILE: json_text(document, allow_nan=False).encode()},
        (f"{record.finding.check}-{name[:length]}" for length in range(6, len(name), 2)),
        lambda folder, _: _holds_case(folder, record, checksum),
    )


def load(folder: Path) -> Case:
    fields, path = read_json(folder), folder / TENSOR_FILE
    try:
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            raise CaseError(f"{TENSOR_FILE} is missing, or larger than any case.")
        data = content_of(path)
        if hashlib.sha256(data).hexdigest() != fields.get("sha256", str):
            raise CaseError(f"{TENSOR_FILE} does not match its checksum. Was it cut short?")
        tensors = safetensors.torch.load_file(path)
    except OSError as error:
        raise CaseError(f"{TENSOR_FILE} cannot be read: {error.strerror}.") from None
    except (safetensors.SafetensorError, RuntimeError, ValueError, KeyError):
        raise CaseError(f"{TENSOR_FILE} is not a safetensors file.") from None
    return codec.decode(fields.part("case"), tensors)


def _context(record: Record) -> tuple[object, ...]:
    """What tells apart cases with equal inputs. Folders are named after its repr."""
    strict, is_compiled, *modes = (getattr(record.judging, name) for name in SAVED_FLAGS)
    flags = [record.judging.device.partition(":")[0], strict, is_compiled]
    # Left out when all are off, so that cases from before these flags keep their names.
    if any(modes):
        flags += modes[:_FIRST_MODES] if not any(modes[_FIRST_MODES:]) else modes
    return record.bundled, record.spec_folder, record.op, record.finding.identity, tuple(flags)


def _holds_case(folder: Path, record: Record, checksum: str) -> bool:
    try:
        load(folder)
        # A record is read back with the device that was used, though `auto` was asked for.
        used = replace(record.judging, device=record.environment["device"])
        is_same = _context(read_record(folder)) == _context(replace(record, judging=used))
        return is_same and read_json(folder).get("sha256", str) == checksum
    except CaseError:
        return False
