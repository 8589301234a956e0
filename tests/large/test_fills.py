"""Large inputs, which are made from a few numbers and saved as those."""

import json
import math
import os
import pickle
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from corpus.test_corpus import RECORD
from execute.test_device import OPS, on_sim
from helpers import cases_of, judge_of, opfuzz, spec_of, write
from hypothesis import given
from hypothesis import strategies as st
from large.examples import ONE_ROW, ROWS_SPEC, each_fill

from opfuzz._core.case import Case, same_bits
from opfuzz._core.errors import CaseError
from opfuzz._core.fills import Fill
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._corpus import store
from opfuzz._execute.guards import GuardedFill
from opfuzz._export import helpers, literals
from opfuzz._generate.build import in_domain
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._shrink.stages import shrink_case

FIXTURE = next((Path(__file__).parents[1] / "fixtures" / "format-2").glob("*/*"))
CPU = torch.device("cpu")


def case_of_fills():
    return Case(
        "float32", {}, {f"x{i}": lay_out(f, "sliced") for i, f in enumerate(each_fill((40, 50)))}
    )


def splitmix(seed, position):
    bits = (seed + (position + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return (bits ^ bits >> 31) % 2**63


@given(st.integers(0, 2**63 - 1), st.integers(0, 2**15 + 99))
def test_each_value_depends_only_on_the_seed_and_its_position(seed, position):
    values = Fill((2**15 + 100,), torch.int64, "integers", seed, -3, 2**40).on("cpu")
    assert values[position] == splitmix(seed, position) % (2**40 + 4) - 3


def test_ordinary_values_are_spread_and_independent():
    values = Fill((500, 500), torch.float32, "normal", 1).on("cpu")
    assert abs(values.mean()) < 0.01 and abs(values.std() - 1) < 0.01 and values.abs().max() < 3.01
    assert all(abs((values * values.roll(1, dim)).mean()) < 0.01 for dim in (0, 1))


def test_the_fixture_of_format_2_opens_with_the_bytes_that_it_was_saved_with(tmp_path):
    case, expected = store.load(FIXTURE), case_of_fills()
    assert case.fingerprint() == expected.fingerprint()
    assert all(same_bits(case.tensors[n].values, o.values) for n, o in expected.tensors.items())
    assert store.save(tmp_path, RECORD, case).name == FIXTURE.name


@pytest.mark.parametrize(
    ("name", "key", "value", "words"),
    [
        ("x0", "seed", 7, "does not match its checksum"),
        ("x0", "kind", "eval", "kind"),
        ("x0", "seed", -1, "seed"),
        ("x10", "low", 10**9, "high"),
        ("x10", "low", {"float": "nan"}, "low"),
        ("x12", "rows", "inputs.x13.patch.x", "rows"),
        ("x13", "patch", {"tensor": "inputs.x13.patch", "indices": [[1, 40], None]}, "indices"),
        ("x13", "patch", {"tensor": "inputs.x13.patch", "indices": [[1], None]}, "indices"),
        ("x0", "shape", [2**20, 2**20], "shape"),
        ("x0", "strides", [0, 1], "strides"),
    ],
)
def test_an_edited_fill_is_refused(tmp_path, name, key, value, words):
    path = store.save(tmp_path, RECORD, case_of_fills()) / "case.json"
    document = json.loads(path.read_text())
    entry = document["case"]["inputs"][name]
    (entry if key in entry else entry["fill"])[key] = value
    path.write_text(json.dumps(document))
    with pytest.raises(CaseError, match=words):
        store.load(path.parent)


def test_only_a_case_with_a_fill_needs_format_2(tmp_path):
    plain = Case("float32", {}, {"x": lay_out(torch.ones(2), "contiguous")})
    saved = (store.save(tmp_path, RECORD, case) / "case.json" for case in (plain, case_of_fills()))
    assert [json.loads(path.read_text())["format"] for path in saved] == [1, 2]


def test_a_fill_is_made_only_when_read_and_is_sent_without_its_values():
    operand = lay_out(Fill((512, 512), torch.float32, "normal", 1), "transposed")
    case = Case("float32", {}, {"x": operand})
    assert (case.elements, case.is_huge, len(case.fingerprint())) == (2**18, False, 8)
    assert not operand.is_made and operand.values.shape == (512, 512)
    assert len(sent := pickle.dumps(operand)) < 1000
    assert same_bits(pickle.loads(sent).values, operand.values)
    assert replace(operand, values=-operand.values).fill is None


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_generated_fills_lie_in_the_domain(dtype):
    spec = spec_of("""
        op: x
        inputs:
          x: {shape: [2, 256, 512], range: 0.1..0.7}
          p: {shape: [512, 512], values: probabilities}
          i: {shape: [512, 512], dtype: int32, range: 3..9, also: [-1]}
    """)
    cases = list(cases_of(spec, dtype, 8))
    assert all(in_domain(spec, replace(case, between=())) for case in cases)
    assert sum(bool(operand.fill) for case in cases for operand in case.tensors.values()) > 16


@pytest.mark.parametrize("layout", [name for name in allowed_layouts("any") if "broad" not in name])
def test_the_guard_of_a_fill_counts_stores_inside_and_outside(layout):
    operand = lay_out(Fill((3, 4, 5), torch.float16, "normal", 1), layout)
    guard = GuardedFill(operand, CPU, 0x7B)
    assert same_bits(guard.tensor, operand.values) and guard.changed_elements() == (0, 0)
    assert (guard.tensor.stride(), guard.tensor.storage_offset()) == (
        operand.strides,
        operand.offset,
    )
    guard.tensor[1, 2, :2] += 1
    guard._buffer[-2:] = 0
    assert guard.changed_elements() == (2, 1)
    guard.restore()
    assert guard.changed_elements() == (0, 0)


def test_a_script_makes_the_same_values():
    names = {"torch": torch, "device": "cpu"}
    exec(helpers.FUNCTIONS["filled"] + helpers.FUNCTIONS["patched"], names)
    for fill in each_fill((6, 7)):
        assert same_bits(eval(literals.fill(fill), names), fill.on("cpu"))


def test_a_large_tensor_that_cannot_be_cut_is_shrunk_to_a_fill(tmp_path):
    judge = judge_of("""
        op: x.softmax(-1) * (1 + (x[:, :1] == 9))
        reference: x.softmax(-1)
        inputs: {x: {shape: [2048, 1024]}}
        checks: {gradient: false}
    """)
    values = torch.rand(2048, 1024, generator=torch.Generator().manual_seed(0))
    values[1234, 0] = 9
    verdict = judge(Case("float32", {}, {"x": lay_out(values, "contiguous")}))

    def test(candidate):
        again = judge(candidate, "quick")
        return (again.case, again.findings[0]) if again.findings else None

    shrinker = Shrinker(judge.spec, verdict.case, verdict.findings[0], test)
    assert shrink_case(shrinker, math.inf)
    folder = store.save(tmp_path, RECORD, shrinker.best)
    assert sum(map(os.path.getsize, folder.iterdir())) < 30_000
    assert "Worst: out[1234, " in judge(store.load(folder)).findings[0].message


@pytest.mark.slow
def test_on_a_device_the_reference_overlaps_the_op_and_a_failure_replays(tmp_path):
    doubled = ROWS_SPEC.replace(
        "reference: x.softmax(-1)", f"reference: {OPS}:double_noting_overlap"
    )
    write(tmp_path / "specs/busy.yaml", doubled % f"{OPS}:slow_double")
    write(tmp_path / "specs/wrong.yaml", ROWS_SPEC % ONE_ROW)
    ran = on_sim(tmp_path, "run", "specs", "--cases", 1, "--seed", 1, "--shrink-time", 1)
    assert ran.statuses == ["passed", "failed"] and (tmp_path / "overlapped").exists()
    assert "exactly and the rest screened" in ran.out and ran.result("busy")["large"]["cases"] == 1
    failure = ran.failure("wrong")
    assert "out[1234, " in failure["message"]
    assert sum(map(os.path.getsize, (tmp_path / failure["case"]).iterdir())) < 30_000
    write(tmp_path / "specs/wrong.yaml", ROWS_SPEC % "torch.softmax(x, 1)")
    assert on_sim(tmp_path, "replay", "corpus").statuses == ["fixed"]


@pytest.mark.slow
def test_past_the_memory_limit_the_run_says_what_to_do(tmp_path):
    spec = write(tmp_path / "s.yaml", ROWS_SPEC % "torch.softmax(x, 1)")
    ran = opfuzz(tmp_path, "run", spec, "--cases", 3, "--memory", 0.05)
    assert ran.statuses == ["inconclusive"] and "higher --memory" in ran.out
    assert "do not fit in --memory 0.05. Try --memory 0." in " ".join(ran.out.split())
