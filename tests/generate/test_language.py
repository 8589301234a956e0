"""Optional and broadcast tensors, axes, matrix and custom kinds, and --dim."""

import json

import pytest
import torch
from helpers import assert_passes, case_of, cases_of, shrunk_failure, spec_of, write
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._core.errors import OpfuzzError, SpecError
from opfuzz._corpus import codec
from opfuzz._corpus.fields import Fields
from opfuzz._corpus.fitting import fitted
from opfuzz._generate.build import build_case, in_domain
from opfuzz._generate.recipe import make_recipe
from opfuzz._load.load import load_spec
from opfuzz._spec.limits import read_limits

AFFINE = """
reference: x + (0 if bias is None else bias)
dims: {B: 1..8, N: 1..40}
inputs:
  x: {shape: [B, N]}
  bias: {shape: [B, N], optional: true, broadcast: true}
"""
GATHER = """
reference: torch.gather
dims: {M: 1..9}
inputs:
  x: {shape: [...], grad: false}
  dim: axis(x)
  index: {shape: "x.along(dim, M)", dtype: int64, range: "0..x.shape[dim] - 1"}
"""
KINDS = spec_of("""
op: a
dims: {B: 1..3, N: 1..24, M: 1..N}
inputs:
  a: {shape: [B, N, N], values: positive_definite}
  b: {shape: [B, N, N], values: invertible}
  order: {shape: [B, N], values: permutation}
  picks: {shape: [B, M], values: distinct, range: 0..N-1}
  lower: {shape: [N, N], values: lower.tril()}
""")


@given(st.randoms(), st.sampled_from(["float64", "float32", "bfloat16", "complex64"]))
def test_kinds_keep_what_they_promise(random, dtype):
    case = build_case(KINDS, make_recipe(KINDS, dtype, random.choice), alone=True)
    a, b, order, picks, lower = (operand.values for operand in case.tensors.values())
    a, b = (m.to(torch.complex128) / 4 for m in (a, b))
    a, b = (m / m.abs().amax((1, 2), keepdim=True) for m in (a, b))
    assert torch.equal(a, a.mH) and not torch.linalg.cholesky_ex(a).info.any()
    assert (torch.linalg.matrix_rank(b) == case.dims["N"]).all()
    assert (order.sort().values == torch.arange(case.dims["N"])).all()
    assert all(len(set(row)) == len(row) and max(row) < case.dims["N"] for row in picks.tolist())
    assert not lower.triu(1).any() and in_domain(KINDS, case)


def test_a_tensor_is_left_out_or_broadcast_in_some_cases_and_survives_saving():
    spec = spec_of(f"op: x{AFFINE}")
    cases = [case for case in cases_of(spec, count=300) if min(case.dims.values()) > 1]
    forms = {
        tuple(size == 1 for size in case.shapes["bias"]) if "bias" in case.shapes else None
        for case in cases
    }
    assert forms >= {None, (False, False), (True, False), (False, True), (False,)}
    absent = next(case for case in cases if case.inputs["bias"] is None)
    tensors = {}
    document = codec.encode(absent, tensors)
    again = fitted(spec, codec.decode(Fields(json.loads(json.dumps(document)), ""), tensors))
    assert again.inputs["bias"] is None and in_domain(spec, again)


def test_shrinking_drops_an_optional_tensor_only_if_the_failure_allows():
    unneeded = shrunk_failure(f"op: x + 1 + (0 if bias is None else bias){AFFINE}")
    needed = shrunk_failure(f"op: x * 1{AFFINE}")
    assert unneeded.best.shapes == {"x": [1, 1]}
    assert needed.best.elements == 2 and "bias" in needed.best.shapes


def test_an_axis_takes_every_value_and_shapes_follow_it():
    cases = list(cases_of(spec_of(f"op: torch.gather{GATHER}"), count=200))
    assert {case.inputs["dim"] for case in cases if len(case.shapes["x"]) == 2} == {-2, -1, 0, 1}
    assert all(case.shapes["index"][case.inputs["dim"]] == case.dims["M"] for case in cases)
    assert_passes(f"op: torch.gather{GATHER}", count=20)


def test_a_failure_along_an_axis_shrinks():
    shrinker = shrunk_failure(f"op: x.flip(dim).gather(dim, index){GATHER}")
    assert shrinker.best.shapes == {"x": [2], "index": [1]}


def test_a_kind_from_a_file(tmp_path):
    write(tmp_path / "kinds.py", "def unit(x):\n    return x / x.norm(dim=-1, keepdim=True)\n")
    text = "op: x\ndims: {N: 1..9}\ninputs: {x: {shape: [2, N], values: 'kinds.py:unit'}}"
    for case in cases_of(load_spec(write(tmp_path / "unit.yaml", text)), count=40):
        assert torch.allclose(case.tensors["x"].values.norm(dim=-1), torch.ones(2))


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ("{dim: axis(x), x: {shape: [N]}}", "not a tensor that is listed before"),
        ("{x: {shape: [N], values: x + 1}}", "a second time must change nothing"),
        ("{x: {shape: [N], values: x.sum()}}", "a tensor of the shape of x"),
        ("{x: {shape: [N, 11], values: invertible}}", "two equal dims"),
        ("{x: {shape: [N], values: permutation, dtype: float32}}", "an integer dtype"),
        ("{x: {shape: [N], mutated: output, optional: true}}", "cannot be optional"),
        ("{x: {shape: [N], mutated: output, broadcast: true}}", "whole shape"),
        ("{x: {shape: [N]}, y: {shape: [x]}}", "gives a tensor, not a number"),
        ("{x: {shape: [N], values: distinct, range: 0..0}}", "fewer values than a row"),
    ],
)
def test_mistakes_are_named(inputs, words):
    with pytest.raises(SpecError, match=words):
        list(cases_of(spec_of(f"op: x\ndims: {{N: 2..9}}\ninputs: {inputs}"), count=20))


def narrowed(tmp_path, *limits):
    text = (
        "op: x\ndims: {N: 4..99, K: 1..N, D: [16, 64], W: 2 * K}\ninputs: {x: {shape: [N, W, D]}}"
    )
    return load_spec(write(tmp_path / "spec.yaml", text), limits=read_limits(limits))


def test_dims_are_narrowed_and_never_widened(tmp_path):
    cases = list(cases_of(narrowed(tmp_path, "N=1..6", "D = 64,128", "K=5..50")))
    seen = {(case.dims["N"], case.dims["K"], case.dims["D"]) for case in cases}
    assert seen == {(5, 5, 64), (6, 5, 64), (6, 6, 64)}


@pytest.mark.parametrize(
    ("limit", "words"),
    [("N=500", "extend the spec"), ("W=6", "Narrow K"), ("N", "give N="), ("N=9..1", "give N=")],
)
def test_limits_that_leave_nothing(tmp_path, limit, words):
    with pytest.raises(OpfuzzError, match=words):
        narrowed(tmp_path, limit)


def test_a_small_value_is_not_taken_for_the_zero_of_a_custom_kind():
    spec = spec_of("op: x\ninputs: {x: {shape: [2, 2], values: x.tril()}}")
    assert in_domain(spec, case_of(x=[[1e-9, 0.0], [1.0, 1.0]]))
    assert not in_domain(spec, case_of(x=[[1e-9, 1e-9], [1.0, 1.0]]))
