"""What a run was asked to do. This is also the table of options.

A field that is made by `option` or `switch` becomes a flag of `opfuzz run` and of pytest, a key
in pyproject.toml, and an argument of `fuzz()`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from opfuzz._config.option import FrontEnd, option, switch
from opfuzz._config.values import read_allowed, read_dtypes, split
from opfuzz._core.findings import Finding

if TYPE_CHECKING:
    from opfuzz._spec.limits import Limits

# Cases are generated in chunks of this size. One search job judges one chunk.
CHUNK = 100
MAX_TIMEOUT = 30 * 24 * 3600
_POSITIVE, _COUNT = (1e-9, MAX_TIMEOUT), (1, 1e18)


@dataclass(frozen=True)
class Judging:
    """Everything that a verdict depends on, apart from the spec and the case."""

    device: str = option("auto", str, "D", "auto, cpu, cuda or cuda:1. [default: auto]")
    strict: bool = switch(
        "Also report overflow, underflow and half-precision rounding inside the op.", is_saved=True
    )
    compile: bool = switch("Test under torch.compile.", is_saved=True)
    timeout: float = option(
        30.0,
        float,
        "TIME",
        "The most that one call of the op may take. [default: 30s]",
        span=_POSITIVE,
    )
    # In bytes.
    memory: int = option(
        4 * 2**30,
        float,
        "GIB",
        "The most host memory that one case may take. [default: 4]",
        span=_POSITIVE,
        read=lambda gib: int(gib * 2**30),
    )
    level: float = option(
        1e-6,
        float,
        "P",
        "The chance of any false alarm about a distribution. [default: 1e-06]",
        span=(1e-100, 0.999999),
    )
    static_shapes: bool = switch("With --compile, compile each shape anew.", is_saved=True)
    tf32: bool = switch("Turn TF32 on, and allow for it.", is_saved=True)
    reduced_precision: bool = switch(
        "Let half-precision matmuls keep partial sums in half precision, and allow for it.",
        is_saved=True,
    )
    cuda_graph: bool = switch(
        "Also capture the op in a CUDA graph, and replay that on new values.", is_saved=True
    )
    # The failure that is being looked for again, as in a replay.
    earlier_failure: Finding | None = None

    @property
    def graphs(self) -> str | None:
        """Whether the op is compiled for "static" or "dynamic" shapes. None without --compile."""
        return None if not self.compile else "static" if self.static_shapes else "dynamic"


@dataclass(frozen=True)
class Settings:
    judging: Judging
    seed: int = option(0, int, "N", "Repeat the cases of the run with this seed.")
    workers: int = option(
        1, int, "N", "Worker processes. [default: one per core, up to 8]", span=(1, 256)
    )
    dtypes: tuple[str, ...] = option(
        (), list, "NAME", "Only this dtype. Repeatable.", name="dtype", read=read_dtypes
    )
    cases: int = option(
        400, int, "N", "Cases per spec and dtype. [default: up to 400]", span=_COUNT
    )
    # Not in pyproject.toml: running a spec that lacks the dim would then be an error.
    limits: "Limits" = option(
        (),
        list,
        "NAME=SIZES",
        "Narrow a dim, as in N=1..128 or D=64,128. Repeatable.",
        name="dim",
        fronts=~FrontEnd.PROJECT,
    )
    huge: bool = switch("Also try strides that take offsets past 2^31 elements.")
    time: float | None = option(
        None,
        float,
        "TIME",
        "Search this long in all, instead of --cases: 90, 10s, 5m or 1h30m.",
        span=_POSITIVE,
    )
    draws: int | None = option(
        None,
        float,
        "N",
        "For a random op, draws per dtype in place of cases, such as 5e7.",
        span=_COUNT,
        read=math.ceil,
    )
    shrink_time: float = option(
        30.0,
        float,
        "TIME",
        "The most that shrinking one failure may take. [default: 30s]",
        span=_POSITIVE,
    )
    fail_fast: bool = switch("Stop at the first failure.")
    corpus: Path = option(
        Path("corpus"), Path, "DIR", "Where failing cases are saved. [default: corpus]"
    )
    json: Path | None = option(None, Path, "FILE", "Also write a JSON report.")
    # pytest has its own --junitxml.
    junit: Path | None = option(
        None, Path, "FILE", "Also write JUnit XML.", fronts=~FrontEnd.PYTEST
    )
    html: Path | None = option(None, Path, "FILE", "Also write an HTML page.")
    fail_on: tuple[str, ...] = option(
        (),
        list,
        "STATUS",
        "Count this status, such as inconclusive, as a failure. Repeatable.",
        read=lambda given: tuple(word.lower() for word in split(given)),
    )
    allow: tuple[str, ...] = option(
        (),
        list,
        "SEVERITY",
        "Count failures that are imprecise or extreme, and do not fail on them. Repeatable.",
        read=read_allowed,
    )
    # Not for `fuzz()`, whose report always lists everything.
    verbose: bool = switch("List every known failure and note.", fronts=~FrontEnd.PYTHON)
    # True without --cases. The search then goes on past `cases` until a random op has drawn enough.
    has_default_cases: bool = False
    # Whether `cases` is a share of the default budget, as the run is large.
    is_budget_shared: bool = False
    # This shard's number, from 1, and the number of shards.
    shard: tuple[int, int] = (1, 1)

    def chosen(self, dtypes: Iterable[str]) -> list[str]:
        """Those of a spec's dtypes that --dtype selects."""
        return [dtype for dtype in dtypes if dtype in self.dtypes or not self.dtypes]

    def whole(self) -> "Settings":
        """For work that belongs to one shard alone."""
        return replace(self, shard=(1, 1))

    @property
    def report_known(self) -> bool:
        """Whether known failures are shrunk, saved and reported like any other."""
        return "known" in self.fail_on

    @property
    def failing(self) -> set[str]:
        """The statuses that make a run fail."""
        return {"failed", *self.fail_on}
