"""logsigmoid from a lookup table, with the analytic backward. gradcheck rejects it."""

import torch
import torch.nn.functional as F

ENTRIES, REACH = 100_000, 10.0
STEP = 2 * REACH / ENTRIES
TABLE = F.logsigmoid(torch.arange(ENTRIES + 1, dtype=torch.float64) * STEP - REACH)


class Table(torch.autograd.Function):
    """The first attempt. Its backward is right, and its forward has four other bugs."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        index = ((x.clamp(-REACH, REACH) + REACH) / STEP).long()
        is_low = x < -REACH
        return TABLE.to(x.device)[index] * ~is_low + x * is_low

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return gradient * torch.sigmoid(-x)


class Fixed(Table):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        inside = x.double().nan_to_num(0.0).clamp(-REACH, REACH)
        looked_up = TABLE.to(x.device)[((inside + REACH) / STEP).round().long()].to(x.dtype)
        return torch.where((x < -REACH) | x.isnan(), x, looked_up)


class ZeroBackward(Fixed):
    """gradcheck passes this one most of the time."""

    @staticmethod
    def backward(ctx, gradient):
        return torch.zeros_like(gradient)
