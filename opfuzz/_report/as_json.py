"""The JSON reports. Their fields are public: add to them, and never rename or remove one."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from opfuzz._core.coverage import rate_ruled_out
from opfuzz._core.results import Audited, Failure, Replayed, Report, Result
from opfuzz._corpus.record import finding_json
from opfuzz._spec.find import is_bundled

FORMAT = 1


def run_json(report: Report, asked_device: str) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "device": report.environment.get("device", asked_device),
        "seed": report.seed,
        "seconds": round(report.seconds, 3),
        "interrupted": report.interrupted,
        "environment": report.environment,
        "shard": report.shard,
        "errors": report.errors,
        "notes": report.notes,
        "results": [_result(result) for result in report.results],
    }


def replay_json(verdicts: Sequence[Replayed]) -> dict[str, Any]:
    results = [
        {
            "case": str(verdict.case),
            "status": verdict.status,
            "reason": verdict.reason,
            "spec": verdict.spec,
            "dtype": verdict.dtype,
            "device": verdict.device,
            "notes": verdict.remarks,
            "pruned": verdict.is_pruned,
            "allowed": {verdict.allowed.severity: 1} if verdict.allowed else {},
            "failures": [_failure(verdict.failure)] if verdict.failure else [],
        }
        for verdict in verdicts
    ]
    return {"format": FORMAT, "results": results}


def audit_json(audits: Sequence[Audited]) -> dict[str, Any]:
    results = [
        {
            "spec": audit.target.path.stem,
            "path": str(audit.target.path),
            "status": audit.status,
            "reason": audit.error,
            "cases": audit.cases,
            "killed": audit.killed,
            "survived": list(audit.survived),
            "no_effect": audit.idle,
        }
        for audit in audits
    ]
    return {"format": FORMAT, "results": results}


def _result(result: Result) -> dict[str, Any]:
    coverage = result.coverage
    covered: dict[str, dict[str, dict[str, int]]] = {}
    for (aspect, name), counts in coverage.census.items():
        covered.setdefault(aspect, {})[name] = dict(counts)
    return {
        "spec": result.spec,
        "path": str(result.target.path),
        "bundled": is_bundled(result.target.path),
        "op": result.target.op,
        "dtype": result.dtype,
        "status": result.status,
        "reason": result.reason,
        "cases": result.cases,
        "saved_cases": result.saved_cases,
        "seconds": round(result.seconds, 3),
        "covered": covered,
        "checks": sorted(coverage.checks),
        "not_run": coverage.never_run,
        "evidence": dict(+coverage.evidence),
        "caveats": sorted(coverage.caveats),
        "triton": dict(+coverage.triton),
        "large": dict(+coverage.large),
        "fit": dict(+coverage.fit),
        "fails_at": result.fails_at,
        "own_kernel": coverage.has_own_kernel,
        "elements": coverage.elements,
        "unjudged": coverage.unjudged,
        "excused": coverage.excuses,
        "allowed": dict(result.allowed),
        "sampling": _sampling(result),
        "known": dict(result.known),
        "expected": result.expected,
        "notes": sorted(coverage.notes),
        "failures": [_failure(failure) for failure in result.failures],
    }


def _sampling(result: Result) -> dict[str, Any] | None:
    volume = result.coverage.draw_counts
    if not volume.calls:
        return None
    return {
        "calls": volume.calls,
        "draws": volume.draws,
        "masked": volume.masked,
        "planted": volume.planted,
        "rate_below": rate_ruled_out(volume.draws) if result.is_clean else None,
    }


def _failure(failure: Failure) -> dict[str, Any]:
    finding = failure.finding
    return {
        **finding_json(finding),
        "case": failure.case and str(failure.case),
        "shapes": failure.shapes,
        "preview": failure.preview,
        "found_shapes": failure.original,
        "heat": finding.heat and asdict(finding.heat),
        "found_heat": failure.original_heat and asdict(failure.original_heat),
        "histogram": failure.histogram and asdict(failure.histogram),
        "flaky": failure.is_flaky,
        "failed": failure.reproduced[0],
        "attempts": failure.reproduced[1],
        "rate": finding.rate,
        "notes": [*finding.notes, *failure.cause, *failure.remarks],
        "cause": failure.cause,
        "related": [finding_json(other) for other in failure.related],
    }
