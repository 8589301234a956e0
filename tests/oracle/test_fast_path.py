"""The search's cheap way to a pass must give the verdicts of the rule itself."""

import functools

import pytest
import torch
from helpers import ROWS, case_of, cases_of, identities, judge_of, rows_spec, spec_of
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._core.formats import BFLOAT16, FLOAT32
from opfuzz._oracle.fast_path import suits_gradient
from opfuzz._oracle.perturbation import run_with_noisy_saves
from opfuzz._oracle.recorder import record
from opfuzz._oracle.reference import Reference
from opfuzz._oracle.rule import RoundingRule

SOFTMAX = "torch.softmax(x, -1)"
FORWARD = "checks: {gradient: false, memory: false}"
SCALED = "inputs: {x: {shape: [6]}, error: 0.0..1.0}\n"


@pytest.fixture
def probed(monkeypatch):
    """Grows by one each time that the rule itself is asked."""
    calls, settle = [], RoundingRule.settle
    monkeypatch.setattr(RoundingRule, "settle", lambda self: calls.append(1) or settle(self))
    return calls


@pytest.mark.parametrize("checks", [FORWARD, ""])
def test_most_right_cases_are_spared_the_probes(probed, checks):
    judge, counts = judge_of(rows_spec(SOFTMAX, SOFTMAX, checks)), {}
    for pace in ("full", "search"):
        probed.clear()
        assert not any(judge(case, pace).findings for case in cases_of(judge.spec, count=30))
        counts[pace] = len(probed)
    assert 2 * counts["search"] < counts["full"]


def trained(text, **right):
    """A judge that has come to take the shortcut."""
    judge = judge_of(text)
    x = torch.linspace(-70, 9, 6) * 1.0001
    for _ in range(2):
        assert not judge(case_of(x=x, **right), "search").findings
    return judge


@given(st.lists(st.floats(-80, 80, width=32), min_size=6, max_size=6), st.floats(-7, -4))
def test_near_the_edge_it_passes_only_what_the_rule_passes(x, power):
    text = f"op: {SOFTMAX} * (1 + error)\nreference: {SOFTMAX}\n{SCALED}{FORWARD}"
    judge, case = trained(text, error=5e-7), case_of(x=x, error=10**power)
    assert judge.fast_path._credit
    assert identities(judge(case, "search")) == identities(judge(case))


def test_an_exact_reference_gets_no_allowance_for_its_inputs():
    judge = judge_of(rows_spec("x.ceil() - 1", "x.floor()", FORWARD))
    for _ in range(3):
        verdict = judge(case_of(x=[[1.0, 2.0]]), "search")
        assert identities(verdict) == [("reference", "out", "values")]


def test_what_holds_for_one_flag_is_not_taken_for_another():
    text = f"op: {SOFTMAX} * (1 + 5e-7) if soft else x.ceil() - 1\n"
    text += f"reference: {SOFTMAX} if soft else x.floor()\n"
    judge = trained(
        f"{text}inputs: {{x: {{shape: [6]}}, soft: [true, false]}}\n{FORWARD}", soft=True
    )
    assert judge(case_of(x=[1.0] * 6, soft=False), "search").findings


def test_input_noise_does_not_excuse_a_wrong_share_of_a_tie():
    twice = "x.amax(-1).exp() + (x.amax(-1) - x.amax(-1).detach())"
    judge = judge_of(f"op: {twice}\nreference: x.amax(-1).exp()\n{ROWS}")
    for _ in range(3):
        verdict = judge(case_of(x=[[0.0, 0.0]], upstream=[1.0]), "search")
        assert [finding.check for finding in verdict.findings] == ["gradient"]


DTYPES = ["float32", "float16", "bfloat16"]
LOG_SOFTMAX = "torch.log_softmax(x, -1)"
UPSTREAM = [0.3, -1.7, 0.9, 1.1, -0.6, 2.3]


def with_wrong_slope(formula):
    """An op with the formula's values, which adds `error` times the upstream to its gradient."""
    return f"op: {formula} + error * (x - x.detach())\nreference: {formula}\n{SCALED}"


@pytest.mark.parametrize(
    ("formula", "dtype"), [(SOFTMAX, "float32"), (LOG_SOFTMAX, "float16"), ("x.tanh()", "bfloat16")]
)
def test_a_gradient_that_cancels_on_a_saved_value_is_spared_the_probes(probed, formula, dtype):
    judge, counts = judge_of(rows_spec(formula, formula)), {}
    rows = torch.randn(12, 4, 8, generator=torch.Generator().manual_seed(0))
    rows[:, :, 0] += 16 if formula == SOFTMAX else 3
    for pace in ("full", "search"):
        probed.clear()
        for x in rows:
            case = case_of(dtype, x=x.tolist(), upstream=x.cos().tolist())
            assert not judge(case, pace).findings
        counts[pace] = len(probed)
    assert counts["full"] >= 8 and 2 * counts["search"] < counts["full"]


@given(
    st.sampled_from([SOFTMAX, LOG_SOFTMAX, "x.tanh()"]),
    st.sampled_from(DTYPES),
    st.lists(st.floats(-12, 12, width=16), min_size=6, max_size=6),
    st.floats(-2, 2),
)
def test_near_the_edge_it_passes_only_the_gradients_that_the_rule_passes(formula, dtype, x, power):
    judge, eps = judge_of(with_wrong_slope(formula)), torch.finfo(getattr(torch, dtype)).eps
    judge(case_of(dtype, x=[9.0, 2, 3, -4, 5, 6], error=0.9, upstream=UPSTREAM), "search")
    assert any("gradients" in what for what, _ in judge.fast_path._credit)
    case = case_of(dtype, x=x, error=min(eps * 10**power, 0.9), upstream=UPSTREAM)
    assert identities(judge(case, "search")) == identities(judge(case))


def test_a_saved_view_of_a_half_precision_input_gets_no_noise():
    # The terms of x's gradient cancel exactly, so any noise on w would show there.
    formula = "(x[:, None] * w.t().flip(0)).sum(-1)"
    spec = spec_of(f"op: {formula}\ninputs: {{x: {{shape: [1]}}, w: {{shape: [2, 1]}}}}")
    reference = Reference(spec, case_of("bfloat16", x=[1.0], w=[[3.0], [-3.0]], upstream=[1.0]))
    run = functools.partial(reference.gradients, ["x", "w"], {0: torch.ones(1)})
    assert run_with_noisy_saves(run, 0, FLOAT32, BFLOAT16)[0] == 0


@pytest.mark.parametrize(
    ("formula", "scale", "suits"),
    [
        ("(x * s).tanh()", "{shape: [6]}", True),
        ("(x * s).tanh()", "{shape: [6], dtype: float32}", False),
        ("sum(a * b for a, b in zip(x, s)).tanh()", "{shape: [6]}", False),
    ],
)
def test_in_half_precision_it_suits_neither_a_loop_nor_a_float32_input(formula, scale, suits):
    judge = judge_of(f"op: {formula}\ninputs: {{x: {{shape: [6]}}, s: {scale}}}")
    trial = judge(next(cases_of(judge.spec, "bfloat16", 1))).trial
    tape = record(functools.partial(trial.reference.gradients, ["x", "s"], trial.upstream))
    assert suits_gradient(tape, trial.precision) == suits
