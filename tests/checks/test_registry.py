"""A check is one class, which the registry finds and the rest of opfuzz then knows."""

import json
import runpy
import subprocess
import sys
import types

import jsonschema
import pytest
import torch
import yaml
from helpers import ROOT, assert_passes, first_failure, identities, judge_of, spec_of, write

from opfuzz import OpfuzzError
from opfuzz._checks.common.base import Check
from opfuzz._checks.registry import CHECKS, OPTIONS
from opfuzz._judge.script import scripts
from opfuzz._load.schema import json_schema

NEW_CHECK = ROOT / "tests" / "fixtures" / "new-check"
SPEC = """
op: mine:kernel
dtypes: [float32]
dims: {N: 1..8}
inputs: {x: {shape: [N], range: -20..20}}
checks: {at_most: {limit: N + 1}}
"""
# The command, as if the new check's file lay among the others, and torch were not installed.
WITH_THE_FILE = f"""
import sys
sys.modules["torch"] = None
import opfuzz._checks
opfuzz._checks.__path__.append({str(NEW_CHECK)!r})
from opfuzz._cli import main
main()
"""


def command_with_the_file(*arguments):
    command = [sys.executable, "-B", "-c", WITH_THE_FILE, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def registered(monkeypatch):
    check = runpy.run_path(str(NEW_CHECK / "at_most.py"))["AtMostCheck"]
    monkeypatch.setitem(CHECKS, check.name, check)
    monkeypatch.setitem(OPTIONS, check.name, check.keys)


@pytest.fixture
def mine(monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", module := types.ModuleType("mine"))
    return module


def test_checks_are_found_and_read_without_torch(tmp_path):
    schema = json.loads(command_with_the_file("schema"))
    assert schema["properties"]["checks"]["properties"].keys() == {*OPTIONS, "at_most"}
    jsonschema.validate(yaml.safe_load(SPEC), schema)
    path = write(tmp_path / "bounded.yaml", SPEC + "known: [{check: at_most, reason: a bug}]")
    assert "bounded(x)" in command_with_the_file("list", path)


@pytest.mark.parametrize("name", CHECKS)
def test_a_check_is_complete(name):
    check = CHECKS[name]
    assert check.run is not Check.run and check.assertion is not Check.assertion
    assert {*check.required} <= {*(check.keys or ())} and {*check.replaces} <= {*OPTIONS} - {name}


@pytest.mark.parametrize("name", OPTIONS)
def test_each_key_is_described_in_the_schema(name):
    forms = json_schema()["properties"]["checks"]["properties"][name]["anyOf"]
    (mapping,) = (form for form in forms if form["type"] == "object")
    assert mapping["properties"].keys() == CHECKS[name].keys.keys()
    assert mapping["required"] == list(CHECKS[name].required)
    assert all(key["description"] for key in mapping["properties"].values())


def test_each_key_of_a_new_check_is_validated(registered):
    assert spec_of(SPEC).checks["at_most"]["limit"].evaluate({"N": 2}) == 3
    with pytest.raises(OpfuzzError, match=r"'limt'.*'limit'"):
        spec_of(SPEC.replace("limit", "limt"))
    with pytest.raises(OpfuzzError, match="limit"):
        spec_of(SPEC.replace("{limit: N + 1}", "true"))


def test_a_new_check_runs_only_where_a_spec_names_it(registered, mine):
    mine.kernel = torch.sin
    assert "at_most" in assert_passes(SPEC, count=5).checks
    mine.kernel = torch.clone
    assert identities(first_failure(SPEC)) == [("at_most", "out", "too large")]
    assert "at_most" not in assert_passes(SPEC.partition("checks")[0], count=5).checks


def test_a_new_check_is_exported(registered, mine, tmp_path):
    mine.kernel = torch.clone
    verdict = first_failure(SPEC)
    script, *_ = scripts(judge_of(SPEC), verdict.case, verdict.findings[0], tmp_path)
    with pytest.raises(AssertionError):
        exec(script, {"__file__": "script.py"})
    mine.kernel = torch.sin
    exec(script, {"__file__": "script.py"})
