"""cumsum(x [N]) in one pass, in which each block waits for the total of those before it."""

import torch
import triton
import triton.language as tl


@triton.jit
def _scan(x, out, totals, ready, tickets, N, BLOCK: tl.constexpr, EARLY: tl.constexpr):
    # Blocks go by ticket, so that no program waits for one that has not started.
    block = tl.atomic_add(tickets, 1)
    i = block * BLOCK + tl.arange(0, BLOCK)
    z = tl.load(x + i, i < N, other=0.0).to(tl.float32)
    carry = 0.0
    if block > 0:
        while tl.atomic_add(ready + block - 1, 0) == 0:
            pass
        carry = tl.load(totals + block - 1, volatile=True)
    if EARLY:
        tl.atomic_xchg(ready + block, 1)
    tl.store(totals + block, carry + tl.sum(z, 0))
    if not EARLY:
        tl.debug_barrier()
        tl.atomic_xchg(ready + block, 1)
    tl.store(out + i, carry + tl.cumsum(z, 0), i < N)


def _launch(x, early):
    blocks, out = triton.cdiv(len(x), 256), torch.empty_like(x)
    totals = x.new_zeros(blocks, dtype=torch.float32)
    ready, tickets = x.new_zeros(blocks, dtype=torch.int32), x.new_zeros(1, dtype=torch.int32)
    _scan[(blocks,)](x, out, totals, ready, tickets, len(x), 256, early)
    return out


def good(x):
    return _launch(x, early=False)


def bad_flag_before_total(x):
    """A block raises its flag before it has stored its total."""
    return _launch(x, early=True)
