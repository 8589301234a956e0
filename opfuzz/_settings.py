"""What a run was asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opfuzz._finding import Finding

MAX_TIMEOUT = 30 * 24 * 3600
MOST_DEFAULT_WORKERS = 8

# For each dim that --dim narrows, the sizes that it leaves.
Limits = tuple[tuple[str, Sequence[int]], ...]


@dataclass(frozen=True)
class Judging:
    """Everything that a verdict depends on, beside the spec and the case."""

    device: str = "auto"
    strict: bool = False
    compile: bool = False
    # The most that one call of the op may take, in seconds and in bytes of host memory.
    timeout: float = 30.0
    memory: int = 4 * 2**30
    # The chance that a run has any false alarm about a distribution.
    level: float = 1e-6
    # With `compile`, whether each shape gets a graph of its own.
    static_shapes: bool = False
    tf32: bool = False
    reduced_precision: bool = False
    # The failure that is being looked for again, as in a replay.
    revisits: Finding | None = None

    @property
    def graphs(self) -> str | None:
        """What kind of shapes the op is compiled for, if it is."""
        return None if not self.compile else "static" if self.static_shapes else "dynamic"


@dataclass(frozen=True)
class Settings:
    judging: Judging
    seed: int
    workers: int = 1
    dtypes: tuple[str, ...] = ()
    cases: int = 400
    # For a random op, the draws to make in place of `cases`.
    draws: int | None = None
    # Whether the search goes on past `cases`, until a random op has had enough draws.
    seeks_volume: bool = False
    # Whether `cases` is a share of the default budget, as the run is large.
    is_shared: bool = False
    # Seconds of searching in all. It takes the place of `cases`.
    time: float | None = None
    shrink_time: float = 30.0
    fail_fast: bool = False
    # Whether known failures are shrunk, saved and reported like any other.
    report_known: bool = False
    corpus: Path = Path("corpus")
    # Which of how many, from 1.
    shard: tuple[int, int] = (1, 1)
    limits: Limits = ()
    # The severities that do not fail, beside those that a spec allows.
    allow: tuple[str, ...] = ()
