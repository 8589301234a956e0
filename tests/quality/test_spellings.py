"""Spellings of one formula get about the same allowance."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.precision import Precision
from opfuzz._oracle.recorder import record
from opfuzz._oracle.rule import RoundingRule
from opfuzz._spec.model import Accuracy


def scores(q, k):
    return q @ k.T / math.sqrt(q.shape[-1])


def future(q, k):
    return torch.ones(len(q), len(k), dtype=torch.bool).triu(1)


def masked(q, k):
    return scores(q, k).masked_fill(future(q, k), -math.inf)


def written(s, dim):
    weights = (s - s.amax(dim, keepdim=True)).exp()
    return weights / weights.sum(dim, keepdim=True)


def by_minimum(q, k, v):
    bias = torch.full((len(q), len(k)), torch.finfo(q.dtype).min, dtype=q.dtype).triu(1)
    return F.softmax(scores(q, k) + bias, -1, dtype=torch.float32).to(q.dtype) @ v


def by_einsum(q, k, v):
    s = torch.einsum("ld,sd->ls", q * q.shape[-1] ** -0.5, k)
    return torch.einsum("ls,sd->ld", s.where(~future(q, k), -1e9).softmax(1), v)


def in_place(q, k, v):
    s = scores(q, k).masked_fill_(future(q, k), -math.inf)
    weights = s.sub_(s.detach().amax(-1, keepdim=True)).exp_()
    return weights @ v / weights.sum(-1, keepdim=True)


def running_sum(x):
    total, sums = torch.zeros_like(x[0]), []
    for row in x:
        total = total + row
        sums.append(total)
    return torch.stack(sums)


def running_sum_in_place(x):
    total, out = torch.zeros(x.shape[1], dtype=torch.float32), torch.empty_like(x)
    for t in range(len(x)):
        total += x[t].float()
        out[t] = total.to(x.dtype)
    return out


def llama_norm(x, w):
    wide = x.to(torch.float32)
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def written_norm(x, w):
    centred = x - x.sum(-1, keepdim=True) / x.shape[-1]
    return centred / ((centred * centred).mean(-1, keepdim=True) + 1e-5).sqrt() * w


# The number of inputs, and the spellings. The first is the plainest.
FORMULAS = {
    "attention": (
        3,
        lambda q, k, v: masked(q, k).softmax(-1) @ v,
        lambda q, k, v: (masked(q.float(), k.float()).softmax(-1) @ v.float()).to(q.dtype),
        lambda q, k, v: masked(q, k).T.softmax(0).T @ v,
        lambda q, k, v: written(masked(q, k), -1) @ v,
        lambda q, k, v: written(masked(q, k).T, 0).T @ v,
        lambda q, k, v: masked(q, k).log_softmax(-1).exp() @ v,
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        by_minimum,
        by_einsum,
        in_place,
    ),
    "matmul": (
        2,
        lambda a, b: a @ b.T,
        F.linear,
        lambda a, b: torch.einsum("mk,nk->mn", a, b),
        lambda a, b: (a.float() @ b.float().T).to(a.dtype),
        lambda a, b: a @ b.T + 0 * a.sum(),
    ),
    "running sum": (1, lambda x: x.cumsum(0), running_sum, running_sum_in_place),
    "rms norm": (2, lambda x, w: F.rms_norm(x, x.shape[-1:], eps=1e-6) * w, llama_norm),
    "layer norm": (2, lambda x, w: F.layer_norm(x, x.shape[-1:]) * w, written_norm),
}
SPELLINGS = [(name, i) for name, own in FORMULAS.items() for i in range(2, len(own))]


def allowance(formula, inputs, upstream):
    """For the output, or with an upstream gradient for the first input's gradient."""
    dtype = inputs[0].dtype

    def run(observer):
        wide = [observer.input(x.double(), str(i), dtype) for i, x in enumerate(inputs)]
        if upstream is None:
            return [formula(*wide)]
        out = formula(wide[0].requires_grad_(), *wide[1:])
        grad_output = observer.input(upstream[:, : out.shape[1]].double(), "upstream 0", dtype)
        return torch.autograd.grad(out, wide[:1], grad_output)

    tape = record(run)
    truth = tape.results[0].data.detach()
    assert truth.dtype == torch.float64
    # A result that is far off gets its allowance measured.
    comparison = Comparison(
        (truth + 1e4).to(dtype), truth, Precision.of([dtype], False, Accuracy())
    )
    RoundingRule([comparison], tape).settle()
    return truth, float(comparison.allowed.mean())


@pytest.mark.parametrize(("name", "index"), SPELLINGS)
@settings(max_examples=8)
@given(
    st.sampled_from([torch.float32, torch.float16, torch.bfloat16]),
    st.integers(6, 24),
    st.integers(6, 24),
    st.booleans(),
    st.integers(0, 2**16),
)
def test_the_allowance_is_within_a_factor_of_4(name, index, dtype, rows, columns, back, seed):
    count, plain = FORMULAS[name][:2]
    generator = torch.Generator().manual_seed(seed)
    inputs = list(torch.randn(count, rows, columns, generator=generator).to(dtype))
    upstream = torch.randn(rows, 24, generator=generator).to(dtype) if back else None
    (truth, usual), (same, own) = (
        allowance(formula, inputs, upstream) for formula in (plain, FORMULAS[name][index])
    )
    torch.testing.assert_close(same, truth, rtol=1e-10, atol=1e-12)
    assert usual / 4 < own < usual * 4


def test_the_allowance_of_a_loop_in_place_does_not_grow_with_each_step():
    x, upstream = torch.randn(2, 60, 6, generator=torch.Generator().manual_seed(0))
    usual, own = (allowance(f, [x], upstream)[1] for f in (running_sum, running_sum_in_place))
    assert own < usual * 4
