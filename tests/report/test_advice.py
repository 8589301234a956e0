"""Advice that opfuzz prints works. Each test follows the printed words."""

import os
import re
import shlex

import pytest
import yaml
from helpers import KERNELS, opfuzz, rows_spec, write

from opfuzz import OpfuzzError, fuzz

SAMPLERS = KERNELS.with_name("samplers.py")
OPS = """
import torch

def needs(x, is_supported):
    return x * 2 if is_supported else x * 0 + 7

def needs_dense_upstream(x):
    out = x * 2
    if out.requires_grad:
        out.register_hook(lambda gradient: gradient * (1 + (not gradient.is_contiguous())))
    return out

def clobbers(x):
    out = x * 2
    x.data.fill_(5)
    return out

def doubles_in_place(x):
    x.mul_(2)

def doubles_and_returns(x):
    return x.mul_(2)

class Scale(torch.nn.Module):
    def __init__(self, is_detached=False, freeze=lambda weight: None):
        super().__init__()
        self.weight, self.is_detached = torch.nn.Parameter(torch.ones(1)), is_detached
        freeze(self.weight)

    def forward(self, x):
        return x * (self.weight.detach() if self.is_detached else self.weight)

def only_float32(x):
    assert x.dtype == torch.float32, "unsupported dtype"
    return x * 2
"""
TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, out, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)

def double(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    kernel[(1,)](x, out, x.numel(), 64)
    return out
"""
WEIGHTS = {"shape": ["B", "N"], "values": "weights"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "ops.py", OPS)
    return tmp_path


def spec_of(op, reference="x * 2", **keys):
    spec = {"op": op, "reference": reference, "dtypes": ["float32"]}
    spec |= {"dims": {"B": "1..4", "N": "1..6"}, "inputs": {"x": {"shape": ["B", "N"]}}}
    return {key: value for key, value in (spec | keys).items() if value is not None}


def sampler_of(op, inputs=None, **options):
    checks = {"sample": options or {"weights": "p"}}
    return spec_of(op, None, inputs=inputs or {"p": dict(WEIGHTS)}, checks=checks)


def run(spec, cases=60, **options):
    return fuzz(None, spec, cases=cases, seed=1, device="cpu", isolate=False, **options)


def said(spec, **options):
    try:
        return str(run(spec, **options))
    except OpfuzzError as error:
        return str(error)


def advised(pattern, text):
    match = re.search(pattern, text)
    assert match, text
    return match[1]


def keys(pattern, text):
    """The YAML that the advice quotes, where the pattern has `%s`."""
    return yaml.safe_load(advised(pattern % "'([^']+)'", text))


@pytest.mark.parametrize(
    ("op", "layout"),
    [
        ("ops.py:needs(x, x.is_contiguous())", "contiguous"),
        ("ops.py:needs(x, x.stride(1) == 1)", "last_contiguous"),
        ("ops.py:needs(x, x.stride(1) == 1 and x.stride(0) != 0)", "contiguous"),
        ("ops.py:needs_dense_upstream", "contiguous"),
    ],
)
def test_layout(op, layout):
    advice = keys(r"set %s in the spec\.", said(spec := spec_of(op)))
    assert advice == {"layout": layout}
    run(spec | advice, cases=150).assert_passed()


def test_a_layout_that_the_tensor_overrides():
    x = {"shape": ["B", "N"], "layout": "any"}
    spec = spec_of("ops.py:needs(x, x.is_contiguous())", layout="contiguous", inputs={"x": x})
    advice = keys(r"set %s in the spec and for x\.", said(spec))
    run(spec | advice | {"inputs": {"x": x | advice}}).assert_passed()


def test_no_layout_is_advised_where_none_helps():
    text = said(spec_of("ops.py:needs(x, x.is_contiguous() and not x.storage_offset())"))
    assert "at storage offset 0." in text and "layout" not in text


def test_a_bound_on_a_dim():
    spec = spec_of("ops.py:needs(x, B * N < 15)")
    limit, rows = re.search(r"Passes when N <= (\d+), with B = (\d+)\.", said(spec)).groups()
    run(spec, dims={"N": f"1..{limit}", "B": rows}).assert_passed()


@pytest.mark.parametrize(
    ("op", "reference"),
    [
        ("(x * 2).float()", "x * 2"),
        ("x.argmax(-1).int()", "x.argmax(-1)"),
        ("(x * 2, x.float() * 3)", "(x * 2, x * 3)"),
    ],
)
def test_an_outputs_dtype(op, reference):
    spec = spec_of(op, reference, dtypes=["bfloat16"])
    run(spec | keys("say %s in the spec", said(spec))).assert_passed()


@pytest.mark.parametrize(
    ("op", "pattern", "checks"),
    [
        ("clobbers", "give it '[^']+' or %s", {}),
        ("doubles_in_place", "give it %s or", {}),
        ("doubles_and_returns", "give it %s or", {}),
        ("doubles_in_place", "give that input %s", {"memory": False}),
    ],
)
def test_an_input_that_changes(op, pattern, checks):
    spec = spec_of(f"ops.py:{op}", checks=checks | {"gradient": False})
    spec["inputs"]["x"] |= keys(pattern, said(spec))
    run(spec).assert_passed()


def test_an_upstream_gradient_that_changes():
    spec = spec_of(f"{KERNELS}:ChangesUpstream", "-x")
    run(spec | {"checks": keys("say %s under checks", said(spec))}).assert_passed()


def test_an_input_without_a_gradient():
    spec = spec_of("x + y.detach()", "x + y", inputs={n: {"shape": ["N"]} for n in "xy"})
    text = said(spec)
    spec["inputs"][advised(r"No gradient reaches (\w+)\.", text)] |= keys("give it %s", text)
    run(spec).assert_passed()


def test_a_parameter_without_a_gradient():
    spec = spec_of("ops.py:Scale(True)", "ops.py:Scale()")
    call = advised(r"call (\S+) on it", said(spec))
    run(spec | {"op": f"ops.py:Scale(True, lambda weight: weight.{call})"}).assert_passed()


def test_a_shape_in_place_of_a_tensor():
    spec = spec_of("torch.matmul(x, w)", None, inputs={"x": {"shape": ["B", "N"]}, "w": ["N"]})
    spec["inputs"] |= yaml.safe_load(advised(r"For a tensor, write (.*)\.", said(spec)))
    run(spec).assert_passed()


def test_an_op_that_cannot_be_its_own_reference():
    spec = spec_of("ops.py:only_float32", None)
    (key,) = keys("Add %s with a plain PyTorch version", said(spec))
    run(spec | {key: "x * 2"}).assert_passed()


def test_a_reference_that_casts():
    spec = spec_of("x * 2", "x.to(torch.bfloat16) * 2", dtypes=["float64"])
    assert "Remove the cast" in said(spec)
    assert "cast" not in said(spec | {"reference": "x * 2"})


def test_a_generator_of_the_ops_own():
    spec = sampler_of(f"{SAMPLERS}:ignores_the_seed")
    # The op cannot be seeded, and in a few small cases two of its calls may agree by chance.
    spec["checks"]["sample"] |= keys("say %s under 'sample'", said(spec, cases=40, shrink_time=1))
    run(spec, cases=4).assert_passed()


def test_a_seed_among_the_inputs():
    spec = sampler_of(f"{SAMPLERS}:with_a_seed", {"p": WEIGHTS, "seed": "0..1000000"})
    text = said(spec, cases=4)
    name, key = re.search(r"If (\w+) is a seed, name it with '(\w+)' under 'sample'", text).groups()
    spec["checks"]["sample"][key] = name
    spec["inputs"][name] = advised(r"needs a wide range, such as (.*)\.", said(spec))
    report = run(spec, cases=4)
    assert report.passed and "distribution not run" not in str(report)


def test_the_draws_that_a_rate_takes():
    spec = sampler_of("p.double().multinomial(500, True)", weights="p", replacement=True, rate=1e-6)
    spec["inputs"]["p"]["range"] = "0..1"
    run(spec, cases=None, draws=int(advised(r"--draws (\d+)", said(spec, cases=1)))).assert_passed()


@pytest.mark.parametrize(
    ("law", "weights", "domain"),
    [("weights", "p", {}), ("logits", "p.double().softmax(-1)", {"also": ["-inf"]})],
)
def test_values_that_a_sampler_can_take(law, weights, domain):
    p = {"shape": ["B", "N"]} | domain
    spec = sampler_of(f"{SAMPLERS}:by_cdf({weights})", {"p": p}, **{law: "p"})
    p |= keys("Give the input %s", said(spec))
    run(spec, cases=20).assert_passed()


def searching(op, **options):
    inputs = {"s": {"shape": ["N"]}, "v": {"shape": ["B"]}}
    checks = {"searchsorted": {"sequence": "s", "values": "v"} | options}
    return spec_of(op, None, inputs=inputs, checks=checks, layout="contiguous")


def test_a_sequence_that_is_not_sorted():
    spec = searching("torch.searchsorted(s, v)")
    spec["inputs"]["s"] |= keys("Give the input %s", said(spec))
    run(spec).assert_passed()


def test_a_sorter_that_does_not_sort():
    spec = searching("torch.searchsorted(s, v, sorter=order)", sorter="order")
    order = spec["inputs"]["order"] = {"shape": ["N"], "dtype": "int64", "range": "0..N-1"}
    (key,) = keys("Give the sorter %s and the name of the sequence", said(spec))
    order[key] = "s"
    del order[keys("Drop %s", said(spec))]
    run(spec).assert_passed()


@pytest.mark.slow
def test_the_interpreter_for_a_triton_kernel(folder):
    pytest.importorskip("triton")
    write(folder / "kernel.py", TRITON)
    write(folder / "spec.yaml", yaml.dump(spec_of("kernel.py:double")))
    arguments = "run", "spec.yaml", "--cases", 5, "--seed", 1, "--workers", 1
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    environment["CUDA_VISIBLE_DEVICES"] = ""
    ran = opfuzz(folder, *arguments, env=environment)
    name, value = advised(r"set (\w+=\w+)", ran.out + ran.err).split("=")
    assert opfuzz(folder, *arguments, env=environment | {name: value}).statuses == ["passed"]


def follow(folder, command):
    return opfuzz(folder, *shlex.split(command)[1:], device=None)


@pytest.mark.slow
def test_replay_commands(folder):
    places = "specs/a.yaml", "my specs/b.yaml", "specs/.new/c.yaml", "specs/x/v1/d.yaml"
    for place in (*places, "specs/y/v1/d.yaml"):
        op = "x[:, :2].amax(-1)" if place in places else "x.amax(-1)"
        write(folder / place, rows_spec(op, more="checks: {gradient: false}"))
    flags = "--dtype", "float32", "--cases", 10, "--seed", 1, "--workers", 1
    commands = re.findall("Replay: (.*)", opfuzz(folder, "run", *places, *flags).out)
    assert [follow(folder, command).statuses for command in commands] == [["failing"]] * 4

    lost = opfuzz(folder, "replay", "corpus/b")
    path = advised(r"Use --specs to give its path, which was (.*)\.", lost.out + lost.err)
    assert opfuzz(folder, "replay", "corpus/b", "--specs", path).statuses == ["failing"]


@pytest.mark.slow
def test_replay_commands_for_an_op_that_was_named(folder):
    write(folder / "own/e.yaml", rows_spec("x.amax(-1)", more="checks: {gradient: false}"))
    flags = "--dtype", "float32", "--cases", 10, "--seed", 1, "--workers", 1
    ran = opfuzz(folder, "run", "own", "--op", "x[:, :2].amax(-1)", *flags)
    skipped = opfuzz(folder, "replay", "corpus")
    for command in advised("Replay: (.*)", ran.out), advised("trust this one: (.*)", skipped.out):
        assert follow(folder, command).statuses == ["failing"]
