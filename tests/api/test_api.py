"""The Python API, used as its docs say."""

import os
import random
import threading

import hypothesis
import kernels
import numpy as np
import pytest
import torch
from helpers import ROOT, spec_of, write
from hypothesis import given
from hypothesis import strategies as st

import opfuzz
from opfuzz._api.infer import infer_dims
from opfuzz._engine.schedule.replay import ReplaySettings, prepare

MAX = {
    "reference": lambda x: x.amax(-1),
    "dtypes": [torch.float32],
    "dims": {"B": range(1, 5), "N": "1..100"},
    "inputs": {"x": {"shape": ["B", "N"]}},
}
QUICK = {"cases": 30, "seed": 0, "device": "cpu", "workers": 1}


def reading(columns):
    return lambda x: x[:, :columns].amax(-1)


def test_a_closure_is_fuzzed_in_another_process_and_gives_its_failure_as_data():
    report = opfuzz.fuzz(reading(40), MAX, **QUICK)
    (failure,) = report.failures
    assert (failure.check, failure.dtype, failure.case) == ("reference", "float32", None)
    assert failure.inputs["x"].tolist() == [[0.0] * 40 + [1.0]]
    assert not report and "this process" not in str(report)
    with pytest.raises(AssertionError, match=r"Passes when N <= 40"):
        report.assert_passed()
    with pytest.raises(AssertionError, match=r"out\[0\] = 0.0, expected 1.0"):
        opfuzz.assert_correct(reading(40), MAX, failure.inputs)
    opfuzz.assert_correct(reading(41), MAX, failure.inputs)


def test_a_crash_is_a_failure():
    report = opfuzz.fuzz(lambda x: os.abort(), MAX, fail_fast=True, **QUICK)
    assert [failure.check for failure in report.failures] == ["crash"]


def test_a_bundled_spec_with_narrowed_dims():
    report = opfuzz.fuzz(lambda x: x.softmax(-1), "softmax", dims={"N": [3, 5]}, **QUICK)
    assert report.passed and [result.cases for result in report.results] == [30, 30, 30]


def test_what_was_skipped_has_not_passed():
    report = opfuzz.fuzz(reading(100), MAX, dtype=["float32", torch.float16], **QUICK)
    assert {r.dtype: r.status for r in report.results} == {
        "float32": "passed",
        "float16": "skipped",
    }
    assert not report.passed


def test_an_edited_spec_is_read_anew_and_saved_cases_can_be_loaded(tmp_path):
    text = (
        "reference: x.amax(-1)\ndtypes: [float32]\ndims: {N: 1..%d}\ninputs: {x: {shape: [1, N]}}"
    )
    spec, op = write(tmp_path / "max.yaml", text % 40), kernels.reads_40_columns
    assert opfuzz.fuzz(op, spec, **QUICK)
    write(spec, text % 99)
    (failure,) = opfuzz.fuzz(op, spec, corpus=tmp_path / "corpus", **QUICK).failures
    assert "kernels.py:reads_40_columns" in str(failure).partition("Replay: ")[2]
    loaded = opfuzz.load_case(failure.case)
    assert (loaded.dims, loaded.dtype, loaded["x"].shape) == ({"N": 41}, torch.float32, (1, 41))


def test_an_op_that_cannot_be_sent_runs_here_and_leaves_the_settings_alone():
    lock, calls = threading.Lock(), []

    def op(x):
        with lock:
            calls.append(x.shape)
        return x[:, :40].amax(-1)

    def settings():
        states = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1][:9]
        modes = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
        return repr((states, modes, os.environ.get("TRITON_F32_DEFAULT"), torch.is_grad_enabled()))

    with torch.no_grad():
        torch.backends.cudnn.allow_tf32 = True
        before = settings()
        report = opfuzz.fuzz(op, MAX, **QUICK)
        assert settings() == before
    assert calls and report.failures[0].inputs["x"].shape == (1, 41)
    assert "The op ran in this process" in str(report)
    with pytest.raises(opfuzz.OpfuzzError, match="cannot be sent"):
        opfuzz.fuzz(op, MAX, isolate=True, **QUICK)


def test_an_operator_that_only_this_process_knows_is_no_failure():
    torch.library.custom_op(
        "opfuzz_here::top", lambda x: x.amax(-1), mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    assert opfuzz.fuzz(lambda x: torch.ops.opfuzz_here.top(x.detach()), MAX, **QUICK)


def test_checks_and_value_kinds_of_ones_own():
    def rows_are_independent(x, out, op, close):
        assert close(op(x[:1]), out[:1]), "a row depends on the others"

    spec = {
        "dims": {"B": "1..4", "N": "1..300"},
        "inputs": {"x": {"shape": ["B", "N"], "range": "-9..9", "values": lambda x: x.abs()}},
        "invariants": [lambda x: x >= 0],
        "checks": {"rows": rows_are_independent},
    }
    here = QUICK | {"isolate": False}
    assert opfuzz.fuzz(lambda x: x - x.mean(-1, keepdim=True), spec, **here)
    (failure,) = opfuzz.fuzz(lambda x: x - x.mean(), spec, dtype="float32", **here).failures
    assert (failure.check, failure.inputs["x"].shape) == ("rows", (2, 1))
    assert failure.message.startswith("The check rows fails: a row depends on the others")


def test_an_own_check_in_a_file_is_inherited_and_can_be_dropped(tmp_path):
    write(tmp_path / "mine.py", "def small(out, limit=2):\n    return (out < limit).all()")
    write(
        tmp_path / "a.yaml", "op: x + 0\ninputs: {x: {shape: [1]}}\nchecks: {Small: mine.py:small}"
    )
    write(tmp_path / "b.yaml", "extends: a.yaml\nchecks: {Small: false}")
    write(tmp_path / "c.yaml", "extends: a.yaml\nknown: [{check: Small, reason: it is large}]")
    with pytest.raises(AssertionError, match="The check Small fails"):
        opfuzz.assert_correct(None, tmp_path / "a.yaml", [torch.tensor([3.0])])
    opfuzz.assert_correct(None, tmp_path / "b.yaml", [torch.tensor([3.0])])
    with pytest.raises(opfuzz.OpfuzzError, match="known failure: it is large"):
        opfuzz.assert_correct(None, tmp_path / "c.yaml", [torch.tensor([3.0])])


@pytest.mark.parametrize(
    ("op", "spec", "options", "said"),
    [
        (3, MAX, {}, "must be a function"),
        (abs, "sofmax", {}, "Did you mean 'softmax'"),
        (abs, ROOT / "specs", {}, "one spec"),
        (abs, MAX | {"dimz": 1}, {}, "spec: dimz: unknown key 'dimz'. Did you mean 'dims'"),
        (abs, MAX | {"layout": object()}, {}, "layout: a spec cannot hold"),
        (abs, MAX | {"checks": {"crash": "True + 0"}}, {}, "cannot name a check"),
        (abs, MAX | {"checks": {"mine": lambda y: True}}, {}, "nothing named 'y'"),
        (lambda x, y: x, MAX, {}, r"takes \(x, y\).* Add 'y' to the inputs"),
        (abs, MAX | {"dims": {"B": 1, "N": (1, 16)}}, {}, 'dims.N: write "1..16" for a range'),
        (abs, MAX, {"dims": {"N": (1, 16)}}, 'write "1..16" for a range'),
        (abs, MAX | {"atol": 0.1}, {}, "no tolerance to tune"),
        (abs, MAX | {"reference": lambda x: 1 / 0}, {}, "`python:reference` raised"),
        (abs, "kernels.py:f", {}, "an op, not a spec"),
        (abs, MAX, {"cases": 0}, "cases: 0 is not between"),
        (abs, MAX, {"memory": 0}, "memory must be above 0, not 0"),
        (abs, MAX, {"time": 1}, "give cases or time"),
        (abs, MAX, {"dims": {"M": 3}}, "no spec here has a dim 'M'"),
    ],
)
def test_mistakes_are_named(op, spec, options, said):
    with pytest.raises(opfuzz.OpfuzzError, match=said):
        opfuzz.fuzz(op, spec, isolate=False, **QUICK | options)


@hypothesis.settings(max_examples=25)
@given(opfuzz.inputs("rms_norm", dtype=torch.bfloat16, dims={"N": "1..64"}))
def test_the_strategy_gives_a_specs_inputs_and_a_right_op_passes(inputs):
    assert inputs["x"].dtype == inputs.dtype == torch.bfloat16
    assert inputs["x"].shape[-1] == inputs.dims["N"] <= 64
    opfuzz.assert_correct(None, "rms_norm", inputs)


def test_the_strategy_has_layouts_and_shrinks():
    found = hypothesis.find(opfuzz.inputs(MAX), lambda inputs: not inputs["x"].is_contiguous())
    assert "strides" in repr(found) and found["x"].numel() <= 4


def test_the_assertion_takes_a_plain_reference_and_allows_for_rounding():
    x = (torch.randn(64, 512, generator=torch.Generator().manual_seed(0)) * 9).half().t()
    opfuzz.assert_correct(lambda x: x.float().sum(-1).half(), lambda x: x.sum(-1), [x])
    with pytest.raises(AssertionError, match="float16  cpu  reference"):
        opfuzz.assert_correct(lambda x: x[:, 1:].sum(-1), lambda x: x.sum(-1), {"x": x})
    with pytest.raises(AssertionError, match=r"x.grad\[0, 0\] = 3.0"):
        opfuzz.assert_correct(kernels.IgnoresUpstream.apply, lambda x: 3 * x, [x[:1, :1]])


def test_a_call_that_cannot_be_judged_does_not_pass():
    x = torch.full((2,), 3e38)
    with pytest.raises(opfuzz.OpfuzzError, match="cannot be judged"):
        opfuzz.assert_correct(lambda x: (x * x).sqrt(), lambda x: (x * x).sqrt(), [x])


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        (torch.ones(2, 2), "as a list or a dict"),
        ([torch.ones(2)], r"shapes x \[2\] do not fit the spec's x \[B, N\]"),
        ([1.0], "x must be a tensor"),
        ([torch.ones(2, 2), 3], r"inputs are \(x\), but it got 2"),
    ],
)
def test_inputs_that_do_not_fit_are_named(inputs, said):
    with pytest.raises(opfuzz.OpfuzzError, match=said):
        opfuzz.assert_correct(abs, MAX, inputs)


@given(st.integers(1, 50), st.integers(1, 500), st.lists(st.integers(1, 4), max_size=3))
def test_dims_are_inferred_from_shapes(half, rows, batch):
    spec = spec_of("""
        op: x + 0
        dims: {Half: 1..50, D: 2 * Half, R: 1..8, Extra: 0..9}
        inputs: {x: {shape: [..., R, D]}, y: {shape: [R + Extra]}}
    """)
    dims = infer_dims(spec, {"x": [*batch, rows, 2 * half], "y": [rows + 3]}, {})
    assert list(dims.values()) == [half, 2 * half, rows, 3, *batch]


def test_a_damaged_case_is_named(tmp_path):
    with pytest.raises(opfuzz.OpfuzzError, match=r"no case\.json"):
        opfuzz.load_case(tmp_path)
    with pytest.raises(opfuzz.OpfuzzError, match=r"Give fuzz\(\) a corpus"):
        opfuzz.load_case(None)


def test_a_case_of_a_dict_says_how_to_judge_it_again(tmp_path):
    report = opfuzz.fuzz(reading(40), MAX, corpus=tmp_path, isolate=False, **QUICK)
    (verdict,) = prepare([report.failures[0].case], ReplaySettings(op="x.amax(-1)"))
    assert verdict.status == "skipped" and "opfuzz.load_case()" in verdict.reason


def test_a_shape_that_was_written_as_a_scalar_is_pointed_out():
    spec = {"dims": {"N": 3}, "inputs": {"x": {"shape": ["N"]}, "w": ["N"]}}
    with pytest.raises(AssertionError, match=r"For a tensor, write w: \{shape: \[N\]\}"):
        opfuzz.assert_correct(lambda x, w: x * w.float(), spec, [torch.ones(3), 3])


def test_a_file_beside_the_specs_folder_is_suggested(tmp_path):
    write(tmp_path / "k.py", "f = abs")
    spec = write(tmp_path / "specs/a.yaml", "op: k.py:f\ninputs: {x: {shape: []}}")
    with pytest.raises(opfuzz.OpfuzzError, match=r"Did you mean '\.\./k\.py'"):
        opfuzz.assert_correct(None, spec, [torch.ones(())])
