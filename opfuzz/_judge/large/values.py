"""The reference check of a large case."""

import functools
from collections.abc import Sequence

from torch import Tensor

from opfuzz._checks.common.forms import check_form
from opfuzz._checks.common.trial import Trial
from opfuzz._core.case import Case, widen
from opfuzz._core.errors import SpecError
from opfuzz._core.findings import Finding
from opfuzz._judge.large import exact
from opfuzz._judge.large.axes import agree
from opfuzz._judge.large.meter import LEAN
from opfuzz._judge.large.plan import LIMITS, PLAIN_BYTES, Cut, Plan
from opfuzz._judge.large.screen import Screen
from opfuzz._judge.large.sliced import NotSeparable, Result, Sliced, traits_of
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.perturbation import noisy
from opfuzz._oracle.recorder import Observer


class _Values(Sliced):
    check = "reference"

    def judge(self, cut: Cut, results: Sequence[Result]) -> None:
        try:
            part = exact.values(self.trial, self.plan, cut)
        except SpecError:
            if not self.plan.axes:
                raise
            raise NotSeparable from None
        is_new_failure = any(f.is_mismatch for f in part.findings) and not self.has_failed
        truths = [result.screen.truth for result in self.results]
        self._verify(part, cut, truths)
        if is_new_failure and self.plan.axes and not self.plan.ran_whole:
            self._verify_on_more(part, cut)
        self.take(part, cut, self.results)

    def _verify(self, part: Trial, cut: Cut, truths: Sequence[Tensor | None]) -> None:
        for result, truth in zip(self.results, truths) if self.plan.axes else ():
            comparison, share = (
                part.compared.get(result.label),
                2.0**-10 * result.screen.traits.jumps,
            )
            if not comparison or (
                truth is not None
                and not agree(result.part(cut).take(truth), comparison.truth, share)
            ):
                raise NotSeparable

    def _verify_on_more(self, part: Trial, cut: Cut) -> None:
        """Before a slice fails, the reference must give its truth on the whole case too."""
        if self.can_run_whole:
            whole = self.plan.reference(self.plan.whole)
            self._verify(
                part,
                cut,
                self.trial.run_reference(self.expression, lambda: self.plan.truths(whole, LEAN)),
            )

    def truths(self, case: Case, observer: Observer) -> Sequence[Tensor] | None:
        return self.plan.reference_of(case).values(observer)

    def moved(self, unit: float) -> Sequence[Tensor] | None:
        return self.plan.values(LIMITS.backward, lambda: noisy(unit))


def check_values(trial: Trial, plan: Plan, earlier: Finding | None, device: str) -> None:
    before = len(trial.reported)
    try:
        _check_values(trial, plan, earlier, device)
    except NotSeparable:
        assert plan.axes
        del trial.reported[before:], trial.of_slices[:]
        trial.run_reference(trial.spec.reference or trial.spec.op, plan.join)
        _check_values(trial, plan, earlier, device)


def _check_values(trial: Trial, plan: Plan, earlier: Finding | None, device: str) -> None:
    """Raises NotSeparable."""
    sliced, truths = _Values(trial, plan, earlier, device), plan.take_prepared()
    if truths is None and plan.is_compared:
        for operand in trial.case.upstream.values():
            operand.release()
        try:
            truths = trial.run_reference(sliced.expression, lambda: plan.values(LIMITS.forward))
        except SpecError:
            if not plan.axes:
                raise
            raise NotSeparable from None
    is_whole = truths is not None and plan.ran_whole
    if plan.axes and truths and [t.shape for t in truths] != [form.shape for form in plan.forms]:
        raise NotSeparable
    if not check_form(trial, "reference", truths or plan.forms):
        if (
            plan.axes
            and not is_whole
            and plan.cost(plan.counts(plan.whole)) * PLAIN_BYTES < plan.memory / 2
        ):
            # The shapes were only foreseen.
            raise NotSeparable
        return
    traits = traits_of(plan, is_backward=False)
    for index, (label, output) in enumerate(trial.outcome.outputs.items()):
        screen = Screen(output, truths[index] if truths else None, trial.precision, traits)
        positions = [axis.outputs[index] for axis in plan.axes]
        part = functools.partial(plan.of_output, index)
        sliced.results.append(Result(label, label, screen, positions, part))
    sliced.run()
    trial.coverage.large["cases"] = 1
    if not sliced.has_failed:
        _keep_changed_slots(trial, sliced.results)


def _keep_changed_slots(trial: Trial, results: Sequence[Result]) -> None:
    """Hands the check of other slots an output in which the op changed what the reference keeps."""
    for result in results:
        name, got, truth = (
            trial.outcome.in_place.get(result.label),
            result.screen.got,
            result.screen.truth,
        )
        if name and truth is not None and trial.case.tensors[name].shape == got.shape:
            before = widen(trial.case.tensors[name].values)
            if ((widen(truth) == before) & (widen(got) != before)).any():
                trial.compared[result.label] = Comparison(got, truth, trial.precision)
