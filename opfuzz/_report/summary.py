"""The end of a run's output: notes, errors, totals, and what needs action."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from opfuzz._core.results import RUN_STATUSES, Report, Result, Target, device_line
from opfuzz._report import text

# These keep the summary within a screen, however large the run.
_MAX_NOTES, _MAX_NAMES = 8, 4
_ADVICE = {
    "failed": "Fix each, and then replay its case.",
    "error": "Fix the errors printed above.",
    "inconclusive": "These neither passed nor failed. Their lines above say why.",
}


def all_notes(report: Report) -> Iterator[str]:
    yield from report.notes
    for (name, note), dtypes in _dtypes_by_note(report, is_verbose=True).items():
        yield f"{name} ({', '.join(dtypes)}): {note}"


def brief_notes(report: Report, flag: str = "--verbose") -> Iterator[str]:
    """The commonest notes, each once for all its specs. Known failures are only counted."""
    specs_by_note: dict[str, dict[str, list[str]]] = {}
    for (name, note), dtypes in _dtypes_by_note(report, is_verbose=False).items():
        specs_by_note.setdefault(note, {})[name] = dtypes
    lines = list(report.notes)
    for note, specs in sorted(specs_by_note.items(), key=lambda item: -len(item[1])):
        (name, dtypes), *others = specs.items()
        where = _first_few(list(specs)) if others else f"{name} ({', '.join(dtypes)})"
        lines.append(f"{where}: {note}")
    yield from lines[:_MAX_NOTES]
    if more := len(lines[_MAX_NOTES:]):
        yield f"{text.plural(more, 'more note')}: {flag} lists all."
    seen = _seen(report)
    unseen = {(result.target, why) for result in report.results for why in _unseen(result, seen)}
    if seen or unseen:
        yield f"Known failures: {len(seen)} seen, {len(unseen)} not seen. {flag} lists them."


def _dtypes_by_note(report: Report, is_verbose: bool) -> dict[tuple[str, str], list[str]]:
    """For each spec's name and note, the dtypes that the note applies to."""
    names, seen = text.spec_names(report.results), _seen(report)
    dtypes: dict[tuple[str, str], list[str]] = {}
    for result in report.results:
        known, unseen = (list(result.known), _unseen(result, seen)) if is_verbose else ([], [])
        further = text.condition_notes(result) if is_verbose else ()
        for note in (*text.result_notes(result, known, unseen), *further):
            dtypes.setdefault((names[result.target.path], note), []).append(result.dtype or "")
    return dtypes


def _seen(report: Report) -> set[tuple[Target, str]]:
    """The known failures that some case hit, in any dtype."""
    return {(result.target, why) for result in report.results for why in result.known}


def _unseen(result: Result, seen: set[tuple[Target, str]]) -> list[str]:
    """The known failures that a passing result was expected to hit, and no dtype did."""
    if result.status not in text.PASSING:
        return []
    return [why for why in result.expected if (result.target, why) not in seen]


def errors(report: Report) -> list[str]:
    reasons = [r.reason for r in report.results if r.status in ("error", "failed")]
    return list(filter(None, dict.fromkeys([*reasons, *report.errors])))


def tested_on(report: Report, asked_device: str, seed_flag: str = "--seed ") -> Iterator[str]:
    if not report.environment:
        return
    yield f"Tested on {device_line(report.environment)}, with {seed_flag}{report.seed}"
    if report.environment["device"] == "cpu" and asked_device == "auto":
        yield "No GPU was found, so nothing here says how the ops behave on one."


def totals(report: Report) -> str:
    counts = text.tally((result.status for result in report.results), RUN_STATUSES)
    cases = text.plural(sum(result.cases for result in report.results), "case")
    line = f"{counts or 'This shard had no work'}: {cases} in {report.seconds:.1f} s"
    if allowed_cases := allowed(report):
        line += f", {allowed_cases}"
    return f"Interrupted. {line}" if report.interrupted else line


def allowed(report: Report) -> str | None:
    counts = sum((result.allowed for result in report.results), Counter[str]())
    return text.allowed(counts) if counts else None


def actions(report: Report, failing: Collection[str]) -> list[str]:
    """`failing` has the statuses that count as failures."""
    lines = []
    for status in RUN_STATUSES:
        results = [result for result in report.results if result.status == status]
        if results and (status in _ADVICE or status in failing):
            advice = _ADVICE.get(status, "--fail-on counts these as failures.")
            lines.append(f"{status}: {_first_few(_spec_labels(report, results))}. {advice}")
    if report.errors:
        lines.append(f"{text.plural(len(report.errors), 'error')} outside the specs, given above.")
    if report.interrupted:
        lines.append("The run was interrupted. Run it again to test the rest.")
    elif not lines and not any(result.status in text.PASSING for result in report.results):
        lines.append("Nothing was judged. The lines above say why.")
    if not lines:
        return ["Nothing needs action."]
    return ["Needs action:", *(f"  {line}" for line in lines)]


def _spec_labels(report: Report, results: Sequence[Result]) -> list[str]:
    """Each spec once, the worst first, with its worst severity or else its dtypes."""
    names = text.spec_names(report.results)
    by_name: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda result: result.rank):
        by_name.setdefault(names[result.target.path], []).append(result)
    labels = []
    for name, own in by_name.items():
        dtypes = ", ".join(result.dtype or "" for result in own)
        detail = own[0].failures[0].finding.severity if own[0].failures else dtypes
        labels.append(f"{name} ({detail})" if detail else name)
    return labels


def _first_few(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {more} more" if more > 0 else "")
