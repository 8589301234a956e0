"""A causal convolution of x [B, D, T] that takes and gives the last W - 1 inputs as its state."""

import torch
import torch.nn.functional as F


def _convolved(x, weight, bias, initial_states, activation, passed_on):
    past, length = weight.shape[1] - 1, x.shape[2]
    start = x.new_zeros(*x.shape[:2], past) if initial_states is None else initial_states
    start, wide, weight = start.float(), x.float(), weight.float()
    window = torch.cat([start, wide], 2)
    out = sum(weight[:, tap, None] * window[..., tap : tap + length] for tap in range(past + 1))
    out = out if bias is None else out + bias.float()[:, None]
    final = torch.cat([passed_on(start[..., length:]), wide[..., -past:]], 2)
    return (F.silu(out) if activation else out).to(x.dtype), final.to(x.dtype)


def good(x, weight, bias, initial_states, activation):
    """A sequence that is shorter than the state leaves a part of the old state in the new."""
    return _convolved(x, weight, bias, initial_states, activation, lambda old: old)


def bad_old_state_gets_no_gradient(x, weight, bias, initial_states, activation):
    """The backward forgets that part."""
    return _convolved(x, weight, bias, initial_states, activation, torch.Tensor.detach)
