"""The part of a script that launches Triton kernels as its case did."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from opfuzz._core.case import Case, Launch
from opfuzz._core.findings import Finding
from opfuzz._export.calls import Calls


def launching(
    calls: Calls, case: Case, finding: Finding, inputs: Sequence[str], lines: Iterable[str]
) -> Iterator[str]:
    launch, plain, memory = case.launch, Launch(), calls.spec.checks.get("memory")
    is_varied = finding.check == "determinism"
    order = "shuffled" if is_varied else launch.order
    garbage = 0 if memory is None or "masked_loads" in memory else launch.garbage
    options = [
        *map(calls.name, inputs),
        *[f"configs={launch.configs!a}"] * bool(launch.configs),
        *["trial=True"] * launch.has_trial,
        *[f"order={order!a}"] * (order != plain.order),
        *[f"seed={case.seed}"] * (order in ("shuffled", "interleaved") and not is_varied),
        *[f"garbage={garbage:#x}"] * (garbage != plain.garbage),
        *["stray_loads=True"] * (memory is None or "stray_loads" in memory),
        *["grids_only=True"] * launch.is_dry,
    ]
    yield f"with opfuzz.triton_launches({', '.join(options)}):"
    yield textwrap.indent("\n".join(lines), "    ")
