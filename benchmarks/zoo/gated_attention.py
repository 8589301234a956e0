"""Gated linear attention: each step does h = exp(g)[:, None] * h + outer(k, v), and gives q @ h.

The initial and the final state are float32. The kernels have no rescue from overflow.
"""

import torch
from linear_scan import decays
from zoo_parts import wide

CHUNK = 8


def _start(k, v, initial_state):
    zeros = k.new_zeros(len(k), k.shape[2], v.shape[2])
    return zeros if initial_state is None else initial_state


def _states(k, v, g, h):
    for t in range(k.shape[1]):
        h = g[:, t, :, None].exp() * h + k[:, t, :, None] * v[:, t, None]
        yield h


def _chunked(q, k, v, g, initial_state, operand):
    h, pieces = wide(_start(k, v, initial_state)), []
    for qs, ks, vs, gs in zip(*(wide(x).split(CHUNK, 1) for x in (q, k, v, g))):
        running = gs.cumsum(1)
        last = running[:, -1:]
        scores = (qs[:, :, None] * ks[:, None] * decays(running)).sum(-1)
        pieces.append(operand(qs * running.exp()) @ operand(h) + operand(scores) @ vs)
        h = last.exp().mT * h + operand(ks * (last - running).exp()).mT @ vs
    return torch.cat(pieces, 1).to(q.dtype), h


class _Recurrent(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, g, start):
        ctx.save_for_backward(q, k, v, g, start)
        return reference(q, k, v, g, start)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dout, dfinal):
        q, k, v, g, start = ctx.saved_tensors
        states = torch.stack(list(_states(k, v, g, start)), 1)
        dq = (states * dout[:, :, None]).sum(-1)
        dh, dk, dv = dfinal, torch.zeros_like(k), torch.zeros_like(v)
        for t in reversed(range(q.shape[1])):
            dh = dh + q[:, t, :, None] * dout[:, t, None]
            dk[:, t] = (dh * v[:, t, None]).sum(2)
            dv[:, t] = (dh * k[:, t, :, None]).sum(1)
            dh = dh * g[:, t, :, None].exp()
        dg = (q * dq - k * dk).flip(1).cumsum(1).flip(1)
        return dq, dk, dv, dg + (states[:, -1] * dfinal).sum(-1)[:, None], dh


def reference(q, k, v, g, initial_state):
    """One step at a time. Gives the outputs and the final state."""
    states = list(_states(k, v, g, _start(k, v, initial_state)))
    return torch.stack([(q[:, t, :, None] * h).sum(1) for t, h in enumerate(states)], 1), states[-1]


def good(q, k, v, g, initial_state):
    """In chunks, with the backward left to autograd."""
    return _chunked(q, k, v, g, initial_state, lambda x: x)


def good_tensor_cores(q, k, v, g, initial_state):
    """The same, with each matmul's operands rounded to the inputs' dtype."""
    return _chunked(q, k, v, g, initial_state, lambda x: wide(x.to(q.dtype)))


def good_recurrent(q, k, v, g, initial_state):
    """As in flash-linear-attention, the gate's gradient is a reverse running sum of q dq - k dk."""
    out, final = _Recurrent.apply(*map(wide, (q, k, v, g, _start(k, v, initial_state))))
    return out.to(q.dtype), final
