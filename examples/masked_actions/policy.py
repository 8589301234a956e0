"""A policy that must never take a masked action, nor the same one twice."""

import math

import torch


def act(logits):
    return logits.float().softmax(-1).multinomial(1)


def act_in_dtype(logits):
    return logits.softmax(-1).multinomial(1)


def rollout(logits, steps, mask=-math.inf):
    actions = []
    for _ in range(steps):
        actions.append(act(logits))
        logits = logits.scatter(-1, actions[-1], mask)
    return torch.cat(actions, -1)


def rollout_masking_with_zero(logits, steps):
    """Zero masks a probability, but not a logit."""
    return rollout(logits, steps, mask=0.0)
