"""Layers with a state, in plain torch. The recurrences take one step at a time."""

from itertools import pairwise

import torch
import torch.nn.functional as F


def causal_conv1d(x, weight, bias, initial_states, activation):
    past = weight.shape[1] - 1
    x = F.pad(x, (past, 0)) if initial_states is None else torch.cat([initial_states, x], -1)
    out = (x.unfold(-1, past + 1, 1) * weight[:, None]).sum(-1)
    if bias is not None:
        out = out + bias[:, None]
    return F.silu(out) if activation else out, x[..., -past:]


def causal_conv1d_update(x, conv_state, weight, bias, activation, conv_state_indices):
    states = conv_state[conv_state_indices]
    out, states = causal_conv1d(x[..., None], weight, bias, states, activation)
    live = conv_state_indices >= 0
    conv_state[conv_state_indices[live]] = states[live]
    return out[..., 0].where(live[:, None], 0)


def _scan(state, decays, inputs, dim):
    states = []
    for decay, given in zip(decays.unbind(dim), inputs.unbind(dim)):
        state = decay * state + given
        states.append(state)
    return states


def _start(k, v, initial_state):
    return k.new_zeros(len(k), *k.shape[2:], v.shape[3]) if initial_state is None else initial_state


def gated_linear_attention(q, k, v, g, scale, initial_state):
    decays, inputs = g.exp()[..., None], k[..., None] * v[..., None, :]
    states = _scan(_start(k, v, initial_state), decays, inputs, 1)
    return (q[..., None] * torch.stack(states, 1)).sum(-2) * scale, states[-1]


def gated_linear_attention_varlen(q, k, v, g, scale, initial_state, cu_seqlens):
    outs, states = [], []
    for i, (start, end) in enumerate(pairwise(cu_seqlens.tolist())):
        state = None if initial_state is None else initial_state[i : i + 1]
        out, state = gated_linear_attention(*(x[:, start:end] for x in (q, k, v, g)), scale, state)
        outs.append(out)
        states.append(state)
    return torch.cat(outs, 1), torch.cat(states)


def gated_delta_rule(q, k, v, g, beta, scale, initial_state):
    state, states = _start(k, v, initial_state), []
    q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    decays, writes = g.exp()[..., None, None], (beta[..., None] * k)[..., None]
    steps = (x.unbind(1) for x in (k[..., None], v[..., None, :], decays, writes))
    for key, value, decay, write in zip(*steps):
        state = decay * state
        state = state + write * (value - (key * state).sum(-2, keepdim=True))
        states.append(state)
    return (q[..., None] * torch.stack(states, 1)).sum(-2) * scale, state


def selective_scan(u, delta, A, B, C, D, z, delta_bias, delta_softplus):
    if delta_bias is not None:
        delta = delta + delta_bias[:, None]
    if delta_softplus:
        delta = F.softplus(delta)
    decays, inputs = (delta[:, :, None] * A[..., None]).exp(), (delta * u)[:, :, None] * B[:, None]
    states = _scan(u.new_zeros(len(u), *A.shape), decays, inputs, -1)
    out = (torch.stack(states, -1) * C[:, None]).sum(2)
    if D is not None:
        out = out + D[:, None] * u
    return out if z is None else out * F.silu(z), states[-1]
