"""Ops that use streams rightly and wrongly, on the simulated device or on CUDA."""

import functools
import itertools
import os

import torch

_calls = itertools.count()


def _gpu(x):
    return getattr(torch, x.device.type)


def _is_mended():
    return "MENDED" in os.environ


def _double_on(stream, x):
    out = torch.empty_like(x)
    with _gpu(x).stream(stream):
        return torch.mul(x.detach(), 2, out=out)


def on_default_stream(x):
    is_right = _is_mended() or x.shape[-1] < 3
    return _double_on(_gpu(x).current_stream() if is_right else _gpu(x).default_stream(), x)


@functools.cache
def _own_stream(gpu):
    return gpu.Stream()


def forks(x, waits=True, joins=True):
    current, own = _gpu(x).current_stream(), _own_stream(_gpu(x))
    if waits:
        own.wait_stream(current)
    with _gpu(x).stream(own):
        # A slow kernel.
        _gpu(x)._sleep(10**7 * waits)
    out = _double_on(own, x)
    if joins:
        current.wait_stream(own)
    return out


class BackwardOnDefaultStream(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, upstream):
        gpu = _gpu(upstream)
        return _double_on(gpu.current_stream() if _is_mended() else gpu.default_stream(), upstream)


def sums_in_any_order(x):
    """As with atomics, no two calls in a row add in the same order."""
    return x.roll(next(_calls), -1).cumsum(-1)[..., -1]


def draws_on_default_stream(p):
    with _gpu(p).stream(_gpu(p).current_stream() if _is_mended() else _gpu(p).default_stream()):
        return (p.log() - torch.empty_like(p).exponential_().log()).argmax(-1)


def draws_on_the_host(p):
    noise = torch.empty_like(p).exponential_() if _is_mended() else p.new_empty(p.shape)
    for column in range(0 if _is_mended() else p.shape[1]):
        noise[:, column].fill_(torch.empty((), dtype=torch.float64).exponential_().item())
    return (p.log() - noise.log()).argmax(-1)


def waits_for_the_host(x):
    return x - (x.max() if _is_mended() else x.max().item())


_last_maximum = [0.0]


def bakes_in_a_value(x):
    if _is_mended():
        return x - x.max()
    if not _gpu(x).is_current_stream_capturing():
        _last_maximum[0] = x.max().item()
    return x - _last_maximum[0]


def zeroes_its_workspace_once(x):
    gpu = _gpu(x)
    # The default stream is not captured.
    with gpu.stream(gpu.current_stream() if _is_mended() else gpu.default_stream()):
        workspace = torch.zeros(x.shape, dtype=x.dtype, device=x.device)
    if not (_is_mended() or gpu.is_current_stream_capturing()):
        gpu.synchronize()
    return workspace.add_(x).add_(x)
