"""The steps of a mixture of experts, in plain torch."""

import torch
import torch.nn.functional as F


def scores(gating_output, topk, renormalize):
    """The weight that each expert gets if it is chosen."""
    probs = gating_output.softmax(-1)
    return probs / probs.topk(topk).values.sum(-1, keepdim=True) if renormalize else probs


def topk_softmax(gating_output, topk, renormalize):
    weights, ids = scores(gating_output, topk, renormalize).topk(topk)
    return weights, ids.int()


def permute(hidden_states, topk_ids, n_expert):
    order = topk_ids.flatten().argsort(stable=True)
    offsets = F.pad(topk_ids.flatten().bincount(minlength=n_expert).cumsum(0), (1, 0))
    return hidden_states[order // topk_ids.shape[1]], offsets, order.argsort().int()


def unpermute(permuted_hidden_states, topk_weights, inv_permuted_idx):
    terms = permuted_hidden_states[inv_permuted_idx] * topk_weights[..., None]
    return terms.where(inv_permuted_idx[..., None] >= 0, 0).sum(1)


def grouped_gemm(a, b, batch_sizes):
    return torch.cat([rows @ matrix for rows, matrix in zip(a.split(batch_sizes.tolist()), b)])


def grouped_mm(mat_a, mat_b, offs):
    end = int(offs[-1])
    out = grouped_gemm(mat_a[:end], mat_b, F.pad(offs, (1, 0)).diff())
    return F.pad(out, (0, 0, 0, len(mat_a) - end))


def fused_experts(hidden_states, w1, w2, topk_weights, topk_ids):
    gate, up = torch.einsum("th,enh->ten", hidden_states, w1).chunk(2, -1)
    by_expert = torch.einsum("ten,ehn->teh", F.silu(gate) * up, w2)
    terms = by_expert[torch.arange(len(topk_ids))[:, None], topk_ids] * topk_weights[..., None]
    return terms.where(topk_ids[..., None] >= 0, 0).sum(1)
