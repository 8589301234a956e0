"""Reads a run's JSON report back, to merge the results of shards or of xdist workers."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from opfuzz._core.charts import Bar, Heat, Histogram
from opfuzz._core.coverage import Coverage, DrawCounts
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.results import RUN_STATUSES, Failure, Report, Result, Shapes, Target
from opfuzz._corpus.fields import Fields
from opfuzz._corpus.record import read_finding
from opfuzz._report.as_json import FORMAT
from opfuzz._spec.find import bundled_specs


def read_report(path: Path) -> Report:
    try:
        return parse_report(path.read_bytes())
    except OSError as error:
        raise OpfuzzError(f"{path} cannot be read: {error.strerror}.") from None
    except (OpfuzzError, ValueError, RecursionError):
        raise OpfuzzError(f"{path} is not a complete report from `opfuzz run --json`.") from None


def parse_report(data: bytes | str) -> Report:
    fields = Fields(json.loads(data), "")
    if fields.get("format", int) != FORMAT:
        raise fields.error("format")
    index, count = fields.each("shard", int)
    if not 1 <= index <= count < 2**20:
        raise fields.error("shard")
    environment = fields.mapping("environment", str)
    if environment and not environment.keys() >= {"device", "hardware", "torch"}:
        raise fields.error("environment")
    bundled = bundled_specs()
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
    path = Path(fields.get("path", str))
    if fields.get("bundled", bool):
        # A bundled spec has a different path on each machine.
        path = bundled.get(path.stem, path)
    return Result(
        target=Target(path, fields.optional("op", str)),
        dtype=fields.optional("dtype", str),
        status=fields.one_of("status", RUN_STATUSES),
        reason=fields.optional("reason", str),
        cases=fields.get("cases", int),
        saved_cases=fields.get("saved_cases", int),
        failures=[_failure(part) for part in fields.parts("failures")],
        known=Counter(fields.mapping("known", int)),
        expected=fields.optional_each("expected", str),
        coverage=_coverage(fields),
        seconds=fields.optional("seconds", float) or 0.0,
        allowed=_optional_counter(fields, "allowed"),
    )


def _coverage(fields: Fields) -> Coverage:
    coverage = Coverage(
        excused=_optional_counter(fields, "excused"),
        not_run=fields.mapping("not_run", str),
        notes=set(fields.each("notes", str)),
        evidence=_optional_counter(fields, "evidence"),
        triton=_optional_counter(fields, "triton"),
        large=_optional_counter(fields, "large"),
        fit=_optional_counter(fields, "fit"),
        has_own_kernel=fields.optional("own_kernel", bool),
        caveats=set(fields.optional_each("caveats", str)),
    )
    # The report has only totals, so the first check gets all of the elements.
    totals = fields.get("elements", int), fields.get("unjudged", int)
    for check in fields.each("checks", str):
        coverage.count(check, *totals)
        totals = 0, 0
    if fields.has("sampling"):
        counts = fields.part("sampling")
        keys = ("calls", "draws", "masked", "planted")
        coverage.draw_counts = DrawCounts(**{key: counts.count(key) for key in keys})
    if fields.has("covered"):
        covered = fields.part("covered")
        for aspect in covered.data:
            by_name = covered.part(aspect)
            for name in by_name.data:
                coverage.census[aspect, name] = Counter(by_name.mapping(name, int))
    return coverage


def _failure(fields: Fields) -> Failure:
    case = fields.optional("case", str)
    # The report's "notes" are the finding's notes, then the cause, then the remarks.
    notes, cause = fields.each("notes", str), fields.optional_each("cause", str)
    start = notes.index(cause[0]) if cause else len(notes)
    return Failure(
        finding=replace(read_finding(fields), notes=notes[:start], heat=_heat(fields, "heat")),
        preview=fields.mapping("preview", str),
        shapes=_shapes(fields.part("shapes")),
        original=_shapes(fields.part("found_shapes")) if fields.has("found_shapes") else None,
        cause=cause,
        remarks=notes[start + len(cause) :],
        reproduced=(fields.get("failed", int), fields.get("attempts", int)),
        case=Path(case) if case else None,
        related=[read_finding(part) for part in fields.parts("related")],
        original_heat=_heat(fields, "found_heat"),
        histogram=_histogram(fields.part("histogram")) if fields.has("histogram") else None,
    )


def _optional_counter(fields: Fields, key: str) -> Counter[str]:
    return Counter(fields.mapping(key, int) if fields.has(key) else {})


def _shapes(fields: Fields) -> Shapes:
    return {name: list(fields.each(name, int)) for name in fields.data}


def _heat(failure: Fields, key: str) -> Heat | None:
    if not failure.has(key):
        return None
    fields = failure.part(key)
    shape, wrong = fields.each("shape", int), tuple(map(tuple, fields.each("wrong", list)))
    height, width = fields.each("steps", int)
    top, bottom = fields.each("rows", int)
    left, right = fields.each("columns", int)
    has_counts = all(row and all(type(count) is int for count in row) for row in wrong)
    if not (shape and wrong and has_counts and min(*shape, height, width) > 0):
        raise failure.error(key)
    label = fields.get("label", str)
    return Heat(label, shape, (height, width), wrong, (top, bottom), (left, right))


def _histogram(fields: Fields) -> Histogram | None:
    def bar(part: Fields) -> Bar:
        label, expected = part.get("label", str), part.get("expected", float)
        return Bar(label, part.count("drawn"), expected, part.count("impossible"))

    bars = tuple(map(bar, fields.parts("bars")))
    return Histogram(fields.get("title", str), bars) if bars else None
