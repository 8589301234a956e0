"""One step of an optimiser: torch's fused kernel, in place, and the formula, which returns."""

import torch
from torch.optim import adamw as torch_adamw
from torch.optim import sgd as torch_sgd


def fused_sgd(param, grad, momentum_buffer, lr, momentum, dampening, weight_decay, nesterov):
    torch_sgd.sgd(
        [param], [grad], [momentum_buffer], fused=True, lr=lr, momentum=momentum,
        dampening=dampening, weight_decay=weight_decay, nesterov=nesterov, maximize=False,
    )  # fmt: skip


def sgd(param, grad, momentum_buffer, lr, momentum, dampening, weight_decay, nesterov):
    grad = grad + weight_decay * param
    momentum_buffer = momentum * momentum_buffer + (1 - dampening) * grad
    direction = grad + momentum * momentum_buffer if nesterov else momentum_buffer
    return param - lr * direction, momentum_buffer


def fused_adamw(param, grad, exp_avg, exp_avg_sq, step, lr, beta1, beta2, eps, weight_decay):
    before = torch.tensor(step - 1.0, device=param.device)
    torch_adamw.adamw(
        [param], [grad], [exp_avg], [exp_avg_sq], [], [before], fused=True, lr=lr, beta1=beta1,
        beta2=beta2, eps=eps, weight_decay=weight_decay, amsgrad=False, maximize=False,
    )  # fmt: skip


def adamw(param, grad, exp_avg, exp_avg_sq, step, lr, beta1, beta2, eps, weight_decay):
    # A kernel gets the betas in float32, which 1 - beta magnifies. As steps, they round here too.
    beta1, beta2 = torch.tensor(beta1) * 1, torch.tensor(beta2) * 1
    exp_avg = exp_avg + (1 - beta1) * (grad - exp_avg)
    exp_avg_sq = beta2 * exp_avg_sq + (1 - beta2) * grad * grad
    scale = (exp_avg_sq / (1 - beta2**step)).sqrt() + eps
    param = param * (1 - lr * weight_decay) - lr / (1 - beta1**step) * exp_avg / scale
    return param, exp_avg, exp_avg_sq
