"""Attention of one query for each sequence over a paged cache, a page at a time."""

import torch


def decode(q, k_cache, v_cache, block_table, seq_lens):
    size, rows = k_cache.shape[1], []
    for query, pages, length in zip(q.float(), block_table, seq_lens.tolist()):
        top, total, acc = query.new_tensor(-torch.inf), 0.0, 0.0
        for start in range(0, length, size):
            page = pages[start // size]
            k, v = k_cache[page].float(), v_cache[page].float()
            is_live = torch.arange(start, start + size, device=q.device) < length
            scores = (k @ query * len(query) ** -0.5).where(is_live, -torch.inf)
            new_top = torch.maximum(top, scores.max())
            weights, decay, top = (scores - new_top).exp(), (top - new_top).exp(), new_top
            total = total * decay + weights.sum()
            acc = acc * decay + weights @ v
        rows.append(acc / total)
    return torch.stack(rows).to(q.dtype)


def reference(q, k_cache, v_cache, block_table, seq_lens):
    rows = []
    for query, pages, length in zip(q, block_table, seq_lens.tolist()):
        k, v = (cache[pages].flatten(0, 1)[:length] for cache in (k_cache, v_cache))
        rows.append((k @ query * len(query) ** -0.5).softmax(0) @ v)
    return torch.stack(rows)
