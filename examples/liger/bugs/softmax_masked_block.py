"""Softmax gives NaN for a whole row if its first block of 65,536 entries is masked."""

import torch
from liger_kernel.ops.softmax import LigerSoftmaxFunction

x = torch.zeros(1, 70000)
x[:, :65535] = -torch.inf
torch.testing.assert_close(LigerSoftmaxFunction.apply(x), x.softmax(-1))

x[:, 65535] = -torch.inf
out = LigerSoftmaxFunction.apply(x)
print(f"{out.isnan().sum()} of {out.numel()} results are NaN")
torch.testing.assert_close(out, x.softmax(-1))
