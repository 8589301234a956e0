"""PyTorch's own bicubic resizing. In float32 it rounds its coordinates."""

import torch.nn.functional as F
from zoo_parts import wide


def reference(x, height, width, align_corners):
    return F.interpolate(x, (height, width), mode="bicubic", align_corners=align_corners)


def good(x, height, width, align_corners):
    return reference(wide(x), height, width, align_corners).to(x.dtype)
