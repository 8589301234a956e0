"""One step of a causal convolution, on a cache of states. A row with slot -1 is padding."""

import torch
import torch.nn.functional as F


def good(x, conv_state, weight, bias, activation, slots):
    """Computes every row, and stores only the states of those with a slot."""
    window = torch.cat([conv_state[slots], x[..., None]], 2)
    out = (window.float() * weight.float()).sum(2) + (0 if bias is None else bias.float())
    conv_state[slots[slots >= 0]] = window[slots >= 0, :, 1:]
    return (F.silu(out) if activation else out).to(x.dtype)


def bad_padding_takes_last_slot(x, conv_state, weight, bias, activation, slots):
    """Sends padding to the last slot, as if that were reserved for it."""
    slots = slots.where(slots >= 0, len(conv_state) - 1)
    return good(x, conv_state, weight, bias, activation, slots)
