"""Cross entropy with smoothing and an ignored class, in chunks."""

import torch

BLOCK = 128


def reference(logits, target):
    return torch.nn.functional.cross_entropy(logits, target, label_smoothing=0.1, reduction="none")


def get_inputs():
    target = torch.randint(0, 256, (16,))
    target[3] = -100
    return [torch.rand(16, 256), target]


@torch.no_grad()
def kernel(logits, target):
    count, top = logits.shape[1], logits.amax(1)
    total, mean, picked = 0.0, 0.0, torch.zeros_like(top)
    for start in range(0, count, BLOCK):
        end = min(start + BLOCK, count)
        chunk = logits[:, start:end] - top[:, None]
        total = total + chunk.exp().sum(1)
        mean = mean + chunk.sum(1) / count
        is_here = (target >= start) & (target < end)
        column = torch.where(is_here, target - start, 0)
        picked = torch.where(is_here, chunk.gather(1, column[:, None])[:, 0], picked)
    loss = total.log() - 0.9 * picked - 0.1 * mean
    return torch.where(target != -100, loss, 0.0)
