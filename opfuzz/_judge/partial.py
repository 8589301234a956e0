"""Fairness to an op, and a reference, that are defined on only a part of the spec's domain."""

import functools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._core.case import Case, computable, is_inexact
from opfuzz._core.coverage import Coverage, Fit
from opfuzz._core.errors import OpfuzzError, ReferenceRaised, describe, users_frame
from opfuzz._core.layouts import lay_out
from opfuzz._execute import device as devices
from opfuzz._execute.call import NO_OWN_BACKWARD, Runner
from opfuzz._execute.caller import is_callers_interrupt
from opfuzz._execute.modules import ModuleCall, Unbuilt
from opfuzz._execute.outcome import Outcome
from opfuzz._execute.own_kernels import launches_own_kernel
from opfuzz._generate.example import has_example_dims, is_example
from opfuzz._judge import raised
from opfuzz._judge.large.plan import LIMITS
from opfuzz._judge.verdict import Verdict
from opfuzz._oracle.reference import Reference
from opfuzz._triton.launches import GridError

# What torch, Triton and C++ extensions say of a size or a layout that they do not take.
_CLEAR = re.compile(
    r"contiguous|view size is not compatible|is invalid for input of size|must (be|have|equal)\b"
    r"|not supported|unsupported|only support|multiple of|divisible|power of (2|two)|aligned"
    r"|to be true, but got false|exceeds triton maximum|out of resource|Input shapes should",
    re.IGNORECASE,
)
_NOT_FUZZED = "parameters not fuzzed"


class Partial:
    """Without `partial` or `assume` in the spec, it drops no case and excuses no error."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._spec = runner, runner.spec

    def dropped(self, case: Case) -> Coverage | None:
        """None if the op may be given the case, and the calls that come with it."""
        if not (self._spec.partial or self._spec.assumptions):
            return None
        if all(map(self._is_valid, (case, *case.earlier, *case.between))):
            return None
        return Coverage(fit=Counter([Fit.DROPPED]))

    def dropped_late(self, case: Case, error: ReferenceRaised) -> Coverage:
        """For a case that was too large to be tried on the reference first."""
        if not self._spec.partial or case.elements < LIMITS.exact:
            raise error
        return Coverage(fit=Counter([Fit.DROPPED]))

    def run(self, case: Case) -> tuple[Outcome | None, Coverage]:
        """The outcome to judge, or None if the op refuses these sizes. Also what to say of that."""
        outcome, coverage = self._runner.run(case), Coverage()
        if not self._spec.partial:
            return outcome, coverage
        is_untried = case.elements >= LIMITS.exact and not has_example_dims(self._spec, case)
        if outcome.error and is_untried and self._as_reference().forward(case).error:
            return None, Coverage(fit=Counter([Fit.DROPPED]))
        self._note_parameters(case, coverage)
        outcome = self._without_accidental_backward(outcome)
        if (error := self._refusal(outcome)) and (plain := _contiguous(case)) is not case:
            outcome = self._without_accidental_backward(self._runner.run(plain))
            if not self._refusal(outcome):
                coverage.add(_refused(Fit.REFUSED_LAYOUTS, error))
        error = self._refusal(outcome)
        coverage.not_run |= {f"gradient of {name}": "the op gives none" for name in outcome.absent}
        if not error or is_example(self._spec, outcome.case):
            return outcome, coverage
        # An op may refuse sizes, but not values on which the reference is defined.
        if not self._refusal(self._runner.run(self._with_mild_values(outcome.case))):
            return outcome, coverage
        return None, _refused(Fit.REFUSED_SIZES, error)

    def native(self, outcome: Outcome) -> Callable[[], dict[str, Tensor]] | None:
        """Runs the reference as the op was run, once. The op is not to blame for torch's errors."""
        spec, case = self._spec, replace(outcome.case, earlier=(), between=())
        if not (spec.partial and spec.reference) or "distribution" in spec.checks:
            return None
        has_gradients = outcome.gradients is not None

        @functools.cache
        def results() -> dict[str, Tensor]:
            runner = self._as_reference()
            return (runner.run(case) if has_gradients else runner.forward(case)).tensors

        return results

    def verdict_on_unbuilt(self, case: Case, unbuilt: Unbuilt) -> Verdict:
        op, error = self._spec.op, unbuilt.__cause__
        if not (self._spec.partial and error and isinstance(op, ModuleCall)):
            raise unbuilt
        if unbuilt.made_by is not op.made_by:
            return Verdict((), Coverage(fit=Counter([Fit.DROPPED])), case)
        raised.raise_if_needs_gpu(self._spec, error, self._runner.device)
        if _is_clear(error) and not has_example_dims(self._spec, case):
            return Verdict((), _refused(Fit.REFUSED_SIZES, error), case)
        return Verdict((raised.exception(self._spec, "forward", error),), Coverage(), case)

    def _as_reference(self) -> Runner:
        """Calls the reference as the op is called: in the dtype under test, on the device."""
        reference = self._spec.reference or self._spec.op
        if isinstance(reference, ModuleCall):
            reference = replace(reference, is_native=True)
        return replace(self._runner, op=reference, launched=[], is_reference=True)

    def _is_valid(self, case: Case) -> bool:
        if self._spec.assumptions:
            values = case.sizes | {name: o.values for name, o in case.tensors.items()}
            if not all(torch.as_tensor(a.evaluate(values)).all() for a in self._spec.assumptions):
                return False
        # The reference may never get all of a large case at once.
        most = LIMITS.measured if has_example_dims(self._spec, case) else LIMITS.exact
        if not self._spec.partial or case.elements >= most:
            return True
        reference = Reference(self._spec, case)
        finite = {
            name: tensor.nan_to_num(1.0, 1.0, -1.0)
            for name, tensor in reference.inputs.items()
            if self._spec.tensors[name].also and is_inexact(tensor) and not tensor.isfinite().all()
        }
        self._runner.watch("reference", None)
        try:
            if finite:
                reference.values()
            # NaN is a fair result only where an input brought it in.
            return not any(computable(o).isnan().any() for o in reference.at(finite).values())
        except BaseException as error:
            if isinstance(error, OpfuzzError) or is_callers_interrupt(error):
                raise
            return False
        finally:
            self._runner.watch("judge", None)

    def _refusal(self, outcome: Outcome) -> BaseException | None:
        error, device = outcome.error, self._runner.device
        if not error or devices.sticky_error(device):
            return None
        raised.raise_if_needs_gpu(self._spec, error, device)
        return error if _is_clear(error) else None

    def _without_accidental_backward(self, outcome: Outcome) -> Outcome:
        """Autograd may see a part of a forward-only op, and give a gradient that nobody meant."""
        if outcome.has_own_backward:
            # It may fairly give none for a table or a target, unless the spec asks for that one.
            tensors, given = self._spec.tensors, (outcome.gradients or {}).items()
            kept = {n: g for n, g in given if g is not None or tensors[n].needs_grad}
            absent = tuple(name for name, _ in given if name not in kept)
            return replace(outcome, gradients=kept, absent=absent) if kept and absent else outcome
        if outcome.phase != "backward":
            why = outcome.no_gradient and NO_OWN_BACKWARD
            return replace(outcome, has_backward=None, no_gradient=why)
        gradients = (outcome.gradients or {}).values()
        is_whole = not (outcome.error or outcome.detached or any(g is None for g in gradients))
        if is_whole and not launches_own_kernel(self._runner, outcome.case):
            return replace(outcome, has_backward=None)
        return replace(self._runner.forward(outcome.case), no_gradient=NO_OWN_BACKWARD)

    def _with_mild_values(self, case: Case) -> Case:
        """With what `torch.rand` might give in each plain floating input."""
        for name, operand in case.tensors.items():
            tensor = self._spec.tensors[name]
            if is_inexact(operand) and not (tensor.values or tensor.custom_values or tensor.range):
                mild = torch.full(operand.shape, 0.5).to(operand.dtype)
                case = case.with_operand(name)(lay_out(mild, operand.layout))
        return case

    def _note_parameters(self, case: Case, coverage: Coverage) -> None:
        if not isinstance(op := self._spec.op, ModuleCall):
            return
        pairing = op.owner.pairing(case.sizes)
        if pairing.derived:
            coverage.caveats.add(_NOT_FUZZED)
            coverage.notes.add(
                f"The parameters keep their initial values, as the op's constructor computes "
                f"{pairing.derived} from random ones."
            )
        elif pairing.single:
            coverage.caveats.add(f"some {_NOT_FUZZED}")
            names = ", ".join(pairing.single[:6])
            coverage.notes.add(f"These have no partner, and keep their initial values: {names}.")


def _is_clear(error: BaseException) -> bool:
    """Whether the op meant to raise it, or a library did that says what it needs."""
    if isinstance(error, GridError):
        return False
    if isinstance(error, AssertionError | NotImplementedError) or _CLEAR.search(str(error)):
        return True
    if (frame := users_frame(error)) and re.search(r"(^|: )raise\b", frame.line or ""):
        return True
    return error.__cause__ is not None and _is_clear(error.__cause__)


def _refused(fit: Fit, error: BaseException) -> Coverage:
    line = frame.line or "" if (frame := users_frame(error)) else ""
    # Without the sizes that a message quotes, so that one reason gives one note.
    is_stated = re.match(r"assert\b.*[^(]$|raise\b.*\)$", line)
    why = line if is_stated else re.sub(r"\d+", "#", describe(error))
    what = "layouts" if fit == Fit.REFUSED_LAYOUTS else "sizes"
    return Coverage(notes={f"The op does not support some {what}: {why}"}, fit=Counter([fit]))


def _contiguous(case: Case) -> Case:
    """The same values in new tensors. The case itself, if it has no others."""
    plan, others = case.upstream_plan, (*case.earlier, *case.between)
    layouts = {o.layout for one in (case, *others) for o in one.operands.values()}
    if layouts | {plan.layout if plan else "contiguous"} == {"contiguous"}:
        return case
    for key, operand in case.operands.items():
        case = case.with_operand(key)(lay_out(operand.fill or operand.values, "contiguous"))
    return replace(
        case,
        upstream_plan=plan and replace(plan, layout="contiguous"),
        earlier=tuple(map(_contiguous, case.earlier)),
        between=tuple(map(_contiguous, case.between)),
    )
