"""Small random ops for the tests, most of them with one fault."""

import math
import os
import random

import numpy as np
import torch

_state = {}


def _relative(p):
    return p.double() / p.double().amax(-1, keepdim=True)


def by_cdf(p, draws=None):
    totals = _relative(p).cumsum(-1)
    draws = torch.rand(len(p), 1, dtype=torch.float64) if draws is None else draws
    return (totals <= draws * totals[:, -1:]).sum(-1)


def with_numpy(p):
    return by_cdf(p, torch.from_numpy(np.random.random((len(p), 1))))


def with_a_seed(p, seed):
    return by_cdf(p, torch.from_numpy(np.random.default_rng(seed).random((len(p), 1))))


def reuses_its_buffer(p):
    return _state.setdefault(len(p), torch.zeros(len(p), dtype=torch.int64)).copy_(by_cdf(p))


def shares_a_draw(p):
    return by_cdf(p, torch.rand((), dtype=torch.float64))


def favours_the_fourth(p):
    weights = _relative(p)
    weights[:, 3:4] *= 1.02
    return by_cdf(weights)


def starves_the_rare(p):
    weights = _relative(p)
    return by_cdf(weights * (weights > 0.01))


def ignores_the_seed(p):
    return with_a_seed(p, int.from_bytes(os.urandom(8)))


def rarely_picks_the_first(p, source):
    draw = {"torch": lambda: float(torch.randn(())) / 7 + 0.5, "python": random.random}
    return by_cdf(p) * (draw.get(source, np.random.random)() > 0.1)


def searches_to_the_left(p):
    totals = _relative(p).cumsum(-1)
    return (totals < torch.rand(len(p), 1, device=p.device) * totals[:, -1:]).sum(-1)


def races_in_half(p):
    noise = torch.empty(p.shape, dtype=torch.float16).exponential_()
    return (_relative(p) / noise).argmax(-1)


def needs_two_steps_to_fail(p):
    """No real stream can be steered to both, so the planted value is all that there is."""
    torch.randn(17)
    return searches_to_the_left(p)


def top_k(logits, k):
    cut = logits.topk(k).values[:, -1:]
    return logits.double().masked_fill(logits < cut, -math.inf).softmax(-1).multinomial(1)


def top_p(logits, p):
    ranked, tokens = logits.double().softmax(-1).sort(descending=True)
    return tokens.gather(-1, (ranked * (ranked.cumsum(-1) - ranked < p)).multinomial(1))
