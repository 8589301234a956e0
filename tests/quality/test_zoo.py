"""The judge finds every fault of the zoo, and raises no alarm about its honest kernels."""

import runpy

import pytest
from gate import assert_found, assert_quiet, zoo_spec
from helpers import ZOO

pytestmark = pytest.mark.slow

benchmark = runpy.run_path(str(ZOO.with_name("judge.py")))
kernels = benchmark["kernels"]
RARE = {kernel.name: kernel for kernel in benchmark["kernels_in"](ZOO / "rare", "bad_", "")}
FAULTY = {kernel.name: kernel for kernel in kernels("bad_", "faults", "")}
HONEST = {kernel.name: kernel for kernel in kernels("good", "plain", "")}


def spec_for(kernel):
    return zoo_spec(kernel.spec, f"{kernel.module}.py:{kernel.function}")


def test_no_fault_has_left_the_zoo():
    assert len(FAULTY) == 80 and len(RARE) == 17


@pytest.mark.parametrize("name", FAULTY)
def test_fault_is_found(name):
    assert_found(spec_for(FAULTY[name]))


@pytest.mark.parametrize("name", HONEST)
def test_honest_kernel_passes(name):
    # A decode's output is so small that one overflowing case in 30 is over 5% of its elements.
    assert_quiet(spec_for(HONEST[name]), 150 if "_decode" in name else 30)


@pytest.mark.parametrize("name", RARE)
def test_rare_fault_is_found(name):
    assert_found(
        zoo_spec(f"rare/{RARE[name].spec}", f"rare/{RARE[name].module}.py:{RARE[name].function}")
    )
