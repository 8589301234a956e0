"""Speculative decoding: each request keeps its drafts up to the first that the target rejects."""

import torch


def _accepted(
    is_possible, ids, counts, longest, draft_probs, target_probs, bonus, recovered, draws
):
    rows = torch.arange(len(ids))
    target, draft = target_probs[rows, ids], 1 if draft_probs is None else draft_probs[rows, ids]
    passes = is_possible(target) & (draft > 0) & (target / draft >= draws)
    out = torch.full((len(counts), longest + 1), -1, dtype=torch.int32)
    for request, own in enumerate(rows.split(counts.tolist())):
        kept = int(passes[own].cumprod(0).sum())
        out[request, :kept] = ids[own[:kept]]
        out[request, kept] = bonus[request] if kept == len(own) else recovered[own[kept]]
    return out


def good(*inputs):
    """A token that the target never gives is rejected, whatever the draw."""
    return _accepted(lambda target: target > 0, *inputs)


def bad_accepts_impossible_token(*inputs):
    """A draw of exactly 0 accepts a token of probability 0."""
    return _accepted(lambda target: target >= 0, *inputs)
