"""A flash kernel passes, and a faulty one fails, however its reference spells the softmax."""

import pytest
import torch
from helpers import case_of, identities, judge_of, rows_spec

CENTRED = "(s - s.amax(-1, keepdim=True))"
SHIFTED = f"(e := {CENTRED}.exp())"
SPELLINGS = {
    "divided": f"{SHIFTED} / e.sum(-1, keepdim=True) @ v",
    "divided last": f"{SHIFTED} @ v / torch.sum(e, dim=[-1])[..., None]",
    "base 2": "(e := ((t := s / math.log(2)) - t.amax(-1, True)).exp2()) / e.sum(-1, True) @ v",
    "in place": "(e := (s * 1).sub_(s.detach().amax(-1, True)).exp()) / e.sum(-1, True) @ v",
    "log-sum-exp": "torch.exp(s - s.logsumexp(-1, keepdim=True)) @ v",
    "log-softmax": "F.log_softmax(s, dim=-1).exp() @ v",
    "exp in place": "(e := (s - s.amax(-1, True)).exp_()) / e.sum(-1, True) @ v",
    "times a mask": f"(p := (s > -1e9) * {SHIFTED}) / p.sum(-1, True) @ v",
    "filled": f"(p := {SHIFTED}.masked_fill(s < -1e9, 0.0)) @ v / p.sum(-1, True)",
    "chosen": f"(p := torch.where(s > -1e9, {SHIFTED}, 0.0).tril(1)) / p.sum(-1, True) @ v",
    "cast": f"(p := {SHIFTED}.to(v.dtype).clone()) / p.sum(-1, True) @ v",
    "scaled late": f"(e := (3 * ({CENTRED} / 3)).exp()) / e.sum(-1, True) @ v",
    "masked late": f"(e := {CENTRED}.masked_fill(s < -1e9, -1e9).exp()) / e.sum(-1, True) @ v",
    "cleaned": "s.softmax(-1).nan_to_num(0.0) @ v",
}
# The dtype, and then q, k, v and the upstream gradient, a row for each query or key.
CASES = {
    "subnormal output": ("float16", [[1.25]], [[4.0], [0.0]], [[1e-6], [-2e-6]], [[1000.0]]),
    "cancelling row sum": (
        "float16",
        [[1.0, 0.0]],
        [[1.938, 0.0], [2.0, 0.0]],
        [[-2.48, -1.33], [-1.74, -0.8]],
        [[-0.2, 0.4]],
    ),
    "large log-sum-exp": ("float32", [[64.0]], [[64.0], [64.0]], [[1.0], [2.0]], [[1.0]]),
}


def flash_verdict(spelling, case, steeper):
    # With four dims, torch takes its flash kernel.
    op = f"F.scaled_dot_product_attention(q, k + (k - k.detach()) * {steeper}, v, scale=1.0)"
    spec = f'op: {op}\nreference: "(lambda s: {SPELLINGS[spelling]})(q @ k.mT)"\n'
    spec += "dims: {L: 1..2, S: 1..2, D: 1..2}\ninputs:\n  q: {shape: [1, 1, L, D]}\n"
    spec += "  k: {shape: [1, 1, S, D]}\n  v: {shape: [1, 1, S, D]}"
    dtype, *rows = case
    q, k, v, grad_output = (
        torch.tensor([[values]], dtype=getattr(torch, dtype)) for values in rows
    )
    return judge_of(spec)(case_of(dtype, q=q, k=k, v=v, upstream=grad_output))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_flash_attention_passes_against_any_spelling(spelling, case):
    assert flash_verdict(spelling, CASES[case], steeper=0).findings == ()


# A slight error takes every probe, and so some seconds.
SLIGHT = [("divided", "float32", 1e-4), ("log-sum-exp", "float16", 0.1)]


@pytest.mark.parametrize(
    ("spelling", "dtype", "steeper"), [*SLIGHT, *((name, "float32", 0.1) for name in SPELLINGS)]
)
def test_a_wrong_gradient_fails_against_any_spelling(spelling, dtype, steeper):
    case = (dtype, [[0.5]], [[1.0], [-1.0]], [[1.0], [-2.0]], [[1.0]])
    assert identities(flash_verdict(spelling, case, steeper)) == [("gradient", "k", "values")]


def test_a_log_sum_exp_passes_against_its_formula():
    formula = "(m := x.amax(-1)) + (x - m[:, None]).exp().sum(-1).log()"
    judge = judge_of(rows_spec("x.logsumexp(-1)", formula))
    verdict = judge(case_of(x=[[9805.0, 9797.0]], upstream=[1.0]))
    assert verdict.findings == () and verdict.coverage.unjudged == 0


def test_a_reference_that_replaces_nan_leaves_huge_scores_unjudged():
    q, k = torch.zeros(1, 1, 2, 32), torch.zeros(1, 1, 32, 32)
    q[..., 1, 6], k[..., 27, 6] = 1e8, 470.0
    spec = "op: F.scaled_dot_product_attention\n"
    spec += "reference: (q @ k.mT / math.sqrt(32)).softmax(-1).nan_to_num(0.0) @ v\n"
    spec += "inputs:\n  q: {shape: [1, 1, 2, 32]}\n  k: {shape: [1, 1, 32, 32]}\n"
    spec += "  v: {shape: [1, 1, 32, 32]}"
    assert judge_of(spec)(case_of(q=q, k=k, v=k * 0, upstream=q * 0)).findings == ()


def test_a_reference_that_replaces_nan_fails_the_nan_of_a_masked_row():
    op = "(q @ q + bias).softmax(-1)"
    inputs = "{q: {shape: [1, 1]}, bias: {shape: [1, 1]}}"
    judge = judge_of(f"op: {op}\nreference: {op}.nan_to_num(0.0)\ninputs: {inputs}")
    verdict = judge(case_of(q=[[1.0]], bias=[[-torch.inf]]))
    assert ("reference", "out", "nonfinite") in identities(verdict)
