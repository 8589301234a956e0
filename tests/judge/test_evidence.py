"""`passed` needs evidence."""

import itertools
import subprocess

import pytest
import torch
from helpers import COMMAND, case_of, identities, judge_of, opfuzz, write

from opfuzz._execute.device import is_out_of_memory

CODE = """
import torch


def wrong(x):
    return torch.tanh(x) * 1.1


def all_nan(x):
    return x * float("nan")


def fast_path(x):
    return torch.tanh(x.detach() if x.shape[-1] > 40 else x)


def for_inference(x):
    return torch.tanh(x.detach())


def copies(x):
    return x if x.is_contiguous() else x.detach().contiguous()


def skips_a_step(x):
    return torch.tanh(x) if x.requires_grad else x.clone()


def through_the_op(x):
    return wrong(x)


def interrupts(x):
    raise KeyboardInterrupt


def bad_reference(x):
    return x.missing
"""
TANH = "reference: torch.tanh(x)\n"
SPECS = {
    "right": f"op: x.tanh()\n{TANH}",
    "empty": f"op: k.py:wrong\n{TANH}dims: {{B: 0, N: 1..64}}\n",
    "all_nan": "op: k.py:all_nan\n",
    "nan_truth": "op: x * nan\nreference: (x.abs() + 1).neg().sqrt()\n",
    "only_memory": f"op: k.py:wrong\n{TANH}checks: {{reference: false, gradient: false}}\n",
    "only_gradient": f"op: x.tanh() + 1\n{TANH}checks: {{reference: false}}\n",
    "itself": "op: k.py:wrong\nreference: k.py:wrong(x)\n",
    "itself_alone": "op: k.py:wrong\nreference: k.py:wrong\nchecks: {gradient: false}\n",
    "torch_alone": "op: x.argmax(-1)\n",
    "empty_invariant": "op: x[:0]\ninvariants: (out > 1).all()\n",
    "any_error": f"op: x * 0\n{TANH}accuracy: {{relative: 2}}\n",
    "fast_path": f"op: k.py:fast_path\n{TANH}",
    "fast_path_alone": "op: k.py:fast_path\n",
    "for_inference": f"op: k.py:for_inference\n{TANH}",
    "copies": "op: k.py:copies\nreference: x\n",
    "skips_a_step": f"op: k.py:skips_a_step\n{TANH}",
    "wrapped": "op: k.py:wrong\nreference: k.py:through_the_op\n",
    "idle_invariant": "op: k.py:wrong\nchecks: {gradient: false}\ninvariants: x.dim() == 2\n",
    "interrupts": f"op: k.py:interrupts\n{TANH}",
    "bad_reference": "op: x.tanh()\nreference: k.py:bad_reference\n",
    "uncalled": f"op: k.py:wrong\n{TANH}known: {{reason: r, check: reference, when: x.any}}\n",
}
ONE = "inputs: {x: {shape: [2]}}\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    write(folder / "specs/k.py", CODE)
    for name, text in SPECS.items():
        dims = "" if "dims" in text else "dims: {B: 1..4, N: 1..64}\n"
        write(folder / f"specs/{name}.yaml", text + dims + "inputs: {x: {shape: [B, N]}}")
    return folder


@pytest.fixture(scope="module")
def ran(folder):
    flags = "--dtype", "float32", "--cases", 40, "--seed", 1, "--workers", 1
    return opfuzz(folder, "run", "specs", *flags)


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("right", "passed", "gradients judged"),
        ("empty", "inconclusive", "no value was judged, as all were empty"),
        ("all_nan", "inconclusive", "no value was judged"),
        ("nan_truth", "inconclusive", "no value was judged"),
        ("only_memory", "inconclusive", "no check of values is on"),
        ("only_gradient", "passed", "values not checked"),
        ("itself", "passed", "values compared only with the op's own"),
        ("itself_alone", "inconclusive", "the op is its own reference"),
        ("torch_alone", "passed", "values compared only with the op's own"),
        ("empty_invariant", "inconclusive", "no value was judged"),
        ("any_error", "inconclusive", "within the accuracy"),
        ("fast_path", "failed", "gradient"),
        ("fast_path_alone", "failed", "gradient"),
        ("for_inference", "passed", "gradient not run"),
        ("copies", "passed", "values"),
        ("skips_a_step", "failed", "reference"),
        ("wrapped", "passed", "the reference calls the op's code"),
        ("idle_invariant", "inconclusive", "the op is its own reference"),
    ],
)
def test_a_line_says_what_it_rests_on(ran, name, status, words):
    assert ran.result(name)["status"] == status
    (line,) = (line for line in ran.out.splitlines() if line.split()[:2] == [status, name])
    assert words in line


def test_the_report_counts_the_evidence(ran):
    right = ran.result("right")
    assert right["evidence"] == dict.fromkeys(("values", "gradients"), right["elements"] // 2)
    assert right["caveats"] == [] and ran.result("empty")["evidence"] == {}


def test_a_lost_gradient_is_shrunk_and_replayed(ran, folder):
    failure = ran.failure("fast_path")
    assert (failure["kind"], failure["shapes"]) == ("lost", {"x": [1, 41]})
    assert opfuzz(folder, "replay", failure["case"]).statuses == ["failing"]
    assert opfuzz(folder, "replay", failure["case"], "--op", "x.tanh()").statuses == ["fixed"]


def test_a_fault_of_the_inference_path_is_named_and_replayed(ran, folder):
    failure = ran.failure("skips_a_step")
    assert "fails where they do not." in " ".join(failure["notes"])
    assert opfuzz(folder, "replay", failure["case"], "--op", "x.tanh()").statuses == ["fixed"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fast_path", "skips_a_step"])
def test_the_script_fails_as_the_case_does(ran, folder, name):
    command = [*COMMAND, "show", ran.failure(name)["case"], "--export", "-", "--device", "cpu"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0 and name in done.stdout, done.stderr


def test_an_exception_has_its_type_and_a_mistake_its_line(ran):
    assert ran.failure("interrupts")["message"] == "The op raised KeyboardInterrupt"
    assert "bad_reference.yaml:2" in ran.err and "(at k.py:38)" in ran.err
    assert "uncalled.yaml:3: known.when: `x.any` gives a function" in ran.err


class Marks(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        total = x.sum()
        ctx.mark_non_differentiable(total)
        return x * 2, total

    @staticmethod
    def backward(ctx, gradient, _):
        return gradient * 2


@pytest.mark.parametrize(
    ("op", "reference", "more", "fails"),
    [
        ("(x * 2, x.sum().detach())", "(x * 2, x.sum())", "", True),
        ("(x * 2, x.sum().detach())", "(x * 2, x.detach().sum())", "", False),
        ("(x * 2, x.detach().round())", "(x * 2, x.round())", "", False),
        ("test_evidence:Marks", "(x * 2, x.sum())", "", False),
        ("test_evidence:Marks", "(x * 2, x.sum())", "checks: {gradient: true}", True),
    ],
)
def test_an_output_without_the_gradient_that_the_reference_has(op, reference, more, fails):
    verdict = judge_of(f"op: {op}\nreference: {reference}\n{ONE}{more}")(case_of(x=[1.25, 2.25]))
    assert identities(verdict) == [("gradient", "out[1]", "missing")] * fails
    assert ("gradient of out[1]" in verdict.coverage.never_run) == ("Marks" in op and not fails)


@pytest.mark.parametrize(
    ("op", "kind"),
    [
        ("x.to('meta')", "device"),
        ("x[:1].expand(2**31)", "shape"),
        ("torch.nested.as_nested_tensor([x, x[:1]], layout=torch.jagged)", "structure"),
    ],
)
def test_a_result_without_values_is_the_ops_failure(op, kind):
    verdict = judge_of(f"op: {op}\nreference: x\n{ONE}")(case_of(x=[1.0, 2.0]))
    assert identities(verdict) == [("reference", "out", kind)]


def test_a_result_in_float8_has_the_wrong_dtype():
    judge = judge_of(f"op: (x * 3).to(torch.float8_e4m3fn)\nreference: x\n{ONE}")
    assert ("reference", "out", "dtype") in identities(judge(case_of(x=[1.0, 2.0])))


@pytest.mark.parametrize(
    ("words", "is_lack_of_room"),
    [
        ("", True),
        ("Tried to allocate 20.00 MiB.", True),
        ("Tried to allocate 12.00 GiB. GPU 0 has a total capacity of 79.11 GiB of which", True),
        ("Tried to allocate 96.00 GiB. GPU 0 has a total capacity of 79.11 GiB of which", False),
        ("Tried to allocate 17179869184 GiB", False),
        ("Tried to allocate more than 1EB memory.", False),
        ("Out of memory allocating 549,755,813,888 bytes", False),
    ],
)
def test_an_absurd_allocation_is_no_lack_of_room(words, is_lack_of_room):
    error = torch.OutOfMemoryError(f"CUDA out of memory. {words}")
    assert is_out_of_memory(error) == is_lack_of_room


@pytest.mark.parametrize("varies", [False, True])
def test_a_further_call_is_not_blamed_for_what_may_be_chance(varies):
    judge = judge_of("op: 2 * x\ninputs: {x: {shape: [1]}}")
    calls = itertools.count()

    def wrapped(op):
        def wrong_in_inference(values):
            jitter = 2.0**-23 * (next(calls) % 2) * varies
            return op(values) * (1 + jitter if values["x"].requires_grad else 2)

        return wrong_in_inference

    with judge.wrapping(wrapped):
        (finding,) = judge(case_of(x=[1.0])).findings
    assert ("may be chance" in " ".join(finding.notes)) == varies
