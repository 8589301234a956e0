"""Assembles an exported script. It runs in a sandbox, as it imports the op and judges the case."""

import ast
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import torch

from opfuzz._checks.common.evidence import Form
from opfuzz._checks.common.trial import Reported, Trial
from opfuzz._checks.gradient import Total
from opfuzz._checks.own import OwnCheck
from opfuzz._checks.streams.run import check_behind
from opfuzz._checks.streams.script import calls_for
from opfuzz._checks.unused import UnusedCheck
from opfuzz._checks.unused.garbage import unused_masks, with_garbage
from opfuzz._core.case import Case, Launch, is_differentiable, same_bits, widen
from opfuzz._core.environment import is_interpreting
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.findings import CALL_FAILURES, Finding, Kind
from opfuzz._core.formats import format_of
from opfuzz._core.layouts import lay_out
from opfuzz._execute import rng
from opfuzz._export.calls import Calls
from opfuzz._export.claim import Claim
from opfuzz._export.helpers import FUNCTIONS, IMPORTS
from opfuzz._export.source import Source
from opfuzz._export.triton import launching
from opfuzz._judge.judge import Judge
from opfuzz._oracle.reference import Reference
from opfuzz._triton import hooks

_ATTEMPTS, _DRAWING_SECONDS = 10, 10.0
_SHOW_WITHOUT_GUARDS = Kind.OVERWRITTEN, Kind.UNUSED, Kind.OTHER_SLOTS
_PRECISION = """torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = {tf32}
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = {reduced}
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = {reduced}"""
_MEMORY = """used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + {limit}, -1))"""


def scripts(judge: Judge, saved: Case, finding: Finding, home: Path) -> tuple[str, ...]:
    """The plainest first. Later ones keep more of the conditions under which the op failed.

    `home` is the folder that the script will be in.
    """
    case, trial, entry = judge.expanded(saved), None, None
    if not (finding.is_crash or finding.is_timeout or finding.is_about_grid):
        trial, entry = _judged(judge, saved, finding)
        case = trial.case
    labels, evidence = tuple(trial.outcome.outputs) if trial else (), entry and entry.evidence
    if trial and finding.is_about_draws:
        seconds = _DRAWING_SECONDS if finding.kind in (Kind.FREQUENCY, Kind.INDEPENDENCE) else 0.1
        drawn = judge.further_draws(saved, seconds, effort=4)
        if check_behind(finding):
            draws = drawn[0].draws_in(trial.outcome.result, trial.outcome.outputs)
            drawn = drawn[0], None if draws is None else draws[None]
        evidence = *drawn, list(trial.outcome.outputs.values())
    is_random, device = judge.spec.is_random or _uses_rng(trial), judge.device
    judged = case
    if isinstance(evidence, Total) and evidence.point:
        case, device = _at_point(case, evidence), torch.device("cpu")
    needs_grad = finding.is_about_gradient or ".grad" in finding.subject
    needs_grad |= (finding.kind == Kind.UNUSED or finding.is_stray) and finding.may_need_backward
    needs_grad |= finding.is_about_grid and bool(case.upstream)
    needs_grad |= finding.subject.startswith(("backward", "upstream"))
    needs_grad |= bool(trial and trial.outcome.error and trial.outcome.phase == "backward")
    made, cases = [], [case]
    if not (trial or finding.is_about_grid) and UnusedCheck.is_on(judge.run_as):
        # The call that crashed may have been the one with garbage.
        masks = unused_masks(judge.run_as, case, Reference(judge.run_as, case))
        cases.append(with_garbage(judge.run_as, case, masks))
    conditions = (False, False), (True, False), (True, True)
    hooking = _hooking(judge, case, trial)
    for is_hooked, case, (has_grad, is_guarded) in itertools.product(hooking, cases, conditions):
        has_grad = needs_grad or (has_grad and not (trial and trial.outcome.no_gradient))
        source = Source([*judge.spec.inputs, *judge.spec.dims], home)
        outputs = tuple(source.names.get(label, label) for label in labels)
        shows_plainly = finding.is_stray or finding.kind in _SHOW_WITHOUT_GUARDS
        is_guarded |= finding.is_about_memory and not shows_plainly
        calls = Calls(
            judge.run_as, judge.judging, source, device, has_grad, is_guarded, is_random, outputs
        )
        calls = calls_for(finding, calls, case)
        claim = Claim(calls, case, finding, evidence, labels, judged)
        lines = _assertion(judge, claim, entry.origin if entry else finding.check)
        made.append(_with_imports(calls, list(_body(calls, case, finding, lines, is_hooked))))
    return tuple(dict.fromkeys(made))


def _hooking(judge: Judge, case: Case, trial: Trial | None) -> tuple[bool, ...]:
    """Whether the script launches Triton kernels through opfuzz. Each answer is tried in turn."""
    if not trial:
        return (
            (True,) if case.launch != Launch() else (False, True) if is_interpreting() else (False,)
        )
    first = trial.outcome
    if first.launches.strays or first.case.launch != Launch():
        return (True,)
    if not first.launches.interpreted:
        return (False,)
    # Triton's own interpreter must agree, or the script would go on failing after a fix.
    with hooks.suspended():
        plain = judge.call(case)
    is_alike = (
        type(plain.error) is type(first.error) and plain.tensors.keys() == first.tensors.keys()
    )
    pairs = zip(plain.tensors.values(), first.tensors.values())
    return (False, True) if is_alike and all(_is_close(*pair) for pair in pairs) else (True,)


def _is_close(one: torch.Tensor, other: torch.Tensor) -> bool:
    if not is_differentiable(one) or one.shape != other.shape or one.dtype == torch.bfloat16:
        return same_bits(one, other)
    return torch.allclose(one, other, 4 * format_of(one.dtype).eps, 0, equal_nan=True)


def _assertion(judge: Judge, claim: Claim, origin: str) -> Iterator[str]:
    if origin in CALL_FAILURES:
        return claim.call()
    if isinstance(claim.evidence, Form):
        return claim.form(claim.evidence.right)
    if claim.finding.kind in (Kind.DEVICE, Kind.STRUCTURE):
        return claim.form(None)
    return judge.checks[OwnCheck.name if origin in judge.spec.own_checks else origin].assertion(
        claim
    )


def _judged(judge: Judge, saved: Case, finding: Finding) -> tuple[Trial, Reported]:
    for _ in range(_ATTEMPTS):
        trial = judge(saved).trial
        for entry in trial.reported if trial else ():
            if trial and entry.finding.identity == finding.identity:
                return trial, entry
    raise OpfuzzError("it did not fail again.")


def _uses_rng(trial: Trial | None) -> bool:
    if not trial or trial.outcome.error:
        return False
    cpu = torch.device("cpu")
    rng.seed_all(cpu, trial.case.seed)
    before = rng.state(cpu)["cpu"]
    try:
        trial.reference.values()
    except Exception:
        return False
    return not torch.equal(before, rng.state(cpu)["cpu"])


def _at_point(case: Case, total: Total) -> Case:
    """In float64, at the point where finite differences found the gradient wrong."""
    for key, operand in case.operands.items():
        values = (total.point or {}).get(str(key), widen(operand.values))
        case = case.with_operand(key)(lay_out(values, "contiguous"))
    return replace(case, dtype="float64", earlier=(), between=())


def _body(
    calls: Calls, case: Case, finding: Finding, claims: Iterable[str], is_hooked: bool
) -> Iterator[str]:
    def launched(lines: Iterable[str], *inputs: str) -> Iterable[str]:
        return launching(calls, case, finding, inputs, lines) if is_hooked else lines

    accuracy = calls.spec.accuracy
    yield f"device = {calls.device.type!r}"
    if calls.device.type == "cuda":
        yield _PRECISION.format(tf32=accuracy.tf32, reduced=accuracy.reduced_precision)
    if (calls.device.type == "cuda" or is_hooked) and not accuracy.tf32:
        yield 'os.environ["TRITON_F32_DEFAULT"] = "ieee"'
    if calls.is_guarded:
        yield f"POISON = {case.poison:#x}"
        yield "torch.set_num_threads(1)"
        if case.deterministic:
            yield "torch.use_deterministic_algorithms(True, warn_only=True)"
    yield from calls.definition(case)
    for earlier in case.earlier:
        yield from launched(calls.other(earlier, has_backward=True))
    lines = list(calls.inputs(case))
    yield from ["leaves = {}"] * any("leaves[" in line for line in lines) + lines
    if calls.is_guarded and not calls.judging.compile:
        yield "tails = poison_allocations()"
    if finding.is_timeout:
        yield f"faulthandler.dump_traceback_later({calls.judging.timeout:g}, exit=True)"
    elif finding.is_over_limit:
        yield _MEMORY.format(limit=calls.judging.memory)
    yield from launched(claims, *case.tensors)
    if calls.device.type == "cuda":
        yield "torch.cuda.synchronize()"


def _with_imports(calls: Calls, body: list[str]) -> str:
    source = calls.source
    used = _names("\n".join(body))
    # A dim is only written where something reads it.
    unread = {f"{calls.name(dim)} = " for dim in calls.spec.dims if calls.name(dim) not in used}
    code = "\n".join(line for line in body if not line.startswith(tuple(unread)))
    helpers = ""
    for name, function in reversed(FUNCTIONS.items()):
        helpers = f"\n{function}" + helpers if name in _names(helpers + code) else helpers
    used = _names("\n".join([*source.paths, *source.imports, helpers, code]))
    interpreter = []
    if (value := os.environ.get("TRITON_INTERPRET")) and calls.device.type == "cpu":
        interpreter = ["import os", f"os.environ['TRITON_INTERPRET'] = {value!a}"]
    head = [*interpreter, *(line for name, line in IMPORTS.items() if name in used)]
    head = list(dict.fromkeys([*head, *source.paths, *source.imports]))
    text = "\n".join(head) + f"\n{helpers}{chr(10) * bool(helpers)}\n{code}\n"
    return text.replace("\n\ndef ", "\n\n\ndef ").replace("\n\n\n\ndef ", "\n\n\ndef ")


def _names(code: str) -> set[str]:
    """The names that the code reads."""
    nodes = ast.walk(ast.parse(code))
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
