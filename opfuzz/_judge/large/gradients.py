"""The gradient check of a large case."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._checks.common.trial import Reported, Trial
from opfuzz._checks.gradient import missing
from opfuzz._checks.gradient import run as gradient
from opfuzz._core.case import Case
from opfuzz._core.errors import SpecError
from opfuzz._core.findings import Finding, Identity
from opfuzz._execute.call import Runner
from opfuzz._execute.outcome import Outcome
from opfuzz._judge.large import exact
from opfuzz._judge.large.meter import LEAN
from opfuzz._judge.large.plan import LIMITS, Cut, Plan
from opfuzz._judge.large.screen import Screen
from opfuzz._judge.large.sliced import NotSeparable, Result, Sliced, traits_of
from opfuzz._oracle.comparison import distance
from opfuzz._oracle.perturbation import noisy
from opfuzz._oracle.recorder import Observer

# Finite differences take no more elements.
_FOR_DIFFERENCES = 2**11


class _Gradients(Sliced):
    check = "gradient"

    def __init__(self, trial: Trial, plan: Plan, earlier: Finding | None, runner: Runner) -> None:
        super().__init__(trial, plan, earlier, runner.device.type)
        self._runner, self._names = runner, list(trial.outcome.gradients or ())
        # A further call that was only imprecise. It is reported if nothing else is found.
        self._milder: tuple[Outcome, dict[Identity, Reported]] | None = None
        # Outside it, the upstream gradients are 0.
        self.support = exact.nonzero_cut(plan, trial.case)

    def judge(self, cut: Cut, results: Sequence[Result]) -> None:
        given = self.trial.outcome.gradients or {}
        whole = [result for result in results if cut is self.support or result.is_whole_in(cut)]
        if whole:
            own = {result.subject: given[result.subject] for result in whole}
            self.take(self._exact(self.trial.case, cut, own), cut, whole)
        shared = [result for result in results if result not in whole]
        if shared and not (self.has_failed or self.support):
            self._judge_further_call(cut, shared)

    def _exact(self, case: Case, cut: Cut, given: Mapping[str, Tensor | None]) -> Trial:
        """Before a slice fails, the reference must give its truth on the whole case too."""
        trial, plan = self.trial, self.plan
        part = exact.gradients(trial, plan, cut, self._runner, given)
        failed = {n: c for n in given if (c := part.compared.get(f"{n}.grad")) and c.is_wrong}
        if failed and plan.axes and self.can_run_whole and not trial.is_quick:
            whole, upstream = plan.reference_of(case), case.upstream.items()
            truths = trial.run_reference(
                self.expression,
                lambda: whole.gradients([*failed], {i: o.values for i, o in upstream}, LEAN),
            )
            for (name, comparison), truth in zip(failed.items(), truths or ()):
                own = plan.of_input(name, cut).take(truth)
                is_apart = distance(own, comparison.truth) > comparison.allowed
                # An infinity outside the cut, times an upstream gradient of 0, shows nothing.
                if (is_apart & comparison.wrong & own.isfinite()).any():
                    raise NotSeparable
        return part

    def _judge_further_call(self, cut: Cut, results: Sequence[Result]) -> None:
        trial = self.trial
        case = exact.with_upstream_only_in(self.plan, trial.case, cut, trial.spec.support)
        for operand in trial.case.upstream.values():
            operand.release()
        outcome = self._runner.run(case)
        given = {r.subject: (outcome.gradients or {}).get(r.subject) for r in results}
        # An infinity outside the cut, times its upstream gradient of 0, is no fault.
        given = {n: g for n, g in given.items() if g is None or g.isfinite().all()}
        if outcome.gradients is None or not given:
            return
        before = dict(self._found)
        self.take(self._exact(case, cut, given), cut, [], case)
        found = {key: entry for key, entry in self._found.items() if entry is not before.get(key)}
        if self.has_failed:
            # That is the case which fails, and it is the simpler one.
            trial.outcome, self._found = outcome, found
        elif found:
            self._milder, self._found = (outcome, found), before

    def report(self) -> None:
        is_new = self._milder and not all(e.finding.known for e in self._milder[1].values())
        if self._milder and all(is_new and e.finding.known for e in self._found.values()):
            self.trial.outcome, self._found = self._milder
        if self.plan.is_compared and self.results[0].screen.truth is None:
            # The reference has no gradient, so only what slices were compared in counts.
            self.results = [r for r in self.results if r.screen.exact + r.further]
            self.trial.coverage.not_run.setdefault("gradient", "the reference has no gradient")
        super().report()

    def truths(self, case: Case, observer: Observer) -> Sequence[Tensor] | None:
        upstream = {index: operand.values for index, operand in case.upstream.items()}
        return self.plan.reference_of(case).gradients(self._names, upstream, observer)

    def moved(self, unit: float) -> Sequence[Tensor] | None:
        upstream = self.trial.case.upstream
        return self.plan.gradients(self._names, upstream, self.plan.whole, lambda: noisy(unit))

    def narrow(self, result: Result, cut: Cut) -> None:
        """A gradient is a sum over the outputs, so this halves those while it stays suspect."""
        plan = self.plan
        spans = [range(axis.size) for axis in plan.axes]
        shared = [i for i, at in enumerate(result.positions) if at is None]

        def narrowed() -> Cut:
            return tuple(spans[i] if i in shared else own for i, own in enumerate(cut))

        while shared and result.screen.truth is not None and not self.support:
            if self._cost(narrowed()) <= LIMITS.exact:
                self._judge_further_call(narrowed(), [result])
                return
            span = spans[i := max(shared, key=lambda i: len(spans[i]))]
            for half in (span[len(span) // 2 :], span[: len(span) // 2]) if len(span) > 1 else ():
                spans[i] = half
                if self._is_suspect(result, tuple(spans)):
                    break
            else:
                return

    def _is_suspect(self, result: Result, cut: Cut) -> bool:
        trial, name = self.trial, result.subject
        case = exact.with_upstream_only_in(self.plan, trial.case, cut, trial.spec.support)
        got = (self._runner.run(case).gradients or {}).get(name)
        truths = trial.run_reference(
            self.expression, lambda: self.plan.gradients([name], trial.case.upstream, cut)
        )
        if got is None or not truths:
            return False
        return Screen(got, truths[0], trial.precision, result.screen.traits).suspects > 0


def check_gradients(trial: Trial, plan: Plan, earlier: Finding | None, runner: Runner) -> None:
    before = len(trial.of_slices)
    try:
        _check_gradients(trial, plan, earlier, runner)
    except NotSeparable:
        del trial.of_slices[before:]
        trial.run_reference(trial.spec.reference or trial.spec.op, plan.join)
        _check_gradients(trial, plan, earlier, runner)


def _check_gradients(trial: Trial, plan: Plan, earlier: Finding | None, runner: Runner) -> None:
    """Raises NotSeparable."""
    sliced, given = _Gradients(trial, plan, earlier, runner), trial.outcome.gradients or {}
    truths = None
    with contextlib.suppress(SpecError):
        # Only the reference's backward may fail. Slices are then judged by finite differences.
        if plan.is_compared:
            truths = trial.run_reference(
                sliced.expression,
                lambda: plan.gradients(list(given), trial.case.upstream, plan.whole),
            )
    traits = replace(traits_of(plan, is_backward=True), is_gradient=True)
    for index, (name, own) in enumerate(given.items()):
        got = torch.zeros_like(trial.case.tensors[name].values) if own is None else own
        positions = [axis.inputs.get(name) for axis in plan.axes]
        summed, outputs = traits, max(form.numel() for form in plan.forms)
        if got.numel() < outputs:
            terms = max(outputs // max((*got.shape, 1)), traits.terms)
            summed = replace(traits, reduces=True, terms=terms)
        screen = Screen(got, truths[index] if truths else None, trial.precision, summed)
        part = functools.partial(plan.of_input, name)
        sliced.results.append(Result(name, f"{name}.grad", screen, positions, part))
        if not earlier:
            screen.free_truth_if_clear()
    del truths
    support = sliced.support
    if gradient.wants_differences(trial):
        # Only finite differences test the backward of an op that is its own reference.
        support = support or plan.sample([[]] * len(plan.axes), _FOR_DIFFERENCES)
    sliced.run(support if support and sliced.fits(support) else None)
    if ("gradient", "out") not in trial.judged:
        # No slice was judged, which would have done this.
        missing.check_detached(trial)
