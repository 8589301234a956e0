"""Each check fails an op that has its kind of fault, and passes the op without it."""

import gc
import weakref

import pytest
from helpers import (
    ROWS,
    assert_passes,
    case_of,
    cases_of,
    first_failure,
    identities,
    judge_of,
    rows_spec,
)

TOPK = "extends: topk\ndims: {N: 1..40}\nop: %s"
REJECTS = """
op: %s
dims: {B: 1..4, N: 1..9}
inputs: {x: {shape: [B, N]}, k: 1..N}
rejects:
  - {k: N + 1}
  - {x: "x[0]", when: B > 1}
"""
IN_PLACE = """
op: KERNELS:doubles_into
reference: %s
inputs: {x: {shape: [5]}, y: {shape: [5], mutated: output}}
"""

FAULTS = [
    (rows_spec("x.amin(-1)"), ("reference", "out", "values")),
    (rows_spec("x * 1.00001", "x"), ("reference", "out", "values")),
    (rows_spec("x.amax(-1, True)"), ("reference", "out", "shape")),
    (rows_spec("x.amax(-1).double()"), ("reference", "out", "dtype")),
    (rows_spec("(x, x)"), ("reference", "out", "structure")),
    (
        rows_spec("x / x", "torch.ones_like(x)"),
        ("reference", "out", "nonfinite"),
    ),
    (f"op: x.sin()\nnumpy_reference: np.cos\n{ROWS}", ("reference", "out", "values")),
    (rows_spec("KERNELS:IgnoresUpstream", "3 * x"), ("gradient", "x", "values")),
    (rows_spec("x.detach()", "x", "checks: {gradient: true}"), ("gradient", "out", "missing")),
    (rows_spec("KERNELS:changes_its_input"), ("memory", "x", "changed")),
    (rows_spec("KERNELS:writes_past_the_end"), ("memory", "x", "out of bounds")),
    (rows_spec("KERNELS:stores_past_its_output"), ("memory", "out", "out of bounds")),
    (rows_spec("KERNELS:leaves_a_row_unwritten"), ("memory", "out", "poison")),
    (rows_spec("KERNELS:reuses_its_output"), ("memory", "out", "overwritten")),
    (rows_spec("KERNELS:ChangesUpstream", "-x"), ("memory", "upstream gradient of out", "changed")),
    (rows_spec("x", "x", "invariants: [out.min() >= 0]"), ("invariant", "out.min() >= 0", "false")),
    (TOPK % "x.topk(k, largest=False)", ("topk", "out", "selection")),
    (rows_spec("x", "x", "output: {shape: [N, B]}"), ("reference", "out", "shape")),
    (REJECTS % "x[:, :k]", ("contract", "k = N + 1", "accepted")),
    (IN_PLACE % "3 * x", ("reference", "out", "values")),
]

CORRECT = [
    rows_spec("KERNELS:row_max"),
    rows_spec("KERNELS:scripts_on_first_use"),
    rows_spec("KERNELS:resizes_its_output"),
    rows_spec("torch.vmap(lambda row:(torch.zeros_like(row) + row).amax())(x)"),
    rows_spec("(x - x.float().logsumexp(-1, True)).exp().to(x.dtype)", "x.softmax(-1)").replace(
        "N]", "N], range: -99..99"
    ),
    rows_spec("x.flip(-1).cumsum(-1)[:, -1]", "x.sum(-1)"),
    rows_spec("x.double()", "x", "output: {dtype: float64}"),
    rows_spec("KERNELS:ChangesUpstream", "-x", "checks: {memory: {upstream: scratch}}"),
    rows_spec("x.softmax(-1)", "x.softmax(-1)", "invariants:\n  - close(out.sum(-1), 1)"),
    TOPK % "(x.flip(-1).topk(k)[0], N - 1 - x.flip(-1).topk(k)[1])",
    IN_PLACE % "2 * x",
    REJECTS % "x.narrow(1, 0, k)",
]


@pytest.mark.parametrize(("spec", "identity"), FAULTS, ids=[" ".join(f[1]) for f in FAULTS])
def test_a_fault_is_found_and_named(spec, identity):
    assert identities(first_failure(spec)) == [identity]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("spec", CORRECT, ids=range(len(CORRECT)))
def test_a_correct_op_is_judged_and_passes(spec, dtype):
    assert_passes(spec, dtype)


def test_the_message_gives_the_count_the_place_and_the_allowance():
    (finding,) = judge_of(rows_spec("x.abs()", "x"))(case_of(x=[[1.0, -2.0]])).findings
    expected = "1 of 2 elements wrong. Worst: out[0, 1] = 2.0, expected -2.0, allowed error 4.8e-07"
    assert finding.message == expected


def test_a_flag_that_is_cached_by_shape_is_found():
    text = """
        op: KERNELS:remembers_its_flag
        reference: -x if negate else x
        dims: {B: 50..99, N: 50..999}
        inputs: {x: {shape: [B, N]}, negate: [false, true]}
    """
    judge = judge_of(text)
    cases = [case for case in cases_of(judge.spec) if case.earlier]
    assert any(judge(case).findings for case in cases)


def test_an_exception_names_the_line_that_raised():
    (finding,) = judge_of(rows_spec("KERNELS:two_faults"))(case_of(x=[[1.0]] * 5)).findings
    assert finding.message == "The op raised ValueError: too many rows"
    assert "kernels.py" in finding.notes[0] and "two_faults" in finding.notes[0]


def test_a_gradient_that_cannot_be_checked_is_said_not_to_have_run():
    coverage = judge_of(rows_spec("x.detach()", "x"))(case_of(x=[[1.0]])).coverage
    assert coverage.not_run == {"gradient": "no output requires grad"}
    assert "gradient" not in coverage.checks


def test_a_reference_that_narrows_is_pointed_out_only_in_float64():
    judge = judge_of(rows_spec("x.float().sin().to(x.dtype)", "x.float().sin()"))
    single, double = (judge(case_of(dtype, x=[[1.0]])) for dtype in ("float32", "float64"))
    assert not single.findings and not single.coverage.notes
    assert not double.findings and "casts to float32" in str(double.coverage.notes)


def test_overflow_inside_the_op_is_unjudged_unless_strict():
    spec, case = rows_spec(*["x.square().sum(-1).sqrt()"] * 2), case_of(x=[[3e19, 4e19]])
    verdict = judge_of(spec)(case)
    assert not verdict.findings and verdict.coverage.checks["reference"] == (1, 1)
    assert identities(judge_of(spec, strict=True)(case)) == [("reference", "out", "nonfinite")]


def test_a_known_failure_covers_only_the_elements_that_it_names():
    known = "known: [{reason: sign, check: reference, when: x < -5}]"
    judge = judge_of(rows_spec("x.abs()", "x", known))
    assert judge(case_of(x=[[-6.0, 1.0]])).findings[0].known == "sign"
    assert judge(case_of(x=[[-6.0, -1.0]])).findings[0].known is None


@pytest.mark.parametrize("limit", ["device: cuda", "torch: 1.0..1.13", "dtypes: [half]", "of: y"])
def test_a_known_failure_holds_only_where_it_was_seen(limit):
    judge = judge_of(
        rows_spec("x.abs()", "x", f"known: [{{reason: r, check: reference, {limit}}}]")
    )
    assert judge(case_of(x=[[-6.0]])).findings[0].known is None


def test_an_op_that_varies_from_run_to_run_is_not_blamed_on_the_poison():
    judge = judge_of(rows_spec("KERNELS:wrong_in_three_ways", "x"))
    assert identities(judge(case_of(x=[[1.0]]))) == [("reference", "out", "values")]


@pytest.mark.parametrize("more", ["", "known: [{reason: sign, check: reference}]"])
def test_a_verdict_frees_its_tensors_without_the_collector(more):
    judge = judge_of(rows_spec("x.abs()", "x * 1.0", more))
    gc.disable()
    try:
        trials = [weakref.ref(judge(case_of(x=[[-1.0]]), "search").trial) for _ in range(3)]
        assert [trial() for trial in trials] == [None] * 3
    finally:
        gc.enable()
