"""Calls a check of the spec's own, and gives it the op to call."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from opfuzz._checks.common.trial import Trial
from opfuzz._checks.invariant import run as invariants
from opfuzz._core.case import is_inexact, widen
from opfuzz._core.errors import describe, describe_with_line
from opfuzz._core.findings import Finding, Kind
from opfuzz._execute.call import OpRaised, Runner, reraise_unless_op_error
from opfuzz._execute.results import rebuild
from opfuzz._spec.expression import Expression


def check(trial: Trial, runner: Runner) -> None:
    for name, expression in trial.spec.own_checks.items():
        trial.count(name, 0)
        predicate = _Predicate(trial, runner, expression)
        if found := invariants.violation(trial, predicate, (name, "out")):
            message = f"The check {name} fails: {next(iter(predicate.messages), '') or found[0]}"
            trial.report(Finding(name, "out", Kind.FALSE, message), None, found[1])
        elif (name, "out") in trial.judged:
            trial.count_property()


@dataclass
class _Predicate:
    trial: Trial
    runner: Runner
    expression: Expression
    # The check's own message from each time that it failed.
    messages: list[str] = field(default_factory=list)

    def __call__(self, values: dict[str, Any], mode: invariants.Mode) -> bool:
        def op(*args: Any, **changes: Any) -> Any:
            changes |= dict(zip(self.trial.spec.inputs, args))
            for name in (name for name in changes if name not in values):
                raise TypeError(f"op() got '{name}', which is no input or dim")
            names = *self.trial.case.dims, *self.trial.case.inputs
            return self._call({name: changes.get(name, values[name]) for name in names}, mode)

        try:
            result = self.expression({"op": op} | values)
        except AssertionError as error:
            result = " ".join(str(error).split())[:300]
        except OpRaised as raised:
            result = f"the op raised {describe(raised.__cause__ or raised)}"
        except Exception as error:
            reraise_unless_op_error(error)
            problem = f"`{self.expression.text}` raised {describe_with_line(error)}"
            raise self.expression.place.error(problem) from None
        if isinstance(result, str):
            self.messages.append(result)
            return False
        return result is None or invariants.as_truth(self.expression, result)

    def _call(self, values: dict[str, Any], mode: invariants.Mode) -> Any:
        values = {n: v.clone() if isinstance(v, Tensor) else v for n, v in values.items()}
        if mode == "probe":
            # Only the reference's steps show how far rounding can move this call.
            return self.trial.reference.function(values)
        for name, operand in self.trial.case.tensors.items() if mode == "float64" else ():
            if isinstance(values[name], Tensor) and is_inexact(values[name]):
                values[name] = values[name].to(operand.values.dtype)
        result = self.runner.again(self.trial.case, values)
        in_float64 = mode == "float64"
        return rebuild(result, lambda t: widen(t) if in_float64 and torch.is_tensor(t) else t)
