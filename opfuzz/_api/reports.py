"""What `fuzz` gives."""

from dataclasses import dataclass, field
from pathlib import Path

from opfuzz._api.tensors import Inputs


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


@dataclass(frozen=True, repr=False)
class Report:
    """True if it passed. `str()` gives the verdicts and the failures as text."""

    results: tuple[Result, ...]
    device: str
    seed: int
    _text: str

    @property
    def failures(self) -> tuple[Failure, ...]:
        return tuple(failure for result in self.results for failure in result.failures)

    @property
    def passed(self) -> bool:
        """Whether every dtype was judged, and met no failure beyond the spec's known ones."""
        return all(result.status in ("passed", "known") for result in self.results)

    def assert_passed(self) -> None:
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(self._text)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self._text
