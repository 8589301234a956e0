"""A tuned step of the Lion optimiser, in place."""

import torch
import triton
import triton.language as tl


@triton.jit
def _step(p, grad, avg, lr, wd, beta1, beta2, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = i < n
    weight, g, m = tl.load(p + i, live), tl.load(grad + i, live), tl.load(avg + i, live)
    mix = beta1 * m + (1 - beta1) * g
    sign = (mix > 0).to(tl.float32) - (mix < 0).to(tl.float32)
    tl.store(p + i, weight * (1 - lr * wd) - lr * sign, live)
    tl.store(avg + i, beta2 * m + (1 - beta2) * g, live)


_CONFIGS = [triton.Config({"BLOCK": 1024}), triton.Config({"BLOCK": 512})]
_restores_both = triton.autotune(_CONFIGS, ["n"], restore_value=["p", "avg"])(_step)
_restores_weights = triton.autotune(_CONFIGS, ["n"], restore_value=["p"])(_step)
_restores_nothing = triton.autotune(_CONFIGS, ["n"])(_step)


@torch.no_grad()
def _launch(kernel, p, *rest):
    kernel[lambda meta: (triton.cdiv(p.numel(), meta["BLOCK"]),)](p, *rest, p.numel())


def reference(p, grad, exp_avg, lr, wd, beta1, beta2):
    direction = (beta1 * exp_avg + (1 - beta1) * grad).sign()
    return p * (1 - lr * wd) - lr * direction, beta2 * exp_avg + (1 - beta2) * grad


def good(p, grad, exp_avg, lr, wd, beta1, beta2):
    _launch(_restores_both, p, grad, exp_avg, lr, wd, beta1, beta2)


def bad_trials_keep_their_steps(p, grad, exp_avg, lr, wd, beta1, beta2):
    """There is no `restore_value`, so each trial launch takes a step too."""
    _launch(_restores_nothing, p, grad, exp_avg, lr, wd, beta1, beta2)


def bad_average_not_restored(p, grad, exp_avg, lr, wd, beta1, beta2):
    """`restore_value` names the weights, but not the running average."""
    _launch(_restores_weights, p, grad, exp_avg, lr, wd, beta1, beta2)
