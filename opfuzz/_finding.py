"""What judging a case gives. Plain data without tensors, so the supervisor needs no torch."""

from dataclasses import dataclass, field

Identity = tuple[str, str, str]


@dataclass(frozen=True)
class Finding:
    check: str
    # What is wrong: an output, the gradient of an input, an invariant, a line that raised.
    subject: str
    # How it is wrong, in one word.
    kind: str
    message: str
    # The worst error as a multiple of what was allowed.
    excess: float = float("inf")
    # The reason of the known-failure entry that covers it.
    known: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def identity(self) -> Identity:
        """Equal for findings that are the same failure, however they are worded."""
        return self.check, self.subject, self.kind

    @property
    def may_need_backward(self) -> bool:
        if self.check == "memory":
            return self.subject.endswith(".grad") or not self.subject.startswith("out")
        return self.check in ("gradient", "exception") or self.subject == "backward"


@dataclass
class Coverage:
    """How much was really judged."""

    elements: int = 0
    unjudged: int = 0
    checks: set[str] = field(default_factory=set)
    # Checks that did not run, each with its reason.
    not_run: dict[str, str] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)

    def add(self, other: "Coverage") -> None:
        self.elements += other.elements
        self.unjudged += other.unjudged
        self.checks |= other.checks
        self.not_run |= other.not_run
        self.notes |= other.notes

    @property
    def mostly_unjudged(self) -> bool:
        return 2 * self.unjudged > self.elements
