import json
import os
import shutil
from dataclasses import replace

import pytest
from corpus.test_corpus import RECORD
from helpers import KERNELS, case_of, opfuzz, rows_spec, write

from opfuzz._core.findings import Finding, Kind
from opfuzz._corpus import store

WIDE = case_of(dims={"B": 1, "N": 41}, x=[[0.0] * 40 + [1.0]])
FAULTY, CORRECT = "KERNELS:reads_40_columns", "KERNELS:row_max"
NO_HYPOTHESIS = "raise ImportError('a replay must not need Hypothesis')"


def save(folder, name, case=WIDE, **changes):
    record = replace(RECORD, spec=name, spec_path=f"specs/{name}.yaml", **{"op": None} | changes)
    return store.save(folder / "corpus", record, case)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in {
        "failing": rows_spec(FAULTY),
        "fixed": rows_spec(CORRECT),
        "flaky": rows_spec("KERNELS:fails_every_other_process"),
        "known": rows_spec(FAULTY, more="known: [{reason: on the list, check: reference}]"),
        "narrowed": rows_spec(FAULTY).replace("N: 1..300", "W: 1..8").replace("B, N", "B, W"),
        "renamed": "op: y\ninputs: {y: {shape: [3]}}",
        "check_off": rows_spec(FAULTY, more="checks: {reference: false, gradient: false}"),
    }.items():
        write(folder / "specs" / f"{name}.yaml", text)
        save(folder, name)
    for name in (
        "other_op",
        "on_cuda",
        "rare",
        "other_draws",
        "cut_json",
        "cut_tensors",
        "foreign",
    ):
        write(folder / "specs" / f"{name}.yaml", rows_spec(CORRECT))
    save(folder, "other_op", op="__import__('pathlib').Path('was run').touch()")
    save(folder, "on_cuda", environment={"device": "cuda:0"})
    save(folder, "other_draws", finding=Finding("sample", "out", Kind("masked"), "bad draw"))
    save(folder, "rare", reproduced=(1, 500))
    (save(folder, "cut_json") / "case.json").write_text('{"format": 1, "sp')
    (save(folder, "cut_tensors") / "tensors.safetensors").write_bytes(b"\0" * 9)
    (save(folder, "foreign") / "case.json").write_text("[1, 2]")
    write(folder / "specs" / "lfs.yaml", rows_spec(CORRECT))
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 80\n"
    (save(folder, "lfs") / "tensors.safetensors").write_text(pointer)
    write(folder / "specs" / "overflows.yaml", rows_spec("x * 4 / 8", "x * 4 / 8"))
    huge = case_of(dims={"B": 1, "N": 1}, x=[[3e38]])
    save(folder, "overflows", huge, judging=replace(RECORD.judging, strict=False))
    save(folder, "amax", bundled=True)
    save(folder, "softmax", bundled=False)
    write(folder / "blocked" / "hypothesis.py", NO_HYPOTHESIS)
    return folder


@pytest.fixture(scope="module")
def ran(folder):
    before = sorted((folder / "corpus").rglob("*"))
    ran = opfuzz(
        folder,
        "replay",
        "corpus",
        env=os.environ
        | {"PYTHONPATH": f"{folder / 'blocked'}{os.pathsep}{os.environ['PYTHONPATH']}"},
    )
    assert sorted((folder / "corpus").rglob("*")) == before
    return ran


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("failing", "failing", "expected 1.0"),
        ("fixed", "fixed", ""),
        ("flaky", "flaky", "expected 1.0"),
        ("known", "known", "on the list"),
        ("narrowed", "failing", "outside what the spec now allows"),
        ("renamed", "error", "has the inputs (x)"),
        ("check_off", "inconclusive", "did not run"),
        ("other_op", "skipped", "--op"),
        ("on_cuda", "inconclusive", "found on cuda:0"),
        ("other_draws", "inconclusive", "the sample check, which had failed, did not run"),
        ("rare", "inconclusive", "too rarely"),
        ("overflows", "inconclusive", "1 of 1 elements were left unjudged by the reference check"),
        ("cut_json", "error", "not valid JSON"),
        ("cut_tensors", "error", "checksum"),
        ("lfs", "error", "tensors.safetensors is only a Git LFS pointer"),
        ("foreign", "error", "not a JSON object"),
        ("amax", "fixed", ""),
        ("softmax", "error", "no spec of yours named 'softmax'"),
    ],
)
def test_verdicts(ran, name, status, words):
    (result,) = (r for r in ran.report["results"] if r["case"].startswith(f"corpus/{name}/"))
    assert result["status"] == status and words in json.dumps(result)
    assert f"{status:<12} {result['case']}" in ran.out and ran.code == 1


def test_the_op_that_a_case_records_is_shown_and_never_run(ran, folder):
    assert "--op '__import__(" in ran.out and not (folder / "was run").exists()
    assert opfuzz(folder, "replay", "corpus/other_op").code == 2


@pytest.mark.parametrize(("op", "status", "code"), [(FAULTY, "failing", 1), (CORRECT, "fixed", 0)])
def test_a_case_is_replayed_against_whatever_op_is_given(folder, tmp_path, op, status, code):
    shutil.copytree(next((folder / "corpus" / "other_op").iterdir()), tmp_path / "attached")
    op = op.replace("KERNELS", str(KERNELS))
    ran = opfuzz(tmp_path, "replay", "attached/case.json", "--specs", folder / "specs", "--op", op)
    assert (ran.code, ran.statuses) == (code, [status])


def test_a_run_names_an_unreadable_case_and_still_searches(folder):
    ran = opfuzz(folder, "run", "specs/cut_json.yaml", "specs/cut_tensors.yaml", "--cases", 2)
    assert (ran.code, set(ran.statuses)) == (2, {"passed"})
    assert "corpus/cut_json/" in ran.err and "corpus/cut_tensors/" in ran.err


@pytest.mark.parametrize(("path", "words"), [(".", "no saved case"), ("nowhere", "no such file")])
def test_nothing_to_replay_is_an_error(tmp_path, path, words):
    ran = opfuzz(tmp_path, "replay", path, device=None)
    assert ran.code == 2 and words in ran.out + ran.err


def test_a_case_that_its_saved_memory_cannot_judge_is_replayed_with_more(tmp_path):
    write(tmp_path / "specs/rows.yaml", rows_spec(CORRECT))
    case = case_of(dims={"B": 512, "N": 256}, x=[[1.0] + [0.0] * 255] * 512)
    save(tmp_path, "rows", case, judging=replace(RECORD.judging, memory=2**20))
    refused = opfuzz(tmp_path, "replay")
    assert "fixed" not in refused.statuses and "--memory" in refused.out
    assert opfuzz(tmp_path, "replay", "--memory", 1).statuses == ["fixed"]


def test_a_higher_limit_does_not_fix_an_op_that_broke_the_saved_one(tmp_path):
    write(tmp_path / "specs/rows.yaml", rows_spec(CORRECT))
    save(tmp_path, "rows", finding=Finding("crash", "forward", Kind.MEMORY, "It took too much."))
    assert opfuzz(tmp_path, "replay").statuses == ["fixed"]
    raised = opfuzz(tmp_path, "replay", "--memory", 64)
    assert raised.statuses == ["inconclusive"] and "had failed a --memory of" in raised.out
