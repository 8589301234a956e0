"""What only a real GPU can show.

`python tests/on_gpu.py` starts these in the order of this file, so the most telling come first.
"""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest
import torch
from cli.test_replay import save
from compare import test_command as pairs
from execute import test_streams as streams
from execute.test_triton import EXAMPLE, FAULTS, PLAIN, assert_found, write_faults, write_spec
from helpers import COMMAND, ROOT, ROWS, case_of, opfuzz, rows_spec, spec_of, write
from large import examples as large

from opfuzz._config.settings import Judging
from opfuzz._core.case import Plant, same_bits
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._execute import seeds
from opfuzz._execute.guards import Allocations, Guarded
from opfuzz._execute.planting import NoiseSite
from opfuzz._judge.judge import Judge

pytestmark = pytest.mark.cuda
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")

GATHER = ROOT / "examples" / "cuda_kernel"
CONVOLUTION = """
op: F.conv2d
dtypes: [float32]
dims: {C: [32, 64], W: 8..16}
inputs:
  x: {shape: [2, C, W, W], range: -9..9, layout: contiguous}
  w: {shape: [32, C, 3, 3], range: -9..9, layout: contiguous}
"""
SCATTER = """
op: x.new_zeros(4).index_add(0, index, x)
dtypes: [float32]
dims: {N: 1..65536}
inputs: {x: {shape: [N], range: -9..9}, index: {shape: [N], dtype: int64, range: 0..3}}
"""
BUSY = """
import pathlib, torch

def op(x):
    out = 2 * x
    torch.cuda._sleep(2 * 10**9)
    return out

def reference(x):
    if x.numel() > 2**20 and not torch.cuda.current_stream().query():
        pathlib.Path("overlapped").touch()
    return 2 * x
"""


def run(folder, *flags, **specs):
    for name, text in specs.items():
        write(folder / "specs" / f"{name}.yaml", text)
    flags = "--seed", 1, "--cases", 40, "--shrink-time", 90, "--workers", 3, *flags
    return opfuzz(folder, "run", "specs", *flags, device="cuda", env=PLAIN)


def replay(folder, *flags):
    return opfuzz(folder, "replay", *flags, device="cuda", env=PLAIN)


def gather_spec(name):
    return f"extends: {GATHER}/gather.yaml\nop: {GATHER}/gather.py:{name}"


def test_every_layout_survives_the_move():
    for layout in allowed_layouts("any"):
        operand = lay_out(torch.arange(120.0).view(2, 3, 4, 5), layout)
        tensor = Guarded(operand, torch.device("cuda", 0), 0xFF).tensor
        assert (tensor.stride(), tensor.storage_offset()) == (operand.strides, operand.offset)
        assert tensor.is_cuda and torch.equal(tensor.cpu(), operand.values)


def test_a_fault_is_found_saved_and_replayed(tmp_path):
    ran = run(tmp_path, "--dtype", "half", short=rows_spec("KERNELS:reads_40_columns"))
    assert ran.report["device"] == "cuda:0"
    assert ran.failure("short", "float16")["shapes"] == {"x": [1, 41]}
    assert replay(tmp_path, "corpus").statuses == ["failing"]


def test_a_device_side_assert_is_a_shrunk_finding_and_the_others_carry_on(tmp_path):
    op = "x.index_select(1, x.new_full((1,), N * (N > 17), dtype=torch.long))"
    ran = run(
        tmp_path, "--dtype", "fp32", bad=rows_spec(op, "x[:, :1]"), good=rows_spec("x.amax(-1)")
    )
    failure = ran.failure("bad")
    assert (failure["check"], failure["shapes"]) == ("crash", {"x": [1, 18]})
    assert "device-side assert" in failure["message"] and ran.result("good")["status"] == "passed"


def test_honest_ops_pass_on_a_side_stream_and_from_a_graph(tmp_path):
    specs = streams.HONEST | {"scatter": SCATTER, "product": "extends: matmul"}
    ran = run(tmp_path, "--cuda-graph", "--dtype", "fp32", **specs)
    for name in specs:
        result = ran.result(name)
        assert result["status"] == "passed" and {*streams.NOTES} <= {*result["checks"]}


def test_faults_of_streams_and_graphs_are_found_and_replayed(tmp_path):
    ran = run(tmp_path, "--shrink-time", 5, **{n: f[0] for n, f in streams.FAULTY.items()})
    for name in streams.FAULTY:
        streams.assert_found(ran, name)
    cases = [ran.failure(name)["case"] for name in ("default_stream", "baked", "host")]
    assert replay(tmp_path, *cases).statuses == ["failing"] * 3
    mended = opfuzz(tmp_path, "replay", *cases, device="cuda", env=PLAIN | {"MENDED": "1"})
    assert mended.statuses == ["fixed"] * 3
    # The command runs the script, and writes it only if it fails.
    export = "show", ran.failure("backward")["case"], "--device", "cuda", "--export", "script.py"
    subprocess.run([*COMMAND, *export], cwd=tmp_path, check=True)
    script = [sys.executable, "script.py"]
    subprocess.run(script, cwd=tmp_path, env=os.environ | {"MENDED": "1"}, check=True)


def test_poison_does_not_overwrite_what_another_stream_writes():
    own = torch.cuda.Stream()
    with Allocations(0xFF, deterministic=False).poisoning():
        # Leaves the allocator with free blocks, so that it need not ask the driver below.
        torch.empty(64, device="cuda").fill_(2)
        torch.cuda.synchronize()
        torch.cuda._sleep(10**8)
        out = torch.empty(64, device="cuda")
        with torch.cuda.stream(own):
            out.fill_(1)
    torch.cuda.synchronize()
    assert out.tolist() == [1] * 64


@needs_triton
def test_triton_kernels_are_judged_rightly_in_bfloat16_too(tmp_path):
    write_faults(tmp_path)
    right = f"extends: {EXAMPLE}/rows.yaml"
    ran = run(
        tmp_path, "--workers", 6, right=right, alone=f"op: {EXAMPLE}/kernels.py:softmax\n{ROWS}"
    )
    assert [r["status"] for r in ran.report["results"] if r["spec"] == "right"] == ["passed"] * 3
    assert "Add 'reference:'" in ran.result("alone")["reason"]
    for name in FAULTS:
        assert_found(ran, name)


@needs_triton
def test_autotune_configs_grids_and_huge_offsets(tmp_path):
    write_spec(tmp_path, "right", "tuned_well")
    write_spec(tmp_path, "config", "tuned_badly")
    write_spec(tmp_path, "trial", "add_rows_tuned(x, 'nothing')", "x.sum(0)")
    write_spec(tmp_path, "grid", "cells_on_axis_1", dims="{B: 1..300, N: 1..300}")
    ran = run(tmp_path, "--workers", 4, "--shrink-time", 30)
    right = ran.result("right")
    assert right["status"] == "passed" and right["triton"]["compilations"] < right["cases"] / 2
    assert "BLOCK=4" in str(ran.failure("config")) and "trial launch" in str(ran.failure("trial"))
    assert ran.failure("grid")["subject"] == "GridError"
    for name, op in (("wide", "double"), ("narrow", "double(x, 'narrow')")):
        write_spec(tmp_path / "huge", name, op)
    ran = run(tmp_path / "huge", "--huge", "--workers", 1, "--shrink-time", 30)
    assert ran.result("wide")["status"] == "passed" and "huge" in ran.result("wide")["checks"]
    assert "huge dim" in ran.result("narrow")["failures"][0]["preview"]["x"]


@needs_nvcc
def test_a_cuda_kernel_is_judged_rightly(tmp_path):
    names = "gather", "gather_dropping_the_tail", "gather_asserting_on_negatives"
    names += ("gather_in_one_block",)
    ran = run(
        tmp_path, "--timeout", 5, "--workers", 4, **{name: gather_spec(name) for name in names}
    )
    assert ran.result("gather")["status"] == "passed"
    assert ran.result(names[1])["failures"][0]["shapes"] == {"table": [1], "indices": [129]}
    assert ran.failure(names[3])["shapes"] == {"table": [1], "indices": [1025]}
    failure = ran.failure(names[2])
    assert (failure["check"], failure["shapes"]) == ("crash", {"table": [1], "indices": [1]})


@pytest.mark.skipif(
    torch.cuda.is_available() and torch.cuda.get_device_capability() != (9, 0),
    reason="needs Hopper",
)
def test_float8_tensor_cores_pass_only_with_their_accuracy(tmp_path):
    product = """
op: >
  torch._scaled_mm(a.clone(), b.clone().T, one.clone(), one.clone(), out_dtype=torch.float32,
  use_fast_accum=fast)
reference: a @ b.T
dtypes: [float8_e4m3fn]
layout: contiguous
output: {dtype: float32}
dims: {M: 1..64, G: 1..64}
inputs:
  a: {shape: [M, 16 * G]}
  b: {shape: [32, 16 * G]}
  one: {shape: [], dtype: float32, range: 1..1, grad: false}
  fast: [false, true]
"""
    declared = product + "accuracy: float8_accumulator"
    ran = run(tmp_path, "--cases", 300, "--shrink-time", 5, declared=declared, plain=product)
    assert ran.statuses == ["passed", "failed"] and "set 'accuracy: float8_accumulator'" in ran.out


def test_a_saved_rng_state_replays_a_draw_in_a_fresh_process(tmp_path):
    text = """
        op: (torch.randn_like(p[:, 0]) > 3).long()
        dtypes: [float32]
        inputs: {p: {shape: [1, 1], values: weights}}
        checks: {sample: {weights: p}}
    """
    assert not run(tmp_path, rare=text).failure("rare")["flaky"]
    assert replay(tmp_path, "corpus").statuses == ["failing"]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_planted_draw_gets_a_real_offset(dtype):
    spec = spec_of("""
        op: (torch.rand_like(p[:, 0]) > 0).long()
        inputs: {p: {shape: [3, 2], values: weights}}
        checks: {sample: {weights: p}}
    """)
    verdict = Judge(spec, Judging("cuda"))(case_of(dtype, p=[[0.0, 1.0]] * 3))
    exec(verdict.findings[0].notes[0].partition("Just before the call: ")[2])
    assert (torch.rand(3, dtype=getattr(torch, dtype), device="cuda") == 0).any()


def test_a_real_offset_is_found_beyond_the_resident_threads():
    site = NoiseSite("uniform", torch.float32, torch.device("cuda", 0), 2**22, offset=0)
    plant = Plant(0, site.count - 5, is_high=False)
    seeded = next(seeds.real_seeds(case_of(), [site], plant))
    exec(seeds.statements(seeded.seed, seeded.skip))
    assert torch.rand(site.count, device="cuda")[plant.position] == 0


def test_a_convolution_passes_with_tf32_off_and_with_its_budget(tmp_path):
    sneaks = "op: KERNELS:convolves_in_tf32\nreference: F.conv2d"
    ran = run(
        tmp_path,
        *("--shrink-time", 1),
        off=CONVOLUTION,
        on=CONVOLUTION + "accuracy: tf32",
        undeclared=CONVOLUTION.replace("op: F.conv2d", sneaks),
    )
    has_tf32 = torch.cuda.get_device_capability() >= (8, 0)
    assert ran.statuses == ["passed", "passed", "failed" if has_tf32 else "passed"]


def test_a_lack_of_memory_is_no_failure_but_an_absurd_request_is(tmp_path):
    # All of the device's bytes less a few, which its context alone leaves no room for.
    nearly_all = "(torch.cuda.mem_get_info()[1] // 4 - 2**24)"
    specs = {
        name: rows_spec(f"x.amax(-1) + x.new_empty({count} * (N > 99))[:0].sum()")
        for name, count in (("huge", nearly_all), ("absurd", "2**44"))
    }
    ran = run(tmp_path, "--dtype", "fp32", **specs)
    assert not ran.result("huge")["failures"] and "ran out of memory" in ran.out
    assert ran.failure("absurd")["subject"] == "OutOfMemoryError"


def test_atomics_pass_unless_determinism_is_demanded(tmp_path):
    demanding = SCATTER + "checks: {determinism: true}"
    ran = run(tmp_path, "--shrink-time", 5, atomics=SCATTER, demanding=demanding)
    assert ran.result("atomics")["status"] == "passed"
    assert ran.failure("demanding")["check"] == "determinism"


def test_reduced_precision_sums_pass_with_their_budget(tmp_path):
    ran = run(tmp_path, "--reduced-precision", "--tf32", product="extends: matmul")
    assert ran.statuses == ["passed"] * 3


def test_a_fill_has_the_same_bytes_on_the_gpu():
    for fill in large.each_fill((600, 1000)):
        assert same_bits(fill.on("cuda").cpu(), fill.on("cpu"))


def test_a_large_case_is_judged_in_slices_and_replays(tmp_path):
    specs = {"right": large.ROWS_SPEC % "x.softmax(-1)", "wrong": large.ROWS_SPEC % large.ONE_ROW}
    ran = run(tmp_path, "--cases", 1, **specs)
    assert ran.statuses == ["passed", "failed"] and ran.result("right")["large"]["cases"] == 1
    assert "out[1234, " in ran.failure("wrong")["message"]
    assert replay(tmp_path, "corpus").statuses == ["failing"]


@pytest.mark.parametrize(("solution", "status"), [("RIGHT", "passed"), ("WRONG", "failed")])
def test_compare_with_a_kernelbench_solution(tmp_path, solution, status):
    write(tmp_path / "problem.py", pairs.PROBLEM)
    write(tmp_path / "solution.py", getattr(pairs, solution))
    ran = opfuzz(tmp_path, "compare", "problem.py", "solution.py", *pairs.QUICK, device="cuda")
    assert ran.statuses == [status]


def test_the_reference_runs_while_the_gpu_is_busy(tmp_path):
    write(tmp_path / "busy.py", BUSY)
    spec = large.ROWS_SPEC.replace("reference: x.softmax(-1)", "reference: ../busy.py:reference")
    ran = run(tmp_path, "--cases", 1, busy=spec % "../busy.py:op")
    assert ran.statuses == ["passed"] and (tmp_path / "overlapped").exists()


@needs_triton
def test_a_compiled_op_passes(tmp_path):
    ran = run(tmp_path, "--compile", "--dtype", "bf16", "--cases", 50, norm="extends: rms_norm")
    assert ran.statuses == ["passed"] and "compile" in ran.report["results"][0]["checks"]


@needs_nvcc
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_the_sanitizer_finds_a_load_that_changes_no_result(tmp_path):
    case = case_of(dims={"N": 4, "M": 1}, table=[1.0] * 4, indices=torch.tensor([3]))
    for name in ("gather", "gather_reading_too_far"):
        write(tmp_path / "specs" / f"{name}.yaml", gather_spec(name))
        save(tmp_path, name, case, environment={"device": "cuda:0"})
    ran = replay(tmp_path, "corpus", "--sanitize")
    if "Device not supported" in ran.out:
        pytest.skip("compute-sanitizer does not support this machine")
    assert ran.statuses == ["fixed", "failing"] and "Invalid __global__ read" in ran.out


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs")
def test_workers_are_spread_over_the_gpus(tmp_path):
    ran = run(tmp_path, "--cases", 400, noted=rows_spec("KERNELS:notes_its_gpu"))
    assert ran.code == 0 and len(list(tmp_path.glob("on *"))) >= 2
