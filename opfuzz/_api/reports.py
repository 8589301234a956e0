"""What `fuzz` returns."""

from dataclasses import dataclass, field
from pathlib import Path

from opfuzz._api.tensors import Inputs
from opfuzz._core.findings import SEVERITIES


@dataclass(frozen=True)
class Failure:
    """One fault, on its shrunk case. `str()` gives the text that the command line prints."""

    dtype: str
    check: str
    message: str
    #: On the CPU. None if the case could not be written.
    inputs: Inputs | None
    #: Its folder, if `corpus` was given.
    case: Path | None
    _text: str = field(repr=False)
    #: wrong, imprecise or extreme.
    severity: str = "wrong"

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Result:
    """The verdict in one dtype."""

    dtype: str
    #: passed, failed, known, inconclusive or skipped.
    status: str
    #: Why it is inconclusive or skipped.
    reason: str | None
    cases: int
    failures: tuple[Failure, ...]
    #: By severity, how many cases failed only in ways that are allowed.
    allowed: dict[str, int] = field(default_factory=dict, hash=False)
    #: For a failed `compare`: example, elsewhere, or unknown if no case had the examples' shapes.
    fails_at: str | None = None


@dataclass(frozen=True, repr=False)
class Report:
    """True if it passed. `str()` gives the verdicts and the failures as text."""

    results: tuple[Result, ...]
    device: str
    seed: int
    _text: str

    @property
    def failures(self) -> tuple[Failure, ...]:
        """The worst first."""
        failures = (failure for result in self.results for failure in result.failures)
        return tuple(sorted(failures, key=lambda failure: SEVERITIES.index(failure.severity)))

    @property
    def passed(self) -> bool:
        """Whether every dtype was judged, and had no failures except known and allowed ones."""
        return all(result.status in ("passed", "known") for result in self.results)

    def assert_passed(self) -> None:
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(self._text)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self._text
