"""fused_recurrent_delta_rule gives no gradient to an initial state that is not contiguous.

Run it with TRITON_INTERPRET=1.
"""

import torch
from fla.ops.delta_rule import fused_recurrent_delta_rule


def gradient_of_state(contiguous):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 2, 1, 1, 2, requires_grad=True)
    # One learned state for the whole batch.
    learned = torch.randn(1, 1, 2, 2, requires_grad=True)
    state = learned.expand(2, -1, -1, -1)
    state = state.contiguous() if contiguous else state
    out, _ = fused_recurrent_delta_rule(q, k, v, torch.rand(2, 1, 1), initial_state=state)
    out.sum().backward()
    return learned.grad


expected = gradient_of_state(contiguous=True)
assert expected.any()
got = gradient_of_state(contiguous=False)
assert got is not None, f"the gradient is None, and not {expected.tolist()}"
torch.testing.assert_close(got, expected)
