"""All that `case.json` says beside the inputs. Reading it needs no torch."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opfuzz._config.options import SAVED_FLAGS
from opfuzz._config.settings import MAX_TIMEOUT, Judging
from opfuzz._core import formats
from opfuzz._core.errors import CaseError
from opfuzz._core.findings import SEVERITIES, Finding, Kind, Severity
from opfuzz._corpus.fields import Fields

FORMAT = 1
RECORD_FILE, TENSOR_FILE = "case.json", "tensors.safetensors"
# In place of a folder's name, for a spec that was a dict in Python.
NO_FOLDER = "/dict"
_MAX_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Record:
    spec: str
    bundled: bool
    # The name of the spec's folder, which tells specs of one name apart.
    spec_folder: str
    # Where the spec was, and the text of --op. Both are only ever shown and compared.
    spec_path: str | None
    op: str | None
    dtype: str
    finding: Finding
    # What shrinking found the failure to depend on.
    cause: tuple[str, ...]
    # It failed so many times, in so many fresh processes.
    reproduced: tuple[int, int]
    preview: dict[str, str]
    judging: Judging
    environment: dict[str, str]
    # False for a case that was saved without a severity.
    is_graded: bool = field(default=True, compare=False)

    def as_json(self) -> dict[str, Any]:
        finding, judging = self.finding, self.judging
        return {
            "format": FORMAT,
            "spec": {
                "name": self.spec,
                "bundled": self.bundled,
                "folder": self.spec_folder,
                "path": self.spec_path,
            },
            "op": self.op,
            "dtype": self.dtype,
            "failure": {
                "check": finding.check,
                "subject": finding.subject,
                "kind": finding.kind,
                "severity": finding.severity,
                "message": finding.message,
                "notes": finding.notes,
                "cause": self.cause,
                "failed": self.reproduced[0],
                "attempts": self.reproduced[1],
                "rate": finding.rate,
                "elements": finding.elements,
            },
            "terms": finding.terms,
            "preview": self.preview,
            "settings": {
                **{name: getattr(judging, name) for name in SAVED_FLAGS},
                "timeout": judging.timeout,
                "memory": judging.memory,
            },
            "environment": self.environment,
        }


def content_of(path: Path) -> bytes:
    if (data := path.read_bytes()).startswith(b"version https://git-lfs."):
        raise CaseError(f"{path.name} is only a Git LFS pointer. Fetch it with `git lfs pull`.")
    return data


def read_json(folder: Path) -> Fields:
    path = folder / RECORD_FILE
    try:
        if not path.is_file():
            raise CaseError(f"there is no {RECORD_FILE} in this folder.")
        if path.stat().st_size > _MAX_BYTES:
            raise CaseError(f"{RECORD_FILE} is past the limit of {_MAX_BYTES // 2**20} MiB.")
        fields = Fields(json.loads(content_of(path)), "")
    except OSError as error:
        raise CaseError(f"{RECORD_FILE} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise CaseError(f"{RECORD_FILE} is not valid JSON. Was it cut short?") from None
    version = fields.data.get("format")
    if type(version) is not int or version < 1:
        raise CaseError(f"{RECORD_FILE} was not written by opfuzz.")
    if version > FORMAT:
        raise CaseError(f"the case has format {version}, and needs a newer opfuzz.")
    return fields


def read_record(folder: Path) -> Record:
    if not folder.exists():
        raise CaseError("no such file or folder.")
    if folder.is_file():
        raise CaseError(f"not a saved case, which is a folder with a {RECORD_FILE}.")
    fields = read_json(folder)
    spec, failure, settings = map(fields.part, ("spec", "failure", "settings"))
    environment = fields.texts("environment")
    if fields.get("dtype", str) not in formats.NAMES:
        raise fields.error("dtype")
    if not 0 < settings.get("timeout", float) <= MAX_TIMEOUT:
        raise settings.error("timeout")
    check, subject, kind, message = (
        failure.get(key, str) for key in ("check", "subject", "kind", "message")
    )
    notes, rate = failure.each("notes", str), failure.optional("rate", float)
    if rate is not None and not 1e-300 < rate <= 1:
        raise failure.error("rate")
    elements = failure.each("elements", int) if "elements" in failure.data else ()
    if not all(0 <= position < 2**62 for position in elements):
        raise failure.error("elements")
    return Record(
        spec=spec.get("name", str),
        bundled=spec.get("bundled", bool),
        spec_folder=spec.get("folder", str),
        spec_path=spec.optional("path", str),
        op=fields.optional("op", str),
        dtype=fields.get("dtype", str),
        finding=Finding(
            *(check, subject, Kind(kind), message),
            notes=notes,
            rate=rate,
            severity=severity_in(failure),
            elements=elements,
            terms=None if fields.data.get("terms") is None else fields.texts("terms"),
        ),
        cause=failure.each("cause", str),
        reproduced=(failure.count("failed", 2**20), failure.count("attempts", 2**20)),
        preview=fields.texts("preview"),
        judging=Judging(
            device=fields.part("environment").get("device", str),
            timeout=settings.get("timeout", float),
            memory=settings.count("memory", 2**63),
            revisits=None,
            **{name: bool(settings.optional(name, bool)) for name in SAVED_FLAGS},
        ),
        environment=environment,
        is_graded=failure.data.get("severity") is not None,
    )


def severity_in(failure: Fields) -> Severity:
    if (severity := failure.optional("severity", str)) not in (None, *SEVERITIES):
        raise failure.error("severity")
    return Severity(severity or Finding.severity)


def cases_under(path: Path) -> Iterator[Path]:
    """Every folder that looks like a case, whole or not. Hidden ones are still being written."""
    if not path.is_dir():
        yield path.parent if path.name in (RECORD_FILE, TENSOR_FILE) else path
        return
    files = [file for name in (RECORD_FILE, TENSOR_FILE) for file in path.rglob(name)]
    for folder in sorted({file.parent for file in files}):
        if not any(part.startswith(".") for part in folder.relative_to(path).parts):
            yield folder
