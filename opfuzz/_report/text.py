"""The words of the report, as plain lines."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from opfuzz._finding import Finding
from opfuzz._results import Failure, Result, Shapes


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def device_line(environment: dict[str, str]) -> str:
    return f"{environment['device']} ({environment['hardware']}), torch {environment['torch']}"


def tally(statuses: Iterable[str | None], order: Sequence[str]) -> str:
    counts = Counter(statuses)
    return ", ".join(f"{counts[status]} {status}" for status in order if counts[status])


def result_detail(result: Result) -> str:
    coverage = result.coverage
    parts = [plural(result.cases, "case")] if result.cases else []
    if result.saved_cases:
        parts.append(f"{result.saved_cases} saved")
    if coverage.unjudged:
        share = coverage.unjudged / coverage.elements
        parts.append(f"{share:.1%} unjudged" if share >= 0.001 else "<0.1% unjudged")
    parts += [f"{check} not run" for check in result.coverage.never_run]
    if result.failures:
        parts.append(", ".join(dict.fromkeys(f.finding.check for f in result.failures)))
    if result.reason and result.status != "error":
        parts.append(result.reason)
    return ", ".join(parts)


def result_notes(result: Result) -> Iterator[str]:
    for check, why in result.coverage.never_run.items():
        yield f"{check} not run: {why.removesuffix('.')}."
    if "gradient" in result.coverage.checks and "gradient" in result.coverage.not_run:
        yield f"gradient not run on some cases: {result.coverage.not_run['gradient']}."
    for reason in result.known:
        yield f"known failure: {reason}"
    yield from sorted(result.coverage.notes)


def failure_lines(failure: Failure) -> Iterator[str]:
    width = max(map(len, failure.preview), default=0)
    for name, text in failure.preview.items():
        original = (failure.original or {}).get(name)
        is_smaller = original is not None and original != failure.shapes[name]
        yield f"{name:<{width}}  {text}" + (f"      shrunk from {original}" if is_smaller else "")
    yield failure.finding.message
    yield from failure.finding.notes
    if failure.finding.known:
        yield f"Known: {failure.finding.known}"
    if failure.related:
        yield f"Also wrong: {_subjects(failure.related)}."
    yield from failure.cause
    if failure.is_flaky:
        failed, attempts = failure.reproduced
        yield f"Flaky: it failed in {failed} of {attempts} attempts."
    yield from failure.remarks


def shapes_text(shapes: Shapes) -> str:
    return ", ".join(f"{name} {shape}" for name, shape in shapes.items())


def _subjects(findings: Sequence[Finding]) -> str:
    parts = list(dict.fromkeys(_subject(f) for f in findings if f.check != "gradient"))
    if names := dict.fromkeys(f.subject for f in findings if f.check == "gradient"):
        parts.append(f"the gradient of {', '.join(names)}")
    return "; ".join(parts)


def _subject(finding: Finding) -> str:
    kind = "NaN or infinity in " if finding.kind == "nonfinite" else ""
    kind = f"the {finding.kind} of " if finding.kind in ("dtype", "shape", "device") else kind
    return f"{kind}{finding.subject} ({finding.check})"
