"""`opfuzz.triton_launches`"""

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from opfuzz._core.case import ORDERS, Launch, Operand
from opfuzz._core.errors import OpfuzzError, suggest
from opfuzz._core.storages import mark_input
from opfuzz._triton import hooks
from opfuzz._triton.launches import Launches


@contextlib.contextmanager
def triton_launches(
    *inputs: Tensor,
    configs: Mapping[str, str] | None = None,
    trial: bool = False,
    order: str = "ascending",
    seed: int | None = None,
    garbage: int = 0xFF,
    stray_loads: bool = False,
    grids_only: bool = False,
) -> Iterator[None]:
    """Inside the block, Triton kernels are launched as in a case of opfuzz.

    Under the interpreter, it raises AssertionError if a kernel has reached outside a tensor, or
    between the elements of one of `inputs`.
    """
    if order not in ORDERS:
        raise OpfuzzError(f"order: unknown order '{order}'.{suggest(order, ORDERS)}")
    launches = Launches(Launch(dict(configs or {}), 0, trial, order, garbage, grids_only), seed)
    named = {f"input {index}": tensor for index, tensor in enumerate(inputs)}
    storages = [tensor.untyped_storage() for tensor in inputs]
    for tensor, storage in zip(inputs, storages):
        like = torch.empty_like(tensor, device="meta")
        view = Operand(like, "strided", tuple(tensor.stride()), int(tensor.storage_offset()))
        # Where inputs share a storage, each may be reached through the other.
        mark_input(storage, view if sum(s is storage for s in storages) == 1 else None)
    try:
        with hooks.removed_afterwards(), launches.during("forward", named):
            hooks.install()
            yield
    finally:
        for storage in storages:
            mark_input(storage, None)
        for stray in launches.strays.values():
            if not (stray_loads and stray.is_plain_load):
                raise AssertionError(str(stray))
