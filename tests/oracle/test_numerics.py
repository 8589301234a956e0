"""The rounding rule: what it must let pass, and what it must not."""

import math

import pytest
import torch
from helpers import ROWS, assert_passes, case_of, first_failure, identities, judge_of, rows_spec
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._core import formats
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.precision import Precision
from opfuzz._spec.model import Accuracy

FORWARD = "checks: {gradient: false}"


def fails(op, reference, x, dtype="float32", more=FORWARD, **judging):
    return bool(judge_of(rows_spec(op, reference, more), **judging)(case_of(dtype, x=x)).findings)


# torch does no arithmetic in float8, which has tests of its own.
WIDE = [name for name in formats.FLOATS if name not in formats.FLOAT8]


def is_wrong(got, truth):
    precision = Precision.of([got.dtype], False, Accuracy())
    return bool(Comparison(got, truth, precision).wrong.any())


@given(st.floats(), st.sampled_from(WIDE))
def test_the_correctly_rounded_value_always_passes(value, dtype):
    truth = torch.tensor([value], dtype=torch.float64)
    assert not is_wrong(truth.to(getattr(torch, dtype)), truth)


@given(st.floats(1e-3, 1e3), st.sampled_from(WIDE), st.sampled_from([-4, 4]))
def test_four_epsilons_off_never_passes_without_a_probe(value, dtype, units):
    dtype, truth = getattr(torch, dtype), torch.tensor([value], dtype=torch.float64)
    assert is_wrong((truth * (1 + units * torch.finfo(dtype).eps)).to(dtype), truth)


@pytest.mark.parametrize("dtype", [name for name in formats.NAMES if name not in formats.FLOAT8])
def test_every_dtype_is_judged(dtype):
    assert_passes(rows_spec("x * x.flip(-1)", "x.flip(-1) * x"), dtype, count=30)
    assert first_failure(rows_spec("x * x", "x * x.flip(-1)"), dtype)


def test_float64_is_held_to_its_own_precision():
    assert fails("x.float().exp().double()", "x.exp()", [[0.3]], "float64")
    assert_passes(
        rows_spec("x.exp() / x.exp().sum(-1, True)", "x.softmax(-1)").replace(
            "N]", "N], range: -99..99"
        ),
        "float64",
    )


def test_integers_are_compared_exactly():
    assert fails("x.double().long()", "x", [[2**60 + 7]], "int64")


def test_nan_and_infinity_are_demanded_where_they_are_right():
    assert fails("x.log().nan_to_num()", "x.log()", [[-1.0]])
    assert fails("x.log().nan_to_num()", "x.log()", [[0.0]])
    assert fails("-x.log()", "x.log()", [[0.0]])
    assert not fails("x.exp()", "x.exp()", [[12.0, math.nan]], "float16")


def test_each_part_of_a_nested_output_is_judged():
    spec = rows_spec("\"{'a': x, 'b': (x > 0, [%s])}\"", "\"{'b': (x > 0, [x]), 'a': x}\"")
    assert_passes(spec % "x")
    assert identities(first_failure(spec % "-x")) == [("reference", "out['b'][1][0]", "values")]


def test_zeros_are_no_softmax_however_wide():
    assert fails("x * 0", "x.softmax(-1)", torch.ones(1, 393_216))


@pytest.mark.parametrize("value", [0.1, 0.7, 1.1, 3.3e-5, 977.7])
def test_a_long_sequential_sum_of_one_constant_passes(value):
    op = "torch.from_numpy(np.cumsum(x.numpy(), -1)[:, -1])"
    assert not fails(op, "x.sum(-1)", torch.full((1, 65_536), value))


def test_a_half_accumulator_fails():
    op = "torch.from_numpy(np.cumsum(x.numpy(), -1)[:, -1])"
    assert fails(op, "x.sum(-1)", torch.full((1, 1000), 0.1).half(), "float16")


def test_either_side_of_a_jump_passes_but_only_at_the_jump():
    assert not fails("(10 * x).floor()", "(10 * x).floor()", [[0.7, 0.9, 2.3]])
    assert fails("(10 * x).ceil()", "(10 * x).floor()", [[0.75]])


def test_one_pass_variance_fails_though_it_is_exact_in_real_numbers():
    one_pass = "x.square().mean(-1) - x.mean(-1).square()"
    assert fails(one_pass, "x.var(-1, correction=0)", [[1000.1, 1000.2, 1000.4]])


def test_numpy_does_not_excuse_the_instability_that_it_is_there_to_expose():
    spec = f"op: (1 + x).log()\nnumpy_reference: np.log1p\n{ROWS}"
    assert judge_of(spec)(case_of(x=[[1e-9]])).findings


def test_softmax_overflowing_at_89_is_a_bug_and_a_norm_overflowing_at_1e19_is_not():
    assert fails("x.exp() / x.exp().sum()", "x.softmax(-1)", [[89.0, 0.0]])
    assert not fails("x.square().sum().sqrt()", "x.norm()", [[3e19, 4e19]])


def test_strict_allows_no_half_intermediates():
    x = [[1.0, 0.0004]]
    op = reference = "(x[:, 0] + x[:, 1]) - x[:, 0]"
    assert not fails(op, reference, x, "float16") and fails(
        op, reference, x, "float16", strict=True
    )


@pytest.mark.parametrize(
    ("accuracy", "within", "beyond"),
    [("{absolute: 1e-3}", "x + 9e-4", "x + 2e-3"), ("{relative: 1e-3}", "x * 1.0009", "x * 1.002")],
)
def test_an_op_may_declare_its_accuracy(accuracy, within, beyond):
    more = f"accuracy: {accuracy}"
    assert fails(within, "x", [[3.0]]) and not fails(within, "x", [[3.0]], more=more)
    assert fails(beyond, "x", [[3.0]], more=more)


def test_tf32_passes_only_if_declared():
    op, x = (
        "(x.view(torch.int32) & -8192).view(x.dtype) @ x.T",
        torch.linspace(1, 2, 64).view(2, 32),
    )
    assert fails(op, "x @ x.T", x) and not fails(
        op, "x @ x.T", x, more=f"accuracy: tf32\n{FORWARD}"
    )


@pytest.mark.parametrize(
    ("op", "reference", "x", "dtype"),
    [
        # x * rstd - mean * rstd, as fused norms have it.
        (
            "x * 316.22775 - x.double().mul(316.22775).to(x.dtype) * 1.0000001",
            "F.layer_norm(x, [1])",
            [[1e10]],
            "float32",
        ),
        ("x * (1 + x.erf()) * 0.5", "x * 0.5 * (1 + x.erf())", [[2e38]], "float32"),
    ],
    ids=["saturated", "near the maximum"],
)
def test_what_cannot_be_judged_is_counted_as_unjudged(op, reference, x, dtype):
    verdict = judge_of(rows_spec(op, reference, FORWARD))(case_of(dtype, x=x))
    assert not verdict.findings and verdict.coverage.checks["reference"] == (1, 1)


def test_autograd_may_differentiate_through_a_softmaxs_maximum():
    op = "(e := (x - x.amax(-1, True)).exp()) / e.sum(-1, True)"
    generator = torch.Generator().manual_seed(0)
    x, upstream = torch.randn(2, 64, 4096, generator=generator)
    case = case_of(x=x * 1e-3, upstream=upstream.pow(5))
    assert not judge_of(rows_spec(op, "x.softmax(-1)"))(case).findings


def test_terms_of_a_sum_may_be_flushed_to_zero():
    assert not fails("x[:, :1] * 0", "x @ x.T", torch.full((1, 60), 9e-20))


def test_a_rounded_quotient_may_jump_either_way():
    op = "(x[:, 0] / x[:, 1]).trunc()"
    reference = "torch.div(x[:, 0], x[:, 1], rounding_mode='trunc')"
    assert not fails(op, reference, [[1.452, 0.1614]], "float16")
    assert fails(f"{op} + 1", reference, [[1.452, 0.17]], "float16")


@pytest.mark.parametrize(
    "cleaned",
    [
        "s.nan_to_num(0.0)",
        "s.masked_fill(s.isnan(), 0)",
        "s.where(s.isfinite(), 0)",
        "s.nansum(-1, True)",
        "s.fmax(torch.zeros_like(s))",
    ],
)
def test_an_overflow_is_unjudged_also_where_the_reference_replaces_nan(cleaned):
    def verdict(op, x):
        reference = f'"(lambda s: {cleaned})(x * 4 / 8 - x / 4)"'
        return judge_of(rows_spec(op, reference, FORWARD))(case_of(x=[[x]]))

    overflowed = verdict("x * 4 / 8 - x / 4", 3e38)
    assert overflowed.findings == () and overflowed.coverage.unjudged == 1
    assert identities(verdict("x / 0", 3.0)) == [("reference", "out", "nonfinite")]
