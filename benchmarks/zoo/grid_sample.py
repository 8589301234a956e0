"""PyTorch's own grid_sample. In float32 it rounds its coordinates, which moves every weight."""

import torch.nn.functional as F
from zoo_parts import wide


def reference(x, grid, mode, padding_mode, align_corners):
    return F.grid_sample(x, grid, mode, padding_mode, align_corners)


def good(x, grid, mode, padding_mode, align_corners):
    return reference(wide(x), wide(grid), mode, padding_mode, align_corners).to(x.dtype)
