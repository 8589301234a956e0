"""Operators of torch.library, most of them registered wrongly."""

import torch
from torch import Tensor
from torch.library import custom_op


def _twice(name, fake=torch.empty_like):
    @custom_op(f"opfuzz_tests::{name}", mutates_args=())
    def operator(x: Tensor) -> Tensor:
        return 2 * x

    if fake:
        operator.register_fake(fake)
    operator.register_autograd(lambda ctx, upstream: 2 * upstream)
    return operator


right = _twice("right", lambda x: 2 * x)
without_a_fake = _twice("without_a_fake", None)
fake_ignores_strides = _twice("fake_ignores_strides", lambda x: x.new_empty(x.shape))
fake_drops_a_column = _twice("fake_drops_a_column", lambda x: 2 * x[:, :40])


@custom_op("opfuzz_tests::overwrites", mutates_args=())
def _overwrites(x: Tensor) -> Tensor:
    return x.mul_(2).clone()


def overwrites_its_argument(x):
    return torch.ops.opfuzz_tests.overwrites(x.detach().clone())


@custom_op("opfuzz_tests::forward_only", mutates_args=())
def forward_only(x: Tensor) -> Tensor:
    return 2 * x


forward_only.register_fake(lambda x: 2 * x)


class Wrapped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return forward_only(x)

    @staticmethod
    def backward(ctx, upstream):
        return 2 * upstream
