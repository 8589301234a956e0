"""Sliding-window self-attention with key padding. A row with no visible key gives zeros."""

import torch

BLOCK = 64


def _visible(keep, window):
    at = torch.arange(len(keep), device=keep.device)
    return ((at[:, None] - at).abs() <= window) & keep


def _scores(q, k, visible):
    return (q @ k.T * q.shape[1] ** -0.5).masked_fill(~visible, -torch.inf)


def reference(q, k, v, keep, window):
    visible = _visible(keep, window)
    live = visible.any(1, keepdim=True)
    return (_scores(q, k, visible | ~live).softmax(1) * live) @ v


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, keep, window, fault):
        ctx.save_for_backward(q, k, v, keep)
        ctx.window, ctx.fault = window, fault
        visible, out = _visible(keep, window), q.new_empty(q.shape)
        for i in range(0, len(q), BLOCK):
            s = _scores(q[i : i + BLOCK], k, visible[i : i + BLOCK])
            top = s.amax(1, keepdim=True)
            p = (s - torch.where(top == -torch.inf, 0, top)).exp()
            out[i : i + BLOCK] = p / p.sum(1, keepdim=True).clamp_min(1) @ v
        return out

    @staticmethod
    def backward(ctx, do):
        q, k, v, keep = ctx.saved_tensors
        visible = _visible(keep, ctx.window)
        dq, dk, dv = (t.new_zeros(t.shape) for t in (q, k, v))
        for i in range(0, len(q), BLOCK):
            rows = slice(i, i + BLOCK)
            s = _scores(q[rows], k, visible[rows])
            live = keep.any() if ctx.fault else visible[rows].any(1, keepdim=True)
            p = torch.where(live, s.softmax(1), 0)
            dp = do[rows] @ v.T
            ds = p * (dp - (p * dp).sum(1, keepdim=True)) * q.shape[1] ** -0.5
            dq[rows] = ds @ k
            dk += ds.T @ q[rows]
            dv += p.T @ do[rows]
        return dq, dk, dv, None, None, None


def _kernel(q, k, v, keep, window, fault):
    return _Attention.apply(q, k, v, keep, window, fault)


def good(q, k, v, keep, window):
    return _kernel(q, k, v, keep, window, fault=False)


def bad_backward_guards_padding_only(q, k, v, keep, window):
    return _kernel(q, k, v, keep, window, fault=True)


def witness():
    q, k, v = torch.randn(3, 18, 8, generator=torch.Generator().manual_seed(0))
    return {"q": q, "k": k, "v": v, "keep": torch.arange(18) == 0, "window": 16}
