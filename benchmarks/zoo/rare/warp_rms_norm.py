"""warp_rms_norm(x [B, N], weight [N]), with a vectorised path for rows of whole warps."""

import torch

# 32 lanes load 8 elements each.
PER_WARP = 256
EPS = 1e-6


def reference(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + EPS).rsqrt() * weight


def _tree_sum(partials, halve):
    count = partials.shape[1]
    while count > 1:
        half = halve(count)
        upper = partials[:, half : min(2 * half, count)]
        partials[:, : upper.shape[1]] += upper
        count = half
    return partials[:, :1]


@torch.no_grad()
def _kernel(x, weight, halve):
    if x.shape[1] % PER_WARP == 0:
        total = _tree_sum(x.square().reshape(len(x), -1, PER_WARP).sum(-1), halve)
    else:
        total = x.square().sum(-1, keepdim=True)
    return x * (total / x.shape[1] + EPS).rsqrt() * weight


def good(x, weight):
    return _kernel(x, weight, lambda count: (count + 1) // 2)


def bad_odd_warp_dropped(x, weight):
    """The reduction across warps takes their number for a power of two."""
    return _kernel(x, weight, lambda count: count // 2)


def witness():
    return {"x": torch.ones(1, 768), "weight": torch.ones(768)}
