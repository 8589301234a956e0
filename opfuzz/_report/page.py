"""The HTML report: one file, with no script and nothing to fetch."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from opfuzz._core.charts import Heat
from opfuzz._core.coverage import Coverage
from opfuzz._core.results import RUN_STATUSES, Failure, Report, Result
from opfuzz._report import summary, text
from opfuzz._report.commands import replay_of
from opfuzz._report.escape import visible

_ASPECTS = ("sizes", "layouts", "values", "conditions", "configs")


@dataclass(frozen=True)
class _Row:
    anchor: str
    name: str
    results: dict[str | None, Result]

    @property
    def rank(self) -> tuple[int, int]:
        return min((RUN_STATUSES.index(r.status or "error"), r.rank) for r in self.results.values())


@dataclass(frozen=True)
class _Cell:
    # The fraction of its elements that are wrong.
    share: float
    title: str


def page(report: Report, asked_device: str) -> str:
    names = text.spec_names(report.results)
    grouped: dict[Path, dict[str | None, Result]] = {}
    for result in report.results:
        grouped.setdefault(result.target.path, {})[result.dtype] = result
    rows = [_Row(f"spec-{i}", names[path], own) for i, (path, own) in enumerate(grouped.items())]
    return _template().render(
        report=report,
        rows=sorted(rows, key=lambda row: row.rank),
        dtypes=list(dict.fromkeys(r.dtype for r in report.results if r.dtype)),
        tally=text.tally((r.status for r in report.results), RUN_STATUSES) or "Nothing was tested",
        cases=text.plural(sum(result.cases for result in report.results), "case"),
        tested_on=list(summary.tested_on(report, asked_device)),
        errors=summary.errors(report),
        notes=list(summary.all_notes(report)),
        text=text,
        replay=lambda result, failure: replay_of(failure, result.target, asked_device),
        heat_maps=_heat_maps,
        cells=_cells,
        caption=_caption,
        coverage=_coverage,
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))


def _heat_maps(failure: Failure) -> list[tuple[str, Heat]]:
    found, shrunk = failure.original_heat, failure.finding.heat
    pairs = [("As found", found), ("Shrunk" if found else "Saved case", shrunk)]
    # A picture of a single element shows nothing.
    return [(title, heat) for title, heat in pairs if heat and math.prod(heat.shape) > 1]


def _cells(heat: Heat) -> Iterator[list[_Cell]]:
    height, width = math.prod(heat.shape[:-1]), heat.shape[-1]
    for top, counts in zip(range(0, height, heat.steps[0]), heat.wrong):
        bottom, row = min(top + heat.steps[0], height), []
        for left, count in zip(range(0, width, heat.steps[1]), counts):
            right = min(left + heat.steps[1], width)
            size = (bottom - top) * (right - left)
            where = f"{_span('row', top, bottom - 1)}, {_span('column', left, right - 1)}"
            row.append(_Cell(count / size, f"{where}: {count:,} of {size:,} wrong"))
        yield row


def _caption(heat: Heat) -> str:
    count = sum(map(sum, heat.wrong))
    where = _span("column", *heat.columns)
    if len(heat.shape) > 1:
        where = f"{_span('row', *heat.rows)} and {where}"
    cell = f" A cell is {heat.steps[0]} by {heat.steps[1]}." if heat.steps != (1, 1) else ""
    rows = " All dims but the last count as rows." if len(heat.shape) > 2 else ""
    return f"{count:,} wrong, within {where}.{cell}{rows}"


def _span(noun: str, first: int, last: int) -> str:
    return f"{noun} {first}" if first == last else f"{noun}s {first}..{last}"


def _coverage(results: Sequence[Result]) -> list[tuple[str, str, list[tuple[str, int]]]]:
    """For each aspect of each dim or input, how many judged cases had each label."""
    total = Coverage()
    for result in results:
        total.add(result.coverage)
    return [
        (aspect, name, _in_order(aspect, counts))
        for wanted in _ASPECTS
        for (aspect, name), counts in total.census.items()
        if aspect == wanted
    ]


def _in_order(aspect: str, counts: Counter[str]) -> list[tuple[str, int]]:
    def first_size(label: str) -> tuple[int, str]:
        """Sorts labels such as "5..8" and "17..32" in numeric order."""
        start = label.partition("..")[0]
        return len(start), start

    labels = sorted(counts, key=first_size) if aspect == "sizes" else counts
    return [(label, counts[label]) for label in labels]
