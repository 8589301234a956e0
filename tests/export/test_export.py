"""An exported script fails with the faulty op, and passes with the right one."""

import ast
import json
import math
import subprocess
import sys
import types

import functions
import kernels
import library_ops
import pytest
import samplers
import torch
from helpers import COMMAND, cases_of, judge_of, opfuzz, write
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._core.case import as_bytes
from opfuzz._execute.guards import _FACTORIES
from opfuzz._export import literals
from opfuzz._export.helpers import FUNCTIONS, IMPORTS
from opfuzz._judge.script import scripts

SMALL = "dims: {B: 2..4, N: 3..50}\ninputs: {x: {shape: [B, N], range: -4..4}}\n"
MAX = f"reference: x.amax(-1)\n{SMALL}"
SIN = f"reference: x.sin()\n{SMALL}"
PICK = """
dims: {B: 4..6, N: 5..12}
inputs: {p: {shape: [B, N], values: weights, range: 0..1}}
checks: {sample: {weights: p}}
"""
TOP = f"reference: x.topk(2)\n{SMALL}checks: {{topk: {{of: x}}}}"
SEARCH = """
dims: {N: 2..9}
inputs: {s: {shape: [N], values: sorted}, v: {shape: [N], near: s}}
checks: {searchsorted: {sequence: s, values: v}}
"""


def amax(x):
    return x.amax(-1)


def top(x):
    return x.topk(2)


def shares_the_first_gradient(x):
    values, indices = top(x)
    return torch.stack([amax(x), values[:, 1]], 1), indices


def into(factor):
    def kernel(x, y):
        y.copy_(factor * x)

    return kernel


def checked(x):
    assert x.dim() == 2
    return amax(x)


def raises(x):
    return amax(x) if x.shape[1] < 20 else {}["key"]


def gradient(options):
    return f"{SIN}checks: {{gradient: {options}}}"


FAULTS = {
    "reference values": (MAX, kernels.reads_40_columns, amax),
    "reference values in a layout": (MAX, lambda x: amax(x) * x.stride(-1), amax),
    "reference values after a call": (
        f"reference: -x if negate else x\n{SMALL[:-2]}, negate: [false, true]}}",
        kernels.remembers_its_flag,
        lambda x, negate: -x if negate else x.clone(),
    ),
    "reference values in place": (
        f"reference: 2 * x\n{SMALL[:-2]}, y: {{shape: [B, N], mutated: output}}}}",
        into(3),
        into(2),
    ),
    "reference nonfinite": (SIN, lambda x: x.sin() + x * math.nan, torch.sin),
    "reference shape": (MAX, lambda x: x.amax(-1, keepdim=True), amax),
    "reference dtype": (MAX, lambda x: amax(x).double(), amax),
    "reference structure": (MAX, lambda x: x.max(-1), amax),
    "gradient values": (SIN, functions.sin_off_by_a_thousandth.apply, torch.sin),
    "gradient values at a kink": (
        f"reference: x.relu()\n{SMALL}",
        functions.relu_negative_at_zero.apply,
        functions.relu_half_at_zero.apply,
    ),
    "gradient ties": (MAX, functions.max_to_all.apply, functions.max_unevenly.apply),
    "gradient slope": (SMALL, functions.sin_off_by_a_thousandth.apply, torch.sin),
    "gradient missing": (gradient("true"), lambda x: x.detach().sin(), torch.sin),
    "gradient values of order 2": (
        gradient("{order: 2}"),
        functions.sin_with_a_detached_backward.apply,
        torch.sin,
    ),
    "gradient values forward": (
        gradient("{forward: true}"),
        functions.sin_with_a_wrong_tangent.apply,
        torch.sin,
    ),
    "memory changed": (MAX, kernels.changes_its_input, amax),
    "memory changed upstream": (
        f"reference: 3 * x\n{SMALL}",
        kernels.ChangesUpstream.apply,
        lambda x: 3 * x,
    ),
    "memory out of an input": (MAX, kernels.writes_past_the_end, amax),
    "memory out of an output": (MAX, kernels.stores_past_its_output, amax),
    "memory poison": (MAX, kernels.leaves_a_row_unwritten, amax),
    "memory overwritten": (MAX, kernels.reuses_its_output, amax),
    "exception": (MAX, raises, amax),
    "invariant false": (
        f"{SMALL}invariants: ['close(out.sum(-1), 1)']",
        lambda x: x.softmax(0),
        lambda x: x.softmax(-1),
    ),
    "rows false": (
        f"{SMALL}checks: {{rows: 'close(op(x[:1]), out[:1])'}}",
        lambda x: x - x.mean(),
        lambda x: x - x.mean(-1, keepdim=True),
    ),
    "contract accepted": (MAX + "rejects: [{x: 'x[0]'}]", amax, checked),
    "determinism bits": (
        f"reference: x.sum(-1)\n{SMALL}checks: {{determinism: true}}",
        kernels.sums_in_any_order,
        lambda x: x.sum(-1),
    ),
    "searchsorted values": (
        SEARCH,
        lambda s, v: torch.searchsorted(s, v, right=True),
        torch.searchsorted,
    ),
    "gradient values among a top-k's ties": (
        TOP,
        shares_the_first_gradient,
        lambda x: (x.flip(-1).topk(2)[0], x.shape[1] - 1 - x.flip(-1).topk(2)[1]),
    ),
    "topk selection": (TOP, lambda x: x[:, :-1].topk(2), top),
    "topk values": (TOP, lambda x: (top(x)[0] + 1, top(x)[1]), top),
    "topk repeat": (TOP, lambda x: (top(x)[0], top(x)[1] * 0), top),
    "sample masked": (PICK, lambda p: samplers.by_cdf(p + 0.2), samplers.by_cdf),
    "sample masked by a rare draw": (PICK, samplers.searches_to_the_left, samplers.by_cdf),
    "sample frequency": (PICK, lambda p: samplers.by_cdf(p.double() ** 0.5), samplers.by_cdf),
    "sample independence": (PICK, samplers.shares_a_draw, samplers.by_cdf),
    "sample seed": (PICK, samplers.ignores_the_seed, samplers.by_cdf),
    "sample frequency of variates": (
        f"{SMALL}checks: {{sample: {{follows: scipy.stats.norm(x)}}}}",
        lambda x: x + 1.3 * torch.randn(x.shape),
        lambda x: x + torch.randn(x.shape),
    ),
}


def passes(script, op, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", types.SimpleNamespace(kernel=op))
    kernels._state.clear()
    with monkeypatch.context() as restored:
        for owner, name in _FACTORIES:
            restored.setattr(owner, name, getattr(owner, name))
        try:
            exec(script, {"__file__": "script.py"})
        except (AssertionError, KeyError):
            return False
        finally:
            torch.use_deterministic_algorithms(False)
    return True


def exported(text, op, monkeypatch, folder):
    monkeypatch.setitem(sys.modules, "mine", module := types.ModuleType("mine"))
    module.kernel = op
    judge = judge_of(text)
    for case in cases_of(judge.spec):
        kernels._state.clear()
        if (verdict := judge(case)).findings:
            break
    kernels._state.clear()
    return verdict.findings[0], scripts(judge, verdict.case, verdict.findings[0], folder)


@pytest.mark.parametrize("name", FAULTS)
def test_script_fails_until_the_fix(name, monkeypatch, tmp_path):
    text, faulty, right = FAULTS[name]
    finding, made = exported(f"op: mine:kernel\n{text}", faulty, monkeypatch, tmp_path)
    assert f"{finding.check} {finding.kind}".split()[: len(name.split()[:2])] == name.split()[:2]
    script = next(script for script in made if not passes(script, faulty, monkeypatch))
    assert "opfuzz" not in script
    assert passes(script, right, monkeypatch)


def test_script_of_a_module_with_dropout(monkeypatch, tmp_path):
    def stacked(scale):
        return lambda size: torch.nn.Sequential(scale(size), torch.nn.Dropout(0.5))

    monkeypatch.setitem(sys.modules, "truth", truth := types.ModuleType("truth"))
    truth.make = stacked(functions.Scale)
    text = f"op: mine:kernel(N)\nreference: truth:make(N)\n{SMALL}"
    _, (script, *_) = exported(text, stacked(functions.ScaleTwice), monkeypatch, tmp_path)
    assert not passes(script, stacked(functions.ScaleTwice), monkeypatch)
    assert passes(script, truth.make, monkeypatch)


def test_script_of_a_wrong_fake_kernel(monkeypatch, tmp_path):
    op = library_ops.fake_drops_a_column
    text = f"op: mine:kernel\nreference: 2 * x\n{SMALL}"
    finding, (script, *_) = exported(text, op, monkeypatch, tmp_path)
    assert finding.check == "opcheck" and not passes(script, op, monkeypatch)
    assert passes(script.replace("fake_drops_a_column", "right"), op, monkeypatch)


def test_inputs_may_have_the_names_of_a_scripts_own_things(monkeypatch, tmp_path):
    text = """
        op: mine:kernel(device, max, expect) + F.relu(device) * 0
        reference: device.clamp(max=max)
        inputs: {device: {shape: [3], range: 0..9}, max: [2.0], expect: ["'; 1 / 0 #"]}
    """
    _, (script, *_) = exported(text, lambda x, top, _: x + 1, monkeypatch, tmp_path)
    assert not passes(script, lambda x, top, _: x + 1, monkeypatch)
    assert passes(script, lambda x, top, _: x.clamp(max=top), monkeypatch)


@given(
    st.lists(st.tuples(st.floats(), st.integers(1, 9)), max_size=12),
    st.sampled_from(["float64", "float32", "float16", "bfloat16", "complex64", "int8", "bool"]),
    st.sampled_from([0, 0, 0, 700]),
)
def test_a_literal_gives_back_the_same_bits(runs, dtype, noise):
    listed = [math.nan if value != value else value for value, n in runs for _ in range(n)]
    wide = torch.tensor(listed + [i * 1.7 % 100 for i in range(noise)], dtype=torch.float64)
    values, names = wide.to(getattr(torch, dtype)).reshape(1, -1), {"device": "cpu"}
    exec("\n".join([*IMPORTS.values(), FUNCTIONS["unpack"]]), names)
    again = eval(literals.tensor(values), names)
    assert (again.shape, again.dtype) == (values.shape, values.dtype)
    assert torch.equal(again.isnan(), values.isnan())
    assert torch.equal(as_bytes(again[~again.isnan()]), as_bytes(values[~values.isnan()]))


@given(st.text(st.characters()))
def test_text_stays_a_string(text):
    assert ast.literal_eval(literals.scalar(text)) == text


def show(folder, *arguments):
    command = [*COMMAND, "show", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_the_command_exports_a_crash_and_never_runs_what_a_case_holds(tmp_path):
    faulty = "import os\ndef kernel(x):\n    return os.abort() if x.shape[1] > 9 else x.amax(-1)"
    write(tmp_path / "my-kernels.py", faulty)
    write(tmp_path / "specs/max.yaml", "op: x.amax(-1)\ninputs: {x: {shape: [1, 10]}}")
    op = ["--op", "my-kernels.py:kernel"]
    ran = opfuzz(tmp_path, "run", "specs", *op, "--fail-fast", "--shrink-time", 0.1, "--workers", 1)
    case = ran.failure("max")["case"]
    record = json.loads((tmp_path / case / "case.json").read_text())
    record["op"] = "open('ran', 'w')"
    record["failure"]["message"] = "\x1b[2J\nopen('ran', 'w')"
    (tmp_path / case / "case.json").write_text(json.dumps(record))
    shown = show(tmp_path, case)
    assert f"x  {record['preview']['x']}" in shown.stdout
    assert "x  [1, 10] " in shown.stdout and "\x1b" not in shown.stdout
    assert "needs one" in show(tmp_path, case, "--export", "bug.py").stderr
    assert "not an exported" in show(tmp_path, case, *op, "--export", "my-kernels.py").stderr
    assert show(tmp_path, case, *op, "--export", "new/bug.py", "--device", "cpu").returncode == 0
    script = [sys.executable, "-B", tmp_path / "new/bug.py"]
    assert subprocess.run(script, capture_output=True, check=False).returncode == -6
    write(tmp_path / "my-kernels.py", "def kernel(x):\n    return x.amax(-1)")
    assert subprocess.run(script, check=False).returncode == 0
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "flags"),
    [
        ("time.sleep(99)", ["--timeout", 1]),
        ("[bytearray(b'x' * 2**26) for _ in range(40) if not time.sleep(0.02)]", ["--memory", 1]),
        ("x = x + torch.compiler.is_compiling()", ["--compile"]),
    ],
    ids=["hang", "memory", "compile"],
)
def test_the_command_exports_what_needs_the_runs_flags(body, flags, tmp_path):
    text = "import time, torch\ndef kernel(x):\n    {}\n    return x + 1"
    write(tmp_path / "k.py", text.format(body))
    spec = "op: ../k.py:kernel\nreference: x + 1\ninputs: {x: {shape: [1], grad: false}}"
    write(tmp_path / "specs/add.yaml", spec + "\ndtypes: [float32]")
    ran = opfuzz(tmp_path, "run", "specs", "--fail-fast", "--shrink-time", 0.1, *flags)
    exported = show(tmp_path, ran.failure("add")["case"], "--export", "bug.py", "--device", "cpu")
    assert exported.returncode == 0, exported.stderr
    write(tmp_path / "k.py", text.format("pass"))
    assert subprocess.run([sys.executable, "-B", tmp_path / "bug.py"], check=False).returncode == 0
