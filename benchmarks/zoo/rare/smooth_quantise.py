"""SmoothQuant's static int8 quantiser: round(x * smooth / scale), ties to even, saturating."""

import torch

BLOCK = 128


def reference(x, smooth, scale):
    return (x * smooth / scale).round().clamp(-128, 127).to(torch.int8)


def _kernel(x, smooth, scale, fault):
    out = torch.empty(x.shape, dtype=torch.int8, device=x.device)
    for j in range(0, x.shape[1], BLOCK):
        # Double precision, so that every value rounds to the reference's side.
        v = x[:, j : j + BLOCK].double() * smooth[j : j + BLOCK].double() / scale.double()
        over = v > 127.5 if fault else v >= 127.5
        code = torch.where(over, 127, v.clamp_min(-128).round())
        out[:, j : j + BLOCK] = code.to(torch.int32).to(torch.int8)
    return out


def good(x, smooth, scale):
    return _kernel(x, smooth, scale, fault=False)


def bad_half_step_wraps(x, smooth, scale):
    return _kernel(x, smooth, scale, fault=True)


def witness():
    return {"x": [[85.0]], "smooth": [3.0], "scale": [[2.0]]}
