"""A grouped GEMM: each group of the rows of a [M, K] meets its own matrix of b [E, K, N]."""

import torch
from zoo_parts import Attach


def _grouped(a, b, batch_sizes, allocate):
    sizes = batch_sizes.tolist()

    def product(x, matrices):
        groups = zip(x.float().split(sizes), matrices.float())
        return torch.cat([rows @ matrix for rows, matrix in groups]).to(x.dtype)

    def pullback(grad):
        grad_b = allocate(b)
        for expert, (rows, grads) in enumerate(zip(a.split(sizes), grad.split(sizes))):
            if len(rows):
                grad_b[expert] = rows.float().T @ grads.float()
        return product(grad, b.mT), grad_b

    return Attach.apply(product(a.detach(), b.detach()), pullback, a, b)


def good(a, b, batch_sizes):
    """The backward skips experts without tokens."""
    return _grouped(a, b, batch_sizes, torch.zeros_like)


def bad_idle_expert_unwritten(a, b, batch_sizes):
    """Does not clear the weights' gradient first, so a skipped expert's is never written."""
    return _grouped(a, b, batch_sizes, torch.empty_like)
