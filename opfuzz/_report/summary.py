"""The end of a run's output, which fits a screen however large the run was."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from opfuzz._core.results import RUN_STATUSES, Report, Result
from opfuzz._report import blocks, text

_MOST_NOTES, _MOST_NAMES = 8, 4
_ADVICE = {
    "failed": "Fix each, and then replay its case.",
    "error": "Mend what the errors above name.",
    "inconclusive": "Nothing is shown about these. Their lines above say why.",
}


def notes(report: Report, flag: str = "--verbose") -> Iterator[str]:
    """Those of `blocks.notes`, but folded and cut short, and with known failures only counted."""
    brief = blocks.notes_by_spec(report, with_known=False)
    specs: dict[str, dict[str, list[str]]] = {}
    for (name, note), dtypes in brief.items():
        specs.setdefault(note, {})[name] = dtypes
    lines = list(report.notes)
    for note, own in sorted(specs.items(), key=lambda item: -len(item[1])):
        (name, dtypes), *others = own.items()
        where = _some(list(own)) if others else f"{name} ({', '.join(dtypes)})"
        lines.append(f"{where}: {note}")
    yield from lines[:_MOST_NOTES]
    if more := len(lines[_MOST_NOTES:]):
        yield f"{text.plural(more, 'more note')}: {flag} lists all."
    met = {(result.target, why) for result in report.results for why in result.known}
    unmet = {
        (result.target, why)
        for result in report.results
        for why in result.expected
        if result.status in ("passed", "known")
    } - met
    if met or unmet:
        yield f"Known failures: {len(met)} met, {len(unmet)} not met. {flag} lists them."


def totals(report: Report) -> str:
    counts = text.tally((result.status for result in report.results), RUN_STATUSES)
    cases = text.plural(sum(result.cases for result in report.results), "case")
    line = f"{counts or 'Nothing falls to this shard'}: {cases} in {report.seconds:.1f} s"
    return "Interrupted. " * report.interrupted + ", ".join(filter(None, [line, allowed(report)]))


def allowed(report: Report) -> str | None:
    counts = sum((result.allowed for result in report.results), Counter[str]())
    return text.allowed(counts) if counts else None


def actions(report: Report, failing: Collection[str]) -> list[str]:
    """`failing` has the statuses that count as failures."""
    lines = []
    for status in (s for s in RUN_STATUSES if s in _ADVICE or s in failing):
        if results := [result for result in report.results if result.status == status]:
            advice = _ADVICE.get(status, "--fail-on counts these as failures.")
            lines.append(f"{status}: {_some(_named(report, results))}. {advice}")
    if report.errors:
        lines.append(f"{text.plural(len(report.errors), 'error')} outside the specs, given above.")
    if report.interrupted:
        lines.append("The run was interrupted. Run it again to test the rest.")
    elif not lines and not any(r.status in ("passed", "known") for r in report.results):
        lines.append("Nothing was judged. The lines above say why.")
    return (
        ["Needs action:", *(f"  {line}" for line in lines)] if lines else ["Nothing needs action."]
    )


def _named(report: Report, results: Sequence[Result]) -> list[str]:
    """Each spec once, the worst first, with its worst severity or else its dtypes."""
    names, own = blocks.spec_names(report.results), dict[str, list[Result]]()
    for result in sorted(results, key=lambda result: result.rank):
        own.setdefault(names[result.target.path], []).append(result)
    shown = []
    for name, (first, *others) in own.items():
        dtypes = ", ".join(result.dtype or "" for result in (first, *others))
        detail = first.failures[0].finding.severity if first.failures else dtypes
        shown.append(f"{name} ({detail})" if detail else name)
    return shown


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
