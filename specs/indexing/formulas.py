"""Indexed reductions, written out."""

import numpy as np
import torch

_UFUNCS = {"sum": np.add, "mean": np.add, "amax": np.maximum, "amin": np.minimum}


def along(index, dim):
    """A full NumPy index, from one that replaces a single coordinate."""
    places = list(np.indices(index.shape))
    places[dim] = index
    return tuple(places)


def scatter(x, dim, index, src):
    x[along(index, dim)] = src
    return x


def scatter_reduce(x, dim, index, src, reduce="sum", include_self=True):
    places, counts = along(index, dim), np.full(x.shape, float(include_self))
    if not include_self:
        x[places] = {"amax": -np.inf, "amin": np.inf}.get(reduce, 0)
    _UFUNCS[reduce].at(x, places, src)
    np.add.at(counts, places, 1)
    return x / np.maximum(counts, 1) if reduce == "mean" else x


def index_reduce(x, dim, index, source, reduce="sum", include_self=True):
    spread = np.moveaxis(np.broadcast_to(index, np.moveaxis(source, dim, -1).shape), -1, dim)
    return scatter_reduce(x, dim, spread, source, reduce, include_self)


def embedding_bag(indices, weight, offsets, mode):
    """An empty bag gives zeros."""
    ends = torch.cat([offsets[1:], torch.tensor([len(indices)])])
    sizes = ends - offsets
    bags = torch.arange(len(offsets)).repeat_interleave(sizes)
    sums = weight.new_zeros(len(offsets), weight.shape[1]).index_add(0, bags, weight[indices])
    return sums / sizes.clamp(min=1)[:, None] if mode == "mean" else sums
