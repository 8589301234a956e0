"""Specs and fills that the tests of large cases share, with those on a GPU too."""

from dataclasses import replace

import torch

from opfuzz._core.fills import Fill, Patch

ROWS_SPEC = """
op: %s
reference: x.softmax(-1)
dtypes: [float32]
dims: {B: 2048, N: 1024}
inputs: {x: {shape: [B, N]}}
"""
ONE_ROW = "x.softmax(-1) * (1 + 0.01 * (torch.arange(B, device=x.device) == 1234))[:, None]"


def each_fill(shape):
    rows = torch.arange(3.0 * shape[1]).view(3, -1) / 7
    patch = Patch(((1, 4), None), -rows[:2].clone())
    for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn):
        yield Fill(shape, dtype, "normal", 2**52 + 1)
        yield Fill(shape, dtype, "uniform", 2, -0.5, 3.0)
    yield Fill(shape, torch.int32, "integers", 3, -5, 50_000)
    yield Fill(shape, torch.bool, "integers", 4, 0, 1)
    yield Fill(shape, torch.float32, "rows", 5, rows=rows)
    yield replace(Fill.constant(shape, torch.tensor(0.0)), patch=patch)
