"""Top-k and then top-p sampling, from torch's own ops."""

import math

import torch
from torch import Tensor


def sample(logits: Tensor, top_k: int, top_p: float) -> Tensor:
    ranked, tokens = logits.float().topk(top_k or logits.shape[-1])
    probs = ranked.softmax(-1)
    ranked = ranked.masked_fill(probs.cumsum(-1) - probs >= top_p, -math.inf)
    return tokens.gather(-1, torch.multinomial(ranked.softmax(-1), 1))
