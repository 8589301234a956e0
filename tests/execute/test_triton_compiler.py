"""The hooks on Triton's compiler. It compiles for an H100 here, and a stand-in launches nothing."""

import functools
import os
import runpy

import pytest
import torch
from helpers import ROOT

from opfuzz._core.case import Launch
from opfuzz._triton import hooks
from opfuzz._triton.launches import GridError, Launches

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import CompiledKernel  # noqa: E402

pytestmark = pytest.mark.slow


class Driver:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


@pytest.fixture
def launched(monkeypatch, tmp_path):
    """Each launch's grid and compiled kernel."""
    launches = []

    def run(kernel):
        return lambda *args: launches.append((args[:3], kernel))

    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.delenv("TRITON_F32_DEFAULT", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.driver, "_active", Driver())
    monkeypatch.setattr(CompiledKernel, "run", property(run))
    monkeypatch.setattr(CompiledKernel, "_init_handles", lambda kernel: None)
    hooks.remove()
    yield launches
    hooks.remove()


def square(x, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 8)
    cells = tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + cells, tl.dot(tl.load(x + cells), tl.load(x + cells)))


def seen_by(call, **plan):
    hooks.install()
    with (seen := Launches(Launch(**plan))).during("forward"):
        call()
    return seen


def test_a_kernel_is_compiled_for_each_precision_and_the_callers_own_stays(launched, monkeypatch):
    kernel, x = triton.jit(square), torch.ones(16, 16)
    kernel[(1,)](x, 16)
    with monkeypatch.context() as changed:
        changed.setitem(os.environ, "TRITON_F32_DEFAULT", "ieee")
        first, again = (seen_by(lambda: kernel[(1,)](x, 16)) for _ in range(2))
    hooks.remove()
    kernel[(1,)](x, 16)
    assert ["tf32" in form.asm["ttir"] for _, form in launched] == [True, False, False, True]
    assert (first.compilations, again.compilations) == (1, 0) and first.compile_seconds > 0


def test_only_the_cases_config_is_compiled_and_launched(launched):
    configs = [triton.Config({"BLOCK": b}, num_warps=w) for b, w in ((8, 1), (16, 1), (16, 2))]
    kernel, x = triton.autotune(configs, [])(triton.jit(square)), torch.ones(16, 16)
    seen = [seen_by(lambda: kernel[(1,)](x), turn=turn) for turn in range(3)]
    assert len(launched) == 3 and {form.metadata.num_warps for _, form in launched} == {1, 2}
    assert sum(len(one.unusable) for one in seen) == 1
    for one, (_, form) in zip(seen, launched):
        assert f"BLOCK=16, num_warps={form.metadata.num_warps}" in one.configs["square"]


def test_a_grid_is_checked_without_running_it(launched):
    kernel, x = triton.jit(square), torch.ones(16, 16)
    seen_by(lambda: kernel[lambda meta: (1, 65535)](x, 16), is_dry=True)
    assert launched[0][0] == (0, 0, 0)
    with pytest.raises(GridError):
        seen_by(lambda: kernel[(1, 65536)](x, 16))


def test_the_kernels_that_the_interpreter_is_tested_on_are_real_ones(launched):
    kernels, x = runpy.run_path(ROOT / "tests" / "triton_kernels.py"), torch.ones(3, 5)
    calls = [("tuned_badly",), ("cells_on_axis_1",), ("add_rows_tuned", "nothing")]
    calls += [("double", "narrow"), ("add_rows", "locked"), ("add_rows", "after a barrier")]
    for name, *more in calls:
        assert seen_by(functools.partial(kernels[name], x, *more)).compilations == 1


def test_tritons_own_files_are_hashed_before_a_fork(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    triton.runtime.cache.triton_key.cache_clear()
    hooks.warm_up()
    assert triton.runtime.cache.triton_key.cache_info().currsize == 1
