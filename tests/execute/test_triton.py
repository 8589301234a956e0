"""Real Triton kernels, under Triton's interpreter."""

import importlib.util
import os

import pytest
from helpers import ROOT, opfuzz, write

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")

EXAMPLE = ROOT / "examples" / "triton_kernels"
PLAIN = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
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
    return opfuzz(folder, "run", "specs", EXAMPLE, *FLAGS, env=PLAIN | {"TRITON_INTERPRET": "1"})


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_correct_kernel_passes_with_a_note_on_how_it_ran(ran, dtype):
    result = ran.result("rows", dtype)
    assert result["status"] == "passed" and "gradient" in result["checks"]
    assert "interpreter" in result["notes"][0]


def test_bfloat16_is_skipped_with_the_reason(ran):
    result = ran.result("rows", "bfloat16")
    assert result["status"] == "skipped" and "interpreter computes wrongly" in result["reason"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_kernel_is_found(ran, name):
    assert_found(ran, name)
    assert "passes in bfloat16" not in ran.out


@pytest.mark.slow
def test_the_kernels_own_file_may_turn_the_interpreter_on(tmp_path):
    switch = "import os\nos.environ['TRITON_INTERPRET'] = '1'\n"
    write(tmp_path / "own.py", switch + (EXAMPLE / "kernels.py").read_text())
    ran = opfuzz(tmp_path, "run", EXAMPLE, "--op", "own.py:softmax", "--cases", 4, env=PLAIN)
    assert ran.statuses == ["passed", "passed", "skipped"]


def test_on_the_cpu_without_the_interpreter_the_error_says_what_to_do(tmp_path):
    ran = opfuzz(tmp_path, "run", EXAMPLE, "--cases", 4, env=PLAIN)
    assert ran.code == 2 and "needs a GPU" in ran.err and "TRITON_INTERPRET=1" in ran.err
