"""mla_decode(q, k_cache, block_table, cache_seqlens, head_dim_v, softmax_scale, causal)."""

import torch
from torch import Tensor
from zoo_serving import online_softmax, whole_pages

SPLITS = 4


def _decode(q, k_cache, block_table, cache_seqlens, head_dim_v, scale, causal, skips_empty):
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    outs, lses = [], []
    for queries, pages, length in zip(q.float(), block_table, cache_seqlens.tolist()):
        k = whole_pages(k_cache, pages, length)[:length].float().transpose(0, 1)
        last = torch.arange(length - len(queries), length)[:, None]
        scores = queries.transpose(0, 1) @ k.mT * scale
        scores = scores.masked_fill((torch.arange(length) > last) & causal, -torch.inf)
        parts = []
        for block, v in zip(*(t.tensor_split(SPLITS, d) for t, d in ((scores, 2), (k, 1)))):
            out, lse = online_softmax(block, v[..., :head_dim_v])
            parts.append((out if skips_empty or v.shape[1] else out / 0, lse))
        out, lse = (torch.stack(pieces) for pieces in zip(*parts))
        outs.append((lse.softmax(0)[..., None] * out).sum(0).transpose(0, 1))
        lses.append(lse.logsumexp(0))
    return torch.stack(outs).to(q.dtype), torch.stack(lses)


def good(*inputs) -> tuple[Tensor, Tensor]:
    """Attends to each quarter of the keys, and merges the results by their log-sum-exps."""
    return _decode(*inputs, skips_empty=True)


def bad_empty_split(*inputs) -> tuple[Tensor, Tensor]:
    """With fewer keys than splits, an empty split divides by its total weight of 0."""
    return _decode(*inputs, skips_empty=False)
