"""What the supervisor asks of a worker, and what comes back. Nothing here needs torch."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, TypeVar

from opfuzz._config.settings import Judging, Settings
from opfuzz._core.coverage import Coverage
from opfuzz._core.findings import LOST_GRADIENT, Finding, GradedIdentity
from opfuzz._core.pairs import Inferred, Pair
from opfuzz._core.results import Audited, Failure, Replayed, Script, Surveyed, Target
from opfuzz._corpus.record import Record
from opfuzz._spec.limits import Limits

Reply = TypeVar("Reply")

# With a longer --timeout than this, the first hang ends the search: each one costs too much time.
AFFORDABLE_HANG = 5.0


class Job(Generic[Reply]):
    """A worker does a job of class `Name` by calling `run` in `jobs/name.py`.

    The reply is a `Reply`, or a Problem, or None if the job was stopped.
    """

    @property
    def setup(self) -> tuple[Target, Judging, Limits]:
        """What the worker needs to load the spec and start a sandbox."""
        raise NotImplementedError


@dataclass(frozen=True)
class Describe(Job[dict[str, str]]):
    """Asks for the environment of a device. It needs no sandbox."""

    device: str


@dataclass(frozen=True)
class Infer(Job[Inferred]):
    """Asks for the spec of a pair. It needs no sandbox."""

    pair: Pair
    settings: Settings
    # Where the spec will be, as its paths start there.
    folder: Path


@dataclass(frozen=True)
class SpecJob(Job[Reply]):
    target: Target
    settings: Settings

    @property
    def setup(self) -> tuple[Target, Judging, Limits]:
        return self.target, self.settings.judging, self.settings.limits


@dataclass(frozen=True)
class Hit:
    """A case that failed, and is yet to be shrunk."""

    finding: Finding
    # The number and the size of its chunk, and its position there.
    number: int
    count: int
    index: int
    # The recipes that the process had run, this one last. Pickled, as loading them needs torch.
    recipes: bytes
    # For a random op, the pickled case with the RNG state of the failing call. Else a pickled None.
    case: bytes
    # The block sizes that its chunk was drawn with.
    blocks: tuple[int, ...] = ()


@dataclass
class Searched:
    # One per case, with True if this shard judged the case and False if another does.
    fingerprints: list[tuple[bytes, bool]] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)
    known: Counter[str] = field(default_factory=Counter)
    hits: list[Hit] = field(default_factory=list)
    # A spec's mistake that ended the search. What was found before it still counts.
    error: str | None = None
    # By fingerprint, the worst finding of each case that fails only in ways that are allowed.
    allowed: dict[bytes, Finding] = field(default_factory=dict)
    # Whether the chunk was abandoned, as it had too many failures or slow ones.
    is_cut_short: bool = False


@dataclass(frozen=True)
class Search(SpecJob[Searched]):
    dtype: str
    # Which chunk, and how many cases it has.
    number: int
    count: int
    # Findings that already have a hit, and need no other.
    seen: frozenset[GradedIdentity] = frozenset()
    seconds: float | None = None
    # This shard's index, from 0, and the number of shards that split the chunk.
    part: tuple[int, int] = (0, 1)


@dataclass(frozen=True)
class SameCause:
    """The hit has the same cause as an earlier failure."""

    # Of that failure in `Shrink.earlier`.
    position: int
    finding: Finding


@dataclass(frozen=True)
class Shrink(SpecJob[Failure | SameCause]):
    dtype: str
    hit: Hit
    environment: dict[str, str]
    # The failures of this spec and dtype so far, each with whether it came from the same case.
    earlier: tuple[tuple[Failure, bool], ...]
    # False when the run is being stopped: the case is then saved as it was found.
    has_time: bool = True

    @property
    def setup(self) -> tuple[Target, Judging, Limits]:
        target, judging, limits = super().setup
        if self.hit.finding.identity == LOST_GRADIENT:
            judging = replace(judging, earlier_failure=self.hit.finding)
        return target, judging, limits


@dataclass(frozen=True)
class Replay(Job[Replayed]):
    target: Target
    folder: Path
    record: Record
    judging: Judging
    # Whether a passing case is tried several times. False in a run, whose search follows anyway.
    thorough: bool = True
    report_known: bool = False
    # The tools of compute-sanitizer to run as well.
    sanitizers: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()

    @property
    def setup(self) -> tuple[Target, Judging, Limits]:
        return self.target, replace(self.judging, earlier_failure=self.record.finding), ()


@dataclass(frozen=True)
class Export(Job[Script]):
    replay: Replay
    # Where the script is to be saved.
    path: Path

    @property
    def setup(self) -> tuple[Target, Judging, Limits]:
        return self.replay.setup


class Audit(SpecJob[Audited]):
    pass


@dataclass(frozen=True)
class Survey(SpecJob[Surveyed]):
    examples: int


@dataclass(frozen=True)
class Problem:
    """The reply to any job that could not be done."""

    message: str
    status: str = "error"


@dataclass(frozen=True)
class DeviceFull(Problem):
    """The device has no memory for this worker, though it may have for the others."""


@dataclass(frozen=True)
class NeedsNewWorker:
    """In place of a reply: another spec's code has changed torch in this worker."""


@dataclass(frozen=True)
class DeviceIndex:
    """Sent to a worker before its job: which of several devices is its own."""

    kind: str
    index: int


@dataclass(frozen=True)
class Stop:
    """Sent to a busy worker, which then replies with what it has."""


@dataclass(frozen=True)
class SearchStarted:
    """Sent by a worker once the op is imported, which starts the clock of --time."""
