"""The references, in plain torch. Time is dim 1, and a recurrence takes one step at a time."""

from itertools import pairwise

import torch
import torch.nn.functional as F


def _sequences(x, cu_seqlens):
    return x.tensor_split(cu_seqlens[1:-1].tolist(), 1)


def _packed(layer, tensors, state, cu_seqlens):
    """Run `layer(*tensors, state)` on each packed sequence, or on the batch if there are none."""
    if cu_seqlens is None:
        return layer(*tensors, state)
    results = [
        layer(*(x[:, start:end] for x in tensors), state[i : i + 1])
        for i, (start, end) in enumerate(pairwise(cu_seqlens.tolist()))
    ]
    outs, states = zip(*results)
    return torch.cat(outs, 1), torch.cat(states)


def _start(state, x, cu_seqlens, *shape):
    count = len(x) if cu_seqlens is None else len(cu_seqlens) - 1
    return x.new_zeros(count, *shape) if state is None else state


def l2norm(x):
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def group_norm(x, weight, bias, residual, rms, groups):
    total = x if residual is None else x + residual
    rows = total.unflatten(-1, (groups, -1))
    norm = F.rms_norm if rms else F.layer_norm
    out = norm(rows, rows.shape[-1:], eps=1e-5).flatten(-2)
    out = out if weight is None else out * weight
    return out if bias is None else out + bias, total


def rms_norm_gated(x, g, weight, bias, activation):
    out = F.rms_norm(x, x.shape[-1:], weight, 1e-6)
    out = out if bias is None else out + bias
    return out * (F.silu(g) if activation == "swish" else g.sigmoid())


def rotary(x, cos, sin, interleaved, offsets):
    positions = offsets[:, None] + torch.arange(x.shape[1])
    cos, sin = cos[positions][:, :, None], sin[positions][:, :, None]
    width = 2 * cos.shape[-1]
    a, b = (x[..., 0:width:2], x[..., 1:width:2]) if interleaved else x[..., :width].chunk(2, -1)
    turned = torch.stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2)
    return torch.cat([turned.flatten(-2), x[..., width:]], -1)


def token_shift(x, cu_seqlens, cache):
    def layer(x, cache):
        both = torch.cat([cache[:, None], x], 1)
        return both[:, :-1] - x, both[:, -1]

    return _packed(layer, [x], _start(cache, x, cu_seqlens, x.shape[2]), cu_seqlens)


def conv(x, weight, bias, residual, state, activation, cu_seqlens=None):
    width = weight.shape[1]

    def layer(x, state):
        both = torch.cat([state, x.mT], -1)
        return (both.unfold(-1, width, 1)[:, :, 1:] * weight[:, None]).sum(-1).mT, both[
            ..., -width:
        ]

    out, state = _packed(layer, [x], _start(state, x, cu_seqlens, *weight.shape), cu_seqlens)
    out = out if bias is None else out + bias
    out = F.silu(out) if activation else out
    return out if residual is None else out + residual, state


def _cumsum(x, reverse):
    return x.flip(1).cumsum(1).flip(1) if reverse else x.cumsum(1)


def local_cumsum(x, chunk, reverse, scale):
    out = torch.cat([_cumsum(part, reverse) for part in x.split(chunk, 1)], 1)
    return out if scale is None else out * scale


def global_cumsum(x, reverse, cu_seqlens, scale):
    out = torch.cat([_cumsum(part, reverse) for part in _sequences(x, cu_seqlens)], 1)
    return out if scale is None else out * scale


def mean_pooling(x, chunk, cu_seqlens):
    parts = [part for whole in _sequences(x, cu_seqlens) for part in whole.split(chunk, 1)]
    return torch.stack([part.mean(1) for part in parts if part.shape[1]], 1)


def cross_entropy(logits, target, smoothing, scale, z_scale, softcap):
    logits = logits * scale
    if softcap is not None:
        logits = softcap * (logits / softcap).tanh()
    loss = F.cross_entropy(logits, target, reduction="none", label_smoothing=smoothing)
    return loss + (z_scale * logits.logsumexp(-1).square()).where(target != -100, 0)


def _states(step, state, *tensors):
    """The state after each step, stacked along time, and the last one."""
    states = [state]
    for now in zip(*(x.unbind(1) for x in tensors)):
        states.append(step(states[-1], *now))
    return torch.stack(states, 1)[:, 1:], states[-1]


def _decay_and_add(state, decay, given):
    return decay * state + given


def hgrn(x, g, state, cu_seqlens=None):
    def layer(x, g, state):
        return _states(_decay_and_add, state, g.exp(), x)

    return _packed(layer, [x, g], _start(state, x, cu_seqlens, x.shape[2]), cu_seqlens)


def _attend(step, q, v, tensors, state, cu_seqlens):
    def layer(*arguments):
        return _states(step, arguments[-1], *arguments[:-1])

    state = _start(state, q, cu_seqlens, *v.shape[2:3], q.shape[3], v.shape[3])
    states, state = _packed(layer, tensors, state, cu_seqlens)
    return (q[..., None] * states).sum(-2) * q.shape[3] ** -0.5, state


def gla(q, k, v, g, state, cu_seqlens=None):
    tensors = [g.exp()[..., None], k[..., None] * v[..., None, :]]
    return _attend(_decay_and_add, q, v, tensors, state, cu_seqlens)


def simple_gla(q, k, v, g, state, cu_seqlens=None):
    return gla(q, k, v, g[..., None], state, cu_seqlens)


def gated_delta_rule(q, k, v, g, beta, state, cu_seqlens=None):
    def step(state, key, value, decay, write):
        state = decay * state
        return state + write * (value - (key * state).sum(-2, keepdim=True))

    q, k = (l2norm(x).repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
    decays, writes = g.exp()[..., None, None], (beta[..., None] * k)[..., None]
    return _attend(step, q, v, [k[..., None], v[..., None, :], decays, writes], state, cu_seqlens)


def delta_rule(q, k, v, beta, state, cu_seqlens=None):
    return gated_delta_rule(q, k, v, torch.zeros_like(beta), beta, state, cu_seqlens)
