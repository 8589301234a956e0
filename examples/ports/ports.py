"""Rewrites of five ops. Each has its original, a right port, and a wrong one."""

import torch
import torch.nn.functional as F


def cost_volume(a, b, disparities):
    """A stereo cost volume, filled slice by slice."""
    channels, height, width = a.shape
    volume = a.new_zeros(2 * channels, disparities, height, width)
    for i in range(disparities):
        volume[:channels, i, :, i:] = a[..., i:]
        volume[channels:, i, :, i:] = b[..., : width - i]
    return volume


def _masked(a, b, disparities, shift):
    columns = torch.arange(a.shape[-1], device=a.device)
    offsets = columns - torch.arange(disparities, device=a.device)[:, None]
    sources = (
        columns.expand_as(offsets),
        offsets.clamp(min=0) if shift else columns.expand_as(offsets),
    )
    halves = [x.float()[..., source].transpose(1, 2) for x, source in zip((a, b), sources)]
    return torch.cat(halves).masked_fill(offsets[:, None] < 0, 0).to(a.dtype)


def cost_volume_port(a, b, disparities):
    return _masked(a, b, disparities, shift=True)


def cost_volume_unshifted(a, b, disparities):
    return _masked(a, b, disparities, shift=False)


def cost_volume_detached(a, b, disparities):
    return cost_volume_port(a, b.detach(), disparities)


def complex_conv_port(x, kernel):
    """From four real convolutions."""
    real = F.conv2d(x.real, kernel.real) - F.conv2d(x.imag, kernel.imag)
    return torch.complex(real, F.conv2d(x.real, kernel.imag) + F.conv2d(x.imag, kernel.real))


def complex_conv_conjugated(x, kernel):
    return complex_conv_port(x, kernel.conj().resolve_conj())


def top_then_gather_port(scores, features, k):
    """Takes the last of tied scores, where a stable sort takes the first."""
    values, flipped = scores.flip(-1).sort(dim=-1, descending=True, stable=True)
    indices = scores.shape[-1] - 1 - flipped[:, :k]
    return values[:, :k], indices, features.gather(-1, indices)


def top_then_gather_sorted_apart(scores, features, k):
    values, indices, _ = top_then_gather_port(scores, features, k)
    return values, indices, features.gather(-1, indices.sort(-1).values)


def neighbours(x):
    """Each pixel's 3x3 neighbours as 9 * D channels, neighbour by neighbour."""
    _, height, width = x.shape
    padded = F.pad(x, (1, 1, 1, 1), mode="reflect")
    return torch.cat([padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)])


def neighbours_channel_by_channel(x):
    padded = F.pad(x.float(), (1, 1, 1, 1), mode="reflect")
    return F.unfold(padded, 3).view(-1, *x.shape[1:]).to(x.dtype)


def neighbours_port(x):
    return neighbours_channel_by_channel(x).unflatten(0, (-1, 9)).transpose(0, 1).flatten(0, 1)


def reverse_rows_port(x):
    out = torch.empty_like(x)
    for i, row in enumerate(x):
        out[i] = row.flip(0)
    return out


def reverse_rows_through_floats(x):
    return reverse_rows_port(x.float()).to(x.dtype)


def reverse_rows_stacked(x):
    """There is nothing to stack when there are no rows."""
    return torch.stack([row.flip(0) for row in x])


def reverse_rows_traced(x):
    """The width of the example input, 3, became a constant."""
    return x[:, torch.arange(2, -1, -1, device=x.device).clamp(max=x.shape[1] - 1)]
