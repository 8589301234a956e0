"""Reads a run's JSON report back, as far as merging needs it."""

import json
from collections import Counter
from pathlib import Path

from opfuzz._corpus.fields import Fields
from opfuzz._errors import OpfuzzError
from opfuzz._finding import Coverage, Finding, Volume
from opfuzz._report.as_json import FORMAT
from opfuzz._results import RUN_STATUSES, Failure, Report, Result, Target
from opfuzz._spec.find import bundled_specs


def read_report(path: Path) -> Report:
    try:
        fields = Fields(json.loads(path.read_bytes()), "")
        if fields.get("format", int) != FORMAT:
            raise OpfuzzError
        return _report(fields)
    except OSError as error:
        raise OpfuzzError(f"{path} cannot be read: {error.strerror}.") from None
    except (OpfuzzError, ValueError, RecursionError):
        raise OpfuzzError(f"{path} is no whole report of this `opfuzz run --json`.") from None


def _report(fields: Fields) -> Report:
    (index, count), bundled = fields.each("shard", int), bundled_specs()
    environment = fields.texts("environment")
    if not 1 <= index <= count < 2**20 or (
        environment and {"device", "hardware", "torch"} - environment.keys()
    ):
        raise OpfuzzError
    return Report(
        seed=fields.get("seed", int),
        shard=(index, count),
        environment=environment,
        results=[_result(part, bundled) for part in fields.parts("results")],
        errors=list(fields.each("errors", str)),
        notes=list(fields.each("notes", str)),
        seconds=fields.get("seconds", float),
        interrupted=fields.get("interrupted", bool),
    )


def _result(fields: Fields, bundled: dict[str, Path]) -> Result:
    path, known = Path(fields.get("path", str)), fields.part("known")
    if fields.get("status", str) not in RUN_STATUSES:
        raise OpfuzzError
    # A bundled spec has another path on each machine.
    path = bundled.get(path.stem, path) if fields.get("bundled", bool) else path
    coverage = Coverage(not_run=fields.texts("not_run"), notes=set(fields.each("notes", str)))
    totals = fields.get("elements", int), fields.get("unjudged", int)
    for position, check in enumerate(fields.each("checks", str)):
        coverage.count(check, *((0, 0) if position else totals))
    if fields.data.get("sampling") is not None:
        counts = fields.part("sampling")
        keys = ("calls", "draws", "masked", "planted")
        coverage.volume = Volume(**{key: counts.count(key, 2**63) for key in keys})
    return Result(
        Target(path, fields.optional("op", str)),
        fields.optional("dtype", str),
        fields.get("status", str),
        fields.optional("reason", str),
        cases=fields.get("cases", int),
        saved_cases=fields.get("saved_cases", int),
        failures=list(map(_failure, fields.parts("failures"))),
        known=Counter({reason: known.get(reason, int) for reason in known.data}),
        expected=fields.each("expected", str) if "expected" in fields.data else (),
        coverage=coverage,
    )


def _failure(fields: Fields) -> Failure:
    def finding(part: Fields, notes: tuple[str, ...] = ()) -> Finding:
        check, subject, kind, message = (
            part.get(key, str) for key in ("check", "subject", "kind", "message")
        )
        return Finding(
            check, subject, kind, message, notes=notes, rate=part.optional("rate", float)
        )

    shapes, case = fields.part("shapes"), fields.optional("case", str)
    return Failure(
        finding(fields, fields.each("notes", str)),
        fields.texts("preview"),
        {name: list(shapes.each(name, int)) for name in shapes.data},
        original=None,
        reproduced=(fields.get("failed", int), fields.get("attempts", int)),
        case=Path(case) if case else None,
        related=list(map(finding, fields.parts("related"))),
    )
