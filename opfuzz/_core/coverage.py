"""How much was judged, and what evidence a pass has."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

# By aspect (sizes, layouts, values, conditions or configs) and by dim, input, kind or kernel: how
# many judged cases had each.
Census = dict[tuple[str, str], Counter[str]]
# The second counts the cases in which a config did not compile, or did not fit the GPU.
CONFIGS, UNUSABLE = "configs", "unusable configs"
CONDITIONS = "conditions"
# The excuse of a case that does not fit in --memory.
NO_MEMORY = "too much memory"


class Fit(StrEnum):
    """What a partial spec, or one with an example, counts about a case."""

    AT_EXAMPLE = "at_example"
    # Of those, the failing ones, by their worst severity.
    WRONG_AT_EXAMPLE = "wrong_at_example"
    IMPRECISE_AT_EXAMPLE = "imprecise_at_example"
    EXTREME_AT_EXAMPLE = "extreme_at_example"
    ELSEWHERE = "elsewhere"
    # The op refused it, also with contiguous inputs.
    REFUSED_SIZES = "refused_sizes"
    # The op refused it, and it was judged with contiguous inputs.
    REFUSED_LAYOUTS = "refused_layouts"
    # The reference is not defined on it, or an assumption is false.
    DROPPED = "dropped"

    @classmethod
    def failing_at_example(cls, severity: str) -> "Fit":
        return cls(f"{severity}_at_example")


@dataclass
class DrawCounts:
    """How much a random op was drawn from."""

    calls: int = 0
    draws: int = 0
    # Entries with probability zero, which the calls had to skip.
    masked: int = 0
    # Draws whose frequencies were counted.
    tested: int = 0
    # Calls with one random number forced to an extreme, and cases where each one was, in turn.
    planted: int = 0
    fully_planted: int = 0

    def __add__(self, other: "DrawCounts") -> "DrawCounts":
        return DrawCounts(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))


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
    draw_counts: DrawCounts = field(default_factory=DrawCounts)
    census: Census = field(default_factory=dict)
    # Counts of the "values" and "gradients" that were judged, and of the "properties" that held.
    # "own values" were compared only with the same code on the same device, and prove nothing.
    evidence: Counter[str] = field(default_factory=Counter)
    # What a reader of a pass must know, each in a few words.
    caveats: set[str] = field(default_factory=set)
    # Of Triton kernels: "interpreted" and "compiled" launches, "compilations", "compile_ms", and
    # "cases_given_up" by the interpreter.
    triton: Counter[str] = field(default_factory=Counter)
    # Of the "cases" that were judged in slices: their "elements", how many of those were "compared"
    # with the reference and how many "exact", and the "doubtful" cases, too large to probe. Those
    # with a NaN or a gross error on ordinary inputs are "gross" too.
    large: Counter[str] = field(default_factory=Counter)
    # Cases, by `Fit`.
    fit: Counter[str] = field(default_factory=Counter)
    # Whether the op launched a kernel of its own. None if that was not watched.
    has_own_kernel: bool | None = None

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
        if other.triton:
            self.triton.update(other.triton)
        if other.large:
            self.large.update(other.large)
        if other.fit:
            self.fit.update(other.fit)
        if other.has_own_kernel is not None:
            self.has_own_kernel = self.has_own_kernel or other.has_own_kernel
        self.caveats |= other.caveats
        self.not_run |= other.not_run
        self.notes |= other.notes
        self.draw_counts += other.draw_counts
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
        """The commonest first. They sum to `unjudged`, with "other" for those without a name."""
        nameless = Counter(other=max(self.unjudged - self.excused.total(), 0))
        return dict(sorted((self.excused + nameless).items(), key=lambda item: (-item[1], item[0])))

    def excuses_text(self, amount: Callable[[int], str] = str) -> str:
        """Such as " (overflow 3, other 1)". Empty if all are "other"."""
        each = ", ".join(f"{name} {amount(count)}" for name, count in self.excuses.items())
        return f" ({each})" if self.excuses.keys() - {"other"} else ""

    @property
    def configs(self) -> dict[str, dict[str, int]]:
        """By kernel and by autotune config that can run, how many judged cases had it."""
        return {
            kernel: {
                config: count
                for config, count in counts.items()
                if count or config not in self.census.get((UNUSABLE, kernel), ())
            }
            for (aspect, kernel), counts in self.census.items()
            if aspect == CONFIGS
        }

    @property
    def conditions(self) -> dict[str, int]:
        """By rare condition that the search aimed at, how many judged cases met it."""
        return {
            f"{kind} ({label})": count
            for (aspect, kind), counts in self.census.items()
            if aspect == CONDITIONS
            for label, count in counts.items()
        }

    @property
    def never_run(self) -> dict[str, str]:
        return {check: why for check, why in self.not_run.items() if check not in self.checks}

    @property
    def mostly_unjudged(self) -> bool:
        return 2 * self.unjudged > self.elements

    @property
    def why_vacuous(self) -> str | None:
        """Why a pass proves nothing about the op's values. None if some were judged."""
        if any(count for kind, count in self.evidence.items() if kind != "own values"):
            return None
        if self.evidence["own values"]:
            return "no value was judged, as the op is its own reference. Give it another."
        if self.evidence:
            return "no value was judged, as all were empty, NaN, infinite or within the accuracy."
        return "no value was judged, as no check of values is on."
