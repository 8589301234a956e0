"""Correct kernels that the rule must let through, each beside a fault that it must still catch."""

import math

import pytest
import torch
from helpers import assert_passes, case_of, first_failure, identities, judge_of, spec_of

from opfuzz._load.load import load_spec
from opfuzz._spec.find import bundled_specs

SPECS = bundled_specs()


def verdict(name, case, op=None):
    return judge_of(load_spec(SPECS[name], op))(case)


@pytest.mark.parametrize(
    ("name", "faulty"),
    [
        ("rfft", "torch.fft.rfft(x, n, dim, norm) * 1.0001"),
        ("solve", "torch.linalg.solve(a.bfloat16().to(a.dtype), b)"),
        ("eigvalsh", "torch.linalg.eigvalsh(a) * 1.001"),
        ("cholesky", "torch.linalg.cholesky(a * 1.001)"),
    ],
)
def test_transforms_and_factorisations_are_judged_as_a_whole(name, faulty):
    assert_passes(load_spec(SPECS[name]), count=12)
    assert identities(first_failure(load_spec(SPECS[name], faulty)))[0][0] == "reference"


def test_a_steep_gradient_beside_a_pole_is_no_kink():
    case = case_of(x=[0.0, -1.0, 1.4616321, 1.46164, -0.504083], upstream=[1.0] * 5)
    assert not verdict("lgamma", case).findings
    skewed = "x.lgamma() + (x - x.detach()) * 1e-3"
    assert identities(verdict("lgamma", case, skewed)) == [("gradient", "x", "values")]


def test_what_follows_from_an_overflowed_output_is_unjudged():
    def case(first):
        rows = {"x": [[first, 0.0]], "residual": [[first, 1000.0]], "weight": [1.0, 1.0]}
        return case_of("float16", {"B": 1, "N": 2}, **rows, eps=1e-6)

    overflowed = verdict("add_rms_norm", case(40000.0))
    assert not overflowed.findings and overflowed.coverage.unjudged
    in_half = "((t := x + residual) * (t * t).mean(-1).rsqrt() * weight, t)"
    assert ("reference", "out[0]", "values") in identities(
        verdict("add_rms_norm", case(1.0), in_half)
    )


def test_a_kernel_may_mask_an_overflow_by_multiplying():
    text = (
        "op: x * x * keep / 2\nreference: (x * x).where(keep, 0) / 2\nchecks: {gradient: false}\n"
    )
    judge = judge_of(text + "inputs: {x: {shape: [1]}, keep: {shape: [1], dtype: bool}}")
    masked = torch.tensor([False])
    assert not judge(case_of(x=[1e30], keep=masked)).findings
    assert judge(case_of(x=[math.inf], keep=masked)).findings


def test_an_indexed_mean_rounds_as_a_long_sum():
    sizes, index = {"B": 1, "N": 1, "M": 756}, torch.zeros(756, dtype=torch.int64)
    inputs = {"x": [[0.0]], "dim": 0, "index": index, "source": [[1e10]] * 756}
    case = case_of(dims=sizes, **inputs, reduce="mean", include_self=True)
    assert not verdict("index_reduce", case).findings
    assert verdict("index_reduce", case, "source.mean(0, True)").findings


@pytest.mark.parametrize("mean", ["x.mean(1, True)", "F.avg_pool1d(x, 40)"])
def test_a_mean_may_overflow_in_its_float32_sum_but_not_in_a_half_one(mean):
    text = f"op: x.sum(1, True) / 40\nreference: {mean}\ninputs: {{x: {{shape: [1, 40]}}}}"
    assert not judge_of(text)(case_of(x=[[1e37] * 40])).findings
    assert judge_of(text)(case_of("float16", x=[[2000.0] * 40])).findings


def test_finite_differences_leave_a_value_at_its_last_bit_from_a_bound():
    case = case_of("float64", x=[0.0, 1 - 2.0**-53], upstream=[1.0, 1.0])
    assert not verdict("erfinv", case).findings
    skewed = "x.erfinv() + (x - x.detach()) * 1e-3"
    assert identities(verdict("erfinv", case, skewed)) == [("gradient", "x", "values")]


def test_a_known_slope_shows_again_to_the_shrinker():
    judge = judge_of(load_spec(SPECS["det"]))
    case = case_of(dims={"B": 1, "N": 2}, a=[[[0.0, 2.0], [0.0, 3.0]]], upstream=[1.0])
    for pace in ("full", "quick"):
        assert identities(judge(case, pace)) == [("gradient", "a", "slope")]


def test_logits_may_be_stored_on_a_coarse_grid():
    weight = torch.linspace(-0.6, 0.6, 2048)[:, None].tolist()
    inputs = {"x": [[1.0]], "weight": weight, "target": torch.tensor([1024])}
    dims, upstream = {"B": 1, "H": 1, "V": 2048}, torch.ones(()).bfloat16()
    case = case_of("bfloat16", dims, upstream, **inputs, bias=[258.0] * 2048)
    assert not verdict("linear_cross_entropy", case).findings
    faulty = "F.cross_entropy(F.linear(8 * x, weight), target)"
    assert verdict("linear_cross_entropy", case, faulty).findings


def test_a_matmul_may_overflow_half_before_its_bias_brings_it_back():
    def case(x):
        inputs = {"x": [[x]], "weight": [[256.0]], "bias": [-1000.0]}
        return case_of("float16", {"B": 1, "K": 1, "N": 1}, **inputs)

    assert not verdict("linear", case(256.0), "x @ weight.T + bias").findings
    assert verdict("linear", case(64.0), "x @ weight.T * 8 / 8 + bias").findings


def test_a_solver_may_overflow_where_it_multiplies_its_matrix_by_its_result():
    def case(size):
        return case_of(dims={"B": 1, "N": 2, "K": 1}, a=[[[1e4, 1e4], [0, 1]]], b=[[[0], [size]]])

    text = "inputs: {a: {shape: [1, 2, 2]}, b: {shape: [1, 2, 1]}}\nchecks: {gradient: false}\n"
    text += "reference: torch.linalg.solve(a, b)\nop: "
    assert not judge_of(text + "torch.linalg.solve(a, b)")(case(1e35)).findings
    assert judge_of(text + "torch.linalg.solve(a, b * 1e20) / 1e20")(case(1e25)).findings


def test_a_fractional_exponent_is_rounded_too():
    text = "reference: x ** (1 / 3)\ninputs: {x: {shape: [1]}}\nchecks: {gradient: false}\nop: "
    case = case_of(x=[1e36])
    assert not judge_of(text + "x ** torch.full_like(x, 1 / 3)")(case).findings
    assert judge_of(text + "x ** 0.3333")(case).findings


def test_hyperparameters_are_not_taken_to_be_stored_in_half():
    faulty = (
        "steps.py:fused_adamw(param, grad, exp_avg, exp_avg_sq, step, lr, beta1, 0.998, eps, 0)"
    )
    spec = load_spec(SPECS["adamw_step"], f"{SPECS['adamw_step'].parent}/{faulty}")
    state = {"param": [1.0], "grad": [1.0], "exp_avg": [0.0], "exp_avg_sq": [0.0], "step": 1}
    rates = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0}
    case = case_of("bfloat16", {"N": 1}, **state, **rates)
    assert not verdict("adamw_step", case).findings
    assert identities(judge_of(spec)(case)) == [("reference", "out[2]", "values")]


def test_nested_forward_mode():
    text = "dtypes: [float64]\ninputs: {x: {shape: [2, 2], range: 1..2}}\n"
    text += "checks: {gradient: {forward: 2}}\nop: "
    assert "nested forward mode" in assert_passes(text + "x.sin()", "float64", 4).checks
    flat = spec_of(
        text + "x.detach().sin() + x.detach().cos() * (x - x.detach())\nreference: x.sin()"
    )
    assert identities(first_failure(flat, "float64")) == [
        ("gradient", "out.tangent.tangent", "values")
    ]


@pytest.mark.parametrize(
    "op",
    [
        "F.pad(x, (60, 0, 0, 60), 'replicate')",
        *(f"F.interpolate(x, (60, 60), mode='{m}')" for m in ("nearest", "bilinear", "bicubic")),
        "F.adaptive_max_pool2d(x, 60)",
        "F.adaptive_avg_pool2d(x, 60)",
        "F.max_pool2d(F.pad(x, [39] * 4, value=-9.0), 40, 1)",
        "F.avg_pool2d(F.pad(x, [39] * 4), 40, 1)",
        "F.grid_sample(x, x.new_zeros(1, 60, 60, 2), align_corners=False)",
        "x.take(torch.zeros(3600).long())",
    ],
)
def test_a_backward_that_collects_many_gradients_may_add_them_in_turn(op):
    x, rest = torch.ones(1, 1, 1, 1), f"\nreference: {op}\ninputs: {{x: {{shape: [1, 1, 1, 1]}}}}"
    shape = spec_of(f"op: {op}{rest}").op({"x": x}).shape
    case = case_of(x=x, upstream=torch.full(shape, 1.287614))
    assert identities(judge_of(f"op: {op}{rest}")(case)) == []
    steeper = f'op: "(lambda x: {op})(x + (x - x.detach()) / 200)"'
    assert identities(judge_of(steeper + rest)(case)) == [("gradient", "x", "values")]


@pytest.mark.parametrize(
    ("dtype", "x", "w", "grad_output"),
    [
        ("float32", [-3504429.25, -3504429.0], [1.0, 1.0], [0.0, 10.0]),
        ("float32", [2.0**29 + 64, 2.0**29], [1.0, 1.0], [0.0, 10.0]),
        ("bfloat16", [-1294336.0] * 9, [4e11, 0, 0, 0, 9984] + [0] * 4, [1, 0, 0, 0, 2] + [0] * 4),
    ],
)
def test_a_norm_is_unjudged_where_the_spread_is_a_rounding_of_the_mean(dtype, x, w, grad_output):
    right, shape = f"F.layer_norm(x, [{len(x)}], w)", f"{{shape: [{len(x)}]}}"
    honest = f"F.layer_norm(x.float(), [{len(x)}], w.float()).to(x.dtype)"

    def verdict(op, x):
        judge = judge_of(f"op: {op}\nreference: {right}\ninputs: {{x: {shape}, w: {shape}}}")
        return judge(case_of(dtype, x=x, w=w, upstream=grad_output))

    assert verdict(honest, x).findings == ()
    faulty = f"{honest} + (x - x.detach()) * 1e20"
    lost = verdict(faulty, x)
    assert lost.findings == () and lost.coverage.checks["gradient"][1] > 0
    assert identities(verdict(faulty, [v - x[0] for v in x])) == [("gradient", "x", "values")]


@pytest.mark.parametrize(("steeper", "expected"), [(0, []), (0.5, [("gradient", "q", "values")])])
def test_flash_attention_may_take_its_backward_from_a_subnormal_output(steeper, expected):
    # With four dims, torch takes its flash kernel.
    attention = "F.scaled_dot_product_attention({}, k, v)"
    spec = f"op: {attention.format(f'q + (q - q.detach()) * {steeper}')}\n"
    spec += f"reference: {attention.format('q')}\ninputs:\n  q: {{shape: [1, 1, 2, 1]}}\n"
    spec += "  k: {shape: [1, 1, 2, 1]}\n  v: {shape: [1, 1, 2, 1]}"
    q, k, v, grad_output = (
        torch.tensor(values).half().reshape(1, 1, 2, 1)
        for values in ([1.25, 0.0], [4.0, 0.0], [1e-6, -2e-6], [1000.0, 1000.0])
    )
    verdict = judge_of(spec)(case_of("float16", q=q, k=k, v=v, upstream=grad_output))
    assert identities(verdict) == expected and verdict.coverage.unjudged == 0
