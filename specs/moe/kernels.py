"""The steps of a mixture of experts as kernels take them: in tiles, with float32 accumulators."""

import torch
import torch.nn.functional as F

TILE = 32


@torch.no_grad()
def topk_softmax(gating_output, topk, renormalize):
    """Takes the largest remaining probability, `topk` times."""
    logits = gating_output.float()
    probs = (logits - logits.amax(1, keepdim=True)).exp()
    probs *= probs.sum(1, keepdim=True).reciprocal()
    weights = probs.new_empty(len(probs), topk)
    ids = torch.empty_like(weights, dtype=torch.int32)
    for rank in range(topk):
        weights[:, rank], ids[:, rank] = probs.max(1)
        probs.scatter_(1, ids[:, rank, None].long(), -1.0)
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids


@torch.no_grad()
def permute(hidden_states, topk_ids, n_expert):
    """A counting sort."""
    ids = topk_ids.reshape(-1, 1).long()
    seen = (ids == torch.arange(n_expert, device=ids.device)).cumsum(0)
    offsets = torch.cat([seen.new_zeros(1), seen[-1].cumsum(0)])
    places = (offsets[ids] + seen.gather(1, ids) - 1).view(topk_ids.shape)
    out = hidden_states.new_empty(len(ids), hidden_states.shape[1])
    for column in places.T:
        out[column] = hidden_states
    return out, offsets, places.flatten().int()


@torch.no_grad()
def unpermute(permuted_hidden_states, topk_weights, inv_permuted_idx):
    total = topk_weights.new_zeros(len(topk_weights), permuted_hidden_states.shape[1])
    for weights, rows in zip(topk_weights.T, inv_permuted_idx.T):
        live = rows >= 0
        total[live] += weights[live, None] * permuted_hidden_states[rows[live]].float()
    return total.to(permuted_hidden_states.dtype)


def _product(a, b):
    total = a.new_zeros(len(a), b.shape[1], dtype=torch.float32)
    for left, right in zip(a.split(TILE, 1), b.split(TILE)):
        total = total.addmm(left.float(), right.float())
    return total


def _grouped(a, b, ends):
    out = a.new_empty(len(a), b.shape[2])
    for matrix, start, end in zip(b, [0, *ends], ends):
        if end > start:
            out[start:end] = _product(a[start:end], matrix)
    return out


class GroupedGemm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, batch_sizes):
        ctx.save_for_backward(a, b)
        ctx.ends = batch_sizes.cumsum(0).tolist()
        return _grouped(a, b, ctx.ends)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        groups = map(slice, [0, *ctx.ends], ctx.ends)
        grad_b = torch.stack([_product(a[rows].T, grad[rows]) for rows in groups])
        return _grouped(grad, b.mT, ctx.ends), grad_b.to(b.dtype), None


@torch.no_grad()
def grouped_mm(mat_a, mat_b, offs):
    return _grouped(mat_a, mat_b, offs.tolist())


@torch.no_grad()
def fused_experts(hidden_states, w1, w2, topk_weights, topk_ids):
    """Each expert takes its own tokens. The activations are stored in the inputs' dtype."""
    total = torch.zeros_like(hidden_states, dtype=torch.float32)
    for expert in topk_ids[topk_ids >= 0].unique().tolist():
        tokens, ranks = (topk_ids == expert).nonzero(as_tuple=True)
        gate, up = _product(hidden_states[tokens], w1[expert].T).chunk(2, 1)
        activations = (F.silu(gate) * up).to(hidden_states.dtype)
        total[tokens] += _product(activations, w2[expert].T) * topk_weights[tokens, ranks, None]
    return total.to(hidden_states.dtype)
