"""Checks by brute force, on simulated faults, that every hint about sizes is true."""

import itertools
import math
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
from helpers import spec_of
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from opfuzz._core.coverage import Coverage
from opfuzz._core.findings import Finding, Kind
from opfuzz._generate.build import build_case, in_domain
from opfuzz._generate.recipe import Recipe
from opfuzz._shrink import dim_limit
from opfuzz._shrink.diagnose import diagnose
from opfuzz._shrink.retest import RetestResult, retest_result
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._shrink.structure import cut_dims, simplify_scalars

FINDING = Finding("reference", "out", Kind("values"), "wrong")
SPEC = spec_of("op: x\ndims: {B: 1..12, N: 1..48}\ninputs: {x: {shape: [B, N]}, k: [0, 1, 2]}")
DOMAIN = [
    {"B": rows, "N": columns, "k": k}
    for rows, columns, k in itertools.product(range(1, 13), range(1, 49), range(3))
]
FAULTS = st.one_of(
    st.builds("N > {}".format, st.integers(3, 47)),
    st.builds("B > {} or N > {}".format, st.integers(3, 11), st.integers(3, 47)),
    st.builds("B > {} and N > {}".format, st.integers(1, 11), st.integers(3, 47)),
    st.builds("B * N > {}".format, st.integers(4, 500)),
    st.builds("B * N > {0} and B * N % {0}".format, st.sampled_from([16, 32, 64, 128])),
    st.builds("N % 8 == {}".format, st.integers(0, 7)),
    st.builds("N > {} and N % 8".format, st.integers(3, 40)),
    st.builds("N > ({}, {}, {})[k]".format, *[st.integers(3, 47)] * 3),
    st.builds("N > {} or N == {}".format, st.integers(20, 47), st.integers(1, 20)),
    st.builds("k == {} and (N > 30 or N == {})".format, st.integers(0, 2), st.integers(1, 30)),
)
# Where the op has another fault, or is not judged.
REGIONS = st.one_of(
    st.just("False"),
    st.builds("B > {}".format, st.integers(1, 11)),
    st.builds("N == {}".format, st.integers(3, 47)),
    st.builds("k == {}".format, st.integers(0, 2)),
)


def case_at(sizes, spec=SPEC):
    looks = (("ordinary", "contiguous"),) * (len(spec.tensors) + 1)
    return build_case(spec, Recipe("float32", tuple(sizes.items()), looks, 0, 0), alone=True)


def simulated(fault, other="False", unjudged="False"):
    tests = [
        (compile(text, "", "eval"), outcome)
        for text, outcome in [
            (unjudged, RetestResult.UNJUDGED),
            (other, RetestResult.FAILS_OTHERWISE),
            (fault, RetestResult.FAILS_ALIKE),
            ("True", RetestResult.PASSES),
        ]
    ]
    return lambda sizes: next(outcome for code, outcome in tests if eval(code, {}, sizes))


def sentences(outcome_at, case, spec=SPEC):
    def retest(case):
        assert in_domain(spec, case)
        return outcome_at(case.dims | case.inputs)

    def test(case):
        return (case, FINDING) if retest(case) is RetestResult.FAILS_ALIKE else None

    shrinker = Shrinker(spec, case, FINDING, test)
    for reduce in (cut_dims, simplify_scalars, cut_dims):
        reduce(shrinker)
    return list(diagnose(shrinker, retest))


def claim(sentence):
    """The sizes that a hint covers, as an expression, and the outcomes that it allows there."""
    if match := re.fullmatch(r"Fails in this way only when (\w+) > (\d+)\.", sentence):
        return f"{match[1]} <= {match[2]}", {RetestResult.PASSES, RetestResult.FAILS_OTHERWISE}
    condition = re.fullmatch(r"Passes when (.*)\.", sentence)[1]
    return re.sub(", (with )?", " and ", condition).replace(" = ", " == "), {RetestResult.PASSES}


@settings(max_examples=100)
@given(FAULTS, REGIONS, REGIONS, st.integers(0, len(DOMAIN)))
def test_a_limit_holds_wherever_it_says(fault, other, unjudged, index):
    outcome_at = simulated(fault, other, unjudged)
    failing = [sizes for sizes in DOMAIN if outcome_at(sizes) is RetestResult.FAILS_ALIKE]
    assume(failing)
    for sentence in sentences(outcome_at, case_at(failing[index % len(failing)])):
        condition, allowed = claim(sentence)
        if re.fullmatch(r"B <= \d+", condition) and "N ==" in other + unjudged:
            # Only the limited dim is tried at every size, so one size of another can be missed.
            continue
        code = compile(condition, "", "eval")
        seen = {outcome_at(sizes) for sizes in DOMAIN if eval(code, {}, sizes)}
        assert RetestResult.PASSES in seen and seen <= allowed, sentence


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (["N > 40"], ["Passes when N <= 40."]),
        (["B > 4 and N > 40"], ["Passes when B <= 4.", "Passes when N <= 40."]),
        (["B * N > 45"], ["Passes when N <= 45, with B = 1 and k = 0."]),
        (["N > 40 - 9 * k and k"], ["Passes when N <= 31, with B = 1 and k = 1."]),
        (["N > 40", "B > 4"], ["Passes when N <= 40, with B = 1 and k = 0."]),
        (["N > 40", "N == 22"], ["Fails in this way only when N > 40."]),
        (["N > 40", "N <= 40"], []),
        (["N > 40", "False", "20 < N <= 40"], []),
        (["N > 40", "False", "N == 1"], ["Passes when N <= 40."]),
    ],
)
def test_a_limit_says_as_much_as_is_true(op, expected):
    outcome_at = simulated(*op)
    sizes = next(s for s in DOMAIN if s["N"] == 48 and outcome_at(s) is RetestResult.FAILS_ALIKE)
    assert sentences(outcome_at, case_at(sizes)) == expected


def test_a_slow_op_gets_its_limit_from_fewer_sizes(monkeypatch):
    tried, outcome_at = [], simulated("N > 47")

    def retest(case):
        tried.append(case)
        return outcome_at(case.sizes)

    # Each case takes a second.
    monkeypatch.setattr(dim_limit, "time", SimpleNamespace(monotonic=lambda: len(tried)))
    shrinker = Shrinker(SPEC, case_at({"B": 1, "N": 48, "k": 0}), FINDING, None)
    shrinker.deadline = 75
    assert list(diagnose(shrinker, retest)) == ["Passes when N <= 47."]
    assert len(tried) <= 75


def test_a_limit_is_tried_without_the_tensor_that_the_case_lacks():
    spec = spec_of(
        "op: x\ndims: {N: 1..99}\ninputs: {x: {shape: [N]}, b: {shape: [N], optional: true}}"
    )
    case = case_at({"N": 99}, spec)
    case = replace(case, inputs=case.inputs | {"b": None})
    outcome_at = simulated("N > 40", other="b is None and N == 22")
    assert sentences(outcome_at, case, spec) == ["Fails in this way only when N > 40."]


@pytest.mark.parametrize(
    ("alone", "expected"),
    [
        (RetestResult.PASSES, ["Passes without the earlier call, so the op keeps state."]),
        (RetestResult.FAILS_OTHERWISE, []),
        (RetestResult.MOSTLY_PASSES, []),
        (RetestResult.UNJUDGED, []),
    ],
)
def test_state_is_blamed_only_if_the_call_passes_alone(alone, expected):
    case = case_at(DOMAIN[0])
    shrinker = Shrinker(SPEC, replace(case, earlier=(case,)), FINDING, None)
    assert list(diagnose(shrinker, lambda c: None if c.earlier else alone)) == expected


@pytest.mark.parametrize(
    ("findings", "checks", "expected"),
    [
        ([], {"reference": (9, 0)}, RetestResult.PASSES),
        ([], {"reference": (9, 1)}, RetestResult.MOSTLY_PASSES),
        ([], {"reference": (1, 1), "gradient": (9, 0)}, RetestResult.UNJUDGED),
        ([replace(FINDING, severity="extreme")], {}, RetestResult.MOSTLY_PASSES),
        ([replace(FINDING, excess=math.pi)], {}, RetestResult.FAILS_ALIKE),
        ([replace(FINDING, kind="nonfinite")], {}, RetestResult.FAILS_OTHERWISE),
        ([replace(FINDING, known="a bug")], {}, RetestResult.FAILS_OTHERWISE),
    ],
)
def test_only_a_judged_case_without_findings_passes(findings, checks, expected):
    assert retest_result(findings, Coverage(checks), FINDING, allow=["extreme"]) is expected
