"""The `opcheck` check: an operator of `torch.library` does what it was registered to do."""

import re
from dataclasses import replace

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from opfuzz._checks.trial import Trial
from opfuzz._errors import describe
from opfuzz._execute import device as devices
from opfuzz._execute.call import Runner
from opfuzz._execute.custom_ops import CustomCall
from opfuzz._finding import Finding

_TESTS = ("test_schema", "test_autograd_registration", "test_faketensor")
# It takes a hundred times as long, so it gets one case in so many.
_TRACING, _TRACED_ONE_IN = "test_aot_dispatch_dynamic", 16
# An op that calls no such operator in its first cases is not watched further.
_FIRST_CASES = 8
_NO_FAKE = re.compile(r"no fake impl|UnsupportedOperatorException|with Meta tensors")
# Values are for the rounding rule to judge.
_VALUES = re.compile(r"not close|not equal|different in eager-mode")


class Opcheck:
    def __init__(self, runner: Runner, is_compiled: bool) -> None:
        self._runner, self._looks_left = runner, float(_FIRST_CASES)
        # An op that is only run eagerly need not be traceable.
        self._must_trace = is_compiled or "requested" in runner.spec.checks.get("opcheck", {})

    def check(self, trial: Trial) -> None:
        if self._looks_left <= 0:
            return
        self._looks_left -= 1
        calls = self._runner.custom_calls(trial.case)
        if not calls and trial.spec.checks["opcheck"].get("requested"):
            trial.coverage.not_run["opcheck"] = "the op calls no operator of torch.library"
        for call in calls:
            self._looks_left = float("inf")
            if trial.outcome.gradients is None:
                args, kwargs = tree_map_only(Tensor, Tensor.detach, (call.args, call.kwargs))
                call = replace(call, args=args, kwargs=kwargs)
            trial.count("opcheck", 0)
            self._test(trial, call)

    def _test(self, trial: Trial, call: CustomCall) -> None:
        is_traced = self._must_trace and trial.case.seed % _TRACED_ONE_IN == 0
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
            if not self._must_trace and _NO_FAKE.search(f"{error!r} {error.__cause__!r}"):
                trial.coverage.not_run[f"opcheck's {test}"] = f"{call.name} has no fake kernel"
            elif not (isinstance(error, NotImplementedError) and "NYI devices" in str(error)):
                message = f"torch.library.opcheck's {test} fails for {call.name}: {describe(error)}"
                trial.report(Finding("opcheck", call.name, test, message), evidence=call)
                return
