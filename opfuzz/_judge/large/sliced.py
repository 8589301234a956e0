"""What the reference and gradient checks of a large case share.

Every element is screened. The whole rule then judges a sample of slices, and the worst suspects.
Suspects that it does not get to are unjudged.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from opfuzz._checks.common.evidence import Compared
from opfuzz._checks.common.mismatch import report_comparison
from opfuzz._checks.common.trial import Reported, Trial
from opfuzz._core.case import Case
from opfuzz._core.errors import SpecError
from opfuzz._core.findings import Finding, Identity
from opfuzz._core.slices import Slice, unravelled
from opfuzz._judge.known import known_reason, may_cover
from opfuzz._judge.large import exact
from opfuzz._judge.large.axes import cut_inputs
from opfuzz._judge.large.gross import corner_of, has_ordinary_inputs, rule_fails
from opfuzz._judge.large.meter import TooLarge, measured
from opfuzz._judge.large.plan import LIMITS, PLAIN_BYTES, RULE_BYTES, Cut, Plan
from opfuzz._judge.large.screen import Screen, Traits
from opfuzz._judge.saved_message import wrong_element
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.recorder import Observer, record

_ROUNDS, _NEAR = 4, 4096
# Scores above which an error is worth a large cut, is judged first, and needs no probes.
_BARELY, _FAR_OFF, _GROSS, _GROSS_IN_HALF = 3, 16, 256, 16
_NOT_PROBED = (
    "Some errors in a large case may be more than rounding, but probing them needs more than "
    "--memory allows. They are unjudged."
)


class NotSeparable(Exception):
    """A cut of the real case has other results than the whole, though its miniature did not."""


@dataclass(eq=False)
class Result:
    subject: str
    label: str
    screen: Screen
    # Where each of the plan's axes is in it. None for an axis whose indices all share it.
    positions: Sequence[int | None]
    part: Callable[[Cut], Slice]
    # The elements that were judged exactly in a further call, and the excuses of all slices.
    further: int = 0
    excuses: Counter[str] = field(default_factory=Counter)
    # Where a known failure that was seen may recur.
    known: Tensor | None = None

    def is_whole_in(self, cut: Cut) -> bool:
        """Whether no index outside the cut adds to its part of the cut."""
        return all(own is None or at is not None for own, at in zip(cut, self.positions))


class Sliced:
    """What judging the values and judging the gradients have in common."""

    check: str

    def __init__(self, trial: Trial, plan: Plan, earlier: Finding | None, device: str) -> None:
        self.trial, self.plan, self._earlier, self._device = trial, plan, earlier, device
        self.results: list[Result] = []
        self.expression = trial.spec.numpy_reference or trial.spec.reference or trial.spec.op
        self._found: dict[Identity, Reported] = {}
        self._put_off: list[tuple[Result, tuple[int, ...], Cut]] = []
        self._is_doubtful = self._is_likely_wrong = False

    def judge(self, cut: Cut, results: Sequence[Result]) -> None:
        """Judges the cut exactly."""
        raise NotImplementedError

    def moved(self, unit: float) -> Sequence[Tensor] | None:
        """The truths, for inputs with so much relative noise."""
        raise NotImplementedError

    def truths(self, case: Case, observer: Observer) -> Sequence[Tensor] | None:
        """Those of a corner of the case, in the order of `results`."""
        raise NotImplementedError

    def narrow(self, result: Result, cut: Cut) -> None:
        """Tries cheaper ways to judge a suspect whose smallest cut is this large one."""

    @property
    def has_failed(self) -> bool:
        """A known failure does not count, as another slice may have a new one."""
        return any(e.finding.is_wrong and not e.finding.known for e in self._found.values())

    @property
    def can_run_whole(self) -> bool:
        cost = self._cost(self.plan.whole)
        return cost * PLAIN_BYTES <= self.plan.memory / 2 and self.plan.is_compared

    def run(self, first: Cut | None = None) -> None:
        if first is not None:
            self.judge(first, self.results)
        if self._earlier:
            for result in self.results:
                self._judge_saved_element(result, self._earlier.message)
        worst = max(self.results, key=lambda result: result.screen.worst()[1])
        index, score = worst.screen.worst()
        if score > _FAR_OFF and not self.has_failed:
            single = self._around(worst, index, LIMITS.sample / 8)
            if self._cost(single) <= LIMITS.exact:
                self.judge(single, [r for r in self.results if r.is_whole_in(single)])
        if not self.has_failed and (sample := self.plan.sample(self._worst_indices())) is not None:
            self.judge(sample, self.results)
        self._judge_suspects()
        self.report()

    def _judge_saved_element(self, result: Result, message: str) -> None:
        """A replay must judge the element that had failed, whatever the sample is now."""
        saved, screen = wrong_element(message, result.label), result.screen
        if (
            not saved
            or Slice(screen.got.shape, (None,) * screen.got.dim()).inner(saved.index) is None
        ):
            return
        seen = (each.part for each in self.trial.of_slices if each.label == result.label)
        if any(part and part.inner(saved.index) is not None for part in seen):
            return
        if self.fits(cut := self._around(result, saved.index, 1)):
            self.judge(cut, [result])
        elif screen.truth is not None and screen.score_at_index(saved.index) <= 1:
            part, comparison = self._compared_near(result, saved.index)
            self.trial.of_slices.append(Compared(result.label, comparison, part))
            self.trial.judged.add((self.check, result.subject))

    def _worst_indices(self) -> list[list[int]]:
        """For each axis, those of each result's worst element, even if that is no suspect."""
        scored = [(result, *result.screen.worst()) for result in self.results]
        scored = sorted((each for each in scored if each[2] > 0), key=lambda each: -each[2])
        return [
            [index[at] for result, index, _ in scored if (at := result.positions[i]) is not None]
            for i in range(len(self.plan.axes))
        ]

    def _around(self, result: Result, index: Sequence[int], most: float) -> Cut:
        """A cut in which the result is whole, with this element and then the worst others."""
        plan, positions = self.plan, result.positions
        sizes = plan.counts(plan.whole)
        least = [size if at is None else 1 for size, at in zip(sizes, positions)]
        counts = plan.fitted(most, sizes, least) if most > 1 else least
        cut = list[Sequence[int] | None]()
        for at, count in zip(positions, counts):
            others = result.screen.worst_along(at, count) if at is not None and count > 1 else []
            cut.append(
                None if at is None else sorted([*dict.fromkeys([index[at], *others])][:count])
            )
        return tuple(cut)

    def _cost(self, cut: Cut) -> int:
        return self.plan.cost(self.plan.counts(cut))

    def fits(self, cut: Cut) -> bool:
        return self._cost(cut) * RULE_BYTES <= self.plan.memory

    def _judge_suspects(self) -> None:
        """Noise of half precision clears much, so the worst suspects must pass first."""
        precision = self.trial.precision
        coarse = max(precision.half.unit / 4 if precision.half else 0, precision.operands / 2)
        self._clear_by_noise(max(precision.work.unit, 2.0**-50))
        if coarse:
            for result in self.results:
                self._judge_worst(result, is_last=False)
            self._clear_by_noise(coarse)
        for result in self.results:
            for _ in range(_ROUNDS):
                if not self._judge_worst(result, is_last=True):
                    break
        for result, index, cut in self._put_off:
            is_judged = result.screen.score_at_index(index) < 0
            if not (self.has_failed or is_judged) and self.fits(cut):
                self.judge(cut, [result])

    def _clear_by_noise(self, unit: float) -> None:
        """Where the truth moves this much with its inputs, a right result may be as far off."""
        screens = [result.screen for result in self.results]
        if self.has_failed or screens[0].truth is None or not any(s.suspects for s in screens):
            return
        # Noise may leave the reference's domain.
        with contextlib.suppress(SpecError):
            truths = self.trial.run_reference(self.expression, lambda: self.moved(unit))
            for screen, moved in zip(screens, truths or ()):
                if screen.suspects and moved.shape == screen.got.shape:
                    screen.score(self.trial.precision, moved)

    def _judge_worst(self, result: Result, is_last: bool) -> bool:
        """Whether another round may follow."""
        if result.known is not None:
            result.screen.demote(result.known)
        index, score = result.screen.worst()
        if score <= 1 or self.has_failed:
            return False
        cut = self._around(result, index, LIMITS.sample)
        if self._cost(cut) <= LIMITS.exact:
            self.judge(cut, [result])
            result.screen.demote_nonfinite()
            return True
        if score <= _BARELY and 2 * result.screen.suspects <= result.screen.got.numel():
            return False
        self.narrow(result, cut)
        gross = _GROSS_IN_HALF if result.screen.got.itemsize <= 2 else _GROSS
        if (
            is_last
            and not self.has_failed
            and gross < score < math.inf
            and self._may_skip_probes(result, gross / 2)
        ):
            self._report_gross(result, index, gross / 2)
        if not is_last and gross < score < math.inf:
            # It may still be gross after the noise, and then needs no probes.
            self._put_off.append((result, index, cut))
            return False
        if not self.has_failed and self.fits(cut):
            self.judge(cut, [result])
            return True
        self._is_doubtful |= is_last
        if is_last and score > gross and not result.screen.traits.jumps:
            self._is_likely_wrong |= has_ordinary_inputs(self.trial.case)
        return False

    def _may_skip_probes(self, result: Result, factor: float) -> bool:
        """Only a jump, a cancellation, or inputs that are not ordinary could excuse a gross error.

        But it takes the tape to tell whether the `cause` of a known failure explains it.
        """
        dtype, version = self.trial.case.dtype, torch.__version__
        known = (e for e in self.trial.spec.known if e.cause and self.check in e.checks)
        if any(entry.is_expected(dtype, self._device, version) for entry in known):
            return False
        if result.screen.traits.jumps or not has_ordinary_inputs(self.trial.case):
            return False
        small = corner_of(self.plan, self.trial.case)
        tape = small and record(lambda observer: self.truths(small, observer))
        index, precision = self.results.index(result), self.trial.precision
        return bool(tape and rule_fails(tape, index, result.screen, precision, factor))

    def _compared_near(self, result: Result, index: Sequence[int]) -> tuple[Slice, Comparison]:
        """The elements next to this one in its row, compared with no probes."""
        screen, shape = result.screen, tuple(result.screen.got.shape)
        assert screen.truth is not None
        near = [range(i - i % _NEAR, min(i - i % _NEAR + _NEAR, n)) for i, n in zip(index, shape)]
        part = Slice(shape, (*(range(i, i + 1) for i in index[:-1]), *near[-1:]))
        got, truth = part.take(screen.got), part.take(screen.truth)
        return part, Comparison(got, truth, self.trial.precision)

    def _report_gross(self, result: Result, index: Sequence[int], factor: float) -> None:
        """Allows so many times what the screen does."""
        screen, (part, comparison) = result.screen, self._compared_near(result, index)
        scores = screen.score_at(part).double()
        comparison.allow((comparison.error / scores * factor).nan_to_num(math.inf, math.inf).abs())
        comparison.accept(~scores.isfinite())
        ones = tuple(range(1) for _ in self.plan.axes)
        own = exact.trial_of(self.trial, self.plan, ones, self.trial.outcome)
        own.slices, own.explains = {result.label: part}, False
        report_comparison(own, self.check, result.subject, comparison, result.label)
        self.take(own, None, [])

    def take(
        self, part: Trial, cut: Cut | None, results: Sequence[Result], case: Case | None = None
    ) -> None:
        """Keeps what the trial of a cut found. `results` are those that it judged as they are.

        `case` is that of a further call.
        """
        trial = self.trial
        for result in self.results:
            if not (comparison := part.compared.get(result.label)):
                continue
            assert part.slices
            where = part.slices[result.label]
            trial.of_slices.append(Compared(result.label, comparison, where))
            result.excuses += comparison.excuses
            if result in results:
                result.screen.mark_exact(where)
            elif cut is not None:
                result.further += where.elements
        for entry in part.reported:
            finding = entry.finding
            if cut is not None and finding.elements:
                finding = replace(finding, slices=self._operand_slices(finding))
            if self.check == "reference" and not finding.is_mismatch:
                continue
            finding = replace(finding, known=self._known_reason(entry, case or trial.case))
            kept = self._found.get(finding.identity)
            if not kept or _order(finding) < _order(kept.finding):
                self._found[finding.identity] = replace(entry, finding=finding)
        trial.judged |= part.judged
        trial.overflowed |= part.overflowed
        trial.precision = part.precision
        trial.coverage.notes |= part.coverage.notes
        trial.coverage.not_run |= part.coverage.not_run
        for name in part.coverage.checks.keys() - {self.check}:
            trial.count(name, 0)

    def _known_reason(self, entry: Reported, case: Case) -> str | None:
        about = self.trial.spec, case, self._device, entry.finding
        reason = known_reason(*about, entry.wrong, entry.evidence)
        for result in self.results if reason else ():
            if result.subject == entry.finding.subject:
                covered = may_cover(*about, result.screen.got.shape)
                result.known = covered if result.known is None else covered | result.known
        return reason

    def _operand_slices(self, finding: Finding) -> dict[str | int, Slice]:
        """The parts of the inputs and upstream gradients that the worst element comes from."""
        result = next(result for result in self.results if result.subject == finding.subject)
        worst = wrong_element(finding.message, result.label)
        index = worst.index if worst else unravelled(finding.elements[0], result.screen.got.shape)
        cut = tuple(None if at is None else (index[at],) for at in result.positions)
        inputs = {name: self.plan.of_input(name, cut) for name in self.trial.case.tensors}
        upstream = {i: self.plan.of_output(i, cut) for i in self.trial.case.upstream}
        return dict([*inputs.items(), *upstream.items()])

    def report(self) -> None:
        trial, large = self.trial, self.trial.coverage.large
        trial.reported += self._found.values()
        for result in self.results:
            screen, elements = result.screen, result.screen.got.numel()
            excuses = result.excuses + Counter(
                {"not probed": screen.suspects * (not self.has_failed)}
            )
            if screen.truth is None and not screen.exact + result.further:
                excuses = Counter({"not probed": elements})
            trial.count(self.check, elements, min(excuses.total(), elements))
            trial.coverage.excused.update(excuses)
            exact = min(screen.exact + result.further, elements)
            large.update(elements=elements, exact=exact)
            large.update(compared=exact if screen.truth is None else elements)
            compared = exact if screen.truth is None else screen.informative
            key = "gradients" if self.check == "gradient" else trial.evidence_key
            trial.coverage.evidence[key] += max(compared - excuses.total(), 0)
        if self._is_doubtful and not self.has_failed:
            large["doubtful"] = 1
            large["gross"] |= self._is_likely_wrong
            trial.coverage.notes.add(_NOT_PROBED)


def _order(finding: Finding) -> tuple[bool, int]:
    """The one to report comes first."""
    return bool(finding.known), finding.rank


def traits_of(plan: Plan, is_backward: bool) -> Traits:
    terms = max(max(operand.shape, default=1) for operand in plan.case.tensors.values())
    least = cut_inputs(plan.miniature, plan.axes, [range(1)] * len(plan.axes))
    try:
        measured(plan.reference_of(least), 2**20)
    except (Exception, TooLarge):
        return Traits(terms=terms)
    if not (tape := plan.reference_of(least).tape):
        return Traits(terms=terms)
    jumps = tape.has_jumps or tape.has_gaps or (is_backward and tape.has_kinks)
    return Traits(tape.rounds or is_backward or tape.has_gaps, tape.reduces, jumps, terms)
