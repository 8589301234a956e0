"""Kernels that were once misjudged, and wrong twins of the zoo's scans and resampling."""

import bicubic
import gated_attention
import grid_sample
import linear_scan
import torch
import torch.nn.functional as F
import trilinear
from zoo_parts import wide


def leaky_sum(x, h, store=lambda h: h):
    states = []
    for step in x:
        h = store(0.99 * h + step)
        states.append(h)
    return torch.stack(states), h


def state_in_float32(x, h):
    out, h = leaky_sum(x.float(), h)
    return out.to(x.dtype), h


def state_in_half(x, h):
    out, h = leaky_sum(x.float(), h, lambda h: h.to(x.dtype).float())
    return out.to(x.dtype), h


def eager_attention(q, k, v, causal):
    """As models write it: a finite mask, and a softmax in float32 whatever the dtype."""
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if causal:
        mask = torch.full(scores.shape[-2:], torch.finfo(q.dtype).min, dtype=q.dtype)
        scores = scores + mask.triu(1)
    return F.softmax(scores, dim=-1, dtype=torch.float32).to(q.dtype) @ v


@torch.no_grad()
def scan_tail(q, k, v, g, initial_state, reads_padding=False):
    """Gated attention in chunks of 64. A short chunk's decay is in its last live row."""
    h = k.new_zeros(len(k), k.shape[2], v.shape[2]) if initial_state is None else initial_state
    pieces = []
    for qs, ks, vs, gs in zip(*(x.split(64, 1) for x in (q, k, v, g))):
        running = gs.cumsum(1)
        scores = (qs[:, :, None] * ks[:, None] * linear_scan.decays(running)).sum(-1)
        pieces.append((qs * running.exp()) @ h + scores @ vs)
        # The rows past the end load as zeros.
        tile = F.pad(running, (0, 0, 0, 64 - gs.shape[1])) if reads_padding else running
        last = tile[:, -1:]
        h = h * last.exp().mT + (ks * (last - running).exp()).mT @ vs
    return torch.cat(pieces, 1), h


def scan_tail_from_padding(q, k, v, g, initial_state):
    return scan_tail(q, k, v, g, initial_state, reads_padding=True)


def _steeper(x):
    """The same values, with a gradient that is 1% too large."""
    return x.detach() + 1.01 * (x - x.detach())


def _without_decay_at(g, step):
    return g * (torch.arange(g.shape[1]) != step)[:, None]


def scan_slipped_gate(x, g):
    return linear_scan.good(x, g.roll(1, 1))


def scan_dropped_decay(x, g):
    return linear_scan.good(x, _without_decay_at(g, linear_scan.CHUNK))


def scan_gate_gradient(x, g):
    return linear_scan.good_running_gradient(x, _steeper(g))


def attention_slipped_gate(q, k, v, g, initial_state):
    return gated_attention.good_tensor_cores(q, k, v, g.roll(1, 1), initial_state)


def attention_dropped_decay(q, k, v, g, initial_state):
    g = _without_decay_at(g, gated_attention.CHUNK)
    return gated_attention.good_tensor_cores(q, k, v, g, initial_state)


def attention_gate_gradient(q, k, v, g, initial_state):
    return gated_attention.good_recurrent(q, k, v, _steeper(g), initial_state)


def grid_flipped_corners(x, grid, mode, padding_mode, align_corners):
    return grid_sample.good(x, grid, mode, padding_mode, not align_corners)


def grid_in_half(x, grid, mode, padding_mode, align_corners):
    return grid_sample.good(x, wide(grid.half()), mode, padding_mode, align_corners)


def bicubic_flipped_corners(x, height, width, align_corners):
    return bicubic.good(x, height, width, not align_corners)


def trilinear_flipped_corners(x, depth, height, width, align_corners):
    return trilinear.good(x, depth, height, width, not align_corners)


# The transforms of Winograd's F(4x4, 3x3), for the points 0, 1, -1, 2, -2 and infinity.
_POINTS = torch.tensor([0.0, 1, -1, 2, -2], dtype=torch.float64)


def _evaluation(degrees):
    return torch.cat([_POINTS[:, None] ** torch.arange(degrees), torch.eye(degrees)[-1:]])


def winograd(x, w, store=lambda t: t):
    """A 3 by 3 convolution with no padding."""
    into, taps, back = (m.float() for m in (_evaluation(6).inverse().T, *map(_evaluation, (3, 4))))
    height, width = (size - 2 for size in x.shape[2:])
    tiles = F.pad(x, (0, -width % 4, 0, -height % 4)).unfold(2, 6, 4).unfold(3, 6, 4)
    factors = store(into @ tiles @ into.T), store(taps @ w @ taps.T)
    out = back.T @ torch.einsum("bchwij,ocij->bohwij", *factors) @ back
    return out.transpose(3, 4).flatten(4).flatten(2, 3)[..., :height, :width]


def winograd_with_short_operands(x, w):
    """Its operands keep 14 bits, which is still more than TF32's."""
    return winograd(
        x, w, lambda t: t + ((t.detach().view(torch.int32) & ~0x1FF).view(t.dtype) - t).detach()
    )
