"""pair_distance(a [B, D], b [B, D]): the Euclidean distance between each pair of embeddings."""

import torch


def reference(a, b):
    return (a - b).square().sum(-1).sqrt()


@torch.no_grad()
def _kernel(a, b, squared_distance):
    return squared_distance(a, b).clamp(min=0).sqrt()


def _dot(a, b):
    return (a * b).sum(-1)


def good(a, b):
    return _kernel(a, b, lambda a, b: _dot(a - b, a - b))


def bad_expanded_square(a, b):
    """Computes |a|^2 + |b|^2 - 2 a.b, which cancels for near neighbours."""
    return _kernel(a, b, lambda a, b: _dot(a, a) + _dot(b, b) - 2 * _dot(a, b))


def witness():
    a = torch.linspace(1, 3, 32)[None]
    return {"a": a, "b": a + 1e-3}
