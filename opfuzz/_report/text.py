"""Phrases and lines that the terminal, the report files, pytest and `fuzz()` share."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from opfuzz._core.causes import listed
from opfuzz._core.coverage import DrawCounts, Fit, rate_ruled_out
from opfuzz._core.findings import SEVERITIES, Finding, Kind
from opfuzz._core.results import Failure, Result

# The statuses of a result that was judged and did not fail.
PASSING = ("passed", "known")
_MOST_CONFIGS = 4
_UNFIT = {
    Fit.REFUSED_SIZES: "of sizes that the op does not support",
    Fit.REFUSED_LAYOUTS: "in layouts that the op does not support",
    Fit.DROPPED: "dropped as invalid",
}
_FAILS_AT = {
    "example": "wrong at the examples' own shapes",
    "elsewhere": "wrong only at other shapes or layouts",
    "unknown": "not judged at the examples' own shapes",
}


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def tally(statuses: Iterable[str | None], order: Sequence[str]) -> str:
    counts = Counter(statuses)
    return ", ".join(f"{counts[status]} {status}" for status in order if counts[status])


def spec_names(results: Sequence[Result]) -> dict[Path, str]:
    """Each spec's name, or its path if another has that name too."""
    paths = {result.target.path for result in results}
    stems = Counter(path.stem for path in paths)
    return {path: path.stem if stems[path.stem] == 1 else str(path) for path in paths}


def result_reason(result: Result) -> str:
    """Why it has its status, for a test runner's one-line message."""
    return result.reason or "; ".join(result.known) or result_detail(result)


def result_detail(result: Result) -> str:
    coverage = result.coverage
    parts = [plural(result.cases, "case")] if result.cases else []
    if result.saved_cases:
        parts.append(f"{result.saved_cases} from the corpus")
    parts += [f"{coverage.fit[fit]:,} {how}" for fit, how in _UNFIT.items() if coverage.fit[fit]]
    if coverage.draw_counts.draws:
        parts.append(_volume(coverage.draw_counts, is_clean=result.is_clean))
    elif result.status in PASSING and (evidence := _evidence(coverage.evidence)):
        parts.append(evidence)
    if result.status in PASSING and coverage.large["elements"]:
        parts.append(_large(coverage.large, result.cases + result.saved_cases))
    if result.status in PASSING:
        parts += sorted(coverage.caveats)
    if result.status in PASSING and coverage.fit[Fit.ELSEWHERE]:
        parts += [_FAILS_AT["unknown"]] * (not coverage.fit[Fit.AT_EXAMPLE])
    if coverage.has_own_kernel is False:
        parts.append("launches no kernel of its own")
    if counts := [n for configs in coverage.configs.values() for n in configs.values()]:
        parts.append(f"{sum(map(bool, counts))} of {len(counts)} autotune configs")
    if counts := list(coverage.conditions.values()) if result.status in PASSING else []:
        parts.append(f"{sum(map(bool, counts))} of {len(counts)} rare conditions")
    if given_up := coverage.triton["cases_given_up"]:
        parts.append(f"{plural(given_up, 'case')} too large for the interpreter")
    if coverage.triton["compilations"]:
        seconds = coverage.triton["compile_ms"] / 1000
        parts.append(f"{plural(coverage.triton['compilations'], 'compilation')} in {seconds:.1f} s")
    if coverage.unjudged:
        why = coverage.excuses_text(lambda count: _share(count, coverage.elements))
        parts.append(f"{_share(coverage.unjudged, coverage.elements)} unjudged{why}")
    if result.allowed:
        parts.append(allowed(result.allowed))
    parts += [f"{check} not run" for check in coverage.never_run]
    if result.failures:
        parts.append(", ".join(dict.fromkeys(f.finding.check for f in result.failures)))
    if where := where_it_fails(result):
        parts.append(where)
    if result.reason and result.status != "error":
        parts.append(result.reason)
    return ", ".join(parts)


def where_it_fails(result: Result) -> str | None:
    return _FAILS_AT.get(result.fails_at or "")


def _evidence(counts: Counter[str]) -> str:
    kinds = {
        ("value", "values"): counts["values"] + counts["own values"],
        ("gradient", "gradients"): counts["gradients"],
        ("property", "properties"): counts["properties"],
    }
    each = [f"{_rounded(count)} {nouns[count > 1]}" for nouns, count in kinds.items() if count]
    return f"{listed(each)} judged" if each else ""


def _large(counts: Counter[str], cases: int) -> str:
    elements, exact, compared = counts["elements"], counts["exact"], counts["compared"]
    which = "" if counts["cases"] >= cases else f"of {plural(counts['cases'], 'large case')} "
    rest = (
        "the rest screened"
        if compared >= elements
        else f"{_share(elements - compared, elements)} only for NaN and infinity"
    )
    return f"{which}{_share(exact, elements) if exact else 'none'} exactly and {rest}"


def allowed(counts: Counter[str]) -> str:
    each = ", ".join(
        f"{severity} {count:,}" for severity, count in sorted(counts.items(), reverse=True)
    )
    return f"{counts.total():,} allowed ({each})"


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if 1000 * part >= whole else "<0.1%"


def _volume(volume: DrawCounts, is_clean: bool) -> str:
    text = f"{_rounded(volume.draws)} draws"
    text += f" over {_rounded(volume.masked)} masked elements" if volume.masked else ""
    if is_clean:
        rate = f"{rate_ruled_out(volume.draws):.2g}".replace("e-0", "e-")
        text = f"0 bad in {text}: below {rate} per draw at 99%"
    return text + (f", {plural(volume.planted, 'plant')}" if volume.planted else "")


def _rounded(count: int) -> str:
    for size, suffix in ((10**9, "G"), (10**6, "M")):
        if count >= size:
            return f"{count / size:.1f}{suffix}"
    return f"{count:,}"


def result_notes(result: Result, known: Iterable[str], unseen: Iterable[str] = ()) -> Iterator[str]:
    """`known` and `unseen` are the known failures to list as seen and as not seen."""
    for check, why in result.coverage.never_run.items():
        yield f"{check} not run: {why.removesuffix('.')}."
    for check, extent in (("gradient", "on some cases"), ("planting", "in full")):
        if check in result.coverage.checks and check in result.coverage.not_run:
            yield f"{check} not run {extent}: {result.coverage.not_run[check]}."
    for kernel, configs in result.coverage.configs.items() if not result.failures else ():
        if missed := [f"({config})" for config, count in configs.items() if not count]:
            more = f" and {len(missed) - _MOST_CONFIGS} more" * (len(missed) > _MOST_CONFIGS)
            yield f"No judged case ran {kernel} with {', '.join(missed[:_MOST_CONFIGS])}{more}."
    for reason in known:
        yield f"known failure: {reason}"
    for reason in unseen:
        yield f"no case hit this known failure, so it may be fixed: {reason}"
    yield from sorted(result.coverage.notes)


def condition_notes(result: Result) -> Iterator[str]:
    conditions = result.coverage.conditions if result.status in PASSING else {}
    if reached := [name for name, count in conditions.items() if count]:
        yield f"rare conditions reached: {', '.join(reached)}."
    if missed := [name for name, count in conditions.items() if not count]:
        yield f"rare conditions never reached: {', '.join(missed)}."


def failure_lines(failure: Failure) -> Iterator[str]:
    width = max(map(len, failure.preview), default=0)
    for name, text in failure.preview.items():
        original = (failure.original or {}).get(name)
        is_smaller = original is not None and original != failure.shapes.get(name)
        yield f"{name:<{width}}  {text}" + (f"      shrunk from {original}" if is_smaller else "")
    yield failure.finding.message
    yield from failure.finding.notes
    if failure.finding.known:
        yield f"Known: {failure.finding.known}"
    yield from _also(failure.related)
    if rate := failure.finding.rate:
        yield f"At least 1 call in {_rounded(math.ceil(1 / rate))} fails on this case."
    yield from failure.cause
    if failure.is_flaky:
        failed, attempts = failure.reproduced
        yield f"Flaky: it failed in {failed} of {attempts} attempts."
    yield from failure.remarks


def _also(related: Sequence[Finding]) -> Iterator[str]:
    for severity in SEVERITIES:
        if alike := [finding for finding in related if finding.severity == severity]:
            how = "wrong on extreme inputs" if severity == "extreme" else severity
            yield f"Also {how}: {subjects(alike)}."


def subjects(findings: Sequence[Finding]) -> str:
    parts = list(dict.fromkeys(_subject(f) for f in findings if not f.is_about_gradient))
    if names := dict.fromkeys(f.subject for f in findings if f.is_about_gradient):
        parts.append(f"the gradient{'s' * (len(names) > 1)} of {', '.join(names)}")
    return "; ".join(parts)


def _subject(finding: Finding) -> str:
    subject = f"{finding.subject} ({finding.check})"
    if finding.kind == Kind.NONFINITE:
        return f"NaN or infinity in {subject}"
    if finding.kind in (Kind.DTYPE, Kind.SHAPE, Kind.DEVICE):
        return f"the {finding.kind} of {subject}"
    return subject
