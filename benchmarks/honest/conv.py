"""A strided, dilated and padded convolution, one tap at a time."""

import torch


def reference(x, w, b):
    return torch.nn.functional.conv2d(x, w, b, stride=2, padding=1, dilation=(1, 2))


def get_inputs():
    return [torch.rand(2, 8, 16, 16), torch.rand(4, 8, 3, 3), torch.rand(4)]


@torch.no_grad()
def kernel(x, w, b):
    height, width = x.shape[2] + 2, x.shape[3] + 2
    rows = (height - w.shape[2]) // 2 + 1
    columns = (width - 2 * (w.shape[3] - 1) - 1) // 2 + 1
    padded = x.new_zeros(x.shape[0], x.shape[1], height, width)
    padded[:, :, 1 : height - 1, 1 : width - 1] = x
    across = 2 * torch.arange(columns)[:, None] + 2 * torch.arange(w.shape[3])
    out = x.new_zeros(x.shape[0], w.shape[0], rows, columns)
    for i in range(w.shape[2]):
        taps = padded[:, :, i + 2 * torch.arange(rows)][..., across]
        out += torch.einsum("bchwj,ocj->bohw", taps, w[:, :, i])
    return out + b[:, None, None]
