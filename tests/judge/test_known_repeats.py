"""A repeat of a known failure gets fewer probes, and still hides nothing else."""

import cProfile

import pytest
from helpers import case_of, cases_of, judge_of, rows_spec

from opfuzz._oracle.probe import Probe

REFERENCE = "x.softmax(-1)"
# Wrong in the rows that start below 0, which is known, and by `other` in those that start above 2.
WRONG = "(1 + 0.01 * (x[:, :1] < 0) + {other} * (x[:, :1] > 2))"
OPS = {
    "reference": f"{REFERENCE} * {WRONG}",
    "gradient": f"(x.detach() + (x - x.detach()) * {WRONG}).softmax(-1)",
}


def judge_with_known(check, other=0.0):
    known = f'known: [{{reason: old, check: {check}, when: "x[:, :1] < 0"}}]'
    return judge_of(rows_spec(f'"{OPS[check].format(other=other)}"', REFERENCE, known))


def reasons(verdict):
    return [finding.known for finding in verdict.findings]


@pytest.mark.parametrize("check", OPS)
def test_a_repeat_gets_fewer_probes_until_shortcuts_are_forgotten(check):
    judge = judge_with_known(check)

    def probes():
        # The judge would undo a patch of its own code.
        with cProfile.Profile() as profile:
            assert reasons(judge(case_of(x=[[-1.0, 0.5]]))) == ["old"]
        return sum(e.callcount for e in profile.getstats() if e.code is Probe.run.__code__)

    first, repeat = probes(), probes()
    judge.forget_shortcuts()
    assert 2 * repeat < first == probes()


@pytest.mark.parametrize("check", OPS)
def test_a_repeat_does_not_cover_a_slight_error_in_another_row(check):
    judge = judge_with_known(check, other=1e-4)
    assert reasons(judge(case_of(x=[[-1.0, 0.5]]))) == ["old"]
    assert reasons(judge(case_of(x=[[-1.0, 0.5], [3.0, 2.5]]))) == [None]


def test_a_repeat_leaves_an_overflow_unjudged():
    known = "known: [{reason: old, check: reference}]"
    judge = judge_of(rows_spec("x * x / x * 1.01", "x * x / x", known))
    verdicts = [judge(case_of(x=[[1.5, 1e30]])) for _ in range(2)]
    assert [(reasons(v), v.coverage.excused) for v in verdicts] == [(["old"], {"overflow": 1})] * 2


@pytest.mark.parametrize("check", OPS)
def test_the_same_cases_have_a_new_failure_with_and_without_the_shortcut(check):
    learning, fresh, seen = judge_with_known(check, 1e-3), judge_with_known(check, 1e-3), set()
    for case in cases_of(learning.spec, count=30):
        fresh.forget_shortcuts()
        found = reasons(fresh(case))
        assert (None in reasons(learning(case))) == (None in found)
        seen |= {*found}
    assert seen == {"old", None}


def test_only_a_failure_that_is_not_known_is_judged_again_with_all_probes():
    judge = judge_with_known("reference", other=0.01)
    for first, is_known in ((-1.0, True), (-1.0, True), (3.0, False), (-1.0, True)):
        verdict = judge(case_of(x=[[first, 0.5]]), "search")
        assert reasons(verdict) == ["old" if is_known else None]
        assert verdict.trial.is_quick == is_known
