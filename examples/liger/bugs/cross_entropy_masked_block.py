"""Cross entropy gives NaN if the first block of 32,768 logits is masked."""

import torch
import torch.nn.functional as F
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction

logits, target = torch.zeros(1, 40000), torch.tensor([39999])


def loss():
    return LigerCrossEntropyFunction.apply(logits, target, None)[0]


logits[:, :32767] = -torch.inf
torch.testing.assert_close(loss(), F.cross_entropy(logits, target))

logits[:, 32767] = -torch.inf
print(f"loss {loss()}, expected {F.cross_entropy(logits, target)}")
torch.testing.assert_close(loss(), F.cross_entropy(logits, target))
