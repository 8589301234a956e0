"""`fixed` needs proof: only a change of the op makes a saved case fixed without a word."""

import json
import math
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml
from helpers import case_of, cases_of, judge_of, opfuzz, write
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._judge.saved_message import right_form, wrong_element
from opfuzz._load.load import load_spec
from opfuzz._spec.terms import changes

CODE = """
import torch

FIXED = {fixed}
BOUND = {bound}


def scaled(x, w):
    return torch.tanh(x) * w * (1 if FIXED else 1.1)


def widened(x, w):
    return (torch.tanh(x) * w).to(x.dtype if FIXED else torch.float64)


def flattened(x, w):
    return torch.tanh(x) * w if FIXED else (torch.tanh(x) * w).flatten()


def spoils(x, w):
    out = torch.tanh(x) * w.clone()
    w.data.add_(0 if FIXED else 1)
    return out


class Mul(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, fault):
        ctx.save_for_backward(x, w)
        ctx.fault = None if FIXED else fault
        return x * w

    @staticmethod
    def backward(ctx, g):
        x, w = ctx.saved_tensors
        if ctx.fault == "raises" and ctx.needs_input_grad[1]:
            raise RuntimeError("bad backward")
        return g * w, {{"doubles": 2 * g * x, "forgets": None}}.get(ctx.fault, g * x), None


def doubles(x, w):
    return Mul.apply(torch.tanh(x), w, "doubles")


def forgets(x, w):
    return Mul.apply(torch.tanh(x), w, "forgets")


def raises(x, w):
    return Mul.apply(torch.tanh(x), w, "raises")


def hurries(x, w):
    return torch.tanh(x) * w * (1 if FIXED or x.requires_grad else 1.1)


def lenient(x, w):
    if FIXED and w.shape != x.shape:
        raise ValueError("w has another shape")
    return torch.tanh(x) * w


def truth(x, w):
    return torch.tanh(x) * w * _factor()


def _factor():
    return {factor}


def bounded(out, w):
    return bool((out.abs() <= BOUND * w.abs()).all())
"""
RIGHT = "torch.tanh(x) * w"
INVARIANT = "(out.abs() <= w.abs()).all()"
ALONE = {"reference": False, "gradient": False}
# Each gives the op, and what its spec has beside the usual.
FAULTS = {
    "values": ("scaled", {}),
    "values by a file": ("scaled", {"reference": "k.py:truth"}),
    "values alone": ("scaled", {"checks": {"gradient": False}}),
    "inference": ("hurries", {}),
    "dtype": ("widened", {}),
    "shape": ("flattened", {}),
    "changed input": ("spoils", {"layout": "contiguous"}),
    "gradient": ("doubles", {}),
    "missing gradient": ("forgets", {}),
    "backward": ("raises", {}),
    "slope": ("doubles", {"reference": None}),
    "invariant": ("scaled", {"reference": None, "invariants": [INVARIANT]}),
    "own check": ("scaled", {"checks": ALONE | {"bounded": "k.py:bounded"}}),
    "contract": ("lenient", {"rejects": [{"w": "w[:1, :1]", "when": "N > 1"}]}),
}
EDITS = {
    "no reference": {"reference": None},
    "the op as reference": {"reference": "OP"},
    "a wrong reference": {"reference": f"{RIGHT} * 1.1"},
    "a flat reference": {"reference": f"({RIGHT}).flatten()"},
    "a detached reference": {"reference": "torch.tanh(x) * w.detach()"},
    "an ill-conditioned reference": {"reference": f"({RIGHT} + 1e7 * w) - 1e7 * w"},
    "a NumPy reference": {"numpy_reference": "np.tanh(x) * w * 1.1"},
    "the reference's helper": {"factor": 1.1},
    "the check's constant": {"bound": 2},
    "relative accuracy": {"accuracy": {"relative": 1.5}},
    "absolute accuracy": {"accuracy": {"absolute": 1e3}},
    "the output's dtype": {"output": {"dtype": "float64"}},
    "no invariants": {"invariants": None},
    "another invariant": {"invariants": ["(out.abs() <= 2 * w.abs()).all()"]},
    "no rejects": {"rejects": None},
    "rejects that never apply": {"rejects": [{"w": "w[:1, :1]", "when": "N < 0"}]},
    "no values": {"checks": {"reference": False}},
    "no gradients": {"checks": {"gradient": False}},
    "no differences": {"checks": {"gradient": {"differences": False}}},
    "no memory": {"checks": {"memory": False}},
    "no grad of w": {"w": {"grad": False}},
    "w as scratch": {"w": {"mutated": "scratch"}},
    "narrower dims": {"dims": {"B": 1, "N": 1}},
}


def write_spec(folder, fault, *edits, fixed=False):
    op, keys = FAULTS[fault]
    keys = {"reference": RIGHT} | keys
    for edit in edits:
        keys |= EDITS[edit] if isinstance(edit, str) else edit
    code = {"fixed": fixed, "bound": keys.pop("bound", 1), "factor": keys.pop("factor", 1)}
    write(folder / "k.py", CODE.format(**code))
    tensor = {"shape": ["B", "N"], "range": "-4.0..4.0"}
    document = {
        "op": f"k.py:{op}",
        "dtypes": ["float32"],
        "dims": {"B": "2..3", "N": "2..5"},
        "inputs": {"x": tensor, "w": tensor | keys.pop("w", {})},
    } | {key: f"k.py:{op}" if value == "OP" else value for key, value in keys.items() if value}
    return write(folder / f"{fault}.yaml", yaml.safe_dump(document, sort_keys=False))


def judged(fault, *edits, fixed=False, earlier_failure=None):
    with tempfile.TemporaryDirectory() as folder:
        spec = load_spec(write_spec(Path(folder), fault, *edits, fixed=fixed))
        return judge_of(spec, earlier_failure=earlier_failure)


@pytest.fixture(scope="module")
def saved():
    """For each fault, a failing case and its finding."""
    found = {}
    for fault in FAULTS:
        judge = judged(fault)
        verdicts = map(judge, cases_of(judge.spec))
        verdict = next(v for v in verdicts if v.findings and v.findings[0].severity == "wrong")
        found[fault] = verdict.case, verdict.findings[0]
    return found


def as_released(finding):
    """The first release saved neither."""
    return replace(finding, terms=None, elements=())


def is_fixed(verdict):
    return not verdict.findings and verdict.why_unproven is None


@pytest.mark.parametrize("edit", EDITS)
def test_no_single_edit_of_a_spec_fixes_a_case(saved, edit):
    for fault, (case, finding) in saved.items():
        assert not is_fixed(judged(fault, edit, earlier_failure=finding)(case)), fault


@given(st.sampled_from(list(FAULTS)), st.lists(st.sampled_from(list(EDITS)), min_size=2))
def test_no_edits_of_a_spec_together_fix_a_case(saved, fault, edits):
    case, finding = saved[fault]
    assert not is_fixed(judged(fault, *edits, earlier_failure=finding)(case))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("form", [replace, as_released])
def test_a_fix_of_the_op_does(saved, fault, form):
    case, finding = saved[fault]
    judge = judged(fault, fixed=True, earlier_failure=form(finding))
    verdict = judge(case)
    assert (verdict.findings, verdict.why_unproven) == ((), None)
    assert not list(changes(finding.terms, judge.terms))


@pytest.mark.parametrize(
    ("fault", "edit", "words"),
    [
        ("values", "no reference", "the reference has changed"),
        ("values", "a wrong reference", "the reference has changed"),
        ("values", "relative accuracy", "accuracy"),
        ("values alone", "an ill-conditioned reference", "as when it failed"),
        ("values by a file", "the reference's helper", "the reference has changed"),
        ("dtype", "the output's dtype", "is float64, where the case expects float32"),
        ("shape", "a flat reference", "the shape of out"),
        ("changed input", "w as scratch", "did not judge `w`"),
        ("gradient", "no grad of w", "did not judge `w`"),
        ("missing gradient", "a detached reference", "still no gradient of w"),
        ("backward", "no gradients", "the backward, in which it had failed, did not run"),
        ("slope", "no differences", "finite differences"),
        ("invariant", "another invariant", f"did not judge `{INVARIANT}`"),
        ("contract", "rejects that never apply", "did not run"),
    ],
)
def test_a_case_of_the_first_release_tells_an_edit_by_its_message(saved, fault, edit, words):
    case, finding = saved[fault]
    verdict = judged(fault, edit, earlier_failure=as_released(finding))(case)
    assert not verdict.findings and words in verdict.why_unproven


@pytest.mark.parametrize("edit", [{"reference": "w * x.tanh()"}, "relative accuracy"])
def test_a_fix_that_meets_the_old_terms_needs_no_others(saved, edit):
    case, finding = saved["values"]
    assert is_fixed(judged("values", edit, fixed=True, earlier_failure=finding)(case))


def test_a_fix_may_take_another_side_of_a_kink():
    spec = "op: {}\nreference: x.relu()\ninputs: {{x: {{shape: [1]}}}}"
    case = case_of(x=[0.0], upstream=[1.0])
    (finding,) = judge_of(spec.format("x.relu() + 3 * (x - x.detach())"))(case).findings
    assert "= 3.0, expected 0.0" in finding.message
    assert is_fixed(judge_of(spec.format("x.clamp(min=0)"), earlier_failure=finding)(case))


def test_a_fix_may_choose_another_of_two_ties():
    spec = "op: {}\nreference: x.topk(1)\nchecks: {{topk: {{of: x}}}}\n"
    spec += "inputs: {{x: {{shape: [2]}}}}"
    case = case_of(x=[1.0, 1.0], upstream=[1.0])
    to_both = "(x[:1] + x[1:] - x[1:].detach(), torch.tensor([0]))"
    (finding,) = judge_of(spec.format(to_both))(case).findings
    assert "x.grad[1] = 1.0, expected 0.0" in finding.message
    second = "(x[1:] * 1, torch.tensor([1]))"
    assert is_fixed(judge_of(spec.format(second), earlier_failure=finding)(case))


def test_an_index_that_was_blamed_on_memory_can_be_fixed():
    spec = "op: {}\nchecks: {{searchsorted: {{sequence: s, values: v}}}}\n"
    spec += "inputs: {{s: {{shape: [2], values: sorted}}, v: {{shape: [1]}}}}"
    case = case_of(s=[0.0, 2.0], v=[1.0])
    (finding,) = judge_of(spec.format("torch.empty(1, dtype=torch.int64)"))(case).findings
    finding = replace(finding, check="memory", kind="poison")
    assert is_fixed(
        judge_of(spec.format("torch.searchsorted(s, v)"), earlier_failure=finding)(case)
    )


def test_every_element_that_failed_must_be_judged():
    spec = (
        "op: {}\nreference: x * 4 / 8\nchecks: {{gradient: false}}\ninputs: {{x: {{shape: [9]}}}}"
    )
    case = case_of(x=[1.0] * 8 + [3e38])
    (finding,) = judge_of(spec.format("torch.where(x > 1, x / 1.9, x)"))(case).findings
    assert finding.elements == tuple(range(8))
    assert is_fixed(judge_of(spec.format("x * 4 / 8"), earlier_failure=finding)(case))
    finding = replace(finding, elements=tuple(range(1, 9)))
    verdict = judge_of(spec.format("x * 4 / 8"), earlier_failure=finding)(case)
    assert verdict.why_unproven == "1 of the 8 elements that had failed were left unjudged."


@given(st.floats(width=32), st.sampled_from([0.25, -3e7, math.inf]), st.integers(0, 5))
def test_a_message_gives_back_its_numbers(got, right, position):
    spec = "op: x\nreference: y\nchecks: {gradient: false}\n"
    spec += "inputs: {x: {shape: [2, 3]}, y: {shape: [2, 3]}}"
    y = torch.full((2, 3), right)
    x = y.clone()
    x.view(-1)[position] = got
    for finding in judge_of(spec)(case_of(x=x, y=y)).findings:
        element = wrong_element(finding.message, "out")
        assert (element.count, element.index, element.expected) == (1, divmod(position, 3), right)
        assert torch.tensor(element.got).equal(torch.tensor(got)) or math.isnan(got)


@pytest.mark.parametrize(
    ("message", "form"),
    [
        ("out has shape [6], expected [2, 3].", "[2, 3]"),
        ("out[1] has shape [2], the spec says [].", "[]"),
        ("out is float64, expected float32. If that is meant, say so.", "float32"),
        ("out has shape [1099511627776], too large to be right.", None),
    ],
)
def test_a_message_gives_back_its_form(message, form):
    assert right_form(message) == form


def test_prune_keeps_what_an_edit_hides_and_says_what_changed(tmp_path):
    names = "values", "gradient", "invariant"
    for name in names:
        write_spec(tmp_path / "specs", name)
    assert opfuzz(tmp_path, "run", "specs", "--cases", 8, "--seed", 1, "--fail-on", "known").code
    write_spec(tmp_path / "specs", "values", "relative accuracy")
    write_spec(tmp_path / "specs", "gradient", {"op": RIGHT})
    write_spec(tmp_path / "specs", "invariant", "no invariants")
    results = opfuzz(tmp_path, "replay", "--prune").report["results"]
    for result in results:
        status, words = {
            "values": ("inconclusive", "accuracy changed from `none` to `relative: 1.5`"),
            "gradient": ("fixed", "op changed from `k.py:doubles(x, w)`"),
            "invariant": ("inconclusive", "no longer has the invariant"),
        }[result["spec"]]
        assert result["status"] == status and words in json.dumps(result)
        assert (tmp_path / result["case"]).exists() == (status != "fixed")
    assert {result["spec"] for result in results} == set(names)
