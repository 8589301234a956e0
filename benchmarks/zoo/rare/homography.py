"""homography(points [N, 2], h [8]): a projective map, whose matrix has 1 as its ninth entry."""

import torch

EPS = 1e-4


def reference(points, h):
    matrix = torch.cat([h, h.new_ones(1)]).view(3, 3)
    mapped = points @ matrix[:, :2].T + matrix[:, 2]
    w = mapped[:, 2:]
    return mapped[:, :2] / torch.where(w < 0, w.clamp(max=-EPS), w.clamp(min=EPS))


@torch.no_grad()
def _kernel(points, h, least_divisor):
    x, y = points.unbind(-1)
    w = h[6] * x + h[7] * y + 1
    w = torch.where(w.abs() < EPS, least_divisor(w), w)
    return torch.stack([h[0] * x + h[1] * y + h[2], h[3] * x + h[4] * y + h[5]], -1) / w[:, None]


def good(points, h):
    return _kernel(points, h, lambda w: torch.where(w < 0, -EPS, EPS))


def bad_guard_loses_sign(points, h):
    """Replaces a tiny divisor by +EPS, whichever side of 0 it is on."""
    return _kernel(points, h, lambda w: EPS)


def witness():
    return {"points": [[2.0001, 1.0]], "h": [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, -0.5, 0.0]}
