"""Single cases that once raised an alarm, each beside a wrong op that still fails on it."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from gate import assert_found, assert_quiet, zoo_spec
from helpers import ROOT, ZOO, case_of, identities, judge_of

from opfuzz._core.layouts import lay_out
from opfuzz._corpus import store
from opfuzz._load.load import load_spec

pytestmark = pytest.mark.slow

CASES = Path(__file__).with_name("cases")


def found_in(case, spec, op):
    """What a bundled spec finds in the op, on a saved case."""
    judge = judge_of(load_spec(ROOT / f"specs/{spec}.yaml", op))
    return identities(judge(store.load(CASES / case)))


def logits_case(seed):
    """Logits of some thousands, where one rounding to bfloat16 moves an exponential many times."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randint(-2, 3, (1, 6), generator=generator)
    weight = 812 + 8 * torch.randn(4, 6, generator=generator)
    bias = 2 * torch.randn(4, generator=generator)
    tensors = {"x": x, "weight": weight, "bias": bias}
    return case_of("bfloat16", **{name: tensor.bfloat16() for name, tensor in tensors.items()})


@pytest.mark.parametrize(
    ("logits", "is_honest"),
    [
        ("F.linear(x, weight, bias)", True),
        ("x @ weight.T + bias", True),
        ("(x @ weight.T).float() + bias", True),
        ("F.linear(x, weight, bias).flip(-1)", False),
        ("F.linear(x, weight, bias) / 64", False),
    ],
)
def test_a_kernel_may_round_large_logits_at_any_step(logits, is_honest):
    judge = judge_of(f"""
        op: ({logits}).softmax(-1).to(x.dtype)
        reference: (x @ weight.T + bias).softmax(-1)
        checks: {{gradient: false}}
        inputs: {{x: {{shape: [1, 6]}}, weight: {{shape: [4, 6]}}, bias: {{shape: [4]}}}}
    """)
    failures = sum(
        bool(judge(logits_case(seed)).findings) for seed in range(400 if is_honest else 40)
    )
    assert failures == 0 if is_honest else failures >= 30


def test_a_chunked_backward_may_store_each_chunks_share_in_half():
    honest = judge_of(zoo_spec("gated_attention", "gated_attention.py:good_tensor_cores"))
    scaled = "initial_state * 1.02 - initial_state.detach() * 0.02"
    wrong = judge_of(zoo_spec("gated_attention", f"gated_attention.py:good(q, k, v, g, {scaled})"))
    # The terms are nearly equal, so the three chunks' shares all round the same way.
    case = store.load(CASES / "chunk_shares")
    assert identities(honest(case)) == []
    assert identities(wrong(case, "quick")) == [("gradient", "initial_state", "values")]
    # The last chunk's share of a key's gradient is past 65,504, and the whole is not.
    q, v, dout = torch.zeros(1, 9, 1), torch.zeros(1, 9, 10), torch.zeros(1, 9, 10)
    q[0, 7:, 0], v[0, 7], dout[0, 8], dout[0, 7, 8:] = torch.tensor([-10, 13]), 260, 1.9, 1.9
    tensors = {"q": q.half(), "k": q.half() * 0, "v": v.half(), "g": q.half() * 0}
    case = case_of("float16", {"B": 1, "T": 9, "K": 1, "V": 10}, **tensors, initial_state=None)
    upstream = (
        lay_out(grad_output, "contiguous") for grad_output in (dout.half(), torch.ones(1, 1, 10))
    )
    verdict = honest(replace(case, upstream=dict(enumerate(upstream))))
    assert not verdict.findings and verdict.coverage.excused.keys() == {"near overflow"}


@pytest.mark.parametrize(("scale", "is_honest"), [(1, True), (1.02, False)])
def test_the_other_side_of_a_jump_has_its_own_rounding(scale, is_honest):
    """Column 22 lies on the edge of two pixels, and its upstream gradients nearly cancel."""
    op = f"F.interpolate(x * {scale} - x.detach() * {scale - 1}, size, mode=mode)"
    judge = judge_of(load_spec(ROOT / "specs/interpolation/interpolate_nearest.yaml", op))
    upstream = torch.zeros(1, 1, 3, 33)
    upstream[..., 22] = torch.tensor([-1.6304977, 0.49613777, 1.1191672])
    sizes = {"B": 1, "C": 1, "H": 1, "W": 39, "OutH": 3, "OutW": 33}
    x = torch.zeros(1, 1, 1, 39)
    verdict = judge(case_of("float32", sizes, upstream, x=x, size=(3, 33), mode="nearest"))
    assert identities(verdict) == ([] if is_honest else [("gradient", "x", "values")])


@pytest.mark.parametrize(("scale", "is_honest"), [(1, True), (1.001, False)])
def test_a_convolutions_long_sum_rounds_with_its_partial_sums(scale, is_honest):
    """Runs of equal terms round the same way, and the total is far below the partial sums."""
    op = f"F.conv1d(x, weight[:, None], bias * {scale} - bias.detach() * {scale - 1}, padding=1)"
    judge = judge_of(load_spec(ROOT / "specs/convolution/causal_conv1d.yaml", f"{op}[..., :L]"))
    upstream = torch.zeros(3, 1, 295)
    upstream[0, 0, :247], upstream[1, 0, 79:294], upstream[2, 0, 73:] = -1.004, -0.2057, 1.1
    inputs = {"x": torch.zeros(3, 1, 295), "weight": torch.zeros(1, 2), "bias": torch.zeros(1)}
    verdict = judge(case_of("float32", {"B": 3, "C": 1, "L": 295, "K": 2}, upstream, **inputs))
    assert identities(verdict) == ([] if is_honest else [("gradient", "bias", "values")])


@pytest.mark.parametrize(("scale", "is_honest"), [(1, True), (2, False)])
def test_two_kinks_closer_than_any_coarse_step_are_kinks(scale, is_honest):
    judge = judge_of(f"""
        op: torch.clamp(x * {scale} - x.detach() * {scale - 1}, low, high)
        inputs:
          x: {{shape: [3]}}
          low: {{shape: [3], grad: false}}
          high: {{shape: [3], grad: false}}
    """)
    bounds = {"low": [0.0, 0.9489624, -1.0], "high": [-1.0, 0.94896245, 1.0]}
    verdict = judge(case_of(upstream=[-100.0, 1.0, 1.0], x=[0.0, 0.9489624, 0.0], **bounds))
    assert identities(verdict) == ([] if is_honest else [("gradient", "x", "slope")])


@pytest.mark.parametrize(("steps", "is_honest"), [(2, True), (8, False)])
def test_a_half_sum_that_cancels_may_be_off_by_a_few_subnormal_steps(steps, is_honest):
    """As when each block's share is rounded before it is added."""
    judge = judge_of(f"""
        op: x @ w + {steps} * 2.0**-24
        reference: x @ w
        checks: {{gradient: false}}
        inputs: {{x: {{shape: [1, 2]}}, w: {{shape: [2, 1]}}}}
    """)
    verdict = judge(case_of("float16", x=[[2.0**-20, -(2.0**-20)]], w=[[1.0], [1.0]]))
    assert identities(verdict) == ([] if is_honest else [("reference", "out", "values")])


@pytest.mark.parametrize(("scale", "is_honest"), [(1, True), (1.25, False)])
def test_a_half_backward_gets_the_room_of_a_float32_one(scale, is_honest):
    """It computes logits of 30,000 again, in float32, and two rows then err in opposite ways."""
    v = f"v * {scale} - v.detach() * {scale - 1}" if scale != 1 else "v"
    op = f"F.scaled_dot_product_attention(q, k, {v}, is_causal=True)"
    found = found_in("recomputed_logits", "attention/attention_causal", op)
    assert found == ([] if is_honest else [("gradient", "v", "values")])


@pytest.mark.parametrize(("steeper", "found"), [(0, []), (3e-4, [("gradient", "v", "values")])])
def test_a_recomputed_score_of_equal_terms_need_not_fit_the_saved_maximum(steeper, found):
    v = f"v + (v - v.detach()) * {steeper}"
    judge = judge_of(zoo_spec("attention", f"plain.py:attention__flash(q, k, {v}, causal)"))
    assert identities(judge(store.load(CASES / "constant_rows"))) == found


@pytest.mark.parametrize(("scale", "is_honest"), [(1, True), (1.0002, False)])
def test_a_sum_of_sums_may_be_one_long_sum(scale, is_honest):
    """The reference adds 16 columns and then 31 rows. The kernel adds 496 equal terms in turn."""
    x = f"x * {scale} - x.detach() * {scale - 1}"
    op = f"F.interpolate({x}, size, mode='bilinear', align_corners=align_corners)"
    judge = judge_of(load_spec(ROOT / "specs/interpolation/interpolate_bilinear.yaml", op))
    sizes = {"B": 1, "C": 1, "H": 1, "W": 1, "OutH": 31, "OutW": 16}
    upstream, x = torch.full((1, 1, 31, 16), 1.1462891), torch.zeros(1, 1, 1, 1)
    verdict = judge(case_of("float32", sizes, upstream, x=x, size=(31, 16), align_corners=True))
    assert identities(verdict) == ([] if is_honest else [("gradient", "x", "values")])


@pytest.mark.parametrize(("dropped", "is_honest"), [(0, True), (1, False)])
def test_equal_terms_after_a_large_one_all_round_the_same_way(dropped, is_honest):
    judge = judge_of(f"""
        op: x.scatter_add(0, index[{dropped}:], src[{dropped}:])
        reference: x.scatter_add(0, index, src)
        checks: {{gradient: false}}
        inputs: {{x: {{shape: [1]}}, index: {{shape: [317], dtype: int64}}, src: {{shape: [317]}}}}
    """)
    index, src = torch.zeros(317, dtype=torch.long), [-0.00028353278] * 317
    found = identities(judge(case_of(x=[4.5], index=index, src=src)))
    assert found == ([] if is_honest else [("reference", "out", "values")])


@pytest.mark.parametrize(("factor", "is_honest"), [(1, True), (1.0001, False)])
def test_a_scale_does_not_change_how_many_terms_a_sum_has(factor, is_honest):
    judge = judge_of(f"""
        op: x.index_add(0, index, src * {factor}, alpha=-0.125)
        reference: x.index_add(0, index, src, alpha=-0.125)
        checks: {{gradient: false}}
        inputs: {{x: {{shape: [1]}}, index: {{shape: [131], dtype: int64}}, src: {{shape: [131]}}}}
    """)
    index, src = torch.zeros(131, dtype=torch.long), [-8 * 0.0008313367] * 131
    found = identities(judge(case_of(x=[-0.6084331], index=index, src=src)))
    assert found == ([] if is_honest else [("reference", "out", "values")])


@pytest.mark.parametrize(("offset", "is_honest"), [(1e-3, True), (2e-2, False)])
def test_a_means_error_moves_a_variance_to_second_order(offset, is_honest):
    """Adding these 4,096 nearly equal values in turn can put their mean off by 1e-3."""
    judge = judge_of(f"""
        op: (x - (x.mean() + {offset})).square().mean()
        reference: (x - x.mean()).square().mean()
        checks: {{gradient: false}}
        inputs: {{x: {{shape: [4096]}}}}
    """)
    found = identities(judge(case_of(x=torch.linspace(-19.8664, -19.8654, 4096))))
    assert found == ([] if is_honest else [("reference", "out", "values")])


@pytest.mark.parametrize(("error", "is_honest"), [(0, True), (0.05, False)])
def test_a_chunk_keeps_the_errors_of_a_state_that_the_loop_erases(error, is_honest):
    ones, rates = torch.ones(1, 7, 1, 1), torch.tensor([0, 1.94, 1.11, 0.92, 1.05, 0.9, 1.1])
    inputs = {"q": ones, "k": ones, "v": ones * 0, "g": ones[..., 0] * 0}
    inputs |= {"beta": rates.view(1, 7, 1), "scale": 1.0, "initial_state": ones[:, :1] * -4787.8}
    case = case_of("float32", {"B": 1, "T": 7, "H": 1, "K": 1, "V": 1}, **inputs)
    op = f"delta_rule.py:good(q, k, v + {error}, g, beta, scale, initial_state)"
    assert (not judge_of(zoo_spec("delta_rule", op))(case).findings) == is_honest


@pytest.mark.parametrize(("scale", "is_honest"), [(1, True), (1.02, False)])
def test_a_chunk_rounds_both_sides_of_a_delta_rules_correction(scale, is_honest):
    inputs = {"q": [[[[0.0]]]], "k": [[[[-0.5]]]], "v": [[[[-1.625]]]], "beta": [[[0.211]]]}
    wide = {"g": torch.tensor([[[-0.4097566]]]), "initial_state": torch.full((1, 1, 1, 1), 1.15)}
    case = case_of("bfloat16", dict.fromkeys("BTHKV", 1), **inputs, **wide, scale=1.0)
    op = f"delta_rule.py:good_half_operands(q, k, v, g, beta, scale, initial_state * {scale})"
    assert (not judge_of(zoo_spec("delta_rule", op))(case).findings) == is_honest


@pytest.mark.parametrize(("scale", "is_honest"), [(1, True), (1.001, False)])
def test_an_elimination_rounds_with_its_grown_pivots(scale, is_honest):
    """The entries of this matrix's U are 15 times its own."""
    found = found_in("grown_pivots", "linalg/inv", f"torch.linalg.inv(a) * {scale}")
    assert found == ([] if is_honest else [("reference", "out", "values")])


@pytest.mark.parametrize(("factor", "is_honest"), [(1, True), (1.15, False)])
def test_a_chunk_keeps_the_errors_of_a_gradient_that_the_loop_erases(factor, is_honest):
    """With equal keys, each step erases most of the gradient that the last output sends back."""
    ones, gates = torch.ones(1, 16, 1, 16).bfloat16(), torch.full((1, 16, 1), -0.7)
    inputs = {"q": ones, "k": ones, "v": ones[..., :1], "g": gates, "beta": ones[..., 0] * 0.9}
    inputs |= {"state": None, "cu_seqlens": torch.tensor([0, 16])}
    upstream = (torch.arange(16) == 15).view(1, 16, 1, 1).bfloat16()
    case = case_of("bfloat16", dict.fromkeys("NHGV", 1) | {"T": 16, "K": 16}, upstream, **inputs)
    case = case.with_operand(1)(lay_out(torch.zeros(1, 1, 16, 1), "contiguous"))
    v = f"v.detach() + (v - v.detach()) * {factor}"
    op = f"{ZOO}/delta_rule.py:good_half_operands(q, k, {v}, g, beta, K**-0.5, state)"
    spec = load_spec(ROOT / "examples/fla/chunk_gated_delta_rule.yaml", op)
    found = identities(judge_of(spec)(case))
    assert found == ([] if is_honest else [("gradient", "v", "values")])


@pytest.mark.parametrize(("size", "is_honest"), [(1e25, True), (10, False)])
def test_a_fused_step_may_round_inside_although_its_result_is_exact(size, is_honest):
    """CTC's backward exponentiates a difference of sums of logs, which here have no digit left."""
    spoiled = (
        "log_probs" if is_honest else "log_probs + (log_probs - log_probs.detach()).abs() ** 0.5"
    )
    op = f"F.ctc_loss({spoiled}, targets, input_lengths, target_lengths, reduction='none')"
    judge = judge_of(load_spec(ROOT / "specs/losses/ctc_loss.yaml", op))
    log_probs = torch.zeros(5, 1, 3)
    log_probs[[1, 3], 0, 0] = torch.tensor([-5.073964e24, -2.0168051e25]) if is_honest else -size
    lengths = {"input_lengths": torch.tensor([5]), "target_lengths": torch.tensor([0])}
    dims, targets = {"B": 1, "C": 3, "S": 1, "T": 5}, torch.tensor([[1]])
    case = case_of("float32", dims, [1.0], log_probs=log_probs, targets=targets, **lengths)
    assert (not [f for f in judge(case).findings if not f.known]) == is_honest


@pytest.mark.parametrize(("scale", "is_honest"), [(1, True), (1.3, False)])
def test_half_precision_gets_all_the_room_of_float32(scale, is_honest):
    """With logits of 5e4, the backward's weights are off by 4%, in float16 as in float32."""
    v = f"v.detach() + (v - v.detach()) * {scale}"
    op = f"F.scaled_dot_product_attention(q, k, {v}, is_causal=True)"
    found = found_in("large_half_logits", "attention/attention", op)
    assert found == ([] if is_honest else [("gradient", "v", "values")])


@pytest.mark.parametrize("columns", [1, 2, 3, 5])
@pytest.mark.parametrize(("value", "is_honest"), [(1e-12, True), (1.5e-12, False)])
def test_a_value_may_tie_with_a_threshold_once_that_is_rounded(columns, value, is_honest):
    """1e-12 rounds up in bfloat16, so only the rounded threshold can equal the norm."""
    norm = "(n := x.abs().sum(0, keepdim=True))"
    op = f"x / torch.where({norm} > n.new_tensor({value}), n, n.detach().clamp(min=eps))"
    x = torch.zeros(2, columns)
    x[1, -1] = value
    case = case_of(
        "bfloat16", {}, torch.ones_like(x).bfloat16(), x=x.tolist(), p=1.0, dim=0, eps=1e-12
    )
    found = identities(judge_of(load_spec(ROOT / "specs/norms/normalize.yaml", op))(case))
    assert found == ([] if is_honest else [("gradient", "x", "values")])


@pytest.mark.parametrize(("scale", "is_honest"), [(1, True), (1.05, False)])
@pytest.mark.parametrize(
    ("fused", "product"),
    [
        ("F.conv1d(x, w, b)", "F.conv1d(x, w)"),
        ("torch.addmm(b, x[0], w[0])", "x[0] @ w[0]"),
        ("torch.baddbmm(b, x, w)", "x @ w"),
    ],
)
def test_a_product_may_be_stored_before_its_bias_is_added(fused, product, scale, is_honest):
    """As on CUDA. The product 1.0986 rounds to 1.1016, which the bias then cancels."""
    inputs = "{x: {shape: [1, 1, 1]}, w: {shape: [1, 1, 1]}, b: {shape: [1]}}"
    op = f"op: {product} + b * {scale}\nreference: {fused}\nchecks: {{gradient: false}}"
    case = case_of("bfloat16", x=[[[1.171875]]], w=[[[0.9375]]], b=[-1.1015625])
    assert (not judge_of(f"{op}\ninputs: {inputs}")(case).findings) == is_honest


@pytest.mark.parametrize(("scale", "is_honest"), [(1, True), (1.1, False)])
def test_a_kink_shows_beside_the_zeros_of_another_input(scale, is_honest):
    """At a pixel's centre the slope is 5e-21 on one side, and its negative on the other."""
    grid = f"grid.detach() + (grid - grid.detach()) * {scale}"
    op = f"F.grid_sample(x, {grid}, align_corners=False)"
    dims = dict.fromkeys(("B", "H", "W", "OutH", "OutW"), 1) | {"C": 2}
    inputs = {"x": [[[[-1e-20]], [[0.0]]]], "grid": [[[[0.0, 0.0]]]]}
    inputs |= {"padding_mode": "zeros", "align_corners": False}
    case = case_of("float32", dims, torch.ones(1, 2, 1, 1), **inputs)
    judge = judge_of(load_spec(ROOT / "specs/interpolation/grid_sample.yaml", op))
    assert identities(judge(case)) == ([] if is_honest else [("gradient", "grid", "values")])


@pytest.mark.parametrize(("scale", "is_honest"), [(1, True), (1.001, False)])
def test_an_ill_conditioned_batch_takes_no_probes_from_the_other(scale, is_honest):
    """One batch has keys of 3e4 and is far off. An element of the other needs over 12 probes."""
    k = f"k.detach() + (k - k.detach()) * {scale}"
    op = f"F.scaled_dot_product_attention(q, {k}, v, is_causal=True)"
    found = found_in("one_wild_batch", "attention/attention_causal", op)
    assert found == ([] if is_honest else [("gradient", "k", "values")])


@pytest.mark.parametrize(("leak", "is_honest"), [(0, True), (1e-3, False)])
def test_collapsed_logits_have_rounding_errors_of_their_own(leak, is_honest):
    """Stored in bfloat16, logits of 5e3 tie. Terms of 1e-13 become 0.02, and then cancel."""
    extra = f"{leak} * (weight - weight.detach())[34, 94]"
    op = f"F.cross_entropy(F.linear(x, weight, bias), target) + {extra}"
    found = found_in("collapsed_logits", "losses/linear_cross_entropy", op)
    assert found == ([] if is_honest else [("gradient", "weight", "values")])


@pytest.mark.parametrize(("scale", "is_honest"), [(1, True), (1.0005, False)])
@pytest.mark.parametrize(
    "reference",
    [
        "x.index_select(2, i).index_select(3, j)",
        "x[:, :, i][..., j]",
        "x.gather(2, i.view(1, 1, -1, 1)).gather(3, j.expand(1, 1, 37, -1))",
    ],
)
def test_two_scatters_may_be_one_long_sum(reference, scale, is_honest):
    """Equal terms all round the same way, so 2,183 of them lose more than 37 and 59 do."""
    index = "{shape: [%d], dtype: int64, range: 0..0}"
    judge = judge_of(f"""
        op: F.interpolate(x + (x - x.detach()) * {scale - 1}, (37, 59))
        reference: {reference}
        inputs: {{x: {{shape: [1, 1, 1, 1]}}, i: {index % 37}, j: {index % 59}}}
    """)
    zeros = {"i": torch.zeros(37).long(), "j": torch.zeros(59).long()}
    case = case_of("float32", {}, torch.full((1, 1, 37, 59), -0.7080312), x=[[[[0.0]]]], **zeros)
    assert (not judge(case).findings) == is_honest


@pytest.mark.parametrize(("scale", "is_honest"), [(1 + 6e-6, True), (1 + 5e-5, False)])
def test_a_singular_value_is_only_iterated_to_a_tolerance(scale, is_honest):
    """LAPACK stops at 50 epsilons, and this matrix's last value is off by 40."""
    op = f"(torch.linalg.svdvals(a.double()) * {scale}).float()"
    found = found_in("converged_singular_value", "linalg/svdvals", op)
    assert found == ([] if is_honest else [("reference", "out", "values")])


@pytest.mark.parametrize(("scale", "is_honest"), [(1, True), (1.0002, False)])
def test_equal_terms_round_alike_after_a_few_large_ones(scale, is_honest):
    """Most indices are in one bag, whose mean gives each the same small gradient."""
    weight = f"weight + (weight - weight.detach()) * {scale - 1}"
    op = f"F.embedding_bag(indices, {weight}, offsets, mode=mode)"
    found = found_in("embedding_bag_equal_terms", "indexing/embedding_bag", op)
    assert found == ([] if is_honest else [("gradient", "weight", "values")])


@pytest.mark.parametrize(("error", "is_honest"), [(0, True), (1e-3, False)])
@pytest.mark.parametrize("reference", ["x.sum()", "x @ torch.ones(1002)", "x.cumsum(0)[-1]"])
def test_a_loop_may_add_equal_terms_to_a_remainder(reference, error, is_honest):
    judge = judge_of(f"""
        op: torch.tensor(x.detach().numpy().cumsum()[-1] + {error})
        reference: {reference}
        checks: {{gradient: false}}
        inputs: {{x: {{shape: [1002]}}}}
    """)
    # Each small term is just under a whole number and a half of the total's last place.
    x = torch.tensor([-5.0, 6.0, *[64.49 * 2.0**-23] * 1000])
    assert (not judge(case_of(x=x)).findings) == is_honest


@pytest.mark.parametrize(("shift", "is_honest"), [(0, True), (1e-3, False)])
def test_samples_at_one_point_share_the_error_of_their_weights(shift, is_honest):
    call = "F.grid_sample(x{0}, grid{0} + {1}, 'bicubic', 'zeros', False)"
    judge = judge_of(f"""
        op: {call.format(".float()", shift)}.to(x.dtype)
        reference: {call.format("", 0)}
        inputs: {{x: {{shape: [1, 1, 5, 3]}}, grid: {{shape: [1, 8, 8, 2], grad: false}}}}
    """)
    x, upstream = torch.zeros(1, 1, 5, 3), torch.ones(1, 1, 8, 8)
    grids = (torch.full((1, 8, 8, 2), step * 1e-5) for step in range(1, 21))
    failures = [bool(judge(case_of("float32", {}, upstream, x=x, grid=g)).findings) for g in grids]
    assert failures == [not is_honest] * 20


@pytest.mark.parametrize("fixed", ["x", "grid"])
@pytest.mark.parametrize(("image", "points"), [([9, 7], [5, 6, 2]), ([1, 4, 3], [2, 5, 6, 3])])
def test_one_input_of_a_grid_sample_may_need_no_gradient(fixed, image, points):
    def spec(scale):
        x, grid = (f"{n} + ({n} - {n}.detach()) * {scale - 1}" for n in ("x", "grid"))
        return judge_of(f"""
            op: F.grid_sample({x}, {grid}, align_corners=False)
            reference: F.grid_sample(x, grid, "bilinear", "zeros", False)
            dtypes: [float32]
            inputs:
              x: {{shape: {[2, 3, *image]}, range: -9.0..9.0, grad: {fixed != "x"}}}
              grid: {{shape: {[2, *points]}, range: -1.0..1.0, grad: {fixed != "grid"}}}
        """).spec

    assert_quiet(spec(1), 20)
    assert_found(spec(1.002), ["gradient"])


@pytest.mark.parametrize(("spoiled", "is_honest"), [([], True), ([22], False)])
def test_a_rounded_coordinate_may_reach_one_more_pixel(spoiled, is_honest):
    """Row 11 lies on pixel 2. Only in float32 does it read pixel 0."""
    resized = "F.interpolate(x, (23, 2), mode='bicubic')"
    judge = judge_of(f"""
        op: {resized}.index_fill(2, torch.tensor({spoiled}).long(), math.nan)
        reference: {resized}
        checks: {{gradient: false}}
        inputs: {{x: {{shape: [1, 1, 5, 1]}}}}
    """)
    x = torch.tensor([-3.4e38, 0, 0, 0, 0]).view(1, 1, 5, 1)
    assert (not judge(case_of(x=x)).findings) == is_honest
