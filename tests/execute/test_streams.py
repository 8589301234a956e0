"""Side streams and CUDA graphs, on the simulated device."""

import contextlib
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from execute.test_device import SIM, on_sim
from helpers import COMMAND, case_of, cases_of, judge_of, spec_of, write

from opfuzz._checks.streams.decoys import decoy_of
from opfuzz._checks.streams.run import NOTES
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._execute import backends, streams
from opfuzz._execute.guards import Allocations, Guarded
from opfuzz._generate.build import in_domain

OPS = SIM / "stream_ops.py"
ROWS = "dtypes: [float32]\ndims: {N: 1..6}\ninputs: {x: {shape: [2, N], range: -9..9}}\n"
GRAPH, BELOW_MAX = "cuda-graph: true", "x - x.max()"
ALWAYS = "side-stream: true"
WEIGHTS = "dtypes: [float32]\ninputs: {p: {shape: [4, 5], values: weights}}\n"
DRAWS = "sample: {weights: p, planting: false, distribution: false}, " + ALWAYS


def spec(op, reference="2 * x", checks=""):
    return f"op: {OPS}:{op}\nreference: {reference}\n{ROWS}checks: {{{checks}}}"


def forward(op, reference="2 * x", checks=""):
    return spec(op, reference, f"gradient: false, {checks}")


# By name: the spec, the check that fails, and the check that made the call.
FAULTY = {
    "default_stream": (forward("on_default_stream", checks=ALWAYS), "reference", "side-stream"),
    "no_wait": (forward("forks(x, waits=False)"), "reference", "side-stream"),
    "no_join": (forward("forks(x, joins=False)"), "reference", "side-stream"),
    "backward": (spec("BackwardOnDefaultStream"), "gradient", "side-stream"),
    "baked": (forward("bakes_in_a_value", BELOW_MAX, GRAPH), "reference", "cuda-graph"),
    "workspace": (forward("zeroes_its_workspace_once", checks=GRAPH), "reference", "cuda-graph"),
    "host": (forward("waits_for_the_host", BELOW_MAX, GRAPH), "cuda-graph", None),
    "draws": (
        f"op: {OPS}:draws_on_default_stream\n{WEIGHTS}checks: {{{DRAWS}}}",
        "sample",
        "side-stream",
    ),
    "same_draws": (
        f"op: {OPS}:draws_on_the_host\n{WEIGHTS}checks: {{{DRAWS}, {GRAPH}}}",
        "cuda-graph",
        None,
    ),
}
HONEST = {
    "forks": forward("forks(x)", checks=GRAPH),
    "atomics": spec("sums_in_any_order", "x.sum(-1)", GRAPH),
    "softmax": f"op: x.softmax(-1)\n{ROWS}checks: {{{GRAPH}}}",
    "in_place": f"""
        op: x.index_add_(0, rows, y)
        reference: x.index_add(0, rows, y)
        dtypes: [float32]
        dims: {{N: 1..6}}
        inputs:
          x: {{shape: [3, N], range: -9..9, mutated: output}}
          rows: {{shape: [2], dtype: int64, range: 0..2}}
          y: {{shape: [2, N], range: -9..9}}
        checks: {{{GRAPH}}}
    """,
    "sampler": f"""op: (p / torch.empty_like(p).exponential_()).argmax(-1)
{WEIGHTS.replace("weights", "probabilities")}checks: {{{DRAWS}, {GRAPH}}}""",
}
TURNED_OFF = forward("on_default_stream", checks="side-stream: false")


def assert_found(ran, name):
    failure, (_, check, caller) = ran.failure(name), FAULTY[name]
    assert failure["check"] == check
    assert NOTES.get(caller, "a CUDA graph") in str(failure)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    for name, text in ({n: f[0] for n, f in FAULTY.items()} | HONEST | {"off": TURNED_OFF}).items():
        write(folder / "specs" / f"{name}.yaml", text)
    return folder


@pytest.fixture(scope="module")
def ran(folder):
    return on_sim(folder, "run", "specs", "--cases", 16, "--seed", 1, "--workers", 1)


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found(ran, name):
    assert_found(ran, name)
    assert not ran.failure(name)["flaky"]


def test_a_failure_is_shrunk_and_says_what_broke_the_capture(ran):
    assert ran.failure("default_stream")["shapes"] == {"x": [2, 3]}
    assert "not permitted when stream is capturing" in ran.failure("host")["message"]


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_op_passes(ran, name):
    result = ran.result(name)
    assert result["status"] == "passed" and {*NOTES} <= {*result["checks"]}


def test_a_spec_can_turn_the_side_stream_off(ran):
    result = ran.result("off")
    assert result["status"] == "passed" and not {*NOTES} & {*result["checks"]}


def test_a_case_fails_until_the_op_is_mended(ran, folder):
    cases = [ran.failure(name)["case"] for name in ("backward", "baked", "host")]
    assert on_sim(folder, "replay", *cases, "--workers", 1).statuses == ["failing"] * 3
    assert on_sim(folder, "replay", *cases, "--workers", 1, MENDED="1").statuses == ["fixed"] * 3


def test_a_script_fails_until_the_op_is_mended(ran, folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SIM), prepend=":")
    export = [*COMMAND, "show", ran.failure("backward")["case"], "--device", "sim"]
    # The command runs the script, and writes it only if it fails.
    subprocess.run([*export, "--export", "script.py"], cwd=folder, check=True)
    monkeypatch.setenv("MENDED", "1")
    assert subprocess.run([sys.executable, "script.py"], cwd=folder).returncode == 0


@pytest.mark.parametrize(("checks", "flag"), [(GRAPH, False), ("", True)])
def test_the_cpu_says_that_it_has_no_graphs(checks, flag):
    judge = judge_of(f"op: x + x\nreference: 2 * x\n{ROWS}checks: {{{checks}}}", cuda_graph=flag)
    coverage = judge(next(cases_of(judge.spec))).coverage
    assert coverage.never_run == {"cuda-graph": "the device cpu has no CUDA graphs"}


@pytest.mark.parametrize("name", NOTES)
def test_a_case_is_not_fixed_where_its_check_cannot_run(name):
    failed = Finding("reference", "out", Kind.VALUES, "", notes=(NOTES[name],))
    judge = judge_of(f"op: x + x\nreference: 2 * x\n{ROWS}", earlier_failure=failed)
    why = judge(case_of(dims={"N": 1}, x=[[1.0], [2.0]])).why_unproven
    assert why.startswith(f"the {name} check, which had failed, did not run")


def test_a_check_of_ones_own_may_have_a_like_name():
    own = spec_of(f"op: x\n{ROWS}checks: {{cuda_graph: out.isfinite(), side_stream: out == x}}")
    assert own.own_checks.keys() == {"cuda_graph", "side_stream"}


def test_decoys_are_valid_and_new_but_keep_what_decides_a_size():
    sized = spec_of("""
        op: x
        dims: {B: 2..4}
        inputs:
          lengths: {shape: [B], dtype: int64, range: 1..5}
          x: {shape: [sum(lengths), 3]}
          order: {shape: [sum(lengths), 3], dtype: int64, sorts: x}
          p: {shape: [B, 4], values: probabilities}
    """)
    new = 0
    for case in cases_of(sized, count=30):
        decoy = decoy_of(sized, case)
        assert in_domain(sized, decoy) and decoy.tensors["lengths"] is case.tensors["lengths"]
        new += not torch.equal(decoy.tensors["x"].values, case.tensors["x"].values)
    assert new >= 27


def test_poison_is_in_place_before_the_op_gets_its_tensor(monkeypatch):
    tensor, waited = torch.zeros(2, dtype=torch.uint8), []
    monkeypatch.setattr(
        backends.Backend, "finish_stream", lambda *_: waited.append(tensor.tolist())
    )
    Allocations(0x7B, False).guard(tensor, is_empty=True)
    assert waited == [[0x7B, 0x7B]]


@pytest.mark.parametrize("layout", allowed_layouts("any"))
def test_a_late_upstream_gradient_keeps_its_layout(layout):
    operand, cpu = lay_out(torch.arange(120.0).view(2, 3, 4, 5), layout), torch.device("cpu")
    gpu = SimpleNamespace(device=cpu, synchronize=lambda: None, stream=contextlib.nullcontext)
    x, holds = torch.zeros(operand.shape, requires_grad=True), []
    out = streams.SIDE_STREAM[-1](gpu, gpu, x.clone, [x], [x + 1], lambda: holds.append(1))
    (late,) = torch.autograd.grad(out, x, Guarded(operand, cpu, 0).tensor)
    assert (late.stride(), late.storage_offset()) == (operand.strides, operand.offset)
    assert torch.equal(late, operand.values) and len(holds) == 2


@pytest.mark.parametrize(("joins", "status"), [(True, "passed"), (False, "failed")])
def test_compare_catches_work_that_is_left_on_another_stream(tmp_path, joins, status):
    source = f"""
    import sys, torch
    sys.path.insert(0, {str(SIM)!r})
    from stream_ops import forks
    def op(x): return forks(x.detach(), joins={joins})
    def reference(x): return 2 * x
    def get_inputs(): return [torch.rand(2, 4)]
    """
    write(tmp_path / "k.py", source)
    flags = "--cases", 16, "--seed", 1, "--workers", 1, "--fixed-shapes", "--shrink-time", 1
    ran = on_sim(tmp_path, "compare", "k.py:reference", "k.py:op", *flags)
    assert ran.statuses == [status] and (NOTES["side-stream"] in ran.out) != joins
