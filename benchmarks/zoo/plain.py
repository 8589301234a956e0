"""Correct kernels as people write them: float32 inside, with no rescue from overflow.

Each is named SPEC__VARIANT.
"""

import math

import torch
import torch.nn.functional as F
from zoo_parts import Attach, wide

LOG2E = 1 / math.log(2)


def load(*tensors):
    return [wide(tensor.detach()) for tensor in tensors]


def in_sequence(terms, dim=-1):
    """A running float32 sum. torch's own would keep a wider or a pairwise one."""
    return torch.from_numpy(terms.contiguous().numpy().cumsum(dim))


def softmax_from(probs, x):
    """The backward reads the stored, rounded output."""
    out = probs.to(x.dtype)

    def pullback(grad):
        p, g = load(out, grad)
        return (p * (g - (g * p).sum(-1, keepdim=True)),)

    return Attach.apply(out, pullback, x)


def softmax__two_pass(x):
    (z,) = load(x)
    weights = (z - z.amax(-1, keepdim=True)).exp()
    return softmax_from(weights / in_sequence(weights)[:, -1:], x)


def softmax__exp2(x):
    (z,) = load(x)
    weights = ((z - z.amax(-1, keepdim=True)) * LOG2E).exp2()
    return softmax_from(weights * weights.sum(-1, keepdim=True).reciprocal(), x)


def softmax__autograd(x):
    z = wide(x)
    weights = (z - z.amax(-1, keepdim=True)).exp()
    return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)


def layer_norm_from(normed, rstd, x, weight, bias):
    w, b = load(weight, bias)

    def pullback(grad):
        g = wide(grad)
        scaled = g * w
        along, mean = (normed * scaled).mean(-1, keepdim=True), scaled.mean(-1, keepdim=True)
        return (scaled - (normed * along + mean)) * rstd, (g * normed).sum(0), g.sum(0)

    return Attach.apply((normed * w + b).to(x.dtype), pullback, x, weight, bias)


def layer_norm__two_pass(x, weight, bias, eps=1e-5):
    (z,) = load(x)
    centred = z - z.sum(-1, keepdim=True) / z.shape[-1]
    rstd = 1 / (centred.square().sum(-1, keepdim=True) / z.shape[-1] + eps).sqrt()
    return layer_norm_from(centred * rstd, rstd, x, weight, bias)


def layer_norm__welford(x, weight, bias):
    (z,) = load(x)
    count, mean, squares = 0, torch.zeros(len(z), 1), torch.zeros(len(z), 1)
    for block in z.split(256, -1):
        size, centre = block.shape[-1], block.mean(-1, keepdim=True)
        delta, share = centre - mean, size / (count + size)
        squares = squares + (block - centre).square().sum(-1, keepdim=True)
        squares = squares + delta * delta * count * share
        count, mean = count + size, mean + delta * share
    rstd = (squares / count + 1e-5).rsqrt()
    return layer_norm_from(z * rstd - mean * rstd, rstd, x, weight, bias)


def layer_norm__torch(x, weight, bias):
    return F.layer_norm(wide(x), x.shape[-1:], wide(weight), wide(bias)).to(x.dtype)


def rms_norm_from(rstd, x, weight, cast_first=False):
    z, w = load(x, weight)
    normed = wide((z * rstd).to(x.dtype)) if cast_first else z * rstd

    def pullback(grad):
        scaled = wide(grad) * w
        along = rstd * rstd * (scaled * z).sum(-1, keepdim=True) / z.shape[-1]
        return rstd * (scaled - along * z), (wide(grad) * normed).sum(0)

    return Attach.apply((normed * w).to(x.dtype), pullback, x, weight)


def inverse_rms(x, eps=1e-6):
    return (wide(x.detach()).square().sum(-1, keepdim=True) / x.shape[-1] + eps).rsqrt()


def rms_norm__fused(x, weight):
    return rms_norm_from(inverse_rms(x), x, weight)


def rms_norm__llama(x, weight):
    return rms_norm_from(inverse_rms(x), x, weight, cast_first=True)


def cross_entropy__logsumexp(logits, target):
    (z,) = load(logits)
    kept, column = (target != -100)[:, None], target.clamp(min=0)[:, None]
    peak = z.amax(-1, keepdim=True)
    total = peak + (z - peak).exp().sum(-1, keepdim=True).log()

    def pullback(grad):
        slope = (z - total).exp().scatter_add(1, column, -torch.ones_like(total))
        return (torch.where(kept, slope * wide(grad)[:, None], 0.0),)

    loss = torch.where(kept, total - z.gather(1, column), 0.0)
    return Attach.apply(loss[:, 0].to(logits.dtype), pullback, logits)


def logsigmoid__log1p(x):
    (z,) = load(x)
    out = z.clamp(max=0) - (-z.abs()).exp().log1p()
    return Attach.apply(out.to(x.dtype), lambda grad: (wide(grad) / (1 + z.exp()),), x)


def blocked_product(a, b, block=32):
    total = torch.zeros(len(a), b.shape[1])
    for left, right in zip(wide(a).split(block, 1), wide(b).split(block, 0)):
        total += left @ right
    return total


def matmul_from(product, a, b, backward=blocked_product):
    left, right = a.detach(), b.detach()
    out = product(left, right).to(a.dtype)
    return Attach.apply(out, lambda g: (backward(g, right.T), backward(left.T, g)), a, b)


def matmul__blocked(a, b):
    return matmul_from(blocked_product, a, b)


def cumsum_from(scan, x, backward=in_sequence):
    out = scan(wide(x.detach())).to(x.dtype)
    return Attach.apply(out, lambda grad: (backward(wide(grad).flip(-1)).flip(-1),), x)


def cumsum__sequential(x):
    return cumsum_from(in_sequence, x)


def doubling_scan(z):
    step = 1
    while step < z.shape[-1]:
        z, step = z + F.pad(z[:, :-step], (step, 0)), 2 * step
    return z


def cumsum__doubling(x):
    return cumsum_from(doubling_scan, x, doubling_scan)


def attention__flash(q, k, v, causal, masked=-math.inf):
    """Rounds the weights before each product, keeps only the log-sum-exp, and recomputes."""
    queries, keys, values = load(q, k, v)
    scale = q.shape[-1] ** -0.5
    future = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).triu(1) & causal

    def stored(t):
        return wide(t.to(q.dtype))

    scores = (queries @ keys.mT * (scale * LOG2E)).masked_fill(future, masked)
    peak = torch.full((*q.shape[:-1], 1), -math.inf)
    total, out = torch.zeros_like(peak), torch.zeros_like(queries)
    for block, rows in zip(scores.split(64, -1), values.split(64, -2)):
        new_peak = peak.maximum(block.amax(-1, keepdim=True))
        weights, decay = (block - new_peak).exp2(), (peak - new_peak).exp2()
        peak, total = new_peak, total * decay + weights.sum(-1, keepdim=True)
        out = out * decay + stored(weights) @ rows
    out, logsumexp = (out / total).to(q.dtype), peak + total.log2()

    def pullback(grad):
        g = wide(grad)
        again = (queries @ (keys * (scale * LOG2E)).mT).masked_fill(future, masked)
        probs = (again - logsumexp).exp2()
        slope = stored(probs * (g @ values.mT - (g * wide(out)).sum(-1, keepdim=True)))
        return slope @ keys * scale, slope.mT @ queries * scale, stored(probs).mT @ g

    return Attach.apply(out, pullback, q, k, v)


def gather_rows__atomics(table, index):
    def pullback(grad):
        return (torch.zeros(table.shape).index_add_(0, index.flip(0), wide(grad).flip(0)),)

    return Attach.apply(table.detach()[index], pullback, table)


def searchsorted__counting(sorted_seq, queries, right):
    return ((sorted_seq <= queries[:, None]) if right else (sorted_seq < queries[:, None])).sum(-1)


def topk__last_of_ties(x, k):
    indices = x.shape[-1] - 1 - x.detach().flip(-1).argsort(dim=-1, descending=True, stable=True)
    return x.gather(-1, indices[:, :k]), indices[:, :k]
