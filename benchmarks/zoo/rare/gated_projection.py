"""gated_projection(gate [T, H], up [T, H], weight [H, D]): ReGLU, and the projection after it."""

import torch


def reference(gate, up, weight):
    return (gate.relu() * up) @ weight


@torch.no_grad()
def _kernel(gate, up, weight, activity):
    hidden, out = gate.relu() * up, torch.zeros(len(gate), weight.shape[1])
    # Tokens without an active unit skip the product.
    is_active = activity(hidden) != 0
    out[is_active] = hidden[is_active] @ weight
    return out


def good(gate, up, weight):
    return _kernel(gate, up, weight, lambda hidden: hidden.abs().sum(-1))


def bad_zero_sum_skipped(gate, up, weight):
    """Takes a row whose sum is 0 for a row of zeros."""
    return _kernel(gate, up, weight, lambda hidden: hidden.sum(-1))


def witness():
    up = torch.tensor([[3.0, -3.0]]).repeat(1, 64)
    return {"gate": torch.ones(1, 128), "up": up, "weight": torch.eye(128, 2)}
