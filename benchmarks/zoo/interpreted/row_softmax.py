"""softmax(x [B, N]) with a whole row in one block. Pruning drops the blocks that are too short."""

import torch
import triton
import triton.language as tl


@triton.jit
def _softmax(x, out, N, stride, FILL: tl.constexpr, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    if FILL:
        z = tl.load(x + row * stride + cols, cols < N, other=-float("inf")).to(tl.float32)
        peak = tl.max(z, 0)
    else:
        z = tl.load(x + row * stride + cols, cols < N).to(tl.float32)
        peak = tl.max(z, 0)
    weights = tl.where(cols < N, tl.exp(z - peak), 0.0)
    tl.store(out + row * N + cols, weights / tl.sum(weights, 0), cols < N)


def _tuned(least_block, key=("N",)):
    def prune(configs, args, **_):
        return [config for config in configs if config.kwargs["BLOCK"] >= least_block(args["N"])]

    configs = [triton.Config({"BLOCK": 2**power}) for power in range(10, 5, -1)]
    return triton.autotune(configs, key, prune_configs_by={"early_config_prune": prune})(_softmax)


_right = _tuned(lambda N: N)
_rounded_down = _tuned(lambda N: N // 64 * 64)
_keyless = _tuned(lambda N: N, key=())


def _launch(kernel, x, fill=True):
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    kernel[(len(x),)](x, out, x.shape[1], x.stride(0), fill)
    return out


def good(x):
    return _launch(_right, x)


def bad_pruning_keeps_short_block(x):
    """Pruning rounds the length down, so just above a power of two one config loses the tail."""
    return _launch(_rounded_down, x)


def bad_key_lacks_length(x):
    """Pruning runs only for a new key, so the block of an earlier short row serves a long one."""
    return _launch(_keyless, x)


def bad_maximum_of_masked_lanes(x):
    """The load has no `other`. The sum leaves the masked lanes out, but the maximum does not."""
    return _launch(_right, x, fill=False)
