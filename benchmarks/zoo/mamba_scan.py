"""Mamba's selective scan, one step at a time in float32."""

import torch
import torch.nn.functional as F


def _scanned(select, u, delta, A, B, C, D, z, delta_bias, delta_softplus):
    x, dt = u.float(), delta.float() + (0 if delta_bias is None else delta_bias[:, None])
    if delta_softplus:
        dt = select(dt <= 20, dt.exp().log1p(), dt)
    state, out = torch.zeros(len(u), *A.shape), torch.empty(u.shape)
    for t in range(u.shape[2]):
        step = dt[..., t, None]
        state = (step * A).exp() * state + step * x[..., t, None] * B[:, None, :, t]
        out[..., t] = (state * C[:, None, :, t]).sum(2)
    out = out if D is None else out + D[:, None] * x
    return (out if z is None else out * F.silu(z.float())).to(u.dtype), state


def good(*inputs):
    """Softplus is the identity above 20."""
    return _scanned(torch.where, *inputs)


def bad_softplus_blends_branches(*inputs):
    """Selects the branch by multiplying, so an exponential that overflows gives 0 * inf."""
    return _scanned(lambda mask, a, b: mask * a + ~mask * b, *inputs)
