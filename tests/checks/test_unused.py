"""Garbage in unused elements, undefined parts of an output, and caches updated in place."""

import subprocess
import sys

import pytest
import torch
from helpers import (
    assert_passes,
    assert_script_tells,
    case_of,
    first_failure,
    identities,
    judge_of,
    opfuzz,
    shrunk_failure,
    spec_of,
    write,
)
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._core.errors import SpecError
from opfuzz._oracle.reads import unread
from opfuzz._oracle.reference import Reference

LIVE = "(torch.arange(N) < n[:, None])"
ROWS = """
reference: torch.stack([row[:m].sum() for row, m in zip(x, n.tolist())])
dims: {B: 1..4, N: 1..20}
inputs:
  x: {shape: [B, N], unused: true}
  n: {shape: [B], dtype: int32, range: 0..N}
"""
MASKS, MULTIPLIES = f"x.where({LIVE}, 0).sum(-1)", f"(x * {LIVE}).sum(-1)"
UNUSED = [("memory", "unused x", "unused")]


@pytest.mark.parametrize("unused", ["true", f'"~{LIVE}"'])
def test_masking_passes_and_multiplying_by_zero_fails(unused):
    text = ROWS.replace("true", unused)
    assert "unused x" in assert_passes(f"op: {MASKS}" + text, count=30).checks
    shrinker = shrunk_failure(f"op: {MULTIPLIES}" + text)
    assert shrinker.best.shapes["x"] == [1, 1] and shrinker.finding.identity == UNUSED[0]
    assert "depends on unused elements" in shrinker.finding.message


def test_the_failure_names_the_element_that_is_read():
    judge = judge_of(f"op: {MASKS} + 0 * x[:, 5]" + ROWS)
    case = case_of(dims={"B": 1, "N": 9}, x=[[1.0] * 9], n=torch.tensor([2], dtype=torch.int32))
    assert "With nan in x[0, 5], out[0] is nan" in judge(case).findings[0].message


def test_a_wrong_value_that_comes_from_an_unused_element_says_so():
    (finding,) = first_failure("op: x.sum(-1)" + ROWS).findings
    assert any("depends on unused elements" in note for note in finding.notes)


def test_a_maximum_that_skips_nan_is_found_by_other_garbage():
    op = f"op: {MASKS} + (x.where(~{LIVE}, 0).nan_to_num(0) > 3e38).sum(-1)"
    assert identities(first_failure(op + ROWS.replace("true", "true, range: -9..9"))) == UNUSED


def test_garbage_may_not_reach_a_gradient():
    text = ROWS.replace("row[:m].sum()", "row[:m].sum() * w").replace("true", "true, range: -9..9")
    op = f"op: (x * w).where({LIVE}, 0).sum(-1)"
    (finding,) = first_failure(op + text + "  w: {shape: [], range: -9..9}").findings
    assert finding.identity == UNUSED[0] and "w.grad is" in finding.message


def test_an_op_that_varies_from_call_to_call_is_not_blamed():
    op = f"op: {MASKS} * (1 + 2**-23 * (time.perf_counter_ns() // 1000 % 2))"
    assert_passes(op + ROWS + "checks: {gradient: false}")


def test_a_reference_that_reads_everything_is_reported():
    text = ROWS.replace(ROWS.split("\n")[1], f"reference: {MULTIPLIES}")
    assert "Give 'unused' a mask" in assert_passes(f"op: {MASKS}" + text).never_run["unused x"]


TABLE = """
reference: x[table[:n]].sum()
dims: {M: 1..6}
inputs:
  x: {shape: [5], range: -9..9}
  table: {shape: [M], dtype: int64, range: 0..4, unused: true}
  n: 0..M
"""


def test_unused_indices_hold_garbage_or_their_padding():
    op = "op: x[table][:n].sum()"
    assert "raised IndexError" in first_failure(op + TABLE).findings[0].message
    assert_passes(op + TABLE.replace("true", "true, padding: -1"))


MOVES = [
    "x.T",
    "x[1:]",
    "x[:, ::2]",
    "x.flip(0)",
    "x[[0, 0, -1]]",
    "x.roll(1, 1)",
    "x.tril()",
    "x.exp()",
    "x + x[:1]",
    "x.sum(0, True)",
    "x.softmax(-1)",
    "x @ x.new_ones(x.shape[1], 2)",
    "torch.cat([x, x * 2], 1)",
    "x.expand(2, -1, -1).flatten(0, 1)",
    "x.masked_fill(torch.arange(x.shape[1]) > 1, 0)",
    "x.index_put((torch.tensor([0]),), x.new_ones(()))",
    "x.clone().index_fill_(1, torch.tensor([0]), 1)",
]


@given(st.lists(st.sampled_from(MOVES), min_size=1, max_size=3))
def test_an_element_is_read_just_where_a_nan_would_reach_the_result(steps):
    code = "x"
    for step in steps:
        code = f"(lambda x: {step})({code})" if step != "x[1:]" or len(code) < 2 else code
    spec = spec_of(f'op: "{code}[:2, :2]"\ninputs: {{x: {{shape: [4, 5]}}}}')
    reference = Reference(spec, case_of(x=torch.ones(4, 5)))
    poisoned = torch.ones(20, 20).double().fill_diagonal_(torch.nan).view(20, 4, 5)
    is_read = [reference.at({"x": x}).values()[0].isnan().any() for x in poisoned]
    assert (~unread(reference, ["x"], [])["x"]).flatten().tolist() == is_read


PADDED = f"""
reference: x.exp()
dims: {{B: 1..4, N: 1..20}}
inputs: {{x: {{shape: [B, N], range: -9..9}}, n: {{shape: [B], dtype: int32, range: 0..N}}}}
output: {{unused: "~{LIVE}"}}
"""


def test_an_undefined_part_of_an_output_is_not_judged_but_the_rest_is():
    assert_passes(f"op: x.exp().where({LIVE}, nan)" + PADDED)
    short = "op: x.exp().where(torch.arange(N) < n[:, None] - 1, 0)"
    assert identities(first_failure(short + PADDED)) == [("reference", "out", "values")]


def test_an_output_that_is_all_undefined_is_no_evidence():
    text = "op: x.exp()" + PADDED.replace(f'"~{LIVE}"', "N > 0") + "checks: {gradient: false}"
    assert assert_passes(text).why_vacuous


@pytest.mark.parametrize(
    ("mask", "words"), [("n", "booleans"), ("torch.ones(3, 7) > 0", "does not broadcast")]
)
def test_a_mask_that_does_not_fit_is_the_specs_mistake(mask, words):
    with pytest.raises(SpecError, match=words):
        first_failure(f"op: {MASKS}" + ROWS.replace("true", f'"{mask}"'))


CACHE = """
reference: cache.index_put((slot,), x + cache[:1])
checks: {gradient: false}
dims: {P: 2..9}
inputs:
  cache: {shape: [P, 4], mutated: output, range: -9..9, unused: true}
  slot: {shape: [1], dtype: int64, range: 1..P-1}
  x: {shape: [1, 4], range: -9..9}
"""
APPENDS = "cache.index_put_((slot,), x + cache[:1])"
NUDGES = f"(cache.mul_(1 + 2**-23), {APPENDS})[1]"


def test_a_cache_keeps_its_garbage_and_its_other_slots():
    assert "unused cache" in assert_passes(f"op: {APPENDS}" + CACHE).checks
    assert identities(first_failure(f"op: {NUDGES}" + CACHE)) == [
        ("memory", "cache", "other slots")
    ]
    blends = "cache.index_put_((slot,), x + cache[:1] + 0 * cache[slot])"
    assert identities(first_failure(f"op: {blends}" + CACHE))[0][2] == "unused"


TWO_CACHES = """
reference: (k.index_put_((slot,), x[:1]), v.index_put_((slot,), x[:1]))
checks: {gradient: false}
inputs:
  k: {shape: [3, 2], mutated: output, range: 1..2, unused: true}
  v: {shape: [3, 2], mutated: output, range: 1..2, unused: true}
  slot: {shape: [1], dtype: int64, range: 0..2}
  x: {shape: [2, 2], range: 1..2, unused: true}
"""


def test_two_caches_of_one_shape_are_told_apart():
    op = "op: (k.index_put_((slot,), x[:1]), v.index_put_((slot,), x[:1]{}))"
    assert identities(first_failure(op.format(" + 0 * v[slot]") + TWO_CACHES))[0][1] == "unused v"
    # A value is read though it equals the one that it overwrites.
    ones = {name: [[1.0] * 2] * rows for name, rows in (("k", 3), ("v", 3))}
    case = case_of(**ones, slot=torch.tensor([1]), x=[[1.0] * 2] * 2)
    spec = spec_of(op.format("") + TWO_CACHES)
    assert unread(Reference(spec, case), ["x"], ["k", "v"])["x"].tolist() == [[0, 0], [1, 1]]
    assert_passes(spec)


@pytest.mark.parametrize(
    ("text", "wrong", "right"),
    [
        (ROWS, MULTIPLIES, MASKS),
        (TABLE, "x[table][:n].sum()", "x[table[:n]].sum()"),
        (CACHE, NUDGES, APPENDS),
    ],
)
def test_an_exported_script_fails_until_the_fix(text, wrong, right):
    assert_script_tells(text, wrong, right)


def test_garbage_that_makes_the_op_raise_is_exported(tmp_path):
    write(tmp_path / "specs" / "table.yaml", "op: x[table][:n].sum()" + TABLE + "dtypes: [float32]")
    opfuzz(tmp_path, "run", "specs", "--cases", 20, "--seed", 1, "--workers", 1, "--fail-fast")
    (case,) = tmp_path.glob("corpus/table/memory-*")
    show = [sys.executable, "-m", "opfuzz", "show", case, "--export", "bug.py"]
    subprocess.run(show, cwd=tmp_path, check=True)


def test_a_mask_that_marks_used_elements_is_named():
    (finding,) = first_failure(f"op: {MASKS}" + ROWS.replace("true", f'"{LIVE}"')).findings
    assert "The reference depends on them too" in finding.notes[0]
    text = ROWS.replace(ROWS.split("\n")[1], f"reference: {MULTIPLIES}")
    (finding,) = first_failure(f"op: {MULTIPLIES}" + text.replace("true", f'"~{LIVE}"')).findings
    assert not finding.notes
