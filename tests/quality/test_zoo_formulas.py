"""In float64 the zoo's scans equal their references, so any alarm about them is about rounding."""

import alarming
import gated_attention
import linear_scan
import pytest
import torch

LENGTHS = [1, 2, 8, 17, 40]


def assert_same(op, reference, inputs):
    def results(function):
        leaves = [x if x is None else x.clone().requires_grad_() for x in inputs]
        out = function(*leaves)
        outs = out if isinstance(out, tuple) else (out,)
        torch.manual_seed(1)
        upstream = [torch.randn(y.shape, dtype=y.dtype) for y in outs]
        return outs, torch.autograd.grad(outs, [x for x in leaves if x is not None], upstream)

    torch.testing.assert_close(results(op), results(reference), rtol=1e-10, atol=1e-10)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def gates(*shape):
    """Mostly near 0, so that early steps still count."""
    return -20 * torch.rand(shape, dtype=torch.float64) ** 16


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", [name for name in vars(linear_scan) if name.startswith("good")])
def test_linear_scan(name, length):
    torch.manual_seed(0)
    inputs = randn(2, length, 3), gates(2, length, 3)
    assert_same(getattr(linear_scan, name), linear_scan.reference, inputs)


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", [n for n in vars(gated_attention) if n.startswith("good")])
def test_gated_attention(name, length, has_state):
    torch.manual_seed(0)
    q, k, v, g = randn(2, length, 3), randn(2, length, 3), randn(2, length, 5), gates(2, length, 3)
    inputs = q, k, v, g, randn(2, 3, 5) if has_state else None
    assert_same(getattr(gated_attention, name), gated_attention.reference, inputs)


@pytest.mark.parametrize("length", [1, 64, 150])
def test_scan_with_a_short_last_chunk(length):
    torch.manual_seed(0)
    q, k, v, g = randn(2, length, 3), randn(2, length, 3), randn(2, length, 5), gates(2, length, 3)
    inputs = q, k, v, g, randn(2, 3, 5)
    expected = gated_attention.reference(*inputs)
    torch.testing.assert_close(alarming.scan_tail(*inputs), expected, rtol=1e-10, atol=1e-10)
