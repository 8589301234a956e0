"""`opfuzz.assert_correct`"""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import hypothesis
import torch
from torch import Tensor

from opfuzz._api.infer import infer_dims
from opfuzz._api.targets import Op, SpecLike, target_of
from opfuzz._api.tensors import Inputs
from opfuzz._config.options import checked
from opfuzz._config.settings import Judging
from opfuzz._config.values import read_allowed
from opfuzz._core.case import Case, Operand, dtype_name, is_inexact
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.findings import Finding, failing_and_allowed
from opfuzz._core.preview import preview
from opfuzz._core.results import Failure
from opfuzz._execute import device as devices
from opfuzz._execute.caller import preserving_caller_state
from opfuzz._execute.patches import patched_by
from opfuzz._execute.results import to_host
from opfuzz._judge.judge import Judge
from opfuzz._judge.verdict import Verdict
from opfuzz._load.load import load_spec
from opfuzz._report.escape import visible
from opfuzz._report.text import failure_lines
from opfuzz._spec import sources
from opfuzz._spec.expression import RESERVED
from opfuzz._spec.model import Spec

# Offsets are taken modulo this, which keeps a slice's alignment without copying its whole base.
_MAX_OFFSET = 2**16


def assert_correct(
    op: Op,
    spec: SpecLike | Callable[..., Any],
    inputs: Mapping[str, Any] | Sequence[Any],
    *,
    strict: bool = False,
    tf32: bool = False,
    allow: str | Sequence[str] = (),
) -> None:
    """Judges one call of `op` with every check of the spec, and raises AssertionError if it fails.

    `spec` may also be just a reference function. `inputs` are by name or by position. The op gets
    copies of them, in this process and on their device. A call that cannot be judged raises
    OpfuzzError, or inside `@given` is rejected. A failure that `allow` names raises nothing.
    """
    __tracebackhide__ = True
    if not isinstance(inputs, Mapping | list | tuple):
        raise OpfuzzError("give the inputs as a list or a dict, even if there is only one.")
    severities = read_allowed(checked({"allow": allow}, str).get("allow"))
    target = target_of(op, _spec_for(spec, inputs) if callable(spec) else spec)
    loaded = load_spec(target.path, target.op, given=target.given)
    values = _by_name(loaded, inputs)
    gpus = [v.device for v in values.values() if isinstance(v, Tensor) and not v.is_cpu]
    device = devices.resolve(str(gpus[0]) if gpus else "cpu")
    with preserving_caller_state(device):
        case = _case(loaded, values, inputs if isinstance(inputs, Inputs) else None)
        verdict = Judge(loaded, Judging(str(device), strict, tf32=tf32))(case, every_launch=True)
        failing, allowed = failing_and_allowed(verdict.findings, severities + loaded.allow)
        if failing:
            raise AssertionError(
                _message(verdict, failing, f"{loaded.name}  {case.dtype}  {device}")
            )
    if name := next(filter(None, map(patched_by, sources.files(loaded.op))), None):
        raise OpfuzzError(
            f"the op's file has replaced {name} in this process, so the reference cannot be "
            "trusted here. Use opfuzz.fuzz(), which keeps such patches from the reference."
        )
    if allowed:
        return
    if why := _why_unjudged(verdict):
        if hypothesis.currently_in_test_context():
            hypothesis.reject()
        raise OpfuzzError(f"this call cannot be judged: {visible(why)}")
    # Warn only if nothing was compared with a reference. Empty or NaN results are no reason to,
    # because the caller chose these inputs.
    evidence = verdict.coverage.evidence
    if not evidence or (+evidence).keys() == {"own values"}:
        warnings.warn(f"opfuzz: {verdict.coverage.why_vacuous}", stacklevel=2)


def _spec_for(reference: Callable[..., Any], inputs: Any) -> dict[str, Any]:
    named = inputs if isinstance(inputs, Mapping) else dict(zip(_names(reference, inputs), inputs))
    domains = {
        name: {"shape": list(value.shape)} if isinstance(value, Tensor) else 0
        for name, value in named.items()
    }
    return {"reference": reference, "inputs": domains}


def _names(reference: Callable[..., Any], inputs: Sequence[Any]) -> list[str]:
    """The names of the reference's parameters if a spec may use them, or else x0, x1 and so on."""
    own = list(inspect.signature(reference).parameters) if inspect.isfunction(reference) else []
    is_usable = len(own) >= len(inputs) and not RESERVED & {*own}
    return own if is_usable else [f"x{index}" for index in range(len(inputs))]


def _by_name(spec: Spec, inputs: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    named = dict(inputs if isinstance(inputs, Mapping) else zip(spec.inputs, inputs))
    values = {name: None for name, tensor in spec.tensors.items() if tensor.optional} | named
    if values.keys() != spec.inputs.keys() or len(named) < len(inputs):
        got = f"({', '.join(inputs)})" if isinstance(inputs, Mapping) else len(inputs)
        raise OpfuzzError(f"the spec's inputs are ({', '.join(spec.inputs)}), but it got {got}.")
    for name, value in values.items():
        is_absent = value is None and name in spec.tensors and spec.tensors[name].optional
        if isinstance(value, Tensor) != (name in spec.tensors) and not is_absent:
            raise OpfuzzError(f"{name} must {'' if name in spec.tensors else 'not '}be a tensor.")
    return {name: values[name] for name in spec.inputs}


def _case(spec: Spec, values: Mapping[str, Any], drawn: Inputs | None) -> Case:
    inputs = {n: _operand(v) if isinstance(v, Tensor) else v for n, v in values.items()}
    tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
    # The dtype under test is that of the first input, preferably a float, that has no fixed one.
    free = [t for name, t in tensors.items() if not spec.tensors[name].dtype]
    tested = next(iter([t for t in free if is_inexact(t)] + free), None)
    dtype = dtype_name(drawn.dtype if drawn else torch.float32)
    case = Case(dtype if tested is None else dtype_name(tested.dtype), {}, inputs)
    old = drawn._case if drawn else None
    if old and (old.shapes, old.dtype) == (case.shapes, case.dtype) and {*old.dims} >= {*spec.dims}:
        # A saved case may need its upstream gradients, its RNG state or the calls before it.
        return replace(old, inputs=inputs)
    return replace(case, dims=infer_dims(spec, case.shapes, case.sizes_with(spec.sizing)))


def _operand(tensor: Tensor) -> Operand:
    if tensor.layout != torch.strided:
        raise OpfuzzError("an input must be a dense tensor.")
    offset = int(tensor.storage_offset()) % _MAX_OFFSET
    layout = "strided" if not tensor.is_contiguous() else "offset" if offset else "contiguous"
    return Operand(to_host(tensor), layout, tuple(tensor.stride()), offset)


def _message(verdict: Verdict, findings: Sequence[Finding], where: str) -> str:
    first, *others = findings
    shown = preview(verdict.case, first.may_need_backward)
    failure = Failure(first, shown, verdict.case.shapes, None, related=others)
    heading = f"FAILED {where}  {first.check}  {first.severity}"
    return "\n  ".join(map(visible, [heading, *failure_lines(failure)]))


def _why_unjudged(verdict: Verdict) -> str | None:
    coverage = verdict.coverage
    if verdict.findings:
        return f"it hits a known failure: {verdict.findings[0].known}"
    for check, (elements, unjudged) in coverage.checks.items():
        if 2 * unjudged > elements:
            names, why = coverage.excuses_text(), " ".join(sorted(coverage.notes))
            why = f"Unjudged in all checks: {coverage.unjudged}{names}. {why}" if names else why
            why = why.strip() or "Overflow or rounding may explain them."
            return f"the {check} check left {unjudged} of {elements} elements unjudged. {why}"
    return None if coverage.checks else "no check applies to it."
