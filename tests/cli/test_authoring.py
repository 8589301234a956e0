"""`list`, `new`, `check` and `schema`."""

import json
import subprocess

import jsonschema
import pytest
import yaml
from helpers import COMMAND, ROOT, assert_passes, write
from typer.testing import CliRunner

from opfuzz._cli import app
from opfuzz._generate.kinds import KINDS
from opfuzz._load.load import load_spec
from opfuzz._spec.keys import VALUE_KINDS

KERNELS = """
import torch

def fused_rms_norm(x, w, eps=1e-6, block=128):
    return torch.nn.functional.rms_norm(x, w.shape, w, eps)

def rms_norm_plain(x, w):
    return x * w

def softmax(x, *, dim: int, scale: float = 1.0, bias=None, fast=False):
    return (x * scale + (0 if bias is None else bias)).cumsum(dim)

class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * ctx.saved_tensors[0] * gradient
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write(tmp_path / "my.py", KERNELS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def invoke(*arguments):
    return CliRunner().invoke(app, arguments)


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(invoke("schema").output)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_list_shows_signatures_and_for_one_spec_its_domain():
    assert "norms/\n" in (family := invoke("list", "norms").output)
    assert "  rms_norm(x, weight, eps)\n" in family and "softmax" not in family
    assert "bias: tensor [N], or None" in invoke("list", "linear").output
    assert "Did you mean 'rms_norm'" in str(invoke("list", "rmsnorm").exception)


def test_new_extends_the_spec_that_the_op_is_named_after(folder, validator):
    assert invoke("new", "my.py:fused_rms_norm").exit_code == 0
    path = folder / "specs" / "fused_rms_norm.yaml"
    assert yaml.safe_load(path.read_text()) == {
        "extends": "rms_norm",
        "op": "../my.py:fused_rms_norm",
    }
    assert json.loads(path.with_name("opfuzz.schema.json").read_text()) == validator.schema
    assert_passes(load_spec(path), count=6)
    before = path.read_text()
    assert "exists already" in str(invoke("new", "my.py:fused_rms_norm").exception)
    assert path.read_text() == before


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("rms_norm_plain", ["x", "w"]),
        ("softmax", ["x", "dim", "scale", "bias", "fast"]),
        ("Square", ["x"]),
    ],
)
def test_new_writes_a_spec_that_runs_from_a_signature(folder, validator, op, inputs):
    assert invoke("new", f"my.py:{op}", "-o", "spec.yaml").exit_code == 0
    validator.validate(yaml.safe_load((folder / "spec.yaml").read_text()))
    spec = load_spec(folder / "spec.yaml")
    assert list(spec.inputs) == inputs
    assert_passes(spec, count=6)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["my.py"], "names no callable"),
        (["my.py:sofmax"], "Did you mean 'softmax'"),
        (["my.py:softmax", "--extends", "sofmax"], "Did you mean 'softmax'"),
        (["torch.nextafter"], "shows no parameters"),
    ],
)
def test_new_writes_nothing_after_a_mistake(folder, arguments, words):
    assert words in str(invoke("new", *arguments).exception)
    assert not (folder / "specs").exists()


def test_the_schema_accepts_every_spec_of_the_project(validator):
    for folder in ("specs", "examples", "benchmarks"):
        for path in (ROOT / folder).rglob("*.yaml"):
            assert not list(validator.iter_errors(yaml.safe_load(path.read_text()))), path
    assert set(VALUE_KINDS) == KINDS.keys() - {None}


@pytest.mark.parametrize(
    "text",
    [
        "{op: f}",
        "{extends: sum, dtypes: [float33]}",
        "{extends: sum, inputs: {x: {shap: [N]}}}",
        "{extends: sum, inputs: {x: {values: logit}}}",
        "{extends: sum, checks: {gradient: {order: 3}}}",
        "{extends: sum, known: [{check: gradient}]}",
    ],
)
def test_the_schema_and_the_reader_refuse_the_same_mistakes(validator, tmp_path, text):
    assert not validator.is_valid(yaml.safe_load(text))
    assert invoke("list", str(write(tmp_path / "bad.yaml", text))).exit_code == 2


def test_check_previews_valid_specs_and_names_each_mistake(folder):
    write(folder / "specs/typo.yaml", "extends: sum\ninvariant: out > 0")
    write(folder / "specs/missing.yaml", "extends: sum\nop: ../my.py:nothing")
    write(folder / "specs/truth.yaml", "extends: rms_norm\nreference: x.nothing()")
    write(folder / "specs/wrong.yaml", "extends: sum\nop: x.sum(-1) + 1")
    write(folder / "specs/gpu.yaml", "extends: sum\nop: torch._assert(False, 'x must be on CUDA')")
    command = [*COMMAND, "check", "specs", "--show", "1", "--dim", "N=7", "--device", "cpu"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2 and "3 error, 2 valid" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("The op fails a case in: wrong.")
    for words in ("Did you mean 'invariants'", "has no 'nothing'", "`x.nothing()` raised"):
        assert words in done.stderr
    for words in ("  N         7\n", ", 7] ", "The op fails a case", "needs a GPU"):
        assert words in done.stdout
    assert not (folder / "corpus").exists()
