"""top_p(probs [B, V], top_p [B]): how many of the likeliest tokens it takes to reach that mass."""

import torch


def reference(probs, top_p):
    mass = probs.sort(-1, descending=True).values.cumsum(-1)
    return (mass < top_p[:, None]).sum(-1) + 1


def _kernel(probs, top_p, needs_more):
    count, carry = torch.ones(len(probs), dtype=torch.int64), 0.0
    for block in probs.sort(-1, descending=True).values.split(128, -1):
        mass = carry + block.cumsum(-1)
        count += needs_more(mass, top_p[:, None]).sum(-1)
        carry = mass[:, -1:]
    return count


def good(probs, top_p):
    return _kernel(probs, top_p, torch.lt)


def bad_one_token_more(probs, top_p):
    """Stops once the mass is above top_p, and not once it has reached it."""
    return _kernel(probs, top_p, torch.le)


def witness():
    return {"probs": [[0.125, 0.5, 0.25, 0.125]], "top_p": [0.75]}
