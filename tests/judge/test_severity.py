"""Which failures are extreme, what --allow does, and that a mild failure hides no wrong one."""

import json
import math
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from helpers import ROOT, case_of, judge_of, opfuzz, rows_spec, spec_of, write

import opfuzz as api
from opfuzz._core.errors import CaseError, SpecError
from opfuzz._core.findings import Finding, Kind
from opfuzz._corpus.record import read_record
from opfuzz._generate.build import in_domain
from opfuzz._generate.ordinary import ordinary_twin
from opfuzz._judge.severity import OF_TWIN, graded
from opfuzz._report import blocks
from opfuzz._shrink.shrinker import Shrinker

WRONG = Finding("reference", "out", Kind("values"), "off")
IMPRECISE, EXTREME = (replace(WRONG, severity=name) for name in ("imprecise", "extreme"))
OPS = """
import os

def drops_nan(x):
    return x.nan_to_num(0.0)

def also_short(x):
    return drops_nan(x) + (len(x) > 36)

def dies_of_nan(x):
    if x.isnan().any():
        os.abort()
    return x.clone()
"""
REST = """
reference: x.clone()
dtypes: [float32]
dims: {N: 1..40}
inputs: {x: {shape: [N], also: [nan], grad: false}}
"""
FLAGS = "--seed", 1, "--workers", 1, "--cases", 60


def spec_with(keys="", op="x.clone()"):
    inputs = f"inputs: {{x: {{shape: [N], {keys}}}}}"
    return spec_of(f"op: {op}\nreference: x.clone()\ndims: {{N: 1..9}}\n{inputs}")


def row(*values, dtype="float32", **more):
    return case_of(dtype, {"N": len(values)}, x=list(values), **more)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_a_twin_keeps_signs_order_and_ordinary_values(dtype):
    info, spec = torch.finfo(getattr(torch, dtype)), spec_with("also: [inf, -inf, nan]")
    values = [-math.inf, -3.0, -info.tiny / 2, 0.0, info.tiny / 4, 0.5, 2.0**15, info.max, math.nan]
    twin = ordinary_twin(spec, row(*values, dtype=dtype)).tensors["x"].values
    assert twin[[1, 3, 5]].tolist() == [-3.0, 0.0, 0.5] and (twin.diff() > 0).all()
    assert twin.abs().max() < 6 and twin[twin != 0].abs().min() > 0.1
    assert ordinary_twin(spec, row(32000.0, info.tiny, 0.0, dtype=dtype)) is None


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        ("values: sorted, also: [nan]", [1e-40, 1e-20, 1e30, math.nan]),
        ("values: probabilities", [1e-40, 0.0, 1.0]),
        ("values: cdf", [1e-40, 1e-30, 1.0]),
        ("values: logits", [-math.inf, 1e30]),
        ("range: -1e-3..0, also: [nan]", [-1e-40, math.nan]),
    ],
)
def test_a_twin_stays_in_the_domain(keys, values):
    spec = spec_with(keys)
    twin = ordinary_twin(spec, row(*values))
    assert in_domain(spec, twin) and ordinary_twin(spec, twin) is None


def test_a_mask_is_ordinary_and_some_domains_have_nothing_ordinary():
    assert ordinary_twin(spec_with("values: logits"), row(-math.inf, 1.0)) is None
    assert graded(spec_with("range: 1e6..1e9"), row(1e7), [WRONG], pytest.fail) == (WRONG,)


def test_upstream_gradients_parameters_and_earlier_calls_count():
    spec, plain, odd = spec_with(), row(1.0), row(1e30)
    for case in (
        row(1.0, upstream=[1e30]),
        replace(plain, parameters={"weight": odd.tensors["x"]}),
        replace(plain, earlier=(odd,)),
    ):
        assert ordinary_twin(spec, ordinary_twin(spec, case)) is None


@pytest.mark.parametrize(
    ("finding", "ordinary", "severity"),
    [
        (WRONG, [], "extreme"),
        (WRONG, [replace(WRONG, kind="nonfinite")], "wrong"),
        (WRONG, [replace(WRONG, subject="out[1]")], "extreme"),
        (WRONG, [IMPRECISE], "extreme"),
        (IMPRECISE, [IMPRECISE], "imprecise"),
        (IMPRECISE, [WRONG], "imprecise"),
    ],
)
def test_the_ordinary_case_decides(finding, ordinary, severity):
    case = row(1e30)
    (found,) = graded(spec_with(), case, [finding], lambda c: [finding] if c is case else ordinary)
    assert found.severity == severity


def test_a_known_failure_of_the_ordinary_case_confirms_nothing():
    case, known = row(1e30), replace(WRONG, known="another bug")
    found = graded(spec_with(), case, [WRONG], lambda c: [WRONG] if c is case else [known])
    assert found == (EXTREME,)


def test_known_and_statistical_findings_get_no_second_run():
    findings = replace(WRONG, known="old"), Finding("sample", "out", Kind("frequency"), "biased")
    assert graded(spec_with(), row(1e30), findings, pytest.fail) == findings


def test_a_failure_that_does_not_come_again_is_not_put_down_to_its_values():
    assert graded(spec_with(), row(1e30), [WRONG], lambda case: []) == (WRONG,)


def test_a_crash_in_the_second_run_is_passed_on_as_such():
    crash = Finding("crash", "forward", Kind("illegal address"), "spoilt")
    found = graded(spec_with(), row(1e30), [WRONG], lambda case: [crash])
    assert found[1] == replace(crash, notes=(OF_TWIN,))


def test_the_judge_grades():
    for op, severity in (("x.clamp(max=1e6)", "extreme"), ("x + x / 2", "wrong")):
        (finding,) = judge_of(spec_with("grad: false", op))(row(1.0, 1e30)).findings
        assert finding.severity == severity


def test_shrinking_takes_a_worse_failure_and_never_a_milder_one():
    findings = {1.0: EXTREME, 2.0: replace(WRONG, excess=1.1), 3.0: IMPRECISE}

    def test(case):
        return case, findings[case.tensors["x"].values.item()]

    shrinker = Shrinker(spec_with(), row(9.0), IMPRECISE, test)
    assert [shrinker.attempt(row(value)) for value in findings] == [False, True, False]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("severity")
    write(folder / "ops.py", OPS)
    for name in ("drops_nan", "also_short"):
        write(folder / f"specs/{name}.yaml", f"op: ../ops.py:{name}{REST}")
    return folder


@pytest.fixture(scope="module")
def ran(folder):
    return opfuzz(folder, "run", "specs", *FLAGS, "--junit", "r.xml", "--html", "r.html")


def test_a_wrong_failure_takes_a_milder_ones_place_and_comes_first(ran, folder):
    assert ran.failure("also_short")["severity"] == "wrong"
    assert ran.failure("also_short")["shapes"] == {"x": [37]}
    assert len(list((folder / "corpus/also_short").iterdir())) == 1
    assert [line for line in ran.out.splitlines() if line.startswith("FAILED")] == [
        "FAILED also_short  float32  cpu  reference  wrong",
        "FAILED drops_nan  float32  cpu  reference  extreme",
    ]
    assert ran.code == 1 and ran.result("drops_nan")["cases"] == 60


def test_a_crash_can_be_extreme(tmp_path):
    write(tmp_path / "ops.py", OPS)
    write(tmp_path / "op.yaml", f"op: ops.py:dies_of_nan{REST}")
    failure = opfuzz(tmp_path, "run", "op.yaml", *FLAGS, "--cases", 8, "--dim", "N=1").failure("op")
    assert (failure["check"], failure["severity"]) == ("crash", "extreme")
    assert "nan" in failure["preview"]["x"]


def test_reports_and_saved_cases_have_the_severity(ran, folder):
    assert "(extreme)" in (folder / "r.xml").read_text()
    assert "float32, reference, extreme" in (folder / "r.html").read_text()
    case = folder / ran.failure("drops_nan")["case"]
    assert next(blocks.saved(case, read_record(case))).endswith("reference  extreme")


def test_a_case_may_lack_a_severity_but_not_have_a_false_one(tmp_path):
    old = ROOT / "tests/fixtures/format-1/softmax/reference-dd06ab"
    assert next(blocks.saved(old, read_record(old))).endswith("  reference")
    document = json.loads((old / "case.json").read_text())
    document["failure"]["severity"] = "mild"
    (tmp_path / "case.json").write_text(json.dumps(document))
    with pytest.raises(CaseError, match=r"failure\.severity"):
        read_record(tmp_path)


def test_allowed_cases_are_counted_and_hide_nothing(ran, folder):
    specs = "specs/drops_nan.yaml", "specs/also_short.yaml"
    again = opfuzz(folder, "run", *specs, *FLAGS, "--allow", "extreme")
    result = again.result("drops_nan")
    count = result["allowed"]["extreme"]
    assert (result["status"], result["cases"], result["failures"]) == ("passed", 60, [])
    assert count > 8 and f"{count} allowed (extreme {count})" in again.out
    assert "allowed as extreme, for example (reference): " in again.out
    assert again.code == 1 and again.failure("also_short")["severity"] == "wrong"


def test_a_case_that_fails_in_an_allowed_way_is_not_fixed_or_pruned(ran, folder):
    case = ran.failure("drops_nan")["case"]
    replayed = opfuzz(folder, "replay", case, "--allow", "extreme", "--prune")
    (result,) = replayed.report["results"]
    assert (replayed.code, result["status"], result["allowed"]) == (0, "known", {"extreme": 1})
    assert (folder / case / "case.json").exists()
    failing = opfuzz(folder, "replay", case, "--allow", "imprecise")
    assert failing.code == 1 and "reference  extreme\n" in failing.out


def test_pytest_allows_in_searches_and_in_saved_cases(ran, folder):
    flags = "--opfuzz-allow=extreme", "--opfuzz-seed=1", "--opfuzz-cases=20", "--opfuzz-device=cpu"
    command = [sys.executable, "-m", "pytest", "--opfuzz", "specs/drops_nan.yaml", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert "1 passed, 1 xfailed" in done.stdout and " allowed (extreme " in done.stdout


def test_fail_fast_searches_on_past_a_saved_mild_failure(tmp_path):
    write(tmp_path / "ops.py", OPS)
    write(tmp_path / "op.yaml", f"op: ops.py:also_short{REST}")
    mild = opfuzz(tmp_path, "run", "op.yaml", *FLAGS, "--dim", "N=1..2", "--cases", 8)
    assert mild.failure("op")["severity"] == "extreme"
    failure = opfuzz(tmp_path, "run", "op.yaml", *FLAGS, "--fail-fast").failure("op")
    assert failure["severity"] == "wrong"
    assert [other["severity"] for other in failure["related"]] == ["extreme"]


@pytest.mark.parametrize(
    ("word", "message"), [("wrong", "'wrong' cannot be allowed"), ("extrem", "mean 'extreme'")]
)
def test_only_the_mild_severities_can_be_allowed(tmp_path, word, message):
    flag = opfuzz(tmp_path, "run", "softmax", "--allow", word)
    write(tmp_path / "pyproject.toml", f"[tool.opfuzz]\nallow = ['{word}']")
    for refused in (flag, opfuzz(tmp_path, "replay")):
        assert refused.code == 2 and message in refused.err
    with pytest.raises(SpecError, match=f"allow: .*{message}"):
        spec_of(f"op: x{REST}allow: [{word}]")
    with pytest.raises(api.OpfuzzError, match=message):
        api.assert_correct(torch.clone, torch.clone, [torch.ones(1)], allow=word)


def test_python():
    def op(x):
        return x.clamp(max=1e6)

    inputs = [torch.tensor([1.0, 1e30])]
    with pytest.raises(AssertionError, match="reference  extreme\n"):
        api.assert_correct(op, torch.clone, inputs)
    api.assert_correct(op, torch.clone, inputs, allow=["extreme"])
    spec = {"reference": "x.clone()", "inputs": {"x": {"shape": [4], "grad": False}}}
    options = {"dtype": "float32", "cases": 100, "seed": 1, "isolate": False, "device": "cpu"}
    assert [failure.severity for failure in api.fuzz(op, spec, **options).failures] == ["extreme"]
    for report in (
        api.fuzz(op, spec, allow="extreme", **options),
        api.fuzz(op, spec | {"allow": ["extreme"]}, **options),
    ):
        assert report.passed and report.results[0].allowed["extreme"] > 0


def test_an_unjudged_neighbour_does_not_make_an_error_slight():
    judge = judge_of(rows_spec("x.square().sum(-1).sqrt() + 1", "x.square().sum(-1).sqrt()"))
    verdict = judge(case_of(dims={"B": 2, "N": 2}, x=[[3e19, 4e19], [3.0, 4.0]]))
    assert verdict.coverage.excused["overflow"]
    assert [finding.severity for finding in verdict.findings] == ["wrong"]
