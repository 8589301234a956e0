"""What a check finds. Plain data without tensors, so the supervisor needs no torch.

Other packages ask a finding what it means. Only this file compares the names of checks.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from opfuzz._core.charts import Heat

if TYPE_CHECKING:
    from opfuzz._core.slices import Slice


class Severity(StrEnum):
    """The worst first."""

    WRONG = "wrong"
    IMPRECISE = "imprecise"
    EXTREME = "extreme"


SEVERITIES = tuple(Severity)
ALLOWABLE = SEVERITIES[1:]


class Kind(StrEnum):
    """How a result is wrong. Saved cases, reports and `known` entries hold these words.

    Any other word is a kind too, with no meaning outside its check: `Kind("SIGSEGV")`.
    """

    # Numbers
    VALUES = "values"
    NONFINITE = "nonfinite"
    SLOPE = "slope"
    TIES = "ties"
    SELECTION = "selection"
    FALSE = "false"
    VARIES = "varies"
    # The form of a result
    STRUCTURE = "structure"
    SHAPE = "shape"
    DTYPE = "dtype"
    DEVICE = "device"
    # A gradient that is absent: always, or only on some cases
    MISSING = "missing"
    LOST = "lost"
    # Memory
    OUT_OF_BOUNDS = "out of bounds"
    CHANGED = "changed"
    OVERWRITTEN = "overwritten"
    POISON = "poison"
    UNUSED = "unused"
    OTHER_SLOTS = "other slots"
    # An access inside an interpreted kernel
    STRAY_LOAD = "stray load"
    STRAY_STORE = "stray store"
    WRAPPED = "wrapped offset"
    # Indices and draws
    RANGE = "range"
    REPEAT = "repeat"
    FREQUENCY = "frequency"
    INDEPENDENCE = "independence"
    SEED = "seed"
    # A CUDA graph that cannot be captured
    CAPTURE = "capture"
    # A limit of the process
    TIME = "time"
    MEMORY = "memory"

    @classmethod
    def _missing_(cls, value: Any) -> "Kind":
        kind = str.__new__(cls, value)
        kind._name_ = kind._value_ = value
        return kind

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return Kind, (self.value,)


_COMPARED = Kind.VALUES, Kind.NONFINITE, Kind.POISON
_NUMERICAL = *_COMPARED, Kind.SLOPE, Kind.FALSE, Kind.VARIES, Kind.SELECTION, Kind.TIES
_STRAY = Kind.STRAY_LOAD, Kind.STRAY_STORE, Kind.WRAPPED
_STATISTICAL = Kind.FREQUENCY, Kind.INDEPENDENCE, Kind.SEED

# What any call of the op can fail with, whichever checks are on.
CALL_FAILURES = EXCEPTION, CRASH, TIMEOUT = "exception", "crash", "timeout"

# A check, a subject and a kind.
Identity = tuple[str, str, str]
GradedIdentity = tuple[Identity, Severity]
# The op gives no gradients on this case, though it does on others.
LOST_GRADIENT = "gradient", "out", Kind.LOST
# Saved cases hold this note, and a replay looks for it.
IN_INFERENCE = "It passes where the inputs require grad, and fails where they do not."


@dataclass(frozen=True)
class Finding:
    check: str
    # What is wrong: an output, the gradient of an input, an invariant, a line that raised.
    subject: str
    kind: Kind
    message: str
    # The worst error as a multiple of what was allowed.
    excess: float = float("inf")
    # The reason of the known-failure entry that covers it.
    known: str | None = None
    notes: tuple[str, ...] = ()
    # Patterns in the wrong elements. They are shown only if other failing cases have them too.
    patterns: tuple[str, ...] = field(default=(), compare=False)
    # For a random op, at least this share of the calls on its case fail. None if unknown.
    rate: float | None = None
    heat: Heat | None = field(default=None, compare=False, repr=False)
    severity: Severity = Severity.WRONG
    # For a replay: the flat positions of the first wrong elements, and the spec's terms then.
    elements: tuple[int, ...] = field(default=(), compare=False, repr=False)
    terms: Mapping[str, str] | None = field(default=None, compare=False, repr=False)
    # In a large case: the slice of each operand that the worst element comes from.
    slices: "Mapping[str | int, Slice] | None" = field(default=None, compare=False, repr=False)

    @property
    def identity(self) -> Identity:
        """Equal for findings that are the same failure, however they are worded."""
        # A saved case is named after the repr of this.
        return self.check, self.subject, str(self.kind)

    @property
    def graded_identity(self) -> GradedIdentity:
        return self.identity, self.severity

    @property
    def place(self) -> tuple[str, str]:
        return self.check, self.subject

    @property
    def rank(self) -> int:
        """0 for the worst."""
        return SEVERITIES.index(self.severity)

    @property
    def covers(self) -> set[GradedIdentity]:
        """This failure at its own and milder severities, which then need no case of their own."""
        return {(self.identity, severity) for severity in SEVERITIES[self.rank :]}

    def outranks(self, other: "Finding") -> bool:
        return self.place == other.place and self.rank < other.rank

    @property
    def is_wrong(self) -> bool:
        return self.severity == Severity.WRONG

    @property
    def is_exception(self) -> bool:
        return self.check == EXCEPTION

    @property
    def is_crash(self) -> bool:
        return self.check == CRASH

    @property
    def is_timeout(self) -> bool:
        return self.check == TIMEOUT

    @property
    def is_over_memory(self) -> bool:
        return self.is_crash and self.kind == Kind.MEMORY

    @property
    def is_over_limit(self) -> bool:
        return self.is_timeout or self.is_over_memory

    @property
    def is_about_reference(self) -> bool:
        return self.check == "reference"

    @property
    def is_about_gradient(self) -> bool:
        return self.check == "gradient"

    @property
    def is_about_memory(self) -> bool:
        return self.check == "memory"

    @property
    def is_stray(self) -> bool:
        """Whether the interpreter saw a kernel reach outside a tensor."""
        return self.kind in _STRAY

    @property
    def is_about_grid(self) -> bool:
        return self.is_exception and self.subject == "GridError"

    @property
    def is_about_draws(self) -> bool:
        return self.check == "sample"

    @property
    def is_statistical(self) -> bool:
        """Whether it is about the distribution of many draws, and so shows with any seed."""
        return self.is_about_draws and self.kind in _STATISTICAL

    @property
    def is_mismatch(self) -> bool:
        """Whether it comes from comparing elements, within a tolerance for rounding."""
        return self.kind in _COMPARED

    @property
    def is_numerical(self) -> bool:
        """Whether numbers are wrong. One fault often gives several such findings."""
        return self.kind in _NUMERICAL

    @property
    def corrupts_process(self) -> bool:
        """Whether the op may have damaged the device, or memory that the next case needs."""
        return self.is_crash or self.kind in (Kind.OUT_OF_BOUNDS, Kind.CAPTURE)

    @property
    def may_need_backward(self) -> bool:
        if self.kind == Kind.UNUSED:
            return ".grad" in self.message
        if self.is_stray:
            return self.message.startswith("In the backward")
        if self.kind == Kind.OTHER_SLOTS:
            return False
        if self.check in ("memory", "determinism"):
            return self.subject.endswith(".grad") or not self.subject.startswith("out")
        return self.is_about_gradient or self.is_exception or self.subject == "backward"


def failing_and_allowed(
    findings: Iterable[Finding], allow: Collection[str], report_known: bool = False
) -> tuple[list[Finding], list[Finding]]:
    """The findings that fail, and those that --allow accepts, each with the worst first."""
    counted = sorted((f for f in findings if report_known or not f.known), key=lambda f: f.rank)
    return [f for f in counted if f.severity not in allow], [
        f for f in counted if f.severity in allow
    ]
