"""The acceptance of draft tokens in speculative decoding: in parallel, and token by token."""

import torch


@torch.no_grad()
def accept(
    draft_token_ids, num_draft_tokens, max_spec_len, draft_probs, target_probs,
    bonus_token_ids, recovered_token_ids, uniform_probs,
):  # fmt: skip
    """Tests all drafts at once, and then finds each request's first rejection."""
    ids = draft_token_ids.long()[:, None]
    target = target_probs.gather(1, ids)[:, 0]
    draft = 1.0 if draft_probs is None else draft_probs.gather(1, ids)[:, 0]
    passes = (target > 0) & (draft > 0) & (target / draft >= uniform_probs)
    places = torch.arange(max_spec_len + 1, device=ids.device)
    drafted = places < num_draft_tokens[:, None]
    accepted = torch.zeros_like(drafted).masked_scatter(drafted, passes)
    tokens = bonus_token_ids[:, None].repeat(1, max_spec_len + 1)
    tokens[drafted] = draft_token_ids.where(passes, recovered_token_ids)
    return tokens.where(places <= accepted.cumprod(1).sum(1, keepdim=True), -1)


def reference(
    draft_token_ids, num_draft_tokens, max_spec_len, draft_probs, target_probs,
    bonus_token_ids, recovered_token_ids, uniform_probs,
):  # fmt: skip
    out = torch.full((len(num_draft_tokens), max_spec_len + 1), -1, dtype=torch.int32)
    start = 0
    for request, count in enumerate(num_draft_tokens.tolist()):
        for place, i in enumerate(range(start, start + count)):
            token = int(draft_token_ids[i])
            p, q = target_probs[i, token], 1 if draft_probs is None else draft_probs[i, token]
            if not (p > 0 and q > 0 and p / q >= uniform_probs[i]):
                out[request, place] = recovered_token_ids[i]
                break
            out[request, place] = token
        else:
            out[request, count] = bonus_token_ids[request]
        start += count
    return out
