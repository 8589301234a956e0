"""Each faulty Triton kernel of the zoo is found for the right reason, and each twin passes."""

import runpy

import pytest
from gate import assert_found, assert_quiet
from helpers import ZOO

from opfuzz._load.load import load_spec
from opfuzz._triton import hooks

# Imported before the interpreter is on, or its own functions would stay interpreted for good.
pytest.importorskip("triton")
pytestmark = pytest.mark.slow

BENCHMARK = runpy.run_path(str(ZOO.with_name("judge.py")))
kernels, LARGE_GRID = BENCHMARK["triton_kernels"], BENCHMARK["LARGE_GRID"]
FAULTY = {kernel.name: kernel for kernel in kernels("bad_", "")}
HONEST = {kernel.name: kernel for kernel in kernels("good", "")}
STRAYS = ("even_k_ignores_split", "past_last_row", "past_weight", "_offset")


@pytest.fixture(autouse=True)
def interpreting(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with hooks.removed_afterwards():
        yield


def spec_for(kernel):
    path = kernel.home / kernel.spec
    return load_spec(path.with_suffix(".yaml"), f"{path}.py:{kernel.function}")


def test_no_fault_has_left_the_zoo():
    assert len(FAULTY) == 22
    assert {kernel.spec for kernel in FAULTY.values()} == {k.spec for k in HONEST.values()}


@pytest.mark.parametrize("name", [name for name in FAULTY if name != LARGE_GRID])
def test_fault_is_found(name):
    checks = ["memory"] if name.endswith(STRAYS) else None
    assert_found(spec_for(FAULTY[name]), checks, huge=FAULTY[name].needs_huge)


def test_the_command_finds_a_grid_past_the_limit(tmp_path):
    assert BENCHMARK["finds_large_grid"](tmp_path, FAULTY[LARGE_GRID], seed=0)


@pytest.mark.parametrize("name", HONEST)
def test_honest_kernel_passes(name):
    assert_quiet(spec_for(HONEST[name]), 20, huge=HONEST[name].needs_huge)
