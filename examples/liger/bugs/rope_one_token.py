"""RoPE reads the wrong angles for a batch of single tokens, if the tables are transposed views."""

import torch
from liger_kernel.ops.rope import LigerRopeFunction

torch.manual_seed(0)
q = torch.randn(2, 1, 1, 8)
frequencies = 10000 ** -(torch.arange(4) / 4)
positions = torch.tensor([[5.0], [9.0]])
angles = frequencies[None, :, None] @ positions[:, None, :]
# Contiguous, with shape [2, 1, 4] and strides [4, 1, 1].
cos, sin = angles.cos().transpose(1, 2), angles.sin().transpose(1, 2)
a, b = q.chunk(2, -1)
c, s = cos[:, None], sin[:, None]
expected = torch.cat([a * c - b * s, b * c + a * s], -1)


def rope(cos, sin):
    return LigerRopeFunction.apply(q.clone(), q.clone(), cos, sin, None, 1, 8)[0]


torch.testing.assert_close(rope(torch.tensor(cos.tolist()), torch.tensor(sin.tolist())), expected)
print(f"strides {cos.stride()}, contiguous: {cos.is_contiguous()}")
torch.testing.assert_close(rope(cos, sin), expected)
