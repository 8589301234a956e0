"""References with control flow, masks and casts keep honest ops passing and wrong ones failing."""

import math

import pytest
import torch
import torch.nn.functional as F
from test_blind_spots import Pair, randn
from torch import tensor

BFLOAT = torch.bfloat16


def routed(x, logits, experts):
    weights, chosen = logits.softmax(-1).topk(2)
    out = torch.zeros_like(x)
    for index, expert in enumerate(experts):
        rows, ranks = torch.where(chosen == index)
        out.index_add_(0, rows, x[rows] @ expert * weights[rows, ranks, None])
    return out


def scan(x, g, stored=lambda h: h):
    h, states = torch.zeros_like(x[0]), []
    for row, gate in zip(x, g):
        states.append(h := stored(h * gate.exp() + row))
    return torch.stack(states)


def by_rows(x, w):
    return torch.stack([x[i] * w[i] + w[i] for i in range(len(x))])


def masked(x, keep):
    return (x + (1 - keep) * -1e9).softmax(-1)


def wide(op):
    return lambda *xs: op(*(x.float() for x in xs))


def times(op, *factors):
    return lambda *xs: op(*xs) * tensor(factors).to(xs[0].dtype)


def against_itself(reference, wrong, *inputs):
    return Pair(wrong, reference, reference, list(inputs))


def picked(x, w):
    return w[x.sigmoid() > 0.5].sum(0, keepdim=True)


def half_product(x, w):
    return (x.half() * w.half()).float()


def logsumexp(x):
    return x.logsumexp(-1)


def total(x):
    return x.sum(-1)


def sampled(x, grid):
    return F.grid_sample(x, grid, align_corners=True)


PAIRS = {
    "a coordinate that rounds into the next cell": Pair(
        lambda x, grid: sampled(x, grid) + (grid - grid.detach())[..., 0],
        sampled,
        sampled,
        [torch.ones(1, 1, 1, 2), tensor([[[[1 - 2**-24, 0.0]]]])],
        order=1,
    ),
    "a boolean near a jump": against_itself(
        lambda x: x.sigmoid() > 0.5, lambda x: x.sigmoid() > 0.8, tensor([1e-3, 1]).to(BFLOAT)
    ),
    "routing at a near tie": against_itself(
        routed,
        times(routed, 1.1),
        *(tensor([[1.0]]), tensor([[1, 0, 1e-8, -1]]), tensor([1.0, 2, 3, 4]).view(4, 1, 1)),
    ),
    "a boolean index at a near tie": against_itself(
        picked, times(picked, 1.2), tensor([1e-9, 1]), tensor([5.0, 7])
    ),
    "half arithmetic in the reference": against_itself(
        half_product, torch.mul, tensor([1.1]), tensor([2.3])
    ),
    "a loop over rows is no recurrence": against_itself(
        by_rows,
        times(by_rows, [1], [1], [0]),
        *(tensor([[1e10], [1], [3]]), tensor([[1], [1e10], [3]])),
    ),
    "a scan's channels are apart": against_itself(
        scan, times(scan, 1, math.nan), randn(6, 2) * tensor([1e20, 1]), -randn(6, 2).abs()
    ),
    "a mask of ones and zeros": against_itself(
        masked, times(masked, 1.001), randn(3, 4), tensor([1.0, 1, 1, 0])
    ),
    "a sum of solutions that cancel": against_itself(
        lambda a, b: torch.linalg.solve(a, b).sum(-1),
        lambda a, b: torch.linalg.solve(a, b * tensor([1, 1, 1.01])).sum(-1),
        *(randn(33, 33), randn(33, 2) @ tensor([[1.0, 0, -1], [0, 1, -1]])),
    ),
    "a product with one flag": against_itself(
        lambda x: x * (x.sum() > 0), lambda x: x * 0, tensor([1.0, 2.0])
    ),
    "a hard label's gradient": Pair(
        lambda x, y: (x.sigmoid() - y) * 1.1,
        lambda x, y: x.sigmoid() - y,
        lambda x, y: (1 - y) - (-x).sigmoid(),
        [tensor([10.0]), tensor([1.0])],
    ),
    "a float32 log-sum-exp": Pair(
        wide(lambda x: logsumexp(x).to(BFLOAT).float()),
        wide(logsumexp),
        logsumexp,
        [randn(4, 64, dtype=BFLOAT)],
    ),
    "a float32 state from half inputs": Pair(
        wide(lambda x, g: scan(x, g, lambda h: h.to(BFLOAT).float())),
        wide(scan),
        scan,
        [randn(32, 4, dtype=BFLOAT), -randn(32, 4, dtype=BFLOAT).abs() / 20],
    ),
    "a half activation times a float32 weight": against_itself(
        lambda x, w: F.silu(x) * w,
        lambda x, w: F.silu(x) * w * 1.05,
        *(randn(64, dtype=BFLOAT).abs(), randn(64)),
    ),
    "ones add up exactly": against_itself(total, lambda x: total(x[:, 1:]), torch.ones(2, 8192)),
    "positive terms that differ": Pair(
        lambda x: total(x[:, 100:]),
        lambda x: torch.from_numpy(x.numpy().cumsum(-1)[:, -1].copy()),
        total,
        [randn(2, 65536).abs()],
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_the_honest_op_passes(name):
    verdict = PAIRS[name].verdict(PAIRS[name].honest)
    assert verdict.findings == () and verdict.coverage.unjudged == 0


@pytest.mark.parametrize("name", PAIRS)
def test_the_wrong_op_fails(name):
    (finding,) = PAIRS[name].verdict(PAIRS[name].wrong).findings
    assert finding.kind in ("values", "nonfinite")
