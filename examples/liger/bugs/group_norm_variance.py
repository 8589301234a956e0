"""Group norm's variance cancels when the mean is large beside the spread."""

import torch
import torch.nn.functional as F
import triton.language as tl
from liger_kernel.ops import group_norm

# The interpreter has no libdevice.
group_norm.rsqrt = lambda x: tl.rsqrt(x)

torch.manual_seed(0)
x = 1000 + 0.1 * torch.randn(4, 8, 16, 16)
weight, bias = torch.ones(8), torch.zeros(8)
expected = F.group_norm(x.double(), 4, eps=1e-5).float()
torch.testing.assert_close(F.group_norm(x, 4, weight, bias), expected, atol=0.01, rtol=0)

out = group_norm.LigerGroupNormFunction.apply(x, weight, bias, 8, 4, 1e-5)
print(f"{out.isnan().sum()} of {out.numel()} results are NaN")
torch.testing.assert_close(out, expected, atol=0.01, rtol=0)
