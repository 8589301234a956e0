import math

import pytest
from helpers import ROWS, assert_passes, case_of, first_failure, identities, judge_of

MODERATE = "dims: {B: 1..4, N: 1..99}\ninputs: {x: {shape: [B, N], range: -50..50}}\n"
PAIR = "dims: {B: 1..6, N: 1..70}\ninputs: {x: {shape: [B, N]}, y: {shape: [B, N]}}\n"


def spec(op, reference=None, more="", inputs=MODERATE):
    return f"op: {op}\n{f'reference: {reference}' if reference else ''}\n{inputs}{more}"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("op", "reference"),
    [
        ("FUNCTIONS:max_to_the_middle", "x.amax(-1)"),
        ("FUNCTIONS:max_unevenly", "x.max(-1).values"),
        ("x.amax(-1)", "x.max(-1).values"),
        ("x.flip(-1).sort(stable=True).values", "x.sort(stable=True).values"),
        ("FUNCTIONS:relu_half_at_zero", "F.relu"),
        ("x.clamp(min=0)", "F.relu"),
        ("torch.maximum(x, -x)", "x.abs()"),
    ],
)
def test_any_valid_subgradient_passes(op, reference, dtype):
    assert_passes(spec(op, reference, inputs=ROWS), dtype, count=200)


@pytest.mark.parametrize(
    ("op", "reference", "kind"),
    [
        ("max_to_all", "x.amax(-1)", "ties"),
        ("max_to_none", "x.max(-1).values", "ties"),
        ("relu_negative_at_zero", "F.relu", "values"),
    ],
)
def test_an_invalid_subgradient_fails(op, reference, kind):
    assert identities(first_failure(spec(f"FUNCTIONS:{op}", reference))) == [
        ("gradient", "x", kind)
    ]


@pytest.mark.parametrize("op", ["sin_off_by_a_thousandth", "sin_wrong_past_column_64"])
@pytest.mark.parametrize(
    "truth", ["", "reference: x.detach().sin()", "numpy_reference: np.sin"], ids=repr
)
def test_differences_find_a_wrong_backward_without_a_reference_gradient(op, truth):
    verdict = first_failure(spec(f"FUNCTIONS:{op}", more=truth))
    assert identities(verdict) == [("gradient", "x", "slope")]
    assert "Finite differences" in verdict.findings[0].message


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_differences_pass_a_right_backward_without_a_reference_gradient(dtype):
    assert "gradient" in assert_passes(spec("FUNCTIONS:sin", "x.detach().sin()"), dtype).checks


@pytest.mark.parametrize(
    "op",
    [
        *(
            "FUNCTIONS:sin",
            "FUNCTIONS:floor",
            "x.abs()",
            "x.contiguous().median(-1).values",
            "x.sort().values",
        ),
        *("(10 * x).floor() / 10", "x.norm(dim=-1)", "x.fmod(0.3)", "F.layer_norm(x, [N])"),
        *("x.float().tanh().to(x.dtype)", "F.gelu(x)", "x.softmax(-1).sum(-1)"),
    ],
)
def test_differences_raise_no_alarm_at_kinks_jumps_or_noise(op):
    assert "finite differences" in assert_passes(spec(op), count=100).checks


# torch's own keeps the running product in half precision, which is a known failure.
PRODUCT = "x.prod(-1, dtype=torch.promote_types(x.dtype, torch.float32)).to(x.dtype)"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("op", ["(x * y).sort().values", f"{PRODUCT} + y.cumprod(-1)[:, -1]"])
def test_near_ties_and_long_products_raise_no_alarm(op, dtype):
    assert first_failure(spec(op, inputs=PAIR), dtype) is None


def test_a_masked_output_raises_no_alarm():
    assert not judge_of(spec("x.log_softmax(-1)"))(case_of(x=[[0.0, -math.inf, 0.0]])).findings


@pytest.mark.parametrize("ties", [3, 5])
def test_a_median_of_tied_entries_raises_no_alarm(ties):
    judge = judge_of(spec("x.median(-1).values"))
    for others in range(1, 25):
        assert not judge(case_of(x=[[-9.0] * others + [2.0] * ties + [9.0] * others])).findings


@pytest.mark.parametrize("seed", range(4))
def test_a_median_may_pick_any_of_its_tied_entries(seed):
    order = f"torch.randperm(N, generator=torch.Generator().manual_seed({seed}))"
    text = spec(f"x[:, {order}].median(-1).values") + "\nreference: x.median(-1).values"
    x = [[-9.0] * 20 + [2.0] * 31 + [9.0] * 20] * 3
    assert not judge_of(text)(case_of(dims={"B": 3, "N": 71}, x=x)).findings


def test_a_median_of_zeros_among_tiny_values_raises_no_alarm():
    x = [[0.0] * 901 + [1e-7] * 300 + [-1e-7] * 200]
    assert not judge_of(spec("x.median(-1).values"))(case_of(x=x)).findings


def test_a_tie_in_a_row_of_little_weight_raises_no_alarm():
    x = [[0, 0, 0, 0, -0.2, 0, 1, 0.2], [0.0] * 8, [-2, 0, 0, -1, -2, 0, -2, 0]]
    case = case_of(x=x, upstream=[-0.002, 0.0, 100.0])
    assert not judge_of(spec("x.median(-1).values"))(case).findings


def test_a_sawtooth_finer_than_any_step_raises_no_alarm():
    assert not judge_of(spec("x.remainder(y)", inputs=PAIR))(
        case_of("float64", x=[[1.3, 0.7]], y=[[1e-13, 5.0]])
    ).findings


def test_a_gradient_that_never_arrives_is_named():
    text = "op: a * b.detach()\ninputs: {a: {shape: [3]}, b: {shape: [3]}}"
    (finding,) = first_failure(text).findings
    assert finding.message.startswith("No gradient reaches b.")
    assert_passes(text.replace("[3]}}", "[3], grad: false}}"))


def test_a_nan_gradient_of_a_smooth_op_fails():
    judge = judge_of(spec("torch.where(x > 0, x.sqrt(), x)"))
    assert identities(judge(case_of(x=[[-1.0, 2.0]]))) == [("gradient", "x", "nonfinite")]
    assert not judge_of(spec("x.abs().sqrt()"))(case_of(x=[[0.0, 2.0]])).findings


def test_a_surrogate_gradient_can_opt_out_of_differences():
    text = spec("x + (2 * x).detach()")
    assert first_failure(text)
    assert_passes(text + "checks: {gradient: {differences: false}}")


@pytest.mark.parametrize("reference", ["x * x", None])
def test_complex_gradients(reference):
    assert_passes(spec("FUNCTIONS:square", reference), "complex64")
    verdict = first_failure(spec("FUNCTIONS:square_unconjugated", reference), "complex64")
    assert identities(verdict) == [("gradient", "x", "values" if reference else "slope")]


@pytest.mark.parametrize(
    ("op", "reference", "option", "subject"),
    [
        ("sin_with_a_detached_backward", "torch.sin", "order: 2", "x.grad.grad"),
        ("sin_with_a_detached_backward", None, "order: 2", "x.grad"),
        ("sin_with_a_detached_upstream", "torch.sin", "order: 2", "out.upstream.grad"),
        ("sin_with_a_wrong_tangent", "torch.sin", "forward: true", "out.tangent"),
        ("sin_with_a_wrong_tangent", None, "forward: true", "forward mode"),
    ],
)
def test_higher_derivatives_are_checked_on_request(op, reference, option, subject):
    assert_passes(spec(f"FUNCTIONS:{op}", reference), count=10)
    verdict = first_failure(
        spec(f"FUNCTIONS:{op}", reference, f"checks: {{gradient: {{{option}}}}}")
    )
    kind = "slope" if subject == "x.grad" else "values"
    assert identities(verdict) == [("gradient", subject, kind)]


def test_a_backward_that_cannot_be_differentiated_fails_order_2():
    verdict = first_failure(
        spec("FUNCTIONS:sin_once", "torch.sin", "checks: {gradient: {order: 2}}")
    )
    assert {finding.check for finding in verdict.findings} == {"gradient"}


@pytest.mark.parametrize("op", ["FUNCTIONS:sin", "x.softmax(-1)", "x.abs().amax(-1)", "F.silu(x)"])
def test_right_higher_derivatives_pass(op):
    checks = assert_passes(spec(op, more="checks: {gradient: {order: 2, forward: true}}")).checks
    assert {"second derivatives", "forward mode"} <= checks.keys()


def test_without_a_kink_an_overflow_excuses_no_finite_gradient():
    op = "x @ w * b.detach() + (b - b.detach())"
    inputs = "{x: {shape: [1, 1], grad: false}, w: {shape: [1, 1], grad: false}, b: {shape: [1]}}"
    judge = judge_of(f"op: {op}\nreference: x @ w * b\ninputs: {inputs}")
    verdict = judge(case_of("float16", x=[[6e4]], w=[[2.0]], b=[0.25], upstream=[[0.25]]))
    assert identities(verdict) == [("gradient", "b", "values")]


def test_a_relu_behind_an_overflow_in_float16_leaves_its_gradient_unjudged():
    right = "F.batch_norm(x @ w, None, None, torch.ones_like(b), b, True).relu()"
    inputs = "{x: {shape: [3, 1]}, w: {shape: [1, 1]}, b: {shape: [1]}}"

    def verdict(op, x):
        judge = judge_of(f"op: {op}\nreference: {right}\ninputs: {inputs}")
        return judge(case_of("float16", x=x, w=[[2.0]], b=[0.25], upstream=[[1.0], [2.0], [4.0]]))

    overflowed = verdict(right, [[6e4], [-6e4], [1.0]])
    assert overflowed.findings == () and overflowed.coverage.checks["gradient"][1] > 0
    leaky = f"{right} + (b - b.detach())"
    assert identities(verdict(leaky, [[6e3], [-6e3], [1.0]])) == [("gradient", "b", "values")]


@pytest.mark.parametrize(
    "peak", ["(y @ y.mT).amax(-1)", "(y @ y.mT).max()", "(y - y.mean(-1, True)).amax(-1)"]
)
def test_a_wrong_gradient_through_the_maximum_of_computed_values_fails(peak):
    def formula(y):
        return f'"(lambda y: {peak} + y.sum())({y})"'

    judge = judge_of(spec(formula("x + (x - x.detach()) / 10"), formula("x")))
    verdict = judge(case_of(x=[[1.0, 2.0, 4.0], [-3.0, 0.5, 7.0]]))
    assert identities(verdict) == [("gradient", "x", "values")]


def test_a_step_off_a_kink_may_leave_the_references_domain():
    """The matrix is positive definite only while x is within 0.001 of the kink at 1."""
    op = "torch.linalg.cholesky((1e-3 - (x - 1).abs()).diag()).diag() + (x - 1).relu()"
    judge = judge_of(f"op: {op}\ninputs: {{x: {{shape: [4]}}}}")
    verdict = judge(case_of(x=[1.0] * 4, upstream=[1.0] * 4))
    assert not verdict.findings and "finite differences" in verdict.coverage.not_run
