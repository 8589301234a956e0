"""A project that was written against release 0.1, and must work unchanged in every later one.

It uses only public names, so it also runs against the release: see tests/fixtures/README.md.
Do not edit it to make a change pass.
"""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import torch
import yaml
from hypothesis import given, settings

import opfuzz

PROJECT = Path(__file__).parents[1] / "fixtures" / "release-0.1"
FAULTY = "kernels.py:reads_4_columns"
SWITCHES = ["fail-fast", "strict", "compile", "static-shapes", "tf32", "reduced-precision"]
EVERY_SETTING = """
[tool.opfuzz]
specs = ["specs", "relu"]
pytest = false
device = "cpu"
workers = 1
dtype = ["float32"]
cases = 6
level = 1e-9
seed = 7
timeout = 100
memory = 2.5
shrink-time = 10
fail-fast = true
strict = true
compile = true
static-shapes = true
tf32 = true
reduced-precision = true
corpus = "saved"
json = "out/run.json"
junit = "out/run.xml"
html = "out/run.html"
fail-on = ["inconclusive"]
"""
JSON_KEYS = {
    "run": "format device seed seconds interrupted environment shard errors notes results",
    "environment": "device hardware torch numpy python system",
    "result": """spec path bundled op dtype status reason cases saved_cases seconds covered checks
        not_run elements unjudged sampling known expected notes failures""",
    "covered": "sizes layouts values",
    "sampling": "calls draws masked planted rate_below",
    "failure": """check subject kind message case shapes preview found_shapes heat found_heat
        histogram flaky failed attempts rate notes related""",
    "heat": "label shape steps wrong rows columns",
    "replayed": "case status reason spec dtype device notes pruned failures",
    "audited": "spec path status reason cases killed survived no_effect",
}


def assert_keys(part, found):
    assert set(JSON_KEYS[part].split()) <= found.keys()


def python(folder, line, code=0):
    words = [sys.executable, *shlex.split(line)]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def command(folder, line, code=0):
    return python(folder, f"-m opfuzz {line}", code)


def read(path):
    return json.loads(path.read_text())


def junit_tags(path):
    """For each test case, how it did not pass."""
    cases = ElementTree.parse(path).iter("testcase")
    return [child.tag for case in cases for child in case if child.tag != "system-out"]


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(PROJECT, tmp_path / "project")


@pytest.fixture(scope="module")
def failed_run(tmp_path_factory):
    folder = shutil.copytree(PROJECT, tmp_path_factory.mktemp("failed") / "project")
    flags = f"""--op {FAULTY} --device cpu --workers 1 --dtype float32 --dim N=1..12 --dim B=1,2
        --cases 30 --level 1e-7 --seed 3 --timeout 100 --memory 2 --shrink-time 60 --fail-fast
        --strict --tf32 --reduced-precision --shard 1/1 --corpus shard --fail-on known
        --json run.json --junit run.xml --html run.html"""
    command(folder, f"run specs/row_max.yaml {flags}", code=1)
    return folder


@pytest.fixture
def failed(failed_run, tmp_path):
    """A project with one saved case, under shard/."""
    return shutil.copytree(failed_run, tmp_path / "project")


def test_the_bundled_specs_keep_their_names_and_signatures(project, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    listed = command(project, "list")
    published = (project / "signatures.txt").read_text().splitlines()
    assert len(published) == 156
    assert [line for line in published if f" {line}" not in listed] == []
    assert "row_max(x)" in command(project, "list rms_norm specs/row_max.yaml")


def test_the_schema_accepts_the_specs(project):
    schema = json.loads(command(project, "schema"))
    for path in (project / "specs").iterdir():
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)


def test_flags_that_are_too_slow_to_use_here_are_accepted(project):
    switches = " ".join(f"--{name} --no-{name}" for name in SWITCHES)
    command(project, f"run {switches} --time 5 --draws 5e7 --scheduler x --ship y --help")
    command(project, "replay --sanitize --sanitize-tool racecheck -h")
    command(project, "run --no-such-flag --help", code=2)
    assert command(project, "--version") == f"opfuzz {opfuzz.__version__}\n"


@pytest.mark.slow
def test_every_spec_key_and_every_setting(project):
    (project / "pyproject.toml").write_text(EVERY_SETTING)
    command(project, "run --no-compile --no-static-shapes --no-fail-fast")
    report = read(project / "out/run.json")
    results = {result["spec"]: result for result in report["results"]}
    statuses = {path.stem: "passed" for path in (project / "specs").iterdir()}
    statuses |= {"relu": "passed", "known": "known"}
    assert {name: result["status"] for name, result in results.items()} == statuses
    assert (report["format"], report["seed"], report["device"]) == (1, 7, "cpu")
    assert (results["relu"]["bundled"], results["relu"]["cases"]) == (True, 6)
    assert results["known"]["known"] == {"It is off by one.": 6}
    assert {"determinism", "invariant", "rows", "rows_again"} <= {*results["row_max"]["checks"]}
    assert "rows" not in results["extended"]["checks"]
    assert_keys("sampling", results["normal"]["sampling"])
    assert_keys("covered", results["row_max"]["covered"])
    assert junit_tags(project / "out/run.xml") == ["skipped"]
    assert "row_max" in (project / "out/run.html").read_text()


@pytest.mark.slow
def test_run_and_merge(failed):
    report = read(failed / "run.json")
    (result,) = report["results"]
    (failure,) = result["failures"]
    assert_keys("run", report)
    assert_keys("environment", report["environment"])
    assert_keys("result", result)
    assert_keys("failure", failure)
    assert_keys("heat", failure["heat"])
    assert (result["status"], result["op"], result["sampling"]) == ("failed", FAULTY, None)
    # Values and gradients are both wrong, and either may head the failure.
    found = [(f["check"], f["subject"], f["kind"]) for f in (failure, *failure["related"])]
    assert ("reference", "out", "values") in found
    assert failure["shapes"] == {"x": [1, 5]} and failure["flaky"] is False
    assert junit_tags(failed / "run.xml") == ["failure"]

    flags = "--corpus all --json all.json --junit all.xml --html all.html --fail-on known"
    command(failed, f"merge run.json shard {flags}", code=1)
    (merged,) = read(failed / "all.json")["results"][0]["failures"]
    assert merged["case"] == failure["case"].replace("shard/", "all/")
    assert (failed / merged["case"]).is_dir() and (failed / "all.html").exists()
    assert junit_tags(failed / "all.xml") == ["failure"]


@pytest.mark.slow
def test_show_and_export(failed):
    (case,) = failed.glob("shard/*/*")
    assert "row_max" in command(failed, f"show {case}")
    command(failed, f"show {case} --export bug.py --op {FAULTY} --specs specs --device cpu")
    assert "reads_4_columns" in (failed / "bug.py").read_text()


@pytest.mark.slow
def test_replay(failed):
    kernels = failed / "kernels.py"
    kernels.write_text(kernels.read_text().replace("x[:, :4]", "x"))
    flags = f"""--op {FAULTY} --specs specs --device cpu --workers 1 --timeout 100 --prune
        --json replay.json --junit replay.xml --fail-on inconclusive"""
    command(failed, f"replay shard {flags}")
    (result,) = read(failed / "replay.json")["results"]
    assert_keys("replayed", result)
    assert (result["status"], result["pruned"]) == ("fixed", True)
    assert not list(failed.glob("shard/*/*")) and junit_tags(failed / "replay.xml") == []


@pytest.mark.slow
def test_new_check_and_audit(project):
    command(project, "new kernels.py:softmax --extends softmax --output own/mine.yaml")
    assert yaml.safe_load((project / "own/mine.yaml").read_text())["extends"] == "softmax"
    flags = "--op kernels.py:softmax --dim N=2..8 --dtype float32 --seed 1 --device cpu --workers 1"
    command(project, f"check own/mine.yaml {flags} --show 1")
    command(project, f"audit own/mine.yaml {flags} --cases 40 --json audit.json")
    (result,) = read(project / "audit.json")["results"]
    assert_keys("audited", result)
    assert (result["status"], result["survived"]) == ("passed", []) and "zeros" in result["killed"]


@pytest.mark.slow
def test_the_pytest_plugin(failed):
    plugin = "-m pytest -q -p no:hypothesispytest"
    flags = f"""--op={FAULTY} --device=cpu --dtype=float32 --dim=N=1..4 --dim=B=1..2 --cases=5
        --level=1e-7 --seed=3 --timeout=100 --memory=2 --shrink-time=5 --fail-fast --strict --tf32
        --reduced-precision --corpus=shard --json=p.json --html=p.html --fail-on=inconclusive"""
    twins = flags.replace("--", "--opfuzz-")
    said = python(failed, f"{plugin} --opfuzz specs/row_max.yaml {twins}", code=1)
    (case,) = failed.glob("shard/*/*")
    assert "1 failed, 1 passed" in said and f"FAILED specs/row_max.yaml::{case.name}" in said
    assert read(failed / "p.json")["seed"] == 3 and (failed / "p.html").exists()

    (failed / "pyproject.toml").write_text("[tool.opfuzz]\npytest = true\ntime = 5")
    twins = "--opfuzz-compile --opfuzz-static-shapes --opfuzz-draws 5e7"
    said = python(failed, f"{plugin} --collect-only -m opfuzz {twins}")
    assert "specs/row_max.yaml::float16" in said
    (failed / "pyproject.toml").write_text("[tool.opfuzz]\npytest = true\ndraws = 5e7")
    python(failed, f"{plugin} --collect-only -m 'not opfuzz' --opfuzz-time 5", code=5)


ROW_MAX = {
    "reference": lambda x: x.amax(-1),
    "dtypes": [torch.float32, "float16"],
    "dims": {"B": range(1, 5), "N": "1..16"},
    "inputs": {"x": {"shape": ["B", "N"], "range": "-9..9", "values": lambda x: x.abs()}},
    "invariants": [lambda x, out: out >= x[:, 0]],
    "checks": {"rows": lambda x, out, op, close: close(op(x[:1]), out[:1])},
}


@pytest.mark.slow
def test_fuzz_and_load_case(tmp_path):
    report = opfuzz.fuzz(
        op=lambda x: x[:, :4].amax(-1),
        spec=ROW_MAX,
        dtype=torch.float32,
        dims={"N": "1..12", "B": [1, 2]},
        cases=30,
        time=None,
        draws=None,
        seed=0,
        device=torch.device("cpu"),
        workers=1,
        timeout=100,
        shrink_time=60,
        fail_fast=True,
        strict=True,
        compile=False,
        tf32=True,
        corpus=tmp_path,
        json=tmp_path / "report.json",
        html=str(tmp_path / "report.html"),
        isolate=True,
    )
    (result,), (failure,) = report.results, report.failures
    assert isinstance(report, opfuzz.Report) and not report and not report.passed
    assert (report.device, report.seed) == ("cpu", 0) and failure.message in str(report)
    assert isinstance(result, opfuzz.Result) and result.failures == (failure,)
    assert (result.dtype, result.status, result.reason) == ("float32", "failed", None)
    assert isinstance(failure, opfuzz.Failure) and failure.message in str(failure)
    assert (failure.dtype, failure.check) == ("float32", "reference")
    assert read(tmp_path / "report.json")["results"][0]["cases"] == result.cases
    assert (tmp_path / "report.html").exists()
    with pytest.raises(AssertionError):
        report.assert_passed()

    saved = opfuzz.load_case(path=failure.case, device="cpu")
    assert isinstance(saved, opfuzz.Inputs) and torch.equal(saved["x"], failure.inputs["x"])
    assert (saved.dtype, saved.dims, saved.parameters) == (torch.float32, {"B": 1, "N": 5}, {})
    assert saved.upstream[0].shape == (1,)
    opfuzz.assert_correct(lambda x: x.amax(-1), ROW_MAX, saved)


@pytest.mark.parametrize(
    ("op", "spec", "budget"),
    [
        (None, PROJECT / "specs/greedy.yaml", {"draws": 100}),
        ("torch.relu", "relu", {"time": 0.2}),
    ],
)
def test_the_other_budgets_of_fuzz(op, spec, budget):
    opfuzz.fuzz(op, spec, dtype="fp32", seed=0, isolate=False, **budget).assert_passed()


@settings(max_examples=5, deadline=None, database=None)
@given(opfuzz.inputs(spec="softmax", dtype="float32", dims={"N": "1..8"}, device="cpu"))
def test_inputs(inputs):
    assert list(inputs) == ["x"] and inputs.dtype == torch.float32
    assert inputs["x"].shape[-1] == inputs.dims["N"] <= 8


def test_assert_correct():
    x = torch.arange(6.0).view(2, 3)
    opfuzz.assert_correct(op=torch.relu, spec="relu", inputs={"x": x}, strict=True, tf32=True)
    with pytest.raises(AssertionError):
        opfuzz.assert_correct(lambda x: x[:, 0], lambda x: x.amax(-1), [x])
    with pytest.raises(opfuzz.OpfuzzError):
        opfuzz.assert_correct(torch.relu, "no_such_spec", [x])
