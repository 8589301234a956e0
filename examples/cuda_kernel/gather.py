"""A gather in CUDA C++, and four ways to get it wrong. It needs a GPU and nvcc."""

import ctypes
import functools
from pathlib import Path

import torch
from torch.utils import cpp_extension


@functools.cache
def _library():
    source = str(Path(__file__).with_name("gather.cu"))
    return ctypes.CDLL(cpp_extension.load("example_gather", [source], is_python_module=False))


def gather(table, indices, fault=0):
    assert table.is_cuda
    table, indices = table.contiguous(), indices.contiguous()
    out = table.new_empty(indices.shape)
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (table, indices, out))
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    _library().gather(*pointers, len(table), len(indices), fault, stream)
    return out


def gather_dropping_the_tail(table, indices):
    return gather(table, indices, 1)


def gather_asserting_on_negatives(table, indices):
    return gather(table, indices, 2)


def gather_reading_too_far(table, indices):
    return gather(table, indices, 3)


def gather_in_one_block(table, indices):
    return gather(table, indices, 4)
