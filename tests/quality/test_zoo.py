"""The judge finds every fault of the zoo, and raises no alarm about its honest kernels."""

import runpy

import pytest
from gate import assert_found, assert_quiet, params, zoo_spec
from helpers import ZOO

pytestmark = pytest.mark.slow

MISJUDGED = {
    "bicubic__good",
    "gated_attention__good",
    "gated_attention__good_tensor_cores",
    "gated_attention__good_recurrent",
    "grid_sample__good",
    "linear_scan__good",
    "linear_scan__good_running_gradient",
    "trilinear__good",
}

kernels = runpy.run_path(str(ZOO.with_name("judge.py")))["kernels"]
FAULTY = {kernel.name: kernel for kernel in kernels("bad_", "faults", "")}
HONEST = {kernel.name: kernel for kernel in kernels("good", "plain", "")}


def spec_for(kernel):
    return zoo_spec(kernel.spec, f"{kernel.module}.py:{kernel.function}")


def test_no_fault_has_left_the_zoo():
    assert len(FAULTY) == 59


@pytest.mark.parametrize("name", params(FAULTY, MISJUDGED))
def test_fault_is_found(name):
    assert_found(spec_for(FAULTY[name]))


@pytest.mark.parametrize("name", params(HONEST, MISJUDGED))
def test_honest_kernel_passes(name):
    assert_quiet(spec_for(HONEST[name]), 30)
