"""The search's cheap way to a pass must give the verdicts of the rule itself."""

import pytest
import torch
from helpers import ROWS, case_of, cases_of, identities, judge_of, rows_spec
from hypothesis import given
from hypothesis import strategies as st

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
