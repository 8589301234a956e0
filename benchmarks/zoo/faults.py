"""Further faulty kernels, named SPEC__KIND_OF_FAULT. Each is a kernel of plain.py with one slip."""

import math

import plain
import torch
import torch.nn.functional as F
from plain import blocked_product, inverse_rms, load
from zoo_parts import Attach, read, wide

_cache = {}


def _with_backward(out, change, *inputs):
    """The same result, with its gradients passed through `change`."""

    def pullback(grad):
        return change(*torch.autograd.grad(out, inputs, grad))

    return Attach.apply(out.detach(), pullback, *inputs)


def _misread(t, strides=None, offset=None):
    """What a kernel sees that assumes these strides or this offset."""
    seen = read(t, strides or t.stride(), t.storage_offset() if offset is None else offset)
    return Attach.apply(seen, lambda grad: (grad,), t)


def softmax__forward_tail(x):
    (z,) = load(x)
    padded = F.pad(z, (0, -z.shape[-1] % 512 if z.shape[-1] > 512 else 0))
    return plain.softmax_from(padded.softmax(-1)[:, : z.shape[-1]], x)


def softmax__finite_infinity(x):
    return plain.softmax_from(wide(x.detach()).clamp(min=-1e4).softmax(-1), x)


def softmax__running_max_from_zero(x):
    (z,) = load(x)
    weights = (z - z.amax(-1, keepdim=True).clamp(min=0)).exp()
    return plain.softmax_from(weights / weights.sum(-1, keepdim=True), x)


def softmax__stale_output(x):
    out = _cache.setdefault(("softmax", x.shape, x.dtype), torch.zeros(x.shape, dtype=x.dtype))
    out.copy_(wide(x.detach()).softmax(-1))
    return plain.softmax_from(out, x)


def layer_norm__backward_tail(x, weight, bias):
    whole = len(x) if len(x) <= 32 else len(x) // 32 * 32
    out = plain.layer_norm__two_pass(x, weight, bias)

    def pullback(grad):
        return *torch.autograd.grad(out, (x, weight), grad), wide(grad)[:whole].sum(0)

    return Attach.apply(out.detach(), pullback, x, weight, bias)


def layer_norm__bias_stride(x, weight, bias):
    return plain.layer_norm__two_pass(x, weight, _misread(bias, (1,)))


def layer_norm__off_by_one(x, weight, bias):
    (z,) = load(x)
    centred = z - z.mean(-1, keepdim=True)
    rstd = (centred.square().sum(-1, keepdim=True) / max(z.shape[-1] - 1, 1) + 1e-5).rsqrt()
    return plain.layer_norm_from(centred * rstd, rstd, x, weight, bias)


def layer_norm__other_epsilon(x, weight, bias):
    return plain.layer_norm__two_pass(x, weight, bias, eps=1e-6)


def rms_norm__misplaced_epsilon(x, weight):
    return plain.rms_norm_from(1 / (1 / inverse_rms(x, 0.0) + 1e-6), x, weight)


def rms_norm__size_limit(x, weight):
    squares = wide(x.detach())[:, :4000].square().sum(-1, keepdim=True)
    return plain.rms_norm_from((squares / x.shape[-1] + 1e-6).rsqrt(), x, weight)


def rms_norm__weight_offset(x, weight):
    return plain.rms_norm__fused(x, _misread(weight, offset=0))


def rms_norm__wrong_dtype(x, weight):
    return plain.rms_norm__fused(x, weight).float()


def cross_entropy__target_stride(logits, target):
    seen = read(target, (1,), target.storage_offset())
    seen = torch.where(seen == -100, seen, seen.clamp(0, logits.shape[-1] - 1))
    return plain.cross_entropy__logsumexp(logits, seen)


def cross_entropy__class_zero_ignored(logits, target):
    return plain.cross_entropy__logsumexp(logits, target.masked_fill(target <= 0, -100))


def cross_entropy__underflow(logits, target):
    picked = wide(logits).softmax(-1).gather(1, target.clamp(min=0)[:, None])[:, 0]
    return torch.where(target != -100, -picked.clamp(min=1e-30).log(), 0.0).to(logits.dtype)


def cross_entropy__row_limit(logits, target):
    out = plain.cross_entropy__logsumexp(logits, target)
    return _with_backward(out, lambda g: (g * (torch.arange(len(g)) < 63)[:, None],), logits)


def logsigmoid__wrong_at_zero(x):
    return _with_backward(plain.logsigmoid__log1p(x), lambda g: (g * (x != 0),), x)


def logsigmoid__cancellation(x):
    z = wide(x)
    return (z.clamp(max=0) - (1 + (-z.abs()).exp()).log()).to(x.dtype)


def logsigmoid__overflow(x):
    return -(-wide(x)).exp().log1p().to(x.dtype)


def matmul__narrow_accumulator(a, b):
    def product(left, right):
        total = torch.zeros(len(left), right.shape[1], dtype=left.dtype)
        for rows, columns in zip(left.split(256, 1), right.split(256, 0)):
            total += blocked_product(rows, columns).to(left.dtype)
        return total

    return plain.matmul_from(product, a, b)


def matmul__split_k_tail(a, b):
    def product(left, right):
        used = len(right) if len(right) < 1024 else len(right) // 4 * 4
        return blocked_product(left[:, :used], right[:used])

    return plain.matmul_from(product, a, b)


def matmul__leading_dimension(a, b):
    is_column_major = b.stride(0) == 1 and b.stride(1) > 1
    return plain.matmul__blocked(a, _misread(b, (1, len(b))) if is_column_major else b)


def cumsum__off_by_one(x):
    def scan(z):
        return plain.in_sequence(z) - z[:, 2048:2049].sum(-1, keepdim=True) * (
            torch.arange(z.shape[-1]) > 2048
        )

    return plain.cumsum_from(scan, x)


def cumsum__cancellation(x):
    def from_total(g):
        reverse = plain.in_sequence(g.flip(-1)).flip(-1)
        return reverse[:, :1] - reverse + g

    return plain.cumsum_from(plain.in_sequence, x, from_total)


def attention__finite_infinity(q, k, v, causal):
    return plain.attention__flash(q, k, v, causal, masked=-1e3)


def attention__mask_alignment(q, k, v, causal):
    shift = max(k.shape[1] - q.shape[1], 0)
    future = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).triu(1 + shift) & causal
    scores = (wide(q) @ wide(k).mT * q.shape[-1] ** -0.5).masked_fill(future, -math.inf)
    return (scores.softmax(-1) @ wide(v)).to(q.dtype)


def attention__value_batch_stride(q, k, v, causal):
    return plain.attention__flash(q, k, _misread(v, (k.stride(0), *v.stride()[1:])), causal)


def attention__backward_query_tail(q, k, v, causal):
    rows = torch.arange(q.shape[1])[:, None] < max(q.shape[1] // 128 * 128, 128)
    out = plain.attention__flash(q, k, v, causal)
    return _with_backward(out, lambda dq, dk, dv: (dq * rows, dk, dv), q, k, v)


def attention__stale_flag(q, k, v, causal):
    return plain.attention__flash(q, k, v, _cache.setdefault((q.shape, k.shape), causal))


def gather_rows__narrow_index(table, index):
    return plain.gather_rows__atomics(table, index % 1023)


def gather_rows__narrow_accumulator(table, index):
    def pullback(grad):
        total = torch.zeros_like(table, memory_format=torch.contiguous_format)
        for rows, values in zip(index.split(8), grad.split(8)):
            total += torch.zeros(table.shape).index_add_(0, rows, wide(values)).to(table.dtype)
        return (total,)

    return Attach.apply(table.detach()[index], pullback, table)


def searchsorted__signed_zero(sorted_seq, queries, right):
    def key(t):
        bits = t.float().contiguous().view(torch.int32)
        return torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits)

    return plain.searchsorted__counting(key(sorted_seq), key(queries), right)


def searchsorted__never_the_end(sorted_seq, queries, right):
    return plain.searchsorted__counting(sorted_seq, queries, right).clamp(max=len(sorted_seq) - 1)


def topk__finite_infinity(x, k):
    padded = F.pad(x.detach(), (0, 1), value=-60000.0)
    indices = padded.topk(k).indices.clamp(max=x.shape[-1] - 1)
    return x.gather(-1, indices), indices


def topk__gradient_to_all_ties(x, k):
    values, indices = x.detach().topk(k)

    def pullback(grad):
        spread = torch.zeros_like(x).scatter(-1, indices, grad)
        return (torch.where(x == values[:, -1:], grad[:, -1:], spread),)

    return Attach.apply(values, pullback, x), indices
