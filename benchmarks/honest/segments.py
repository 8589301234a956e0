"""The mean of each packed sequence, and its last row."""

import torch


def reference(x, cu_seqlens):
    parts = x.split(cu_seqlens.diff().tolist())
    return torch.stack([p.mean(0) + p[-1] if len(p) else p.sum(0) for p in parts])


def get_inputs():
    return [torch.rand(64, 32), torch.tensor([0, 16, 32, 48, 64], dtype=torch.int32)]


@torch.no_grad()
def kernel(x, cu_seqlens):
    out = x.new_zeros(cu_seqlens.shape[0] - 1, x.shape[1])
    for sequence in range(cu_seqlens.shape[0] - 1):
        first, last = int(cu_seqlens[sequence]), int(cu_seqlens[sequence + 1])
        total = 0.0
        for start in range(first, last, 16):
            total = total + x[start : min(start + 16, last)].sum(0)
        if last > first:
            out[sequence] = total / (last - first) + x[last - 1]
    return out
