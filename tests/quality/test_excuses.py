"""Each excuse has an honest op that needs it, and a wrong op beside it that still fails.

The first element of each case needs the excuse. The wrong op differs only in the last one.
"""

import math
from typing import get_args

import pytest
import torch
from helpers import case_of, identities, judge_of

from opfuzz._oracle.comparison import Excuse

# The excuse, the dtype, the honest op, its reference, and the rows of x.
VALUES = [
    ("overflow", "float32", *["x.square().sum(-1).sqrt()"] * 2, [[3e19, 4e19], [3, 4]]),
    ("overflow", "float32", *["(x * x / 8).argmax(-1) * 1.0"] * 2, [[2e19, 3e19], [4, 3]]),
    ("overflow", "float32", "x.softmax(-1)", "x.exp() / x.exp().sum(-1, True)", [[800, 0], [1, 2]]),
    ("near overflow", "float32", "x * 3 / 4", "x * 0.75", [[2e38], [1]]),
    ("near overflow", "float16", *["x * 4 / 8"] * 2, [[4e4], [1]]),
    (
        "underflow",
        "float32",
        "x * x * (x > 1e-9)",
        "x * x * x / x",
        [[1e-10], [1]],
    ),
    (
        "underflow",
        "float32",
        *["torch.where(x == 0, 0, 0 * x / (x * x)) + (x >= 1)"] * 2,
        [[1e-40], [1]],
    ),
    (
        "ill-conditioned",
        "float32",
        "x * 316.22775 - x.double().mul(316.22775).to(x.dtype) * 1.0000001",
        "F.layer_norm(x, [1])",
        [[1e10], [0]],
    ),
    (
        "near ties",
        "float32",
        "(x * 10 - torch.arange(40) % 3 // 2 * 1e-6).floor().sum(-1)",
        "(x * 10).floor().sum(-1)",
        [[0.1] * 40, [0.15] * 40],
    ),
]


def verdict(op, reference, case, more="checks: {gradient: false}", **judging):
    shape = list(case.tensors["x"].shape)
    spec = f'op: "{op}"\nreference: "{reference}"\ninputs: {{x: {{shape: {shape}}}}}\n{more}'
    return judge_of(spec, **judging)(case)


def test_every_excuse_is_tried():
    # The last two belong to partial specs, and are tried in tests/compare/test_fairness.py.
    others = {"no derivative", "as the reference", "infinite input"}
    assert {row[0] for row in VALUES} | others == set(get_args(Excuse))


@pytest.mark.parametrize(("excuse", "dtype", "op", "reference", "x"), VALUES)
def test_an_honest_op_needs_it(excuse, dtype, op, reference, x):
    found = verdict(op, reference, case_of(dtype, x=x))
    assert found.findings == ()
    assert found.coverage.excused == {excuse: found.coverage.unjudged}
    assert 0 < 2 * found.coverage.unjudged <= found.coverage.elements


@pytest.mark.parametrize("error", ["0.5", "math.nan"])
@pytest.mark.parametrize(("excuse", "dtype", "op", "reference", "x"), VALUES)
def test_a_wrong_row_beside_it_fails(excuse, dtype, op, reference, x, error):
    wrong = f"(lambda y: torch.cat([y[:1], y[1:] + {error}]))({op})"
    found = verdict(wrong, reference, case_of(dtype, x=x))
    assert [finding.check for finding in found.findings] == ["reference"]
    assert found.coverage.excused.keys() == {excuse}


def test_strict_still_takes_no_overflow_of_the_reference_for_the_truth():
    case = case_of(x=[[800.0, 0.0]])
    found = verdict("x.softmax(-1)", "x.exp() / x.exp().sum(-1, True)", case, strict=True)
    assert found.findings == () and found.coverage.excused.keys() == {"overflow"}


def test_a_pole_and_a_mask_are_no_overflow():
    for reference, x in [("(1 / x + 1) * 2", 0.0), ("(x + 1) * 2", math.inf)]:
        found = verdict("x.sign()", reference, case_of(x=[[x]]))
        assert identities(found) == [("reference", "out", "nonfinite")]
    masked = "(x + torch.tensor([0, torch.finfo(x.dtype).min])).softmax(-1)"
    assert verdict("x.softmax(-1)", masked, case_of(x=[[1.0, 2.0]])).findings


@pytest.mark.parametrize(("steeper", "expected"), [(0, []), (1, [("gradient", "x", "values")])])
def test_no_derivative(steeper, expected):
    op = f"x.clamp(min=1e-30).sqrt() + (x - x.detach()) * {steeper}"
    case = case_of(x=[0.0, 4.0], upstream=torch.ones(2))
    found = verdict(op, "x.sqrt()", case, more="accuracy: {absolute: 1e-9}")
    assert identities(found) == expected and found.coverage.excused == {"no derivative": 1}


@pytest.mark.parametrize(("steeper", "expected"), [(0, []), (1, [("gradient", "grid", "values")])])
def test_a_product_inside_grid_sample_may_overflow_in_one_image(steeper, expected):
    right = "F.grid_sample(x, grid, padding_mode='border', align_corners=False)"
    spec = f"op: {right} + (grid - grid.detach())[..., :1] * {steeper}\nreference: {right}\n"
    spec += "inputs: {x: {shape: [2, 1, 1, 1]}, grid: {shape: [2, 1, 1, 2]}}"
    x, upstream = torch.tensor([1e37, 1.0]).view(2, 1, 1, 1), torch.full((2, 1, 1, 1), -100.0)
    found = judge_of(spec)(case_of(x=x, grid=torch.zeros(2, 1, 1, 2), upstream=upstream))
    assert identities(found) == expected and found.coverage.excused == {"overflow": 2}


@pytest.mark.parametrize(("error", "is_honest"), [(0, True), (1e-35, False)])
def test_tiny_terms_that_cancel_may_not_all_underflow(error, is_honest):
    """The terms of the last gradient are 5e-38, and torch keeps one of them."""
    judge = judge_of(f"""
        op: F.layer_norm(x, [16], w) + (x - x.detach()) * {error}
        reference: F.layer_norm(x, [16], w)
        inputs: {{x: {{shape: [1, 16]}}, w: {{shape: [16], grad: false}}}}
    """)
    zeros = [0.0] * 15
    found = judge(case_of(x=[[*zeros, -8e7]], w=[*zeros, 1e-30], upstream=[[1.0] * 16]))
    assert identities(found) == ([] if is_honest else [("gradient", "x", "values")])
    assert found.coverage.excused == ({"underflow": 1} if is_honest else {})
