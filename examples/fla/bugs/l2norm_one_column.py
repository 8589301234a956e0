"""l2norm fails its own assertion on a valid input whose last dim has size 1.

Run it with TRITON_INTERPRET=1 FLA_CACHE_RESULTS=0.
"""

import torch
from fla.modules.norm.l2norm import l2norm
from triton.runtime.autotuner import Autotuner

# The interpreter has no timer, so every config takes the same time.
Autotuner._bench = lambda *args, **kwargs: [1.0, 1.0, 1.0]

torch.testing.assert_close(l2norm(torch.ones(4, 1)), torch.ones(4, 1))

# torch calls this contiguous, so contiguous() leaves its last stride at 4.
x = torch.ones(1, 4).T
torch.testing.assert_close(l2norm(x), torch.ones(4, 1))
