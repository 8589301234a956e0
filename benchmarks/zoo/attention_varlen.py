"""Attention over packed sequences, which gives out [Tq, H, D] and its log-sum-exp [H, Tq]."""

import torch
from torch import Tensor
from zoo_serving import heads_first, online_softmax


def _attention(q, k, v, cu_q, cu_k, max_q, max_k, scale, causal, aligns_ends):
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    parts = [
        heads_first(t, q.shape[1]).split(cu.diff().tolist(), 1)
        for t, cu in ((q, cu_q), (k, cu_k), (v, cu_k))
    ]
    results = []
    for queries, keys, values in zip(*parts):
        scores = queries @ keys.mT * scale
        rows, columns = scores.shape[1:]
        last = torch.arange(rows)[:, None] + (columns - rows if aligns_ends else 0)
        scores = scores.masked_fill((torch.arange(columns) > last) & causal, -torch.inf)
        results.append(online_softmax(scores, values))
    out, lse = (torch.cat(pieces, 1) for pieces in zip(*results))
    return out.transpose(0, 1).to(q.dtype), lse


def good(*inputs) -> tuple[Tensor, Tensor]:
    """An online softmax for each sequence, whose last query sees its last key."""
    return _attention(*inputs, aligns_ends=True)


def bad_causal_from_start(*inputs) -> tuple[Tensor, Tensor]:
    """The causal mask starts at the top left, which is right only for as many keys as queries."""
    return _attention(*inputs, aligns_ends=False)
