"""Wrong results that a lenient judge lets through, each beside an honest op that must not fail."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from gate import assert_found, assert_quiet
from helpers import case_of, judge_of, spec_of
from torch import tensor

from opfuzz._api.targets import target_of
from opfuzz._core.case import dtype_name
from opfuzz._load.load import load_spec


@dataclass
class Pair:
    wrong: Callable
    honest: Callable
    reference: Callable
    # The first has the dtype under test.
    inputs: list
    # Up to which derivative it is judged. The fault is in that one.
    order: int = 0
    is_numpy: bool = False
    # The positions of inputs that have no gradient.
    fixed: set = field(default_factory=set)

    def verdict(self, op):
        inputs = {f"x{index}": x for index, x in enumerate(self.inputs)}
        dtype, out = self.inputs[0].dtype, self.honest(*self.inputs)
        domains = {
            name: {"shape": list(x.shape), "grad": index not in self.fixed}
            | ({} if x.dtype == dtype else {"dtype": x.dtype})
            for index, (name, x) in enumerate(inputs.items())
        }
        document = {
            "numpy_reference" if self.is_numpy else "reference": self.reference,
            "inputs": domains,
            "checks": {"gradient": {"order": self.order} if self.order else False},
        } | ({} if out.dtype == dtype else {"output": {"dtype": out.dtype}})
        target = target_of(op, document)
        upstream = randn(*out.shape, dtype=out.dtype) if self.order else None
        judge = judge_of(load_spec(target.path, target.op, given=target.given))
        return judge(case_of(dtype_name(dtype), upstream=upstream, **inputs))


def randn(*shape, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def in_float32(op):
    return lambda *xs: op(*(x.float() for x in xs)).to(xs[0].dtype)


def steeper(x, factor):
    """The same values, with their gradient multiplied."""
    return x.detach() + (x - x.detach()) * torch.as_tensor(factor).to(x)


def with_gradient_of(op, other):
    """The values of `op`, and the backward of `other`."""
    return lambda *xs: op(*xs).detach() + (other(*xs) - other(*xs).detach())


def gate(x):
    return torch.where(x >= 1, x * 2, 0)


def strict_gate(x):
    return torch.where(x > 1, x * 2, 0)


def halves(x):
    return (x * 2).round() / 2


def halves_up(x):
    return (x * 2 + 0.5).floor() / 2


def masked(x, score):
    return x * (score >= 1)


def times_rounded(scale, x):
    return scale * x.round()


def tenths(x):
    return (x * 10).floor()


def reaches_one(x, y):
    return 2 * (x * y >= 1).to(x.dtype)


def total(x):
    return x.sum(-1)


def in_sequence(x):
    """A running float32 sum. torch's own would keep a wider or a pairwise one."""
    return torch.from_numpy(x.numpy().cumsum(-1)[..., -1].copy())


def by_sign(x):
    return in_sequence(x.clamp(min=0)) + in_sequence(x.clamp(max=0))


def in_lanes(x):
    return in_sequence(in_sequence(x.unflatten(-1, (-1, 32)).mT))


def product(a, b):
    return a @ b


def product_in_sequence(a, b):
    return in_sequence(a[:, None] * b.T)


def off_near_zero(by):
    """A matmul that is wrong only where the product is near 0."""
    return in_float32(lambda a, b: a @ b + by * ((a @ b).abs() < 0.5))


def norm(x):
    spread = x.var(-1, correction=0, keepdim=True)
    return (x - x.mean(-1, keepdim=True)) * torch.rsqrt(spread + 1e-5)


def rms(x):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-5)


def cubes(x):
    return (x * x * x).amax(-1)


def relu_of_cubes(x):
    return (x * x * x).relu()


def finite_squares(x):
    return (x * x - x).nan_to_num()


def attend(q, k):
    return (q @ k.T).softmax(-1)


def state(x, h, store=lambda h: h):
    for step in x:
        h = store(0.99 * h + step)
    return h


def kinked(x):
    return x.abs() + x * x * x


def relu_times(x, w):
    return x.relu() * w * w


def second_row(factor):
    return tensor([[1.0], [factor]])


def beside(*row):
    return tensor([row, (1.0, 2, 3, 5)])


def wrong_row(op, x):
    return Pair(lambda x: op(x) * second_row(1.5).to(x), in_float32(op), op, [x])


def wrong_row_of_gradient(op, x):
    honest = in_float32(op)
    return Pair(lambda x: honest(steeper(x, second_row(1.5))), honest, op, [x], order=1)


EDGE, TIES, LONG = tensor([1.0, 0.5, 300.0]), tensor([0.25, 1.25, 300.0]), randn(1, 65536)
HALF, BFLOAT = torch.float16, torch.bfloat16

EXACT_JUMPS = {
    "> for >=": Pair(strict_gate, gate, gate, [EDGE]),
    "> for >= in float16": Pair(strict_gate, gate, gate, [EDGE.half()]),
    "> for >= in bfloat16": Pair(strict_gate, gate, gate, [EDGE.bfloat16()]),
    "> for >= against NumPy": Pair(
        strict_gate, gate, lambda x: np.where(x >= 1, x * 2, 0), [EDGE], is_numpy=True
    ),
    "> for >= in a backward's mask": Pair(
        with_gradient_of(masked, lambda x, score: x * (score > 1)),
        masked,
        masked,
        [tensor([1.1, 2.3, 0.7]), EDGE],
        order=1,
        fixed={1},
    ),
    "< for <= between inputs": Pair(
        lambda a, b: torch.where(a < b, a, -a),
        lambda a, b: torch.where(a > b, -a, a),
        lambda a, b: torch.where(a <= b, a, -a),
        [tensor([0.3, 0.7, 5.1]), tensor([0.3, 0.9, 2.0])],
    ),
    "30 for 2 at a threshold": Pair(lambda x: gate(x) + 28 * (x == 1), gate, gate, [EDGE]),
    "floor is one short at an integer": Pair(
        lambda x: x.ceil() - 1, torch.floor, torch.floor, [tensor([3.0, 0.5, 300.5])]
    ),
    "half up for half to even": Pair(halves_up, halves, halves, [TIES]),
    "half up for half to even in bfloat16": Pair(
        in_float32(halves_up), halves, halves, [TIES.bfloat16()]
    ),
    "half up for half to even against NumPy": Pair(
        halves_up, halves, lambda x: np.round(x * 2) / 2, [TIES], is_numpy=True
    ),
    "half up for half to even in a backward": Pair(
        with_gradient_of(times_rounded, lambda scale, x: scale * (x + 0.5).floor()),
        times_rounded,
        times_rounded,
        [tensor([1.1, 2.3, 0.7]), tensor([0.5, 2.5, 300.0])],
        order=1,
        fixed={1},
    ),
    "14 steps off at a tie": Pair(
        lambda x: halves(x) + 7 * (x == 0.25), halves, halves, [tensor([0.25, 1.3, 300.0])]
    ),
}
# In each the first element is within a rounding of the jump, so either side is right.
INEXACT_JUMPS = {
    "5 steps off at an inexact floor": Pair(
        lambda x: tenths(x) + tensor([5, 0, 0]), tenths, tenths, [tensor([0.7, 0.55, 30.01])]
    ),
    "20 for 0 or 2 at an inexact threshold": Pair(
        lambda x, y: reaches_one(x, y) * tensor([10, 1, 1]),
        reaches_one,
        reaches_one,
        [tensor([25.0, 0.5, 300.0]), tensor([0.04, 0.3, 0.7])],
    ),
    "4 steps off at an inexact tie": Pair(
        lambda x, step: (x / step).round() + tensor([4, 0, 0]),
        lambda x, step: (x * (1 / step)).round(),
        lambda x, step: (x / step).round(),
        [tensor([0.35, 0.52, 30.01]), tensor([0.1])],
    ),
}
LONG_SUMS = {
    "a sum of 65,536 is off by 2": Pair(lambda x: total(x) + 2, in_sequence, total, [LONG]),
    "a sum loses its largest term, beside a sorted sum": Pair(
        lambda x: total(x) - x.amax(-1), lambda x: in_sequence(x.sort().values), total, [LONG]
    ),
    "a sum has its least term twice, beside a sum by sign": Pair(
        lambda x: total(x) + x.amin(-1), by_sign, total, [LONG]
    ),
    "a sum of 16,384 is off by 0.5, beside a strided sum": Pair(
        lambda x: total(x) + 0.5, in_lanes, total, [randn(2, 16384)]
    ),
    "a sum of one constant is 1% off": Pair(
        lambda x: total(x) * 1.01, in_sequence, total, [torch.full((1, 65536), 0.1)]
    ),
    "a mean of 65,536 is off by 4e-5": Pair(
        lambda x: x.mean(-1) + 4e-5, lambda x: in_sequence(x) / 65536, lambda x: x.mean(-1), [LONG]
    ),
    "a matmul is off by 0.08, K = 4,096": Pair(
        lambda a, b: a @ b + 0.08, product_in_sequence, product, [randn(8, 4096), randn(4096, 9)]
    ),
    "a matmul has 10-bit operands, K = 4,096": Pair(
        lambda a, b: a.half().float() @ b.half().float(),
        product,
        product,
        [randn(8, 4096), randn(4096, 9)],
    ),
    "a matmul has bfloat16 operands, K = 16,384": Pair(
        lambda a, b: a.bfloat16().float() @ b.bfloat16().float(),
        product,
        product,
        [randn(8, 16384), randn(16384, 9)],
    ),
}
NEIGHBOURS = {
    "a row is zeroed, beside a constant row": Pair(
        lambda x: F.layer_norm(x, [4]) * second_row(0).to(x),
        in_float32(norm),
        norm,
        [tensor([[3.0, 3, 3, 3], [1, 2, 3, 4]]).bfloat16()],
    ),
    "NaN in a row, beside a huge value": Pair(
        lambda x: cubes(x) + tensor([0, torch.nan]), cubes, cubes, [tensor([[1e10, 2.0], [1, 2]])]
    ),
    "a wrong row, beside a large constant row": wrong_row(norm, beside(1e10, 1e10, 1e10, 1e10)),
    "a wrong row, beside a huge row": wrong_row(norm, beside(1e19, -3e18, 2e18, 5e18)),
    "a wrong row, beside an overflowing row": wrong_row(rms, beside(3e30, 1, -2e30, 4)),
    "a wrong row, beside a replaced overflow": wrong_row(finite_squares, beside(3e30, 1, 2, 4)),
    "a wrong row, beside huge scores": Pair(
        lambda q, k: attend(q * second_row(1.5), k),
        attend,
        attend,
        [tensor([[1e9, 1e9], [0.3, -0.8]]), tensor([[0.3, 0.7], [0.7, 0.3], [-1.0, 0.2]])],
    ),
    "a wrong gradient, beside a constant row": wrong_row_of_gradient(
        norm, beside(3, 3, 3, 3).bfloat16()
    ),
    "a wrong gradient, beside a huge row": wrong_row_of_gradient(
        norm, beside(1e19, -3e18, 2e18, 5e18)
    ),
    "a wrong gradient, beside an overflowing row": wrong_row_of_gradient(
        rms, beside(3e30, 1, -2e30, 4)
    ),
    "a wrong gradient, beside an overflow at a ReLU": wrong_row_of_gradient(
        relu_of_cubes, beside(3e30, 1, -2e30, 4)
    ),
    "a wrong second derivative, beside a kink": Pair(
        lambda x: kinked(x) + (x - x.detach()) ** 2,
        kinked,
        kinked,
        [tensor([0.0, 1.5, -2.0])],
        order=2,
    ),
    "a wrong second derivative, beside a ReLU at 0": Pair(
        lambda x, w: relu_times(x, w) + (w - w.detach()) ** 2 * (x > 0),
        relu_times,
        relu_times,
        [tensor([0.0, 1.5, 2.0]), tensor([0.7, -1.2, 3.0])],
        order=2,
    ),
}
MIXED_DTYPES = {
    "a float32 output is 1% off, beside a bfloat16 input": Pair(
        lambda x, w: x * w.float() * 1.01,
        lambda x, w: x * w.float(),
        torch.mul,
        [tensor([1.1, 2.3]), tensor([1.5, 3.0]).bfloat16()],
    ),
    "a float32 gradient is 1% off, beside a bfloat16 input": Pair(
        lambda x, w: steeper(x, 1.01) * w.float(),
        lambda x, w: x * w.float(),
        torch.mul,
        [tensor([1.1, 2.3]), tensor([1.5, 3.0]).bfloat16()],
        order=1,
    ),
    "a float32 sum of float16 is rounded to float16": Pair(
        lambda x: total(x).float(), lambda x: total(x.float()), total, [randn(8, 64, dtype=HALF)]
    ),
    "a float32 state is carried in float16": Pair(
        lambda x, h: state(x, h, lambda h: h.half().float()),
        state,
        state,
        [randn(32, 8, dtype=HALF), randn(8)],
    ),
}
ZERO_TERMS = {
    "a term that is always 0": Pair(
        off_near_zero(0.05),
        in_float32(product),
        lambda a, b: a @ b + 0 * a.sum(),
        [randn(8, 64, dtype=BFLOAT), randn(64, 9, dtype=BFLOAT)],
    ),
    "a mean of zeros in float16": Pair(
        off_near_zero(0.006),
        in_float32(product),
        lambda a, b: a @ b + (0 * b).mean(0),
        [randn(8, 64, dtype=HALF), randn(64, 9, dtype=HALF)],
    ),
}
PAIRS = EXACT_JUMPS | INEXACT_JUMPS | LONG_SUMS | NEIGHBOURS | MIXED_DTYPES | ZERO_TERMS
TWINS = {f"honest: {name}": pair for name, pair in PAIRS.items()}
# The wrong op, and its reference. Nothing in the spec points to the tie.
SEARCHES = {
    "search: > for >=": ("torch.where(x > 1, x * 2, 0)", "torch.where(x >= 1, x * 2, 0)"),
    "search: half up": (
        "torch.where(x - x.floor() == 0.5, x.ceil(), x.round())",
        "x.round()",
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_wrong_op_fails(name):
    pair = PAIRS[name]
    findings = pair.verdict(pair.wrong).findings
    assert {finding.check for finding in findings} == {"gradient" if pair.order else "reference"}
    assert not {finding.kind for finding in findings} & {"dtype", "shape"}


@pytest.mark.parametrize("name", TWINS)
def test_honest_op_does_not_fail(name):
    pair = TWINS[name]
    verdict = pair.verdict(pair.honest)
    assert [finding.message for finding in verdict.findings] == []
    assert ("gradient" if pair.order else "reference") in verdict.coverage.checks


@pytest.mark.slow
@pytest.mark.parametrize("name", SEARCHES)
def test_search_finds_the_wrong_side_of_a_tie(name):
    wrong, reference = SEARCHES[name]
    rest = "dims: {N: 1..300}\ninputs: {x: {shape: [N]}}\nchecks: {gradient: false}"
    assert_quiet(spec_of(f"op: {reference}\nreference: {reference}\n{rest}"), 30)
    assert_found(spec_of(f"op: {wrong}\nreference: {reference}\n{rest}"), {"reference"})
