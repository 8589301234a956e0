"""Merges the reports and the saved cases of a run's shards."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from opfuzz._core.errors import CaseError
from opfuzz._core.results import NOT_IN_SHARD, Failure, Report, Result, worst_first
from opfuzz._corpus.transfer import PackedCase, unpack

# When shards disagree about a spec and dtype, the status that comes first here wins.
_PRECEDENCE = ("failed", "error", "inconclusive", "skipped", "known", "passed")


def merge_reports(reports: Sequence[Report]) -> Report:
    merged = Report(reports[0].seed, errors=list(_shard_errors(reports)))
    reports = sorted({(r.shard, r.seed): r for r in reports}.values(), key=lambda r: r.shard)
    parts: dict[object, list[Result]] = {}
    for report in reports:
        merged.environment = merged.environment or report.environment
        merged.errors += [error for error in report.errors if error not in merged.errors]
        merged.notes += [note for note in report.notes if note not in merged.notes]
        merged.seconds = max(merged.seconds, report.seconds)
        merged.interrupted |= report.interrupted
        for result in report.results:
            parts.setdefault((result.target, result.dtype), []).append(result)
    merged.results = sorted(
        map(_merge_results, parts.values()), key=lambda result: str(result.target.path)
    )
    if len(seeds := dict.fromkeys(report.seed for report in reports)) > 1:
        merged.notes.append(f"The shards had different seeds: {', '.join(map(str, seeds))}.")
    platforms = dict.fromkeys(
        "{device} ({hardware}), torch {torch}".format_map(report.environment)
        for report in reports
        if report.environment
    )
    if len(platforms) > 1:
        merged.notes.append(f"The shards ran on different platforms: {'; '.join(platforms)}.")
    return merged


def add_to_corpus(cases: Iterable[PackedCase], report: Report, corpus: Path) -> int:
    """Saves the cases, and points the report's failures at them. Returns how many."""
    folders: dict[tuple[str, ...], Path] = {}
    for case in cases:
        try:
            folders[case.spec, case.name] = unpack(case, corpus)
        except (OSError, CaseError) as error:
            why = getattr(error, "strerror", None) or error
            report.errors.append(f"{case.spec}/{case.name} cannot be saved in {corpus}: {why}")
    for result in report.results:
        for failure in result.failures:
            failure.case = failure.case and folders.get(failure.case.parts[-2:], failure.case)
    return len(folders)


def _shard_errors(reports: Sequence[Report]) -> Iterable[str]:
    """A missing shard must be an error, or it would look like a pass."""
    if len(counts := {report.shard[1] for report in reports}) > 1:
        yield f"the reports are of runs with {' and '.join(map(str, sorted(counts)))} shards."
        return
    count, seen = counts.pop(), Counter(report.shard[0] for report in reports)
    if missing := [str(index) for index in range(1, count + 1) if index not in seen]:
        yield f"there is no report of shard {', '.join(missing[:20])} of {count}."
    if repeated := [str(index) for index, times in seen.items() if times > 1]:
        yield f"there is more than one report of shard {', '.join(repeated)} of {count}."


def _merge_results(parts: Sequence[Result]) -> Result:
    parts = [part for part in parts if part.reason != NOT_IN_SHARD] or parts
    worst = min(parts, key=lambda part: _PRECEDENCE.index(part.status or "error"))
    result = Result(worst.target, worst.dtype, worst.status, worst.reason, expected=worst.expected)
    failures: dict[object, Failure] = {}
    for part in parts:
        result.cases += part.cases
        result.saved_cases += part.saved_cases
        result.seconds += part.seconds
        result.known += part.known
        result.allowed += part.allowed
        result.coverage.add(part.coverage)
        # Shards that saved the same case report it once.
        failures |= {f.case.name if f.case else id(f): f for f in part.failures}
    by_size = sorted(failures.values(), key=lambda f: sum(map(math.prod, f.shapes.values())))
    result.failures = worst_first(by_size)
    if result.status == "skipped" and result.cases:
        result.status = "inconclusive"
    return result
