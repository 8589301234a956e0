"""h = exp(g) * h + x along dim 1, from h = 0. The kernels have no rescue from overflow."""

import torch
import torch.nn.functional as F
from torch import Tensor
from zoo_parts import Attach, wide

CHUNK = 16


def decays(running: Tensor) -> Tensor:
    """From the running sums of log gates [B, T, D], what is left at step i of step j's input."""
    past = torch.ones(running.shape[1], running.shape[1], dtype=torch.bool).tril()[..., None]
    return torch.where(past, running[:, :, None] - running[:, None], -torch.inf).exp()


def reference(x: Tensor, g: Tensor) -> Tensor:
    """One step at a time."""
    h, states = torch.zeros_like(x[:, 0]), []
    for t in range(x.shape[1]):
        h = g[:, t].exp() * h + x[:, t]
        states.append(h)
    return torch.stack(states, 1)


def good(x: Tensor, g: Tensor) -> Tensor:
    """In chunks, with each decay as exp(cumsum_i - cumsum_j)."""
    carry, pieces = 0.0, []
    for xs, gs in zip(wide(x).split(CHUNK, 1), wide(g).split(CHUNK, 1)):
        running = gs.cumsum(1)
        pieces.append((decays(running) * xs[:, None]).sum(2) + running.exp() * carry)
        carry = pieces[-1][:, -1:]
    return torch.cat(pieces, 1).to(x.dtype)


def good_doubling(x: Tensor, g: Tensor) -> Tensor:
    """An associative scan: each round doubles how far back a state reaches."""
    h, decay, reach = wide(x), wide(g).exp(), 1
    while True:
        shift = (0, 0, reach, -reach)
        h = h + decay * F.pad(h, shift)
        decay = decay * F.pad(decay, shift, value=1.0)
        if (reach := 2 * reach) >= x.shape[1]:
            return h.to(x.dtype)


def good_running_gradient(x: Tensor, g: Tensor) -> Tensor:
    """The gate's gradient is a running sum of differences, so it cancels where it is truly 0."""
    xs, gs = wide(x.detach()), wide(g.detach())
    h = reference(xs, gs)

    def pullback(grad: Tensor) -> tuple[Tensor, Tensor]:
        dh = wide(grad)
        dx = reference(dh.flip(1), gs.roll(-1, 1).flip(1)).flip(1)
        return dx, (h * dh - xs * dx).flip(1).cumsum(1).flip(1)

    return Attach.apply(h.to(x.dtype), pullback, x, g)
