"""Llama 4's RoPE rotates every sequence by the positions of the first one."""

import torch
from liger_kernel.ops.llama4_rope import LigerLlama4RopeFunction

torch.manual_seed(0)
q = torch.randn(2, 3, 1, 8)
# The second row holds two packed documents.
positions = torch.tensor([[0.0, 1.0, 2.0], [0.0, 1.0, 0.0]])
angles = positions[:, :, None] * 10000 ** -(torch.arange(4) / 4)
turns = torch.polar(torch.ones_like(angles), angles)
pairs = torch.view_as_complex(q.view(2, 3, 1, 4, 2))
expected = torch.view_as_real(pairs * turns[:, :, None]).flatten(-2)

out, _ = LigerLlama4RopeFunction.apply(q.clone(), q.clone(), turns)
torch.testing.assert_close(out[0], expected[0])
print("The first sequence is right.")
torch.testing.assert_close(out[1], expected[1])
