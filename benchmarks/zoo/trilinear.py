"""PyTorch's own trilinear resizing. In float32 it rounds its coordinates."""

import torch.nn.functional as F
from zoo_parts import wide


def reference(x, depth, height, width, align_corners):
    return F.interpolate(x, (depth, height, width), mode="trilinear", align_corners=align_corners)


def good(x, depth, height, width, align_corners):
    return reference(wide(x), depth, height, width, align_corners).to(x.dtype)
