"""Resampling, as one matrix of weights for each axis."""

import torch


def nearest(x, size, mode):
    for dim, count in zip((-2, -1), size):
        centres = torch.arange(float(count)) + (0.5 if mode == "nearest-exact" else 0.0)
        sources = (centres * (x.shape[dim] / count)).floor().long()
        x = x.index_select(dim, sources.clamp(0, x.shape[dim] - 1))
    return x


def _sources(size, count, align_corners):
    steps = torch.arange(float(count))
    if align_corners:
        return steps * ((size - 1) / max(count - 1, 1))
    return (steps + 0.5) * (size / count) - 0.5


def _tents(sources, size):
    return (1 - (sources[..., None] - torch.arange(size)).abs()).clamp(min=0)


def bilinear(x, size, align_corners):
    rows, columns = (
        _tents(_sources(old, new, align_corners).clamp(0, old - 1), old)
        for old, new in zip(x.shape[-2:], size)
    )
    return rows @ x @ columns.T


def grid_sample(x, grid, padding_mode, align_corners):
    def weights(coordinates, size):
        span = size - 1 if align_corners else size
        sources = (coordinates + 1) * (span / 2) - (0 if align_corners else 0.5)
        return _tents(sources.clamp(0, size - 1) if padding_mode == "border" else sources, size)

    rows, columns = weights(grid[..., 1], x.shape[2]), weights(grid[..., 0], x.shape[3])
    return (torch.einsum("bijh,bchw->bcijw", rows, x) * columns[:, None]).sum(-1)
