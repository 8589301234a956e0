"""Everything in `case.json` except the inputs. Reading it needs no torch."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opfuzz._config.options import SAVED_FLAGS
from opfuzz._config.settings import MAX_TIMEOUT, Judging
from opfuzz._core import formats
from opfuzz._core.errors import CaseError
from opfuzz._core.findings import SEVERITIES, Finding, Kind, Severity
from opfuzz._corpus.fields import Fields

# The newest. A case is written in format 1 unless it holds a fill.
FORMAT = 2
RECORD_FILE, TENSOR_FILE = "case.json", "tensors.safetensors"
# The `spec_folder` of a spec that was a Python dict, and so has no folder.
NO_FOLDER = "/dict"
_MAX_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Record:
    spec: str
    bundled: bool
    # The name of the spec's folder, which tells apart specs with the same name.
    spec_folder: str
    # Where the spec was, and the text of --op. Both are shown and compared, but never run.
    spec_path: str | None
    op: str | None
    dtype: str
    finding: Finding
    # What shrinking found the failure to depend on.
    cause: tuple[str, ...]
    # Failures and attempts, when it was run again in fresh processes.
    reproduced: tuple[int, int]
    preview: dict[str, str]
    judging: Judging
    environment: dict[str, str]
    # False for a case from a version that recorded no severity.
    has_severity: bool = field(default=True, compare=False)

    def as_json(self) -> dict[str, Any]:
        finding, judging = self.finding, self.judging
        return {
            "format": 1,
            "spec": {
                "name": self.spec,
                "bundled": self.bundled,
                "folder": self.spec_folder,
                "path": self.spec_path,
            },
            "op": self.op,
            "dtype": self.dtype,
            "failure": {
                **finding_json(finding),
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


def finding_json(finding: Finding) -> dict[str, Any]:
    """The keys that saved cases and JSON reports share."""
    return {
        "check": finding.check,
        "subject": finding.subject,
        "kind": finding.kind,
        "severity": finding.severity,
        "message": finding.message,
    }


def read_finding(fields: Fields) -> Finding:
    severity = fields.one_of("severity", SEVERITIES) if fields.has("severity") else Finding.severity
    return Finding(
        check=fields.get("check", str),
        subject=fields.get("subject", str),
        kind=Kind(fields.get("kind", str)),
        message=fields.get("message", str),
        severity=Severity(severity),
        rate=fields.optional("rate", float),
    )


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
            raise CaseError(f"{RECORD_FILE} is larger than the limit of {_MAX_BYTES // 2**20} MiB.")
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
    finding = replace(
        read_finding(failure),
        notes=failure.each("notes", str),
        elements=failure.optional_each("elements", int),
        terms=fields.mapping("terms", str) if fields.has("terms") else None,
    )
    if finding.rate is not None and not 1e-300 < finding.rate <= 1:
        raise failure.error("rate")
    if not all(0 <= position < 2**62 for position in finding.elements):
        raise failure.error("elements")
    if not 0 < settings.get("timeout", float) <= MAX_TIMEOUT:
        raise settings.error("timeout")
    return Record(
        spec=spec.get("name", str),
        bundled=spec.get("bundled", bool),
        spec_folder=spec.get("folder", str),
        spec_path=spec.optional("path", str),
        op=fields.optional("op", str),
        dtype=fields.one_of("dtype", formats.NAMES),
        finding=finding,
        cause=failure.each("cause", str),
        reproduced=(failure.count("failed", 2**20), failure.count("attempts", 2**20)),
        preview=fields.mapping("preview", str),
        judging=Judging(
            device=fields.part("environment").get("device", str),
            timeout=settings.get("timeout", float),
            memory=settings.count("memory"),
            earlier_failure=None,
            **{name: bool(settings.optional(name, bool)) for name in SAVED_FLAGS},
        ),
        environment=fields.mapping("environment", str),
        has_severity=failure.has("severity"),
    )


def cases_under(path: Path) -> Iterator[Path]:
    """Every folder that looks like a case, even if damaged. Hidden ones are unfinished drafts."""
    if not path.is_dir():
        yield path.parent if path.name in (RECORD_FILE, TENSOR_FILE) else path
        return
    files = [file for name in (RECORD_FILE, TENSOR_FILE) for file in path.rglob(name)]
    for folder in sorted({file.parent for file in files}):
        if not any(part.startswith(".") for part in folder.relative_to(path).parts):
            yield folder
