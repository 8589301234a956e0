"""Aimed cases meet the condition that they claim, and stay in the domain."""

import math
import re

import pytest
import torch
from helpers import judge_of, opfuzz, write
from hypothesis import given, settings
from hypothesis import strategies as st

from opfuzz._aim.aim import aimed
from opfuzz._core.case import widen
from opfuzz._generate.build import build_case, in_domain
from opfuzz._generate.draw import Chunk

PRODUCT = """
dims: {B: 1..4, N: 2..40, D: 2..16}
inputs:
  q: {shape: [B, D], range: -50.0..50.0}
  k: {shape: [N, D], range: -50.0..50.0}
"""
KEEP = "  keep: {shape: [B, N], dtype: bool}\n"
LENGTHS = "  lengths: {shape: [B, 1], dtype: int64, range: 0..N}\n"
PADDING = "  keep: {shape: [N], dtype: bool, values: mask}\n"
SOFTMAX = "(q @ k.T).softmax(-1)"
MASKED = "(q @ k.T).masked_fill(~keep, -math.inf).softmax(-1)"


def aimed_cases(reference, more="", dtype="float32", count=100, seed=0):
    """Each with the conditions that it claims to meet."""
    judge = judge_of(f"op: q\nreference: {reference}{PRODUCT}{more}")
    for drawn in Chunk(judge.spec, dtype, seed, 1, count).recipes():
        recipe = aimed(judge.spec, drawn, judge.tape_of)
        if recipe.aimed:
            met = [condition for condition, is_met in recipe.aimed.conditions if is_met]
            yield judge.spec, build_case(judge.spec, recipe), met


def top_two(scores):
    return scores.topk(2).values.unbind(-1)


def near_a_limit(exponents):
    limits = torch.tensor([88.7, 87.3, 103.3])
    return ((exponents.abs()[..., None] - limits).abs() < 20).any()


def hidden(scores, keep):
    kept = scores.masked_fill(~keep, -math.inf).amax(-1).nan_to_num(neginf=0.0)
    return scores.masked_fill(keep, -math.inf).amax(-1) - kept


# The reference, further inputs, the condition, and a test of it on the scores `s = q @ k.T`.
CONDITIONS = [
    ("(q @ k.T).clamp(max=6)", "", ("threshold", "clamp max"), lambda s, **_: (s == 6).any()),
    (
        "((q @ k.T).round() + 8).clamp(max=15)",
        "",
        ("threshold", "clamp max"),
        lambda s, **_: torch.isin(s, torch.tensor([6.5, 7, 7.5], dtype=s.dtype)).any(),
    ),
    ("(q @ k.T).relu()", "", ("threshold", "relu"), lambda s, **_: (s == 0).any()),
    ("(q @ k.T).round()", "", ("threshold", "round"), lambda s, **_: (s % 1 == 0.5).any()),
    (
        "q * (q.norm(dim=-1, keepdim=True) > 3)",
        "",
        ("threshold", "gt"),
        lambda q, **_: (q.norm(dim=-1) == 3).any(),
    ),
    (
        "(q @ k.T).amax(-1)",
        "",
        ("tie", "amax"),
        lambda s, **_: torch.isclose(*top_two(s), 1e-7, 0).any(),
    ),
    (
        "(q @ k.T).amin(0)",
        "",
        ("late maximum", "amin"),
        lambda s, **_: (s.argmin(0) == len(s) - 1).any(),
    ),
    ("(q @ k.T).amax(-1)", "", ("far below", "amax"), lambda s, **_: s.mean(-1).min() <= -100),
    (
        MASKED,
        KEEP,
        ("masked winner", "masked_fill"),
        lambda s, keep, **_: hidden(s, keep).max() >= 1,
    ),
    (
        "(q @ k.T) * (torch.arange(N) < lengths)",
        LENGTHS,
        ("fully masked row", "mul"),
        lambda lengths, **_: (lengths == 0).any(),
    ),
    (
        "torch.where(keep & torch.ones(B, N).tril().bool(), q @ k.T, 0)",
        PADDING,
        ("fully masked row", "where"),
        lambda keep, **_: not keep[0],
    ),
    (
        "(q @ k.T).exp()",
        "",
        ("exponent at a limit", "exp in float32"),
        lambda s, **_: near_a_limit(s) or near_a_limit(s.mean(-1)),
    ),
    (
        "1 / (q @ k.T)",
        "",
        ("denominator near 0", "reciprocal"),
        lambda s, **_: s.abs().min() < 2e-3,
    ),
    (
        "q * (q.var(-1, keepdim=True) + 1e-5).rsqrt()",
        "",
        ("denominator near 0", "rsqrt"),
        lambda q, **_: q.var(-1).min() < 2e-3,
    ),
    (
        "1 / (q.exp() @ k.exp().T).clamp(min=1e-6)",
        "",
        ("denominator near 0", "reciprocal"),
        lambda q, k, **_: (q.exp() @ k.exp().T).min() < 2e-3,
    ),
    (
        "q @ k.T",
        "",
        ("cancelling sum", "mm"),
        lambda s, q, k: (s.abs() <= (q.abs() @ k.abs().T).mean() / 50).any(),
    ),
]


@pytest.mark.parametrize(("reference", "more", "condition", "holds"), CONDITIONS)
def test_a_condition_is_reached_and_really_holds(reference, more, condition, holds):
    cases = [case for _, case, met in aimed_cases(reference, more) if condition in met]
    assert cases
    for case in cases:
        tensors = {name: widen(operand.values) for name, operand in case.tensors.items()}
        assert holds(s=tensors["q"] @ tensors["k"].T, **tensors)


@settings(max_examples=12)
@given(st.sampled_from(CONDITIONS), st.sampled_from(["float16", "bfloat16"]), st.integers(0, 999))
def test_aimed_cases_stay_in_the_domain(row, dtype, seed):
    for spec, case, _ in aimed_cases(*row[:2], dtype, 12, seed):
        assert in_domain(spec, case)


@pytest.mark.parametrize(
    "reference",
    [
        "q.gt(True)",
        "keep[:, :1] > q",
        "q[q > 0].exp()",
        "q * float(k.sum() > 0) > 1",
        "q.sum().amax()",
    ],
)
def test_an_unusual_reference_is_aimed_too(reference):
    cases = list(aimed_cases(reference, KEEP, count=20))
    assert any(met for _, _, met in cases)
    assert all(in_domain(spec, case) for spec, case, _ in cases)


def test_aiming_depends_on_the_recipe_alone():
    first, second = (
        [case.fingerprint() for _, case, _ in aimed_cases(SOFTMAX, count=20)] for _ in "12"
    )
    assert first == second != []


def test_a_condition_outside_the_domain_is_never_claimed():
    met = [met for _, _, met in aimed_cases("(q.tanh() * k[0].tanh()).clamp(-0.25, 2)", count=40)]
    assert met and [("threshold", "clamp max")] not in met


def test_a_run_finds_the_rare_fault_and_names_what_it_reached(tmp_path):
    reference = (
        f"reference: (q @ k.T).tanh().clamp(max=2) + (q @ k.T > 77.5){PRODUCT}dtypes: [float32]"
    )
    for name, sign in (("right", ">"), ("wrong", ">=")):
        op = f"op: (q @ k.T).tanh() + (q @ k.T {sign} 77.5)\n"
        write(tmp_path / f"{name}.yaml", op + reference)
    ran = opfuzz(
        tmp_path, "run", "right.yaml", "wrong.yaml", "--seed", 0, "--cases", 200, "--verbose"
    )
    assert ran.statuses == ["passed", "failed"]
    thresholds = ran.result("right")["covered"]["conditions"]["threshold"]
    assert thresholds["gt"] > 0 == thresholds["clamp max"]
    assert re.search(r"\d of \d rare conditions", ran.out)
    assert re.search(r"never reached: .*threshold \(clamp max\)", " ".join(ran.out.split()))
    assert ran.failure("wrong")["shapes"]["k"][0] == 2
    assert "Found by aiming at: threshold (gt)." in ran.out and "Passes when" not in ran.out
