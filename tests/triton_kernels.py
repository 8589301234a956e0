"""Small Triton kernels. Their arguments switch on a fault."""

import os

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def _double(x, out, n, row, step, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    b, i = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.static_assert(FAULT != "refuses" or BLOCK != 4)
    if FAULT != "narrow":
        b, i = b.to(tl.int64), i.to(tl.int64)
    values = tl.load(x + b * row + i * step, i < n + (FAULT == "loads"))  # the load
    tl.store(out + b * n + i, 2 * values, i < n + (FAULT == "stores"))  # the store


def double(x, fault=""):
    out, (B, N) = torch.empty_like(x, memory_format=torch.contiguous_format), x.shape
    _double[(B, triton.cdiv(N, 64))](x, out, N, *x.stride(), 64, fault)
    return out


def ignoring_strides(x):
    out, (B, N) = x.new_empty(x.shape), x.shape
    _double[(B, triton.cdiv(N, 64))](x, out, N, N, 1, 64, "")
    return out


def _configs(*blocks, **more):
    return [triton.Config({"BLOCK": b}, num_warps=w, **more) for b in blocks for w in (2, 4)]


def _wide_enough(configs, named, **_):
    return [config for config in configs if config.kwargs["BLOCK"] >= 8]


_TUNED = {
    "all": triton.autotune(_configs(4, 8, 16), ["n"])(_double),
    "wide": triton.autotune(_configs(8, 16), ["n"])(_double),
    "other": triton.autotune(_configs(2, 32), ["n"])(_double),
    "pruned": triton.autotune(_configs(4, 8, 16), ["n"], {"early_config_prune": _wide_enough})(
        _double
    ),
}


def tuned(x, configs="all", fault=""):
    """Its grid suits blocks of 8 or more."""
    out, (B, N) = x.new_empty(x.shape), x.shape
    _TUNED[configs][(B, triton.cdiv(N, 8))](x, out, N, *x.stride(), FAULT=fault)
    return out


def tuned_badly(x):
    return tuned(x)


def tuned_well(x):
    return tuned(x, "wide")


def tuned_otherwise(x):
    return tuned(x, "other")


def _just_wide_enough(configs, named, **_):
    return [next(config for config in configs if config.kwargs["BLOCK"] >= named["n"])]


_KEYED = {
    key: triton.autotune(_configs(8, 64), [key], {"early_config_prune": _just_wide_enough})(_double)
    for key in ("n", "step")
}


def one_block(x, key):
    out, (B, N) = x.new_empty(x.shape), x.shape
    _KEYED[key][(B,)](x.contiguous(), out, N, N, 1, FAULT="")
    return out


def crashing_when_narrow(x):
    def grid(meta):
        if meta["BLOCK"] == 4:
            os.abort()
        return len(x), triton.cdiv(x.shape[1], 8)

    out = x.new_empty(x.shape)
    _TUNED["all"][grid](x, out, x.shape[1], *x.stride(), FAULT="")
    return out


@triton.jit
def _add_rows(x, out, lock, n, BLOCK: tl.constexpr, HOW: tl.constexpr):
    b, i = tl.program_id(0), tl.arange(0, BLOCK)
    row = tl.load(x + b * n + i, i < n, other=0.0)
    if HOW == "atomic":
        tl.atomic_add(out + i, row, i < n)
        return
    if HOW == "locked" or HOW == "unlocked early":
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
    if HOW == "in turn":
        while tl.load(lock, volatile=True) != b:
            pass
    if HOW == "after a barrier":
        tl.atomic_add(lock + 1, 1)
        while tl.atomic_add(lock + 1, 0) < tl.num_programs(0) or tl.load(lock) != b:
            pass
    total = tl.load(out + i, i < n, other=0.0) + row  # the total so far
    if HOW == "unlocked early":
        tl.atomic_xchg(lock, 0)
    tl.store(out + i, total, i < n)  # the new total
    if HOW == "locked":
        tl.atomic_xchg(lock, 0)
    if HOW == "in turn" or HOW == "after a barrier":
        tl.atomic_add(lock, 1)


def add_rows(x, how):
    out, lock = x.new_zeros(x.shape[1]), x.new_zeros(2, dtype=torch.int32)
    _add_rows[(len(x),)](x.contiguous(), out, lock, len(out), triton.next_power_of_2(len(out)), how)
    return out


def racing(x):
    return add_rows(x, "plain")


def atomic(x):
    return add_rows(x, "atomic")


def _zero(named):
    named["out"].zero_()


_ADDING = {
    "nothing": triton.autotune(_configs(64, 128), ["n"])(_add_rows),
    "reset": triton.autotune(_configs(64, 128), ["n"], reset_to_zero=["out"])(_add_rows),
    "restore": triton.autotune(_configs(64, 128), ["n"], restore_value=["out"])(_add_rows),
    "hook": triton.autotune(_configs(64, 128, pre_hook=_zero), ["n"])(
        triton.heuristics({"HOW": lambda named: "atomic"})(_add_rows)
    ),
}


def add_rows_tuned(x, care, allocate="new_zeros"):
    out = getattr(x, allocate)(x.shape[1])
    _ADDING[care][(len(x),)](x.contiguous(), out, None, len(out), HOW="atomic")
    return out


def add_rows_in_parts(x, width):
    """Adds up each row, and then its first `width` columns again."""
    out = x.new_zeros(x.shape[1])
    for part in (x, x[:, :width]):
        _ADDING["reset"][(len(x),)](part.contiguous(), out, None, part.shape[1], HOW="atomic")
    return out


@triton.jit
def _partial_sums(x, parts, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(parts + tl.program_id(0), tl.sum(tl.load(x + i, i < n, other=0.0)))


_SUMMING = [
    triton.autotune(_configs(8, 16), ["n"], reset_to_zero=names)(_partial_sums)
    for names in ([], ["parts"])
]


def total(x, resets):
    parts, n = x.new_zeros(triton.cdiv(x.numel(), 8)), x.numel()
    _SUMMING[resets][lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x.contiguous(), parts, n)
    return parts.sum()


@triton.jit
def _least(x, out, n, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    i = tl.arange(0, BLOCK)
    row = x + tl.program_id(0) * n + i
    unused = tl.load(row, i < n)
    values = tl.load(row, i < n)  # without other
    if FAULT == "sum":
        tl.store(out + tl.program_id(0), tl.sum(values))
    else:
        values = values if FAULT else tl.where(i < n, unused, float("inf"))
        tl.store(out + tl.program_id(0), tl.min(values))


def least(x, fault=""):
    out, (B, N) = x.new_empty(len(x)), x.shape
    _least[(B,)](x.contiguous(), out, N, triton.next_power_of_2(N), fault)
    return out


def least_twice(x):
    return least(x, "sum"), least(x, "sum")


@triton.jit
def _double_cells(x, out, n, ROWS: tl.constexpr):
    cell = tl.program_id(ROWS) * n + tl.program_id(1 - ROWS)
    tl.store(out + cell, 2 * tl.load(x + cell))


def cells_on_axis_1(x):
    out = x.new_empty(x.shape)
    _double_cells[(1, x.numel())](x.contiguous(), out, 1, 1)
    return out


def cells_on_axis_0(x):
    out = x.new_empty(x.shape)
    _double_cells[(x.numel(), 1)](x.contiguous(), out, 1, 0)
    return out


@triton.jit
def _double_at(table, out, n, BLOCK: tl.constexpr, EXTRA: tl.constexpr):
    x, i = tl.load(table).to(tl.pointer_type(tl.float32)), tl.arange(0, BLOCK.value)
    tl.store(out + i, 2 * tl.load(x + i, i < n + EXTRA), i < n)


def through_a_table(x, extra):
    out, table = x.new_empty(x.shape), torch.tensor([x.data_ptr()])
    _double_at[(1,)](table, out, x.numel(), 256, extra)
    return out


@triton.jit
def _double_beside(out, distance, n):
    i = tl.arange(0, 256)
    tl.store(out + i, 2 * tl.load(out + distance + i, i < n), i < n)


def by_its_distance(x):
    out = x.new_empty(x.shape)
    _double_beside[(1,)](out, (x.data_ptr() - out.data_ptr()) // 4, x.numel())
    return out


@triton.jit
def _double_block(x, out, n):
    source = tl.make_block_ptr(x, (n,), (1,), (0,), (256,), (0,))
    values = tl.load(source, boundary_check=(0,))
    target = tl.make_block_ptr(out, (n,), (1,), (0,), (256,), (0,))
    tl.store(target, 2 * values + 0 * tl.sum(values), boundary_check=(0,))


def by_block_pointers(x):
    out = x.new_empty(x.shape)
    _double_block[(1,)](x, out, x.numel())
    return out


@triton.jit
def _double_tile(x, out):
    out.store([0, 0], 2 * x.load([0, 0]))


def described(x):
    out = x.new_empty(len(x), 16)[:, : x.shape[1]]
    _double_tile[(1,)](*(TensorDescriptor.from_tensor(t, [8, 16]) for t in (x, out)))
    return out


@triton.jit
def _square(x, out, ALLOW: tl.constexpr):
    cells = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
    tl.store(out + cells, tl.dot(tl.load(x + cells), tl.load(x + cells), allow_tf32=ALLOW))


def square(x, allow=True):
    out = x.new_empty(16, 16)
    _square[(1,)](x.contiguous(), out, allow)
    return out


def asks_the_driver(x):
    return x * triton.runtime.driver.active.get_current_device()
