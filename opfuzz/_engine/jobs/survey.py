"""Tries a spec out on a few small cases, and sums up the cases that it generates."""

import statistics
from collections import Counter

from opfuzz._core.case import Case
from opfuzz._core.errors import NeedsGpu, Unsupported
from opfuzz._core.findings import failing_and_allowed
from opfuzz._core.preview import preview
from opfuzz._core.results import Surveyed
from opfuzz._engine.messages import Survey
from opfuzz._engine.sandbox.sandbox import Sandbox
from opfuzz._generate.build import build_case
from opfuzz._generate.draw import Chunk
from opfuzz._spec.readback import domains_line
from opfuzz._spec.sizes import free_sizes

# About so many cases are judged in each dtype.
_JUDGED = 4
# A summary lists up to so many values, and gives a range for more.
_LISTED = 6


def run(sandbox: Sandbox, job: Survey) -> Surveyed:
    spec, settings = sandbox.spec, job.settings
    result = Surveyed(job.target, domains_line(spec), notes={w: w for w in spec.warnings})
    sandbox.start()
    for dtype in (dtype for dtype in settings.dtypes if dtype not in spec.dtypes):
        result.notes[dtype] = f"{dtype} would be skipped: it is not among the spec's dtypes."
    for dtype in settings.chosen(spec.dtypes):
        try:
            recipes = Chunk(spec, dtype, settings.seed, 0, settings.cases).recipes()
            cases = [build_case(spec, recipe, alone=True) for recipe in recipes]
            if not result.summary:
                result.summary = {"cases": f"{len(cases)} in {dtype}", **_summary(cases)}
                result.examples = [preview(case, False) for case in cases[2::2][: job.examples]]
            small = sorted(cases, key=lambda case: case.elements)[: len(cases) // 2 + 1]
            for case in small[:: max(len(small) // _JUDGED, 1)]:
                for finding in failing_and_allowed(sandbox.judge(case).findings, spec.allow)[0]:
                    result.notes.setdefault("fails", f"The op fails a case: {finding.message}")
        except NeedsGpu:
            result.notes["gpu"] = "The op needs a GPU, so it and its reference were not tried."
        except Unsupported as error:
            result.notes[dtype] = f"{dtype} would be skipped: {error}"
    return result


def _summary(cases: list[Case]) -> dict[str, str]:
    first, elements = cases[0], [case.elements for case in cases]
    lines = {
        "elements": f"{statistics.median_low(elements):,} in the median, up to {max(elements):,}"
    }
    for name in (name for name in first.dims if name.isidentifier()):
        lines[name] = _values_text([case.dims[name] for case in cases])
    if any(ranks := [len(free_sizes(case.dims)) for case in cases]):
        largest = max(max(free_sizes(case.dims), default=0) for case in cases)
        lines["..."] = f"{min(ranks)} to {max(ranks)} dims, of up to {largest:,}"
    for name in first.inputs:
        if layouts := Counter(c.tensors[name].layout for c in cases if name in c.tensors):
            absent = len(cases) - layouts.total()
            lines[name] = f"{len(layouts)} layouts" + (f", and None in {absent}" if absent else "")
        else:
            lines[name] = _values_text([case.inputs[name] for case in cases])
    return lines


def _values_text(values: list[object]) -> str:
    distinct = list({repr(value): value for value in values}.values())
    numbers = sorted(v for v in distinct if isinstance(v, int | float) and v == v)
    if len(distinct) <= _LISTED:
        return ", ".join(map(repr, numbers if len(numbers) == len(distinct) else distinct))
    ends = f" from {numbers[0]:g} to {numbers[-1]:g}" if numbers else ""
    return f"{len(distinct)} values{ends}"
