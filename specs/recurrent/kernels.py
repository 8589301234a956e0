"""Layers with a state as kernels compute them: in chunks, and in float32."""

import torch

CHUNK = 16


def _convolved(window, weight, bias, activation):
    """One tap at a time. The window starts with the inputs that came before."""
    window, length = window.float(), window.shape[2] - weight.shape[1] + 1
    total = 0 if bias is None else bias.float()[:, None]
    for tap, factors in enumerate(weight.float().T):
        total = total + factors[:, None] * window[..., tap : tap + length]
    return total * total.sigmoid() if activation else total


def causal_conv1d(x, weight, bias, initial_states, activation):
    past = weight.shape[1] - 1
    start = x.new_zeros(*x.shape[:2], past) if initial_states is None else initial_states
    state, outs = start.float(), []
    weight, bias = weight.float(), None if bias is None else bias.float()
    for chunk in x.float().split(4 * CHUNK, 2):
        window = torch.cat([state, chunk], 2)
        outs.append(_convolved(window, weight, bias, activation))
        state = window[..., -past:]
    return torch.cat(outs, 2).to(x.dtype), state.to(x.dtype)


@torch.no_grad()
def causal_conv1d_update(x, conv_state, weight, bias, activation, conv_state_indices):
    out = x.new_empty(x.shape)
    rows = (conv_state_indices != -1).nonzero()[:, 0]
    slots = conv_state_indices[rows].long()
    window = torch.cat([conv_state[slots], x[rows, :, None]], 2)
    out[rows] = _convolved(window, weight, bias, activation)[..., 0].to(x.dtype)
    conv_state[slots] = window[..., 1:]
    return out


def _chunks(*tensors):
    """Each chunk of each tensor, as float32 [B, H, CHUNK, ...]."""
    return zip(*(x.float().transpose(1, 2).split(CHUNK, 2) for x in tensors))


def _first_state(k, v, initial_state):
    shape = k.shape[0], k.shape[2], k.shape[3], v.shape[3]
    return k.new_zeros(shape, dtype=torch.float32) if initial_state is None else initial_state


def _decays(gates):
    """From step j to step i of a chunk, as [B, H, i, j, K]. It is 0 where j comes after i."""
    steps = torch.arange(gates.shape[2], device=gates.device)
    gaps = (steps[:, None] - steps)[..., None]
    return gates[:, :, :, None].where(gaps > 0, 0).cumsum(2).exp() * (gaps >= 0)


@torch.no_grad()
def gated_linear_attention(q, k, v, g, scale, initial_state):
    state, outs = _first_state(k, v, initial_state), []
    for queries, keys, values, gates in _chunks(q, k, v, g):
        kept, decays = gates.cumsum(2).exp(), _decays(gates)
        scores = (queries[:, :, :, None] * keys[:, :, None] * decays).sum(-1)
        outs.append(((queries * kept) @ state + scores @ values) * scale)
        state = kept[:, :, -1, :, None] * state + (keys * decays[:, :, -1]).mT @ values
    return torch.cat(outs, 2).transpose(1, 2).to(v.dtype), state


@torch.no_grad()
def gated_linear_attention_varlen(q, k, v, g, scale, initial_state, cu_seqlens):
    """The chunks start again with each sequence."""
    out, ends = v.new_empty(v.shape), cu_seqlens.tolist()
    final = k.new_empty(len(ends) - 1, *k.shape[2:], v.shape[3], dtype=torch.float32)
    for i, steps in enumerate(map(slice, ends, ends[1:])):
        state = None if initial_state is None else initial_state[i, None]
        own = (x[:, steps] for x in (q, k, v, g))
        out[:, steps], final[i, None] = gated_linear_attention(*own, scale, state)
    return out, final


@torch.no_grad()
def gated_delta_rule(q, k, v, g, beta, scale, initial_state):
    """One triangular solve gives what all the steps of a chunk write to the state."""
    state, outs = _first_state(k, v, initial_state), []
    q, k = (x * ((x * x).sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q.float(), k.float()))
    for queries, keys, values, gates, rates in _chunks(q, k, v, g[..., None], beta[..., None]):
        kept, decays = gates.cumsum(2).exp(), _decays(gates)[..., 0]
        overlaps = (rates * (keys @ keys.mT) * decays).tril(-1)
        errors = rates * (values - (keys * kept) @ state)
        written = torch.linalg.solve_triangular(overlaps, errors, upper=False, unitriangular=True)
        outs.append(((queries * kept) @ state + (queries @ keys.mT * decays) @ written) * scale)
        state = kept[:, :, -1:] * state + (keys * decays[:, :, -1, :, None]).mT @ written
    return torch.cat(outs, 2).transpose(1, 2).to(v.dtype), state


@torch.no_grad()
def selective_scan(u, delta, A, B, C, D, z, delta_bias, delta_softplus):
    """A parallel scan in each chunk, which doubles its reach in each round."""
    x, dt = u.float(), delta.float() + (0 if delta_bias is None else delta_bias[:, None])
    if delta_softplus:
        dt = dt.where(dt > 20, dt.exp().log1p())
    state, outs = x.new_zeros(len(x), *A.shape, 1), []
    tensors = x[:, :, None], dt[:, :, None], B.float()[:, None], C.float()[:, None]
    for xs, dts, bs, cs in zip(*(tensor.split(CHUNK, 3) for tensor in tensors)):
        decays, sums = (dts * A[..., None]).exp(), dts * xs * bs
        for reach in (1 << power for power in range((xs.shape[3] - 1).bit_length())):
            sums[..., reach:] += decays[..., reach:] * sums[..., :-reach]
            decays[..., reach:] = decays[..., reach:] * decays[..., :-reach]
        states = decays * state + sums
        outs.append((states * cs).sum(2))
        state = states[..., -1:]
    out = torch.cat(outs, 2) + (0 if D is None else D[:, None] * x)
    if z is not None:
        out *= z.float() * z.float().sigmoid()
    return out.to(u.dtype), state[..., 0]
