"""Reads a run's JSON report back, as far as merging needs it."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from opfuzz._core.charts import Bar, Heat, Histogram
from opfuzz._core.coverage import Coverage, Volume
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.results import RUN_STATUSES, Failure, Report, Result, Shapes, Target
from opfuzz._corpus.fields import Fields
from opfuzz._corpus.record import severity_in
from opfuzz._report.as_json import FORMAT
from opfuzz._spec.find import bundled_specs


def read_report(path: Path) -> Report:
    try:
        return parse_report(path.read_bytes())
    except OSError as error:
        raise OpfuzzError(f"{path} cannot be read: {error.strerror}.") from None
    except (OpfuzzError, ValueError, RecursionError):
        raise OpfuzzError(f"{path} is no whole report of this `opfuzz run --json`.") from None


def parse_report(data: bytes | str) -> Report:
    fields = Fields(json.loads(data), "")
    if fields.get("format", int) != FORMAT:
        raise OpfuzzError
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


def _result(fields: Fields, bundled: Mapping[str, Path]) -> Result:
    path, known = Path(fields.get("path", str)), fields.part("known")
    if fields.get("status", str) not in RUN_STATUSES:
        raise OpfuzzError
    # A bundled spec has another path on each machine.
    path = bundled.get(path.stem, path) if fields.get("bundled", bool) else path
    coverage = Coverage(not_run=fields.texts("not_run"), notes=set(fields.each("notes", str)))
    totals = fields.get("elements", int), fields.get("unjudged", int)
    for position, check in enumerate(fields.each("checks", str)):
        coverage.count(check, *((0, 0) if position else totals))
    coverage.excused = _counter(_part(fields, "excused"))
    coverage.evidence = _counter(_part(fields, "evidence"))
    coverage.caveats = set(fields.each("caveats", str) if "caveats" in fields.data else ())
    if fields.data.get("sampling") is not None:
        counts = fields.part("sampling")
        keys = ("calls", "draws", "masked", "planted")
        coverage.volume = Volume(**{key: counts.count(key, 2**63) for key in keys})
    covered = _part(fields, "covered") or Fields({}, "")
    for aspect in covered.data:
        for name in (named := covered.part(aspect)).data:
            coverage.census[aspect, name] = _counter(named.part(name))
    return Result(
        Target(path, fields.optional("op", str)),
        fields.optional("dtype", str),
        fields.get("status", str),
        fields.optional("reason", str),
        cases=fields.get("cases", int),
        saved_cases=fields.get("saved_cases", int),
        failures=list(map(_failure, fields.parts("failures"))),
        known=_counter(known),
        expected=fields.each("expected", str) if "expected" in fields.data else (),
        coverage=coverage,
        seconds=fields.optional("seconds", float) or 0.0,
        allowed=_counter(_part(fields, "allowed")),
    )


def _failure(fields: Fields) -> Failure:
    def finding(part: Fields, notes: tuple[str, ...] = ()) -> Finding:
        check, subject, kind, message = (
            part.get(key, str) for key in ("check", "subject", "kind", "message")
        )
        rate, severity = part.optional("rate", float), severity_in(part)
        return Finding(
            check, subject, Kind(kind), message, notes=notes, rate=rate, severity=severity
        )

    case, found = fields.optional("case", str), _part(fields, "found_shapes")
    notes = fields.each("notes", str)
    cause = fields.each("cause", str) if "cause" in fields.data else ()
    # The report's notes are the finding's, then the cause, then the remarks.
    start = notes.index(cause[0]) if cause else len(notes)
    return Failure(
        replace(finding(fields, notes[:start]), heat=_heat(_part(fields, "heat"))),
        fields.texts("preview"),
        _shapes(fields.part("shapes")),
        original=_shapes(found) if found else None,
        cause=cause,
        remarks=notes[start + len(cause) :],
        reproduced=(fields.get("failed", int), fields.get("attempts", int)),
        case=Path(case) if case else None,
        related=list(map(finding, fields.parts("related"))),
        original_heat=_heat(_part(fields, "found_heat")),
        histogram=_histogram(_part(fields, "histogram")),
    )


def _part(fields: Fields, key: str) -> Fields | None:
    return None if fields.data.get(key) is None else fields.part(key)


def _counter(fields: Fields | None) -> Counter[str]:
    return Counter({key: fields.get(key, int) for key in fields.data} if fields else {})


def _shapes(fields: Fields) -> Shapes:
    return {name: list(fields.each(name, int)) for name in fields.data}


def _heat(fields: Fields | None) -> Heat | None:
    if not fields:
        return None
    shape, wrong = fields.each("shape", int), tuple(map(tuple, fields.each("wrong", list)))
    (height, width), (top, bottom), (left, right) = (
        fields.each(key, int) for key in ("steps", "rows", "columns")
    )
    is_whole = all(row and all(type(count) is int for count in row) for row in wrong)
    if not (shape and wrong and is_whole and min(*shape, height, width) > 0):
        raise OpfuzzError
    label = fields.get("label", str)
    return Heat(label, shape, (height, width), wrong, (top, bottom), (left, right))


def _histogram(fields: Fields | None) -> Histogram | None:
    def bar(part: Fields) -> Bar:
        drawn, impossible = (part.count(key, 2**63) for key in ("drawn", "impossible"))
        return Bar(part.get("label", str), drawn, part.get("expected", float), impossible)

    bars = tuple(map(bar, fields.parts("bars"))) if fields else ()
    return Histogram(fields.get("title", str), bars) if fields and bars else None
