"""What judging a case gives. Plain data without tensors, so the supervisor needs no torch."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from opfuzz._pictures import Heat

# The worst first.
SEVERITIES = ("wrong", "imprecise", "extreme")
ALLOWABLE = SEVERITIES[1:]

Identity = tuple[str, str, str]
# An identity with a severity.
Sighting = tuple[Identity, str]
# Of a case without gradients, from an op that has them on others.
LOST = "gradient", "out", "lost"
IN_INFERENCE = "It passes where the inputs require grad, and fails where they do not."
# By aspect (sizes, layouts or values) and by dim or input: how many judged cases had each.
Census = dict[tuple[str, str], Counter[str]]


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
    # Shapes in how it is wrong. They are shown only if other failing cases have them too.
    patterns: tuple[str, ...] = field(default=(), compare=False)
    # For a random op, at least this share of the calls on its case fail. None if unknown.
    rate: float | None = None
    heat: Heat | None = field(default=None, compare=False, repr=False)
    severity: str = "wrong"
    # For a replay: the flat positions of the first wrong elements, and the spec's terms then.
    elements: tuple[int, ...] = field(default=(), compare=False, repr=False)
    terms: Mapping[str, str] | None = field(default=None, compare=False, repr=False)

    @property
    def is_statistical(self) -> bool:
        """Whether it lies in many draws together, and so shows with any seed."""
        return self.check == "sample" and self.kind in ("frequency", "independence", "seed")

    @property
    def identity(self) -> Identity:
        """Equal for findings that are the same failure, however they are worded."""
        return self.check, self.subject, self.kind

    @property
    def place(self) -> tuple[str, str]:
        return self.check, self.subject

    @property
    def rank(self) -> int:
        """0 for the worst."""
        return SEVERITIES.index(self.severity)

    @property
    def sighting(self) -> Sighting:
        return self.identity, self.severity

    @property
    def covers(self) -> set[Sighting]:
        """What needs no example of its own, once this is reported."""
        return {(self.identity, severity) for severity in SEVERITIES[self.rank :]}

    def outranks(self, other: "Finding") -> bool:
        return self.place == other.place and self.rank < other.rank

    @property
    def is_numerical(self) -> bool:
        """One fault often shows in several such ways: in values, in gradients, and as a NaN."""
        return self.kind in ("values", "slope", "nonfinite", "poison", "false", "selection", "ties")

    @property
    def spoils_process(self) -> bool:
        """Whether the op may have damaged the device, or memory that the next case needs."""
        return self.check == "crash" or self.kind == "out of bounds"

    @property
    def may_need_backward(self) -> bool:
        if self.check in ("memory", "determinism"):
            return self.subject.endswith(".grad") or not self.subject.startswith("out")
        return self.check in ("gradient", "exception") or self.subject == "backward"


def sifted(
    findings: Iterable[Finding], allow: Collection[str], report_known: bool = False
) -> tuple[list[Finding], list[Finding]]:
    """Those that fail, and those that are allowed. The worst come first."""
    news = sorted((f for f in findings if report_known or not f.known), key=lambda f: f.rank)
    return [f for f in news if f.severity not in allow], [f for f in news if f.severity in allow]


@dataclass
class Volume:
    """How much a random op was drawn from."""

    calls: int = 0
    draws: int = 0
    # Impossible entries that the calls had to pass over.
    masked: int = 0
    # Draws whose frequencies were counted.
    tested: int = 0
    # Calls with a planted value, and cases in which that reached every random number.
    planted: int = 0
    fully_planted: int = 0

    def __add__(self, other: "Volume") -> "Volume":
        return Volume(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))


def rate_ruled_out(trials: int) -> float:
    """The rate above which so many trials show at least one failure, 99 times in 100."""
    return -math.expm1(math.log(0.01) / trials) if trials else 1.0


def trials_to_rule_out(rate: float) -> int:
    return math.ceil(math.log(0.01) / math.log1p(-rate)) if rate < 1 else 1


@dataclass
class Coverage:
    """How much was really judged."""

    # For each check that ran, how many elements it was given, and how many it left unjudged.
    checks: dict[str, tuple[int, int]] = field(default_factory=dict)
    # The unjudged elements, by the name of their excuse.
    excused: Counter[str] = field(default_factory=Counter)
    # Checks that did not run on some case, each with its reason.
    not_run: dict[str, str] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)
    volume: Volume = field(default_factory=Volume)
    census: Census = field(default_factory=dict)
    # What a pass rests on: "values" and "gradients" that were judged, and "properties" that held.
    # "own values" were compared only with the same code on the same device, and show nothing.
    evidence: Counter[str] = field(default_factory=Counter)
    # What a reader of a pass must know, each in a few words.
    caveats: set[str] = field(default_factory=set)

    @classmethod
    def of_unjudged_case(cls, elements: int, why: str, excuse: str = "not run") -> "Coverage":
        size = max(elements, 1)
        return cls({"reference": (size, size)}, Counter({excuse: size}), notes={why})

    def count(self, check: str, elements: int, unjudged: int = 0) -> None:
        before = self.checks.get(check, (0, 0))
        self.checks[check] = before[0] + elements, before[1] + unjudged

    def add(self, other: "Coverage") -> None:
        for check, counts in other.checks.items():
            self.count(check, *counts)
        if other.excused:
            self.excused.update(other.excused)
        for kind, count in other.evidence.items():
            self.evidence[kind] += count
        self.caveats |= other.caveats
        self.not_run |= other.not_run
        self.notes |= other.notes
        self.volume += other.volume
        for key, labels in other.census.items():
            self.census.setdefault(key, Counter()).update(labels)

    @property
    def elements(self) -> int:
        return sum(elements for elements, _ in self.checks.values())

    @property
    def unjudged(self) -> int:
        return sum(unjudged for _, unjudged in self.checks.values())

    @property
    def excuses(self) -> dict[str, int]:
        """The commonest first. They add up to `unjudged`, even for a report that names none."""
        nameless = Counter(other=max(self.unjudged - self.excused.total(), 0))
        return dict(sorted((self.excused + nameless).items(), key=lambda item: (-item[1], item[0])))

    @property
    def never_run(self) -> dict[str, str]:
        return {check: why for check, why in self.not_run.items() if check not in self.checks}

    @property
    def mostly_unjudged(self) -> bool:
        return 2 * self.unjudged > self.elements

    @property
    def why_vacuous(self) -> str | None:
        """Why passing shows nothing about the op's values, if it does not."""
        if any(count for kind, count in self.evidence.items() if kind != "own values"):
            return None
        if self.evidence["own values"]:
            return "no value was judged, as the op is its own reference. Give it another."
        if self.evidence:
            return "no value was judged, as all were empty, NaN, infinite or within the accuracy."
        return "no value was judged, as no check of values is on."
