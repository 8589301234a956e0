"""Max pooling minus average pooling, with padding, one tap at a time."""

import torch


def reference(x):
    functional = torch.nn.functional
    mean = functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
    return functional.max_pool2d(x, 3, 2, 1) - mean


def get_inputs():
    return [torch.rand(2, 4, 16, 16)]


@torch.no_grad()
def kernel(x):
    height, width = x.shape[2], x.shape[3]
    top, total, count = x.new_tensor(-torch.inf), 0.0, 0
    for i in range(3):
        rows = 2 * torch.arange((height - 1) // 2 + 1) + i - 1
        for j in range(3):
            columns = 2 * torch.arange((width - 1) // 2 + 1) + j - 1
            inside = ((rows >= 0) & (rows < height))[:, None] & (columns >= 0) & (columns < width)
            tap = x[:, :, rows % height][..., columns % width]
            top = torch.maximum(top, torch.where(inside, tap, -torch.inf))
            total = total + torch.where(inside, tap, 0.0)
            count = count + inside
    return top - total / count
