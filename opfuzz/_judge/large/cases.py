"""Decides whether a case is judged in slices, before the op runs."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Mapping

import torch

from opfuzz._checks.common.trial import float8_outputs
from opfuzz._core.case import Case, Operand
from opfuzz._core.coverage import NO_MEMORY, Coverage
from opfuzz._execute.call import Watcher, wants_gradient
from opfuzz._execute.outcome import Outcome
from opfuzz._judge.large.plan import LIMITS, Plan, TooLittleMemory, plan_of
from opfuzz._oracle.reference import Reference
from opfuzz._spec import sources
from opfuzz._spec.model import Spec


class LargeCases:
    def __init__(
        self, spec: Spec, device: torch.device, memory: int, is_own: bool, watch: Watcher
    ) -> None:
        self._spec, self._device, self._memory = spec, device, memory
        self._is_own, self._watch = is_own, watch
        self._applies = "reference" in spec.checks
        # If the two share their code, a crash in it must be the op's.
        is_apart = (
            spec.reference and not is_own and not sources.is_same_call(spec.op, spec.reference)
        )
        self._may_run_first = self._applies and bool(is_apart)
        self._plan: Plan | None = None
        self._planned: object = None

    def prepare(self, case: Case) -> Callable[[], None] | None:
        """Gives the work that may be done while the device runs the op. Raises TooLittleMemory."""
        self.forget()
        if case.elements < LIMITS.measured:
            return None
        is_on_device = self._device.type != "cpu"
        is_ahead = self._may_run_first and (is_on_device or 2 * case.elements >= LIMITS.large)
        # Until the reference has run, the outputs are taken to be as large as an input.
        guess = max(operand.elements for operand in case.tensors.values())
        self._refuse_if_past(case, 0 if is_ahead else guess)
        for operand in case.tensors.values() if is_on_device else ():
            if operand.fill:
                operand.on(self._device)
        if not (is_ahead and (plan := self._made(case, (), {}, 0))):
            return None
        self._refuse_if_past(case, sum(form.numel() for form in plan.forms))
        return functools.partial(self._run_ahead, plan) if is_on_device else None

    def plan_for(self, outcome: Outcome) -> Plan | None:
        """None if the case is judged whole. Raises TooLittleMemory."""
        case = outcome.case
        outputs = sum(o.numel() for o in outcome.outputs.values() if isinstance(o, torch.Tensor))
        if case.elements + outputs < LIMITS.measured or not self._applies:
            return None
        if not all(isinstance(output, torch.Tensor) for output in outcome.outputs.values()):
            return None
        narrow = float8_outputs(self._spec, outcome)
        if self._planned is case.inputs and not (self._plan and (outcome.buffers or narrow)):
            return self._plan
        if case.elements < LIMITS.measured and 2 * (case.elements + outputs) < LIMITS.large:
            return None
        return self._made(case, outcome.buffers, narrow, outputs)

    def forget(self) -> None:
        self._plan = self._planned = None

    def _made(
        self, case: Case, buffers: Collection[str], narrow: Mapping[int, torch.dtype], outputs: int
    ) -> Plan | None:
        def reference_of(part: Case) -> Reference:
            reference = Reference(spec, part, tuple(buffers))
            reference.float8_outputs = dict(narrow)
            return reference

        spec = self._spec
        self._watch("reference", None)
        try:
            self._plan = plan_of(spec, case, reference_of, self._memory, self._is_own, outputs)
        finally:
            self._watch("judge", None)
        self._planned = case.inputs
        return self._plan

    def _run_ahead(self, plan: Plan) -> None:
        self._watch("reference", None)
        # If it raises, it will do so again when its values are needed.
        with contextlib.suppress(Exception):
            plan.prepare()

    def _refuse_if_past(self, case: Case, outputs: int) -> None:
        """Counts the copies that opfuzz is sure to make, which the op must not be blamed for."""
        wanted = wants_gradient(self._spec, case)
        copies = 2 if self._device.type == "cpu" else 1
        itemsize = min(operand.dtype.itemsize for operand in case.tensors.values())
        needed = outputs * itemsize * (2 if wanted else 1)
        needed += sum(_bytes(o) * (2 if n in wanted else 1) for n, o in case.tensors.items())
        if copies * needed > self._memory:
            raise TooLittleMemory(copies * needed)


def _bytes(operand: Operand) -> int:
    return operand.elements * operand.dtype.itemsize


def refusal(case: Case, memory: int, error: TooLittleMemory) -> Coverage:
    limit = f"--memory {memory / 2**30:.3g}"
    if error.needed is None:
        why = f"the reference needs more than {limit} for its smallest slice. Try a higher one"
    else:
        # Twice as much leaves room for the op and the reference. Similar cases share this note.
        enough = 2.0 ** math.ceil(math.log2(2 * error.needed / 2**30))
        why = f"their inputs and results do not fit in {limit}. Try --memory {enough:.3g}"
    note = f"Some cases were not run, as {why}, or smaller dims."
    return Coverage.of_unjudged_case(case.elements, note, NO_MEMORY)
