"""The `opcheck` check: an operator of `torch.library` does what it was registered to do."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from opfuzz._checks.common.base import Check, Stage
from opfuzz._core.errors import describe
from opfuzz._core.findings import Finding, Kind

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._execute.custom_ops import CustomCall
    from opfuzz._export.claim import Claim


_TESTS = ("test_schema", "test_autograd_registration", "test_faketensor")
# Tracing takes a hundred times as long, so only one case in 16 gets it.
_TRACING, _TRACED_ONE_IN = "test_aot_dispatch_dynamic", 16
# An op that calls no such operator in its first cases is not watched further.
_FIRST_CASES = 8
_NO_FAKE = re.compile(r"no fake impl|UnsupportedOperatorException|with Meta tensors")
# Values are for the rounding rule to judge.
_VALUES = re.compile(r"not close|not equal|different in eager-mode")


class OpcheckCheck(Check):
    name, stage, is_default = "opcheck", Stage.REPEATS, True
    _cases_left = float(_FIRST_CASES)

    def run(self, trial: Trial) -> None:
        if self._cases_left <= 0:
            return
        self._cases_left -= 1
        calls = self.runner.custom_calls(trial.case)
        if not calls and self.options.get("requested"):
            trial.coverage.not_run["opcheck"] = "the op calls no operator of torch.library"
        for call in calls:
            self._cases_left = float("inf")
            if trial.outcome.gradients is None:
                call = call.detached()
            trial.count("opcheck", 0)
            self._test(trial, call)

    def _test(self, trial: Trial, call: CustomCall) -> None:
        import torch

        from opfuzz._execute import device as devices

        # An op that is only run eagerly need not be traceable.
        must_trace = self.judging.compile or "requested" in self.options
        is_traced = must_trace and trial.case.seed % _TRACED_ONE_IN == 0
        for test in (*_TESTS, *[_TRACING] * is_traced):
            error: object = torch.library.opcheck(
                call.operator, call.args, call.kwargs, test_utils=test, raise_exception=False
            )[test]
            if not isinstance(error, Exception) or (
                test == _TRACING and _VALUES.search(str(error))
            ):
                continue
            if devices.is_out_of_memory(error):
                raise error
            if not must_trace and _NO_FAKE.search(f"{error!r} {error.__cause__!r}"):
                trial.coverage.not_run[f"opcheck's {test}"] = f"{call.name} has no fake kernel"
            elif not (isinstance(error, NotImplementedError) and "NYI devices" in str(error)):
                message = f"torch.library.opcheck's {test} fails for {call.name}: {describe(error)}"
                trial.report(Finding("opcheck", call.name, Kind(test), message), evidence=call)
                return

    def assertion(self, claim: Claim) -> Iterator[str]:
        from opfuzz._export import literals

        call: CustomCall = claim.evidence
        options = f"test_utils={claim.finding.kind.value!a}, raise_exception=False"
        arguments = f"{literals.nested(call.args)}, {literals.nested(call.kwargs)}"
        yield f"used = torch.ops.{call.operator}, {arguments}"
        yield f"verdict = torch.library.opcheck(*used, {options})"
        yield "assert list(verdict.values()) == ['SUCCESS'], verdict"
