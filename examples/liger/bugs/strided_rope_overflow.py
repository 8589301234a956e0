"""Strided RoPE computes a head's offset in 32 bits.

This reserves 8 GiB of address space, and touches a few pages of it.
"""

import torch
from liger_kernel.ops.rope import LigerStridedRopeFunction

# The view starts in the middle, so the wrapped offset stays in this buffer and does not crash.
buffer = torch.empty(2**32 + 2, dtype=torch.float16)
q = buffer.as_strided([1, 1, 3, 2], [2, 2, 2**30, 1], 2**31)
q.copy_(torch.arange(1, 7).view(q.shape))

# A rotation by 0 changes nothing.
out, _ = LigerStridedRopeFunction.apply(q, q.contiguous(), torch.ones(1, 1), torch.zeros(1, 1))
print(f"{q.flatten().tolist()} became {out.flatten().tolist()}")
assert torch.equal(out, q)
