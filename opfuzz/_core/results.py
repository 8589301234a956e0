"""The results of a run or a replay. Plain data, which reporters turn into text and JSON."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from opfuzz._core.charts import Heat, Histogram
from opfuzz._core.coverage import Coverage, Fit
from opfuzz._core.findings import SEVERITIES, Finding
from opfuzz._core.given import Given

Shapes = dict[str, list[int]]

RUN_STATUSES = ("failed", "error", "inconclusive", "skipped", "known", "passed")
REPLAY_STATUSES = ("failing", "flaky", "error", "inconclusive", "skipped", "known", "fixed")
AUDIT_STATUSES = ("failed", "error", "inconclusive", "passed")
NOT_IN_SHARD = "its cases fall to other shards."
# The first words of causes and notes that a report parses, to compare failures.
PASSES_WHEN, PASSES_IN = "Passes when", "The same case passes in"


@dataclass(frozen=True)
class Target:
    """A spec file, and the text of --op if there is one."""

    path: Path
    op: str | None = None
    given: Given | None = None

    @property
    def is_dict(self) -> bool:
        return self.given is not None and self.given.document is not None


@dataclass
class Failure:
    finding: Finding
    preview: dict[str, str]
    shapes: Shapes
    # Before shrinking. None for a case that an earlier run saved.
    original: Shapes | None
    # What it was found to depend on.
    cause: tuple[str, ...] = ()
    # How many attempts failed, and how many were made. Each had a new process.
    reproduced: tuple[int, int] = (0, 0)
    remarks: tuple[str, ...] = ()
    case: Path | None = None
    # Other findings that show in the same case, or that have the same cause.
    related: list[Finding] = field(default_factory=list)
    # Of the case before shrinking, where a pattern is easier to see.
    original_heat: Heat | None = None
    histogram: Histogram | None = None

    @property
    def is_flaky(self) -> bool:
        return self.reproduced[0] < self.reproduced[1]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.finding, *self.related

    def outranks(self, finding: Finding) -> bool:
        return any(own.outranks(finding) for own in self.findings)

    def add_related(self, finding: Finding) -> None:
        """Lists the finding as related, unless it is listed already."""
        if not any(finding.graded_identity in own.covers for own in self.findings):
            self.related.append(finding)


def worst_first(failures: Iterable[Failure]) -> list[Failure]:
    """A failure takes the place of milder ones of the same check and subject."""
    kept: list[Failure] = []
    for failure in sorted(failures, key=lambda failure: failure.finding.rank):
        if worse := next((k for k in kept if k.outranks(failure.finding)), None):
            for finding in failure.findings:
                worse.add_related(finding)
        else:
            kept.append(failure)
    return kept


@dataclass
class Result:
    """One spec in one dtype. A spec that cannot be loaded has one result, with no dtype."""

    target: Target
    dtype: str | None
    # None while there is work left.
    status: str | None = None
    # Why the status is error, inconclusive or skipped.
    reason: str | None = None
    cases: int = 0
    saved_cases: int = 0
    failures: list[Failure] = field(default_factory=list)
    # How many cases met each known failure.
    known: Counter[str] = field(default_factory=Counter)
    # The reasons of the known failures that the spec lists for this dtype, device and torch.
    expected: tuple[str, ...] = ()
    coverage: Coverage = field(default_factory=Coverage)
    # The time that workers spent on it, added up.
    seconds: float = 0.0
    # By severity, how many cases failed only in ways that are allowed.
    allowed: Counter[str] = field(default_factory=Counter)

    @property
    def spec(self) -> str:
        return self.target.path.stem

    @property
    def is_clean(self) -> bool:
        return not (self.failures or self.known or self.allowed)

    @property
    def fails_at(self) -> str | None:
        """Where its worst failure shows: at the "example", only "elsewhere", or "unknown"."""
        fit = self.coverage.fit
        if not self.failures or not (fit[Fit.AT_EXAMPLE] or fit[Fit.ELSEWHERE]):
            return None
        if any(fit[Fit.failing_at_example(severity)] for severity in SEVERITIES[: self.rank + 1]):
            return "example"
        return "elsewhere" if fit[Fit.AT_EXAMPLE] else "unknown"

    @property
    def rank(self) -> int:
        """The rank of its worst failure."""
        return min((failure.finding.rank for failure in self.failures), default=len(SEVERITIES))


@dataclass
class Report:
    seed: int
    shard: tuple[int, int] = (1, 1)
    environment: dict[str, str] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    # Errors that belong to no result, such as a saved case that cannot be read.
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    interrupted: bool = False
    # By spec, how its dims and inputs were read.
    domains: dict[Path, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Replayed:
    case: Path
    status: str
    reason: str | None = None
    spec: str | None = None
    dtype: str | None = None
    device: str | None = None
    failure: Failure | None = None
    # The --op that the case was found with.
    op: str | None = None
    remarks: tuple[str, ...] = ()
    # For a case that was skipped as it needs --op: where its spec seems to be.
    specs: Path | None = None
    is_pruned: bool = False
    # The worst way in which it still fails, if that is allowed. Its status is then `known`.
    allowed: Finding | None = None


@dataclass
class Audited:
    target: Target
    error: str | None = None
    cases: int = 0
    # By mutant: the check that caught it, or in how many cases it was wrong unnoticed.
    killed: dict[str, str] = field(default_factory=dict)
    survived: Counter[str] = field(default_factory=Counter)
    # Mutants that changed no result.
    idle: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        if self.error:
            return "error"
        return "failed" if self.survived else "passed" if self.killed else "inconclusive"


@dataclass
class Surveyed:
    target: Target
    # How its dims and inputs were read.
    domains: str = ""
    summary: dict[str, str] = field(default_factory=dict)
    examples: list[dict[str, str]] = field(default_factory=list)
    # By topic, so that each is said once.
    notes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Script:
    """An exported case."""

    source: str
    spec: str
    dtype: str
    message: str
    environment: dict[str, str]


def device_line(environment: dict[str, str]) -> str:
    count = environment.get("devices", "")
    others = f" and {int(count) - 1} more" if count.isdecimal() else ""
    return (
        f"{environment['device']} ({environment['hardware']}){others}, torch {environment['torch']}"
    )


@dataclass(frozen=True)
class Started:
    report: Report


@dataclass(frozen=True)
class Progressed:
    # Of the whole run, from 0 to 1.
    share: float
    activity: str


@dataclass(frozen=True)
class Found:
    result: Result
    failure: Failure


@dataclass(frozen=True)
class Finished:
    """A result has its final status."""

    result: Result


Event = Started | Progressed | Found | Finished
