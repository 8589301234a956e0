"""Pieces that the zoo's serving kernels share. Heads come first: [H, tokens, D]."""

import torch
from torch import Tensor


def heads_first(x: Tensor, heads: int) -> Tensor:
    """[S, H, D] becomes float32 [heads, S, D]."""
    return x.float().transpose(0, 1)[torch.arange(heads) // (heads // x.shape[1])]


def whole_pages(cache: Tensor, table: Tensor, length: int) -> Tensor:
    """All slots of the pages that hold a sequence, with the last page's tail."""
    return cache[table[: -(-length // cache.shape[1])]].flatten(0, 1)


def online_softmax(scores: Tensor, v: Tensor, floor: float = -torch.inf) -> tuple[Tensor, Tensor]:
    """The output and the log-sum-exp, 32 keys at a time. The running maximum starts at `floor`."""
    peak = scores.new_full((*scores.shape[:-1], 1), floor)
    total, out = torch.zeros_like(peak), scores.new_zeros(*scores.shape[:-1], v.shape[-1])
    for start in range(0, scores.shape[-1], 32):
        block = scores[..., start : start + 32]
        new_peak = torch.maximum(peak, block.amax(-1, keepdim=True))
        shift = new_peak.nan_to_num(neginf=0.0)
        weights, decay, peak = (block - shift).exp(), (peak - shift).exp(), new_peak
        total = total * decay + weights.sum(-1, keepdim=True)
        out = out * decay + weights @ v[:, start : start + 32]
    return out / total.where(total > 0, 1.0), (peak + total.log())[..., 0]


def decode(query, key_cache, value_cache, scale, table, lens, masks_v=True, floor=-torch.inf):
    """Float32 attention of one query for each sequence, which loads whole pages."""
    rows = []
    for q, pages, length in zip(query.float(), table, lens.tolist()):
        k, v = (
            heads_first(whole_pages(c, pages, length), len(q)) for c in (key_cache, value_cache)
        )
        is_tail = torch.arange(k.shape[1]) >= length
        scores = (q[:, None] @ k.mT * scale).masked_fill(is_tail, -torch.inf)
        v = v.masked_fill(is_tail[:, None], 0.0) if masks_v else v
        rows.append(online_softmax(scores, v, floor)[0][:, 0])
    return torch.stack(rows)
