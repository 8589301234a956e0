"""The gated delta rule in chunks, of which the last is padded to the full size."""

import torch
import torch.nn.functional as F

CHUNK = 16


def _chunked(q, k, v, g, beta, scale, initial_state, last_of, dot=torch.matmul):
    batch, length, heads, width = k.shape
    state = torch.zeros(batch, heads, width, v.shape[3]) if initial_state is None else initial_state
    q, k = (x.float() * (x.float().square().sum(-1, True) + 1e-6).rsqrt() for x in (q, k))
    tensors = (x.float().transpose(1, 2) for x in (q, k, v, beta[..., None], g[..., None]))
    outs = []
    for *chunk, gates in zip(*(x.split(CHUNK, 2) for x in tensors)):
        count = gates.shape[2]
        padded = (F.pad(x, (0, 0, 0, CHUNK - count)) for x in (*chunk, gates.cumsum(2)))
        qs, ks, vs, rates, logs = padded
        live = torch.arange(CHUNK)[:, None] < count
        decays, last = (logs - logs.mT).exp().where(live, 0).tril(), last_of(logs, count)
        overlaps, identity = rates * dot(ks, ks.mT) * decays, torch.eye(CHUNK)
        inverse = torch.linalg.solve_triangular(overlaps, identity, upper=False, unitriangular=True)
        written = dot(inverse, rates * vs) - dot(dot(inverse, rates * ks * logs.exp()), state)
        outs.append(dot(qs, state) * logs.exp() + dot(dot(qs, ks.mT) * decays, written))
        state = last.exp() * state + dot(ks.mT, written * (last - logs).exp())
    return (torch.cat(outs, 2)[:, :, :length] * scale).transpose(1, 2).to(v.dtype), state


def _last_token(logs, count):
    return logs[:, :, count - 1, None]


def good(q, k, v, g, beta, scale, initial_state):
    """A chunk's whole decay is the running sum of the gates at its last token."""
    return _chunked(q, k, v, g, beta, scale, initial_state, _last_token)


def good_half_operands(q, k, v, g, beta, scale, initial_state):
    """As on tensor cores: every operand of a matmul is rounded to the inputs' dtype."""

    def dot(a, b):
        return a.to(v.dtype).float() @ b.to(v.dtype).float()

    return _chunked(q, k, v, g, beta, scale, initial_state, _last_token, dot)


def bad_decay_from_padding(q, k, v, g, beta, scale, initial_state):
    """Reads that sum at the chunk's last place, which is padding in a short chunk."""
    return _chunked(q, k, v, g, beta, scale, initial_state, lambda x, n: x[:, :, CHUNK - 1, None])
