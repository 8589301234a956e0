"""Valid specs load as their authors mean them."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from helpers import ROOT, ZOO, cases_of, spec_of, write

from opfuzz._load.load import load_spec
from opfuzz._spec import document
from opfuzz._spec.find import bundled_specs, find_specs

PLAIN = "op: torch.sin\ndims: {N: 2..9}\ninputs:\n  x: {shape: [N]}\n"


def values_of(text, name):
    return {case.sizes[name] for case in cases_of(spec_of(text))}


@pytest.mark.parametrize("path", sorted(ZOO.glob("*.yaml")), ids=lambda path: path.stem)
def test_zoo_loads(path):
    spec, dtypes = load_spec(path), ("float32", "float16", "bfloat16")
    if parent := yaml.safe_load(path.read_text()).get("extends"):
        dtypes = load_spec(bundled_specs()[Path(parent).stem]).dtypes
    assert (spec.name, spec.dtypes) == (path.stem, dtypes)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    path = tmp_path / "sin.yml"
    path.write_bytes(f"# caf\xe9\n{PLAIN}".replace("\n", newline).encode(encoding))
    assert find_specs(str(tmp_path)) == [path]
    assert load_spec(path).op.text == "torch.sin"


@pytest.mark.parametrize("spelling", ["fp16", "half", "torch.float16", "FP16", "Torch.Float16"])
def test_dtype_spellings(spelling):
    assert spec_of(f"{PLAIN}dtypes: [{spelling}]").dtypes == ("float16",)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("1e-7", {1e-7}),
        ("1 .. 3", {1, 2, 3}),
        ("[inf, -.inf]", {math.inf, -math.inf}),
        ("[false, true]", {False, True}),
        ("[mean, sum, none]", {"mean", "sum", "none"}),
        ("[null, 2]", {None, 2}),
        ("[[1, 2], [3]]", {(1, 2), (3,)}),
    ],
)
def test_scalars_as_people_type_them(written, expected):
    assert values_of(f"op: x\ninputs:\n  x: {{shape: [2]}}\n  s: {written}", "s") == expected


def test_inputs_may_have_names_that_yaml_takes_for_booleans():
    spec = spec_of("op: on + no\ninputs: {on: {shape: [2]}, no: {shape: [2]}}")
    assert spec.op({"on": 1, "no": 2}) == 3


def test_dims_use_earlier_dims():
    text = "op: x\ndims: {H: [2, 4], D: 2 * H, K: 1..D}\ninputs: {x: {shape: [K, D + 1]}}"
    cases = list(cases_of(spec_of(text)))
    assert {case.shapes["x"][1] for case in cases} == {5, 9}
    assert all(1 <= case.dims["K"] <= 2 * case.dims["H"] for case in cases)


def test_extends_merges_by_name_and_makes_the_parents_op_the_reference(tmp_path):
    write(tmp_path / "base.yaml", PLAIN + "checks: {memory: false}")
    text = "extends: base.yaml\nop: torch.cos\ndims: {N: 3}\nchecks: {gradient: false}"
    spec = load_spec(write(tmp_path / "child.yaml", text))
    assert (spec.op.text, spec.reference.text) == ("torch.cos", "torch.sin")
    assert list(spec.checks) == ["reference", "opcheck", "side-stream"]
    assert {case.dims["N"] for case in cases_of(spec)} == {3}


def test_another_op_inherits_no_known_failure():
    assert spec_of("extends: fmod").known
    assert not spec_of("extends: fmod\nop: torch.remainder").known
    assert not spec_of("extends: fmod", op="torch.remainder").known


def test_files_of_one_name_stay_apart_and_import_their_own_siblings(tmp_path):
    specs = []
    for folder, factor in (("a", 2), ("b", 3)):
        write(tmp_path / folder / "factor_of.py", f"FACTOR = {factor}")
        write(tmp_path / folder / "k.py", "from factor_of import FACTOR\nf = lambda x: FACTOR * x")
        path = write(tmp_path / folder / "s.yaml", PLAIN.replace("torch.sin", "k.py:f"))
        specs.append(load_spec(path))
    assert [spec.op({"x": 1}) for spec in specs] == [2, 3]


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("KERNELS:IgnoresUpstream", 6.0),
        ("operator:neg", -2.0),
        ("operator:mul(x, N)", 10.0),
        ("scipy.special.exp2(x.numpy())", 4.0),
        ("F.relu(-x) + math.e * 0", 0.0),
    ],
)
def test_forms_of_op(op, expected):
    spec = spec_of(PLAIN.replace("torch.sin", op))
    assert float(spec.op({"x": torch.tensor(2.0), "N": 5})) == expected


def test_the_command_reads_every_bundled_spec_without_torch():
    code = (
        "import sys, opfuzz._cli\n"
        "from opfuzz._load import load\nfrom opfuzz._spec import find\n"
        "[load.load_spec(path) for path in find.bundled_specs().values()]\n"
        "print({'torch', 'hypothesis'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_libyaml_reads_the_bundled_specs_as_pure_python_does(monkeypatch):
    quick = {path: document.read_document(path) for path in bundled_specs().values()}
    monkeypatch.setattr(document, "is_bundled", lambda path: False)
    assert quick == {path: document.read_document(path) for path in quick}
