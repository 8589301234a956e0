"""What the supervisor asks of a worker, and what comes back. Nothing here needs torch."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from opfuzz._corpus.record import Record
from opfuzz._finding import Coverage, Finding, Sighting
from opfuzz._results import Failure, Target
from opfuzz._settings import Judging, Settings

CHUNK = 100
# Past this --timeout, another hang costs more than the rest of the search is worth.
AFFORDABLE_HANG = 5.0


@dataclass(frozen=True)
class Describe:
    """Is answered with the environment of this device."""

    device: str


@dataclass(frozen=True)
class Search:
    target: Target
    dtype: str
    settings: Settings
    # Which chunk, and how many cases it has.
    number: int
    count: int
    # Findings that need no further example.
    seen: frozenset[Sighting] = frozenset()
    seconds: float | None = None
    # Which of how many shards that share its cases, from 0.
    part: tuple[int, int] = (0, 1)


@dataclass(frozen=True)
class Hit:
    """A case that failed, and is yet to be shrunk."""

    finding: Finding
    number: int
    count: int
    index: int
    # The pickled recipes that the process had run, this one last. They are opaque without torch.
    recipes: bytes
    # The pickled case, or None. A random op's holds the RNG state of the call that failed.
    case: bytes


@dataclass
class Searched:
    # Each with whether it was judged here, and not in another shard.
    fingerprints: list[tuple[bytes, bool]] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)
    known: Counter[str] = field(default_factory=Counter)
    hits: list[Hit] = field(default_factory=list)
    # A spec's mistake that ended the search. What was found before it still counts.
    error: str | None = None
    # By fingerprint, the worst finding of each case that fails only in ways that are allowed.
    allowed: dict[bytes, Finding] = field(default_factory=dict)
    # Whether its failures ended it early.
    is_cut_short: bool = False


@dataclass(frozen=True)
class Shrink:
    """Is answered with a Failure, or with Folded."""

    target: Target
    dtype: str
    settings: Settings
    hit: Hit
    environment: dict[str, str]
    # The failures of this spec and dtype so far, each with whether it came from the same case.
    earlier: tuple[tuple[Failure, bool], ...]
    # False when the run is being stopped: the case is then saved as it was found.
    has_time: bool = True


@dataclass(frozen=True)
class Folded:
    """The hit has the same cause as an earlier failure."""

    position: int
    finding: Finding


@dataclass(frozen=True)
class Replay:
    """Is answered with Replayed."""

    target: Target
    folder: Path
    record: Record
    judging: Judging
    # Whether a case that passes gets all its attempts. A run's search will look further anyway.
    thorough: bool = True
    report_known: bool = False
    # The tools of compute-sanitizer to run as well.
    sanitizers: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()

    @property
    def revisiting(self) -> Judging:
        return replace(self.judging, revisits=self.record.finding)


@dataclass(frozen=True)
class Reproduce:
    """Is answered with the text of a script, which is to be saved at this path."""

    replay: Replay
    script: Path


@dataclass(frozen=True)
class Audit:
    """Is answered with Audited."""

    target: Target
    settings: Settings


@dataclass(frozen=True)
class Survey:
    """Is answered with Surveyed."""

    target: Target
    settings: Settings
    examples: int


@dataclass(frozen=True)
class Problem:
    """The answer to any job that could not be done."""

    message: str
    status: str = "error"


@dataclass(frozen=True)
class Crowded(Problem):
    """The device has no memory for this worker, though it may have for the others."""


@dataclass(frozen=True)
class Seat:
    """Sent to a worker before its job: which of several devices is its own."""

    kind: str
    index: int


@dataclass(frozen=True)
class Stop:
    """Sent to a busy worker, which then answers with what it has."""


@dataclass(frozen=True)
class Searching:
    """Sent by a worker once the op is imported, which starts the clock of --time."""


Job = Describe | Search | Shrink | Replay | Reproduce | Audit | Survey
