"""Real Triton kernels, under Triton's interpreter."""

import importlib.util
import os
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from helpers import COMMAND, ROOT, opfuzz, write

from opfuzz._core.coverage import Coverage
from opfuzz._engine.jobs.fixed import why_inconclusive
from opfuzz._engine.sandbox.requests import Answer

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")

EXAMPLE = ROOT / "examples" / "triton_kernels"
PLAIN = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
INTERPRETING = PLAIN | {"TRITON_INTERPRET": "1"}
FLAGS = ("--seed", 1, "--cases", 20, "--shrink-time", 200)
FAULTS = {
    "softmax_padded_with_zeros": ("reference", [1, 1]),
    "softmax_with_a_short_backward": ("gradient", [1, 129]),
    "softmax_storing_too_far": ("memory", [1, 1]),
}


def write_faults(folder):
    for name in FAULTS:
        text = f"extends: {EXAMPLE}/rows.yaml\nop: {EXAMPLE}/kernels.py:{name}\n"
        write(
            folder / "specs" / f"{name}.yaml",
            text + "dims: {B: 1..2, N: 1..300}\ndtypes: [float32, bfloat16]",
        )


def assert_found(ran, name):
    check, shape = FAULTS[name]
    found = [(f["check"], f["shapes"]["x"]) for f in ran.result(name)["failures"]]
    assert (check, shape) in found


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    write_faults(folder := tmp_path_factory.mktemp("triton"))
    return opfuzz(folder, "run", "specs", EXAMPLE, *FLAGS, env=INTERPRETING)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_the_correct_kernel_passes_with_a_note_on_how_it_ran(ran, dtype):
    result = ran.result("rows", dtype)
    assert result["status"] == "passed" and "gradient" in result["checks"]
    assert "interpreter" in result["notes"][0]


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_kernel_is_found(ran, name):
    assert_found(ran, name)
    assert ran.result(name, "bfloat16")["status"] == "failed"


@pytest.mark.slow
def test_the_kernels_own_file_may_turn_the_interpreter_on(tmp_path):
    switch = "import os\nos.environ['TRITON_INTERPRET'] = '1'\n"
    write(tmp_path / "own.py", switch + (EXAMPLE / "kernels.py").read_text())
    ran = opfuzz(tmp_path, "run", EXAMPLE, "--op", "own.py:softmax", "--cases", 4, env=PLAIN)
    assert ran.statuses == ["passed"] * 3


def test_on_the_cpu_without_the_interpreter_the_error_says_what_to_do(tmp_path):
    ran = opfuzz(tmp_path, "run", EXAMPLE, "--cases", 4, env=PLAIN)
    assert ran.code == 2 and "needs a GPU" in ran.err and "TRITON_INTERPRET=1" in ran.err


def write_spec(folder, name, op, reference="2 * x", dims="{B: 1..4, N: 1..40}", more=""):
    inputs = "inputs: {x: {shape: [B, N], grad: false}}"
    text = f"op: {ROOT}/tests/triton_kernels.py:{op}\nreference: {reference}\ndims: {dims}\n"
    write(folder / "specs" / f"{name}.yaml", f"{text}{inputs}\ndtypes: [float32]\n{more}")


@pytest.mark.slow
def test_what_shows_only_in_production_is_found_saved_and_replayed(tmp_path):
    wide = "{B: 1..300, N: 1..300}"
    write_spec(tmp_path, "config", "tuned_badly")
    write_spec(tmp_path, "crash", "crashing_when_narrow")
    write_spec(tmp_path, "race", "racing", "x.sum(0)")
    write_spec(tmp_path, "wrap", "double(x, 'narrow')")
    write_spec(tmp_path, "masked", "least_twice", "(x.sum(1), x.sum(1))")
    write_spec(tmp_path, "grid", "cells_on_axis_1", dims=wide)
    write_spec(tmp_path, "right", "tuned_well", more="layout: contiguous")
    flags = "--seed", 1, "--cases", 24, "--huge", "--shrink-time", 200, "--timeout", 4
    ran = opfuzz(tmp_path, "run", "specs", *flags, env=INTERPRETING)

    def told(name):
        failure = ran.result(name)["failures"][0]
        return " ".join([failure["message"], *failure["notes"]])

    assert "passes with (BLOCK=8), (BLOCK=16), and fails with (BLOCK=4)" in told("config")
    assert "ran with the config BLOCK=4" in told("crash") and "SIGABRT" in told("crash")
    assert "fails with them in interleaved order" in told("race")
    assert "An offset into x wrapped past 2^31" in told("wrap")
    assert "without `other`" in told("masked") and len(ran.result("masked")["failures"]) == 1
    assert "at most 65,535 programs along axis 1" in told("grid")
    assert sum(path.stat().st_size for path in tmp_path.glob("corpus/wrap/*/*")) < 2**15
    right = ran.result("right")
    assert right["covered"]["configs"]["_double"] == {"BLOCK=8": 12, "BLOCK=16": 12}
    assert "2 of 2 autotune configs" in ran.out and "huge" in right["not_run"]

    def replayed():
        again = opfuzz(tmp_path, "replay", "corpus", "--specs", "specs", env=INTERPRETING)
        return {(result["spec"], result["status"]) for result in again.report["results"]}

    # The saved config is gone, but another has the same fault.
    write_spec(tmp_path, "config", "tuned_otherwise")
    write_spec(tmp_path, "crash", "tuned_well")
    write_spec(tmp_path, "wrap", "double")
    write_spec(tmp_path, "grid", "cells_on_axis_0", dims=wide)
    assert replayed() == {
        *((name, "failing") for name in ("config", "race", "masked")),
        *((name, "fixed") for name in ("crash", "wrap", "grid")),
    }


@pytest.mark.slow
def test_an_exported_script_needs_no_opfuzz_where_tritons_own_interpreter_shows_it(tmp_path):
    op = f"{EXAMPLE}/kernels.py:softmax_padded_with_zeros"
    write(tmp_path / "s.yaml", f"extends: {EXAMPLE}/rows.yaml\nop: {op}\ndtypes: [float32]")
    case = opfuzz(tmp_path, "run", "s.yaml", *FLAGS, env=INTERPRETING).failure("s")["case"]
    command = [*COMMAND, "show", case, "--specs", "s.yaml", "--export", "bug.py"]
    subprocess.run(command, cwd=tmp_path, env=INTERPRETING, check=True)
    assert "import opfuzz" not in (tmp_path / "bug.py").read_text()
    done = subprocess.run([sys.executable, "bug.py"], cwd=tmp_path, env=PLAIN, capture_output=True)
    assert b"AssertionError" in done.stderr


def test_what_the_interpreter_found_is_not_fixed_by_passing_when_compiled():
    def why(launches):
        record = SimpleNamespace(environment={"device": "cuda:0", "triton": "interpreter"})
        sandbox = SimpleNamespace(environment={"device": "cuda:0"})
        answer = Answer((), Coverage(triton=Counter(launches)), b"", None, why_inconclusive="next")
        return why_inconclusive(SimpleNamespace(record=record), sandbox, None, [answer])

    assert "found under Triton's interpreter" in why({"compiled": 1}) and why({}) == "next"
