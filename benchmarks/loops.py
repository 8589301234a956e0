"""What opfuzz's speed is compared with: hand-written tests of softmax, and bare loops.

Each gives its distinct cases per second of processor time.
"""

import os
import time

# With its plugin on, hypothesis-torch would slow every test here, used or not.
os.environ["HYPOTHESIS_NO_PLUGINS"] = "1"

import hypothesis
import numpy as np
import torch
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

BAND = 4096
ELEMENTS = st.floats(-100, 100, width=32)


def with_numpy_arrays(shape, seconds):
    return _hand_written(arrays(np.float32, shape, elements=ELEMENTS).map(torch.tensor), seconds)


def with_hypothesis_torch(shape, seconds):
    """None if it is not installed, and 0 if it cannot make a tensor of this shape."""
    try:
        from hypothesis_torch import tensor_strategy
    except ImportError:
        return None
    cpu = torch.device("cpu")
    tensors = tensor_strategy(
        torch.float32, shape, elements=ELEMENTS, device=cpu, requires_grad=False,
        pin_memory=False, layout=torch.strided, memory_format=torch.contiguous_format,
    )  # fmt: skip
    try:
        return _hand_written(tensors, seconds)
    except hypothesis.errors.HypothesisException:
        return 0


def bare_forward(shape, seconds):
    def test():
        x = torch.rand(shape) * 200 - 100
        _compare(torch.softmax(x, -1), torch.softmax(x.double(), -1))

    return _rate(test, seconds)


def bare_with_backward_and_guards(shape, seconds):
    def test():
        x, upstream = torch.rand(shape) * 200 - 100, torch.randn(shape)
        (leaf, pull), buffers = zip(*map(_amid_poison, (x, upstream)))
        copies = [buffer.clone() for buffer in buffers]
        out = torch.softmax(leaf.requires_grad_(), -1)
        (gradient,) = torch.autograd.grad(out, leaf, pull)
        assert all(map(torch.equal, buffers, copies))
        wide = x.double().requires_grad_()
        truth = torch.softmax(wide, -1)
        _compare(out.detach(), truth.detach())
        _compare(gradient, torch.autograd.grad(truth, wide, upstream.double())[0])

    return _rate(test, seconds)


def _amid_poison(values):
    buffer = torch.full((values.nbytes + 2 * BAND,), 0xFF, dtype=torch.uint8)
    view = buffer[BAND:-BAND].view(values.dtype).view(values.shape)
    return view.copy_(values).detach(), buffer


def _compare(got, truth):
    assert ((got - truth).abs() <= 1e-5 + 1e-4 * truth.abs()).all()


def _rate(test, seconds):
    # The first backward imports much of torch.
    test()
    began, cases = time.process_time(), 0
    while time.process_time() < began + seconds:
        test()
        cases += 1
    return cases / (time.process_time() - began)


def _hand_written(tensors, seconds):
    seen = set()

    @hypothesis.settings(
        deadline=None,
        database=None,
        suppress_health_check=[hypothesis.HealthCheck.too_slow],
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(tensors)
    def test(x):
        seen.add(hash(x.numpy().tobytes()))
        torch.testing.assert_close(torch.softmax(x, -1), torch.softmax(x.double(), -1).float())

    began = time.process_time()
    while time.process_time() < began + seconds:
        test()
    return len(seen) / (time.process_time() - began)
