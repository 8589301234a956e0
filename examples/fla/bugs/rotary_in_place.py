"""The backward of an in-place rotary embedding corrupts the gradient of another tensor.

Run it with TRITON_INTERPRET=1 FLA_CACHE_RESULTS=0.
"""

import torch
from fla.modules.rotary import rotary_embedding
from triton.runtime.autotuner import Autotuner

# The interpreter has no timer, so every config takes the same time.
Autotuner._bench = lambda *args, **kwargs: [1.0, 1.0, 1.0]

cos, sin = torch.zeros(1, 1), torch.ones(1, 1)
weights = torch.tensor([[[[1.0, 2.0]]]])


def gradient_of_other(inplace):
    x = torch.ones(1, 1, 1, 2, requires_grad=True)
    other = torch.ones(1, 1, 1, 2, requires_grad=True)
    # A sum hands the same gradient tensor to both of its terms.
    total = other.clone() + rotary_embedding(x.clone(), cos, sin, inplace=inplace)
    (total * weights).sum().backward()
    return other.grad


assert torch.equal(gradient_of_other(inplace=False), weights)
got = gradient_of_other(inplace=True)
assert torch.equal(got, weights), f"other.grad is {got.tolist()}, and not {weights.tolist()}"
