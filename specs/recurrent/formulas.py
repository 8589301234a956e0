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


def _start(k, v, initial_state):
    return k.new_zeros(len(k), *k.shape[2:], v.shape[3]) if initial_state is None else initial_state


def gated_linear_attention(q, k, v, g, scale, initial_state):
    state, outs = _start(k, v, initial_state), []
    steps = (x.unbind(1) for x in (q[..., None], k[..., None], v[..., None, :], g.exp()[..., None]))
    for query, key, value, decay in zip(*steps):
        state = decay * state + key * value
        outs.append((query * state).sum(-2))
    return torch.stack(outs, 1) * scale, state


def gated_linear_attention_varlen(q, k, v, g, scale, initial_state, cu_seqlens):
    outs, states = [], []
    for i, (start, end) in enumerate(pairwise(cu_seqlens.tolist())):
        state = None if initial_state is None else initial_state[i : i + 1]
        out, state = gated_linear_attention(*(x[:, start:end] for x in (q, k, v, g)), scale, state)
        outs.append(out)
        states.append(state)
    return torch.cat(outs, 1), torch.cat(states)


def gated_delta_rule(q, k, v, g, beta, scale, initial_state):
    state, outs = _start(k, v, initial_state), []
    q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    steps = q[..., None], k[..., None], v[..., None, :], g.exp()[..., None, None], beta[..., None, None]
    for query, key, value, decay, rate in zip(*(x.unbind(1) for x in steps)):
        state = decay * state
        state = state + key * (rate * (value - (key * state).sum(-2, keepdim=True)))
        outs.append((query * state).sum(-2))
    return torch.stack(outs, 1) * scale, state


def selective_scan(u, delta, A, B, C, D, z, delta_bias, delta_softplus):
    if delta_bias is not None:
        delta = delta + delta_bias[:, None]
    if delta_softplus:
        delta = F.softplus(delta)
    decays, inputs = (delta[:, :, None] * A[..., None]).exp(), (delta * u)[:, :, None] * B[:, None]
    state, states = u.new_zeros(len(u), *A.shape), []
    for decay, given in zip(decays.unbind(-1), inputs.unbind(-1)):
        state = decay * state + given
        states.append(state)
    out = (torch.stack(states, -1) * C[:, None]).sum(2)
    if D is not None:
        out = out + D[:, None] * u
    return out if z is None else out * F.silu(z), state
