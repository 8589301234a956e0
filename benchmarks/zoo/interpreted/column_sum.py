"""The sums of the columns of x [M, N], as in the gradient of a bias. Programs share the rows."""

import torch
import triton
import triton.language as tl


@triton.jit
def _partial(x, M, N, stride, ROWS: tl.constexpr, COLS: tl.constexpr):
    rows, cols = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLS)
    live = (rows[:, None] < M) & (cols[None, :] < N)
    tile = tl.load(x + rows[:, None] * stride + cols[None, :], live, other=0.0)
    return tl.sum(tile.to(tl.float32), 0)


@triton.jit
def _add(x, out, M, N, stride, COLS: tl.constexpr, ATOMIC: tl.constexpr, ROWS: tl.constexpr):
    part, cols = _partial(x, M, N, stride, ROWS, COLS), tl.arange(0, COLS)
    if ATOMIC:
        tl.atomic_add(out + cols, part, cols < N)
    else:
        tl.store(out + cols, tl.load(out + cols, cols < N) + part, cols < N)


@triton.jit
def _add_under_lock(x, out, lock, M, N, stride, COLS: tl.constexpr, EARLY: tl.constexpr):
    part, cols = _partial(x, M, N, stride, 32, COLS), tl.arange(0, COLS)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    total = tl.load(out + cols, cols < N) + part
    if EARLY:
        tl.atomic_xchg(lock, 0)
    tl.store(out + cols, total, cols < N)
    if not EARLY:
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)


@triton.jit
def _last_one_adds(x, parts, out, done, M, N, stride, COLS: tl.constexpr, EARLY: tl.constexpr):
    part, cols = _partial(x, M, N, stride, 32, COLS), tl.arange(0, COLS)
    if EARLY:
        before = tl.atomic_add(done, 1)
    tl.store(parts + tl.program_id(0) * COLS + cols, part)
    tl.debug_barrier()
    if not EARLY:
        before = tl.atomic_add(done, 1)
    if before == tl.num_programs(0) - 1:
        total = tl.zeros((COLS,), tl.float32)
        for program in range(tl.num_programs(0)):
            total += tl.load(parts + program * COLS + cols, cache_modifier=".cg")
        tl.store(out + cols, total, cols < N)


@triton.jit
def _store_part(x, parts, M, N, stride, COLS: tl.constexpr, ROWS: tl.constexpr):
    part = _partial(x, M, N, stride, ROWS, COLS)
    tl.store(parts + tl.program_id(0) * COLS + tl.arange(0, COLS), part)


_CONFIGS = [triton.Config({"ROWS": 64}), triton.Config({"ROWS": 32})]
_resetting = triton.autotune(_CONFIGS, ["M", "N"], reset_to_zero=["out"])(_add)
_not_resetting = triton.autotune(_CONFIGS, ["M", "N"])(_add)
_clean_parts = triton.autotune(_CONFIGS, ["M", "N"], reset_to_zero=["parts"])(_store_part)
_stale_parts = triton.autotune(_CONFIGS, ["M", "N"])(_store_part)


def _sizes(x):
    return *x.shape, x.stride(0), triton.next_power_of_2(x.shape[1])


def _tuned(kernel, x, allocate=torch.zeros, atomic=True):
    out = allocate(x.shape[1], dtype=torch.float32, device=x.device)
    kernel[lambda meta: (triton.cdiv(len(x), meta["ROWS"]),)](x, out, *_sizes(x), atomic)
    return out.to(x.dtype)


def _locked(x, early):
    out, lock = x.new_zeros(x.shape[1], dtype=torch.float32), x.new_zeros(1, dtype=torch.int32)
    _add_under_lock[(triton.cdiv(len(x), 32),)](x, out, lock, *_sizes(x), early)
    return out.to(x.dtype)


def _counted(x, early):
    programs, sizes = triton.cdiv(len(x), 32), _sizes(x)
    parts = x.new_empty(programs, sizes[-1], dtype=torch.float32)
    out, done = x.new_empty(x.shape[1]), x.new_zeros(1, dtype=torch.int32)
    _last_one_adds[(programs,)](x, parts, out, done, *sizes, early)
    return out


def _in_two_steps(kernel, x):
    sizes = _sizes(x)
    # There is room for the config with the most programs.
    parts = x.new_zeros(triton.cdiv(len(x), 32), sizes[-1], dtype=torch.float32)
    kernel[lambda meta: (triton.cdiv(len(x), meta["ROWS"]),)](x, parts, *sizes)
    return parts.sum(0)[: x.shape[1]].to(x.dtype)


def good(x):
    return _tuned(_resetting, x)


def good_lock(x):
    return _locked(x, early=False)


def good_counter(x):
    return _counted(x, early=False)


def good_two_steps(x):
    return _in_two_steps(_clean_parts, x)


def bad_parts_of_other_trial(x):
    """The trial of a config with more programs leaves parts that the winner does not overwrite."""
    return _in_two_steps(_stale_parts, x)


def bad_trials_add_up(x):
    """There is no `reset_to_zero`, so the first call of a shape also holds the trials' sums."""
    return _tuned(_not_resetting, x)


def bad_relies_on_reset(x):
    """Leaves the clearing to `reset_to_zero`, which acts only in a call that tunes."""
    return _tuned(_resetting, x, allocate=torch.empty)


def bad_no_atomic(x):
    """Loads, adds and stores, so one program can undo another's sum."""
    return _tuned(_resetting, x, atomic=False)


def bad_lock_released_early(x):
    """Releases the lock between its load and its store."""
    return _locked(x, early=True)


def bad_counted_before_store(x):
    """A program counts itself as done before it has stored its part."""
    return _counted(x, early=True)
