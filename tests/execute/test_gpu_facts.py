"""What opfuzz knows of CUDA, ROCm and Triton, as far as it shows without a GPU."""

import os
import subprocess

import pytest
import torch

from opfuzz._core.case import Plant
from opfuzz._core.errors import OpfuzzError
from opfuzz._execute import device as devices
from opfuzz._execute import seeds
from opfuzz._execute.compiled import raise_if_no_compiler
from opfuzz._execute.planting import NoiseSite


@pytest.mark.parametrize(
    ("message", "is_full"),
    [
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", True),
        ("CUDA error: all CUDA-capable devices are busy or unavailable", True),
        ("cuFFT error: CUFFT_ALLOC_FAILED", True),
        ("cuFFT error: CUFFT_INVALID_SIZE", False),
    ],
)
def test_a_device_without_room_is_no_fault_of_the_op(message, is_full):
    assert devices.is_out_of_memory(RuntimeError(message)) == is_full


def test_missing_python_headers_are_no_fault_of_the_op(tmp_path):
    def failed(source):
        return subprocess.CalledProcessError(1, ["gcc", source, "-shared", f"-I{tmp_path}"])

    inductors = RuntimeError("fatal error: Python.h: No such file or directory")
    for error in (failed("cuda_utils.c"), inductors):
        with pytest.raises(OpfuzzError, match="Python's headers"):
            raise_if_no_compiler(error)
    assert raise_if_no_compiler(failed("the_ops_own.c")) is None
    (tmp_path / "Python.h").touch()
    assert raise_if_no_compiler(failed("cuda_utils.c")) is None


@pytest.mark.parametrize(
    ("hip", "before", "after"),
    [
        (None, {"CUDA": "4,5", "HIP": "6,7"}, {"CUDA": "5", "HIP": "6,7"}),
        ("7.0", {}, {"CUDA": "1", "HIP": "1"}),
        ("7.0", {"CUDA": "4,5"}, {"CUDA": "5", "HIP": "5"}),
        ("7.0", {"CUDA": "4,5", "HIP": "6,7"}, {"CUDA": "7", "HIP": "7"}),
        ("7.0", {"CUDA": "4,5", "ROCR": "2,3"}, {"CUDA": "1", "HIP": "1", "ROCR": "2,3"}),
        ("7.0", {"HIP": "1,0", "ROCR": "2,3"}, {"CUDA": "0", "HIP": "0", "ROCR": "2,3"}),
    ],
)
def test_a_worker_sees_only_the_second_gpu(monkeypatch, hip, before, after):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(os, "environ", {f"{k}_VISIBLE_DEVICES": v for k, v in before.items()})
    devices.hide_other_devices("cuda", 1)
    assert {name.partition("_")[0]: value for name, value in os.environ.items()} == after


def words_of_a_kernel(count, threads, offset, per_step):
    """By element, the top word that a grid-stride loop like torch's gives it."""
    words = {}
    for thread in range(threads):
        for step, start in enumerate(range(thread, count, threads * per_step)):
            drawn = seeds.philox((torch.tensor(offset // 4 + step), 0, thread, 0), (0, 0))
            for lane, word in enumerate(drawn if per_step == 4 else drawn[1::2]):
                words[start + threads * lane] = int(word)
    return words


@pytest.mark.parametrize(("dtype", "per_step"), [(torch.float32, 4), (torch.float64, 2)])
@pytest.mark.parametrize("position", [2, 4, 11, 22])
def test_a_real_offset_is_found_beyond_the_resident_threads(monkeypatch, dtype, per_step, position):
    monkeypatch.setattr(seeds, "_BLOCK", 2**14)
    monkeypatch.setattr(NoiseSite, "extreme", lambda site, is_high: 0.999)
    site = NoiseSite("uniform", dtype, torch.device("cpu"), 24)
    _, offset = next(seeds.on_cuda(site, Plant(0, position, True), 8, threads=3))
    assert words_of_a_kernel(24, 3, offset + 8, per_step)[position] / 2**32 >= 0.999
