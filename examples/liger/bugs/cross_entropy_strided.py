"""Cross entropy returns the logits as their own gradient if their last stride is not 1."""

import torch
import torch.nn.functional as F
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction

leaf = torch.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], requires_grad=True)
target = torch.tensor([0, 2])
(expected,) = torch.autograd.grad(F.cross_entropy(leaf.T, target), leaf)


def gradient(logits):
    return torch.autograd.grad(LigerCrossEntropyFunction.apply(logits, target, None)[0], leaf)[0]


torch.testing.assert_close(gradient(leaf.T.contiguous()), expected)
found = gradient(leaf.T)
print(f"gradient {found.tolist()}")
torch.testing.assert_close(found, expected)
