"""sequence_ratio(new [B, T], old [B, T]): importance weights, from tokens' log-probabilities."""

import math

import torch


def reference(new, old):
    return (new - old).sum(-1).exp()


def _power_of_two(n):
    """Writes n into the exponent's bits. It gives 0 at -127, and infinity at 128."""
    return ((n.clamp(-127, 128).int() + 127) << 23).view(torch.float32)


@torch.no_grad()
def _kernel(new, old, split):
    power = (new - old).sum(-1) * math.log2(math.e)
    whole = split(power)
    return (power - whole).exp2() * _power_of_two(whole)


def good(new, old):
    return _kernel(new, old, torch.floor)


def bad_exponent_rounded_up(new, old):
    """Its exp2 splits off the nearest integer, which is 128 for some results that still fit."""
    return _kernel(new, old, torch.round)


def witness():
    return {"new": [[-0.5, -1.0, -1.5, -0.5]], "old": [[-23.0, -23.0, -23.0, -23.0]]}
