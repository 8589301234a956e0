"""Group norm and a hard swish in bfloat16, in chunks."""

import torch

BLOCK = 64


def reference(x, w, b):
    functional = torch.nn.functional
    return functional.hardswish(functional.group_norm(x, 4, w, b, 1e-3))


def get_inputs():
    return [torch.rand(2, 8, 64).bfloat16(), torch.rand(8).bfloat16(), torch.rand(8).bfloat16()]


@torch.no_grad()
def kernel(x, w, b):
    groups = x.reshape(x.shape[0], 4, -1).to(torch.float32)
    count, total, squares = groups.shape[2], 0.0, 0.0
    for start in range(0, count, BLOCK):
        total = total + groups[:, :, start : start + BLOCK].sum(2, keepdim=True)
    centred = groups - total / count
    for start in range(0, count, BLOCK):
        part = centred[:, :, start : start + BLOCK]
        squares = squares + (part * part).sum(2, keepdim=True)
    y = (centred / (squares / count + 1e-3).sqrt()).reshape(x.shape) * w[:, None] + b[:, None]
    return (y * (y + 3.0).clamp(0.0, 6.0) / 6.0).to(x.dtype)
