"""token_shift never writes the cache of an empty sequence, nor that cache's gradient.

Run it with TRITON_INTERPRET=1 FLA_CACHE_RESULTS=0.
"""

import torch
from fla.modules.token_shift import token_shift
from triton.runtime.autotuner import Autotuner

# The interpreter has no timer, so every config takes the same time.
Autotuner._bench = lambda *args, **kwargs: [1.0, 1.0, 1.0]

# This fills torch.empty with NaN.
torch.use_deterministic_algorithms(True)

x = torch.tensor([[[1.0]]])
cache = torch.tensor([[5.0], [7.0]], requires_grad=True)
out, new_cache = token_shift(x, torch.tensor([0, 0, 1]), cache, output_cache=True)
(out.sum() + new_cache.sum()).backward()

got = new_cache.tolist(), cache.grad.tolist()
assert got == ([[5.0], [1.0]], [[1.0], [1.0]]), f"the new cache and cache.grad are {got}"
