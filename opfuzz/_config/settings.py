"""What a run was asked to do. This is also the table of options.

A field that is made by `option` or `switch` becomes a flag of `opfuzz run` and of pytest, a key
in pyproject.toml, and an argument of `fuzz()`.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from opfuzz._config.option import Front, option, switch
from opfuzz._config.values import read_allowed, read_dtypes, split
from opfuzz._core.findings import Finding

if TYPE_CHECKING:
    from opfuzz._spec.limits import Limits

MAX_TIMEOUT = 30 * 24 * 3600
_POSITIVE, _COUNT = (1e-9, MAX_TIMEOUT), (1, 1e18)


@dataclass(frozen=True)
class Judging:
    """Everything that a verdict depends on, beside the spec and the case."""

    device: str = option("auto", str, "D", "auto, cpu, cuda or cuda:1. [default: auto]")
    strict: bool = switch("Excuse no overflow inside the op.", is_saved=True)
    compile: bool = switch("Test under torch.compile.", is_saved=True)
    timeout: float = option(
        30.0,
        float,
        "TIME",
        "The most that one call of the op may take. [default: 30]",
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
    static_shapes: bool = switch("With --compile, a graph for each shape.", is_saved=True)
    tf32: bool = switch("Turn TF32 on, and allow for it.", is_saved=True)
    reduced_precision: bool = switch(
        "The same as --tf32, for half matmuls' partial sums.", is_saved=True
    )
    # The failure that is being looked for again, as in a replay.
    revisits: Finding | None = None

    @property
    def graphs(self) -> str | None:
        """What kind of shapes the op is compiled for, if it is."""
        return None if not self.compile else "static" if self.static_shapes else "dynamic"


@dataclass(frozen=True)
class Settings:
    judging: Judging
    seed: int = option(0, int, "N", "Repeat the cases of a run.")
    workers: int = option(1, int, "N", "Processes. [default: one a core, to 8]", span=(1, 256))
    dtypes: tuple[str, ...] = option(
        (), list, "NAME", "Only this dtype. Repeatable.", name="dtype", read=read_dtypes
    )
    cases: int = option(
        400, int, "N", "Cases per spec and dtype. [default: up to 400]", span=_COUNT
    )
    # Not in pyproject.toml, as a dim that some specs lack would make a run of those an error.
    limits: "Limits" = option(
        (),
        list,
        "NAME=SIZES",
        "Narrow a dim, as in N=1..128 or D=64,128. Repeatable.",
        name="dim",
        fronts=~Front.PROJECT,
    )
    time: float | None = option(
        None,
        float,
        "TIME",
        "Search this long in all, instead: 90, 10s, 5m or 1h30m.",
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
        "The most that shrinking one failure may take. [default: 30]",
        span=_POSITIVE,
    )
    fail_fast: bool = switch("Stop at the first failure.")
    corpus: Path = option(Path("corpus"), Path, "DIR", "Where cases go. [default: corpus]")
    json: Path | None = option(None, Path, "FILE", "Also write a JSON report.")
    # pytest has its own.
    junit: Path | None = option(None, Path, "FILE", "Also write JUnit XML.", fronts=~Front.PYTEST)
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
    # What `fuzz()` returns lists everything.
    verbose: bool = switch("List every known failure and note.", fronts=~Front.PYTHON)
    # Whether the search goes on past `cases`, until a random op has had enough draws.
    seeks_volume: bool = False
    # Whether `cases` is a share of the default budget, as the run is large.
    is_shared: bool = False
    # Which of how many, from 1.
    shard: tuple[int, int] = (1, 1)

    @property
    def report_known(self) -> bool:
        """Whether known failures are shrunk, saved and reported like any other."""
        return "known" in self.fail_on

    @property
    def failing(self) -> set[str]:
        """The statuses that make a run fail."""
        return {"failed", *self.fail_on}
