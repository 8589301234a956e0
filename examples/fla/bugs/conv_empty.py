"""causal_conv1d loses a part of the gradient of an empty sequence's state.

Run it with TRITON_INTERPRET=1 FLA_CACHE_RESULTS=0.
"""

import torch
from fla.modules.causal_conv1d import causal_conv1d
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

# The interpreter has no timer, so every config takes the same time.
Autotuner._bench = lambda *args, **kwargs: [1.0, 1.0, 1.0]

# It also turns a scalar comparison into integers when it broadcasts it, and then refuses that mask.
load = InterpreterBuilder.create_masked_load
InterpreterBuilder.create_masked_load = lambda self, pointers, mask, *args, **kwargs: load(
    self, pointers, TensorHandle(mask.data.astype(bool), mask.dtype), *args, **kwargs
)

x, weight = torch.ones(1, 1, 1), torch.ones(1, 2)
state = torch.tensor([[[2.0, 3.0]], [[4.0, 5.0]]], requires_grad=True)
_, final = causal_conv1d(
    x, weight, initial_state=state, output_final_state=True, cu_seqlens=torch.tensor([0, 0, 1])
)
# The first sequence is empty, so its state passes through.
assert torch.equal(final[0], state[0])
final.sum().backward()
got = state.grad[0].tolist()
assert got == [[1.0, 1.0]], f"the gradient of its state is {got}, and not all ones"
