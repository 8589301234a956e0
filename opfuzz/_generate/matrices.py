"""The kinds of well-conditioned square matrices. All functions take [batch, N, N]."""

import torch
from numpy.random import Generator
from torch import Tensor

from opfuzz._core.case import widen
from opfuzz._core.formats import FLOAT32, format_of
from opfuzz._generate.domain import Bounds


def impose_positive_definite(rng: Generator, matrices: Tensor, bounds: Bounds) -> Tensor:
    """The Gram matrix of the given values, which keeps their zeros, ties and scale."""
    unit, scale = _normalise(matrices)
    gram = unit @ unit.mH
    gram = (gram + gram.mH) / 2
    gram /= gram.abs().amax((1, 2), keepdim=True).clamp(min=1)
    return _shifted(rng, gram, scale, bounds)


def impose_invertible(rng: Generator, matrices: Tensor, bounds: Bounds) -> Tensor:
    """Keeps the matrices that are well conditioned, and shifts the diagonal of the others."""
    shifted = _shifted(rng, *_normalise(matrices), bounds)
    # Shuffles the rows, so that an elimination must pivot.
    shifted = shifted[:, torch.from_numpy(rng.permutation(matrices.shape[1]))]
    return torch.where(_is_well_conditioned(matrices)[:, None, None], matrices, shifted)


def are_invertible(matrices: Tensor, bounds: Bounds) -> bool:
    return bounds.contains(matrices) and bool(_is_well_conditioned(matrices).all())


def are_positive_definite(matrices: Tensor, bounds: Bounds) -> bool:
    if not are_invertible(matrices, bounds) or not torch.equal(matrices, matrices.mH):
        return False
    return bool((torch.linalg.eigvalsh(_normalise(matrices)[0]) > 0).all())


def _normalise(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Each matrix divided by its largest magnitude, and that scale."""
    wide = widen(matrices).nan_to_num(0.0, 0.0, 0.0)
    # Halving keeps the magnitude of a complex entry from overflowing.
    scale = (wide / 2).abs().amax((1, 2), keepdim=True).clamp(1e-300, 8e307) * 2
    return wide / scale, scale


def _is_well_conditioned(matrices: Tensor) -> Tensor:
    """For each matrix. False too if its inverse would overflow."""
    info, (unit, scale) = format_of(matrices.dtype), _normalise(matrices)
    singular = torch.linalg.svdvals(unit)
    # Half-precision matrices are factorised in float32, so they get its limit.
    max_condition = float(min(info.eps, FLOAT32.eps) ** -0.6)
    condition: Tensor = singular[:, 0] / singular[:, -1]
    inverse_fits: Tensor = singular[:, -1] * scale[:, 0, 0] > 4 * info.tiny
    return inverse_fits & (condition < max_condition)


def _shifted(rng: Generator, unit: Tensor, scale: Tensor, bounds: Bounds) -> Tensor:
    """Adds to the diagonal until the rounded matrices are well enough conditioned."""
    info, size = format_of(bounds.dtype), unit.shape[-1]
    largest = min(bounds.high, -bounds.low or bounds.high)
    scale = torch.where(scale < info.tiny / info.eps, 1.0, scale).clamp(max=abs(largest))
    shift = max(10 ** rng.uniform(-4, 0), size**0.5 * info.eps)
    while True:
        shifted = unit + torch.eye(size) * shift
        result = (shifted * (scale / (1.01 + shift))).to(bounds.dtype)
        if shift > 2 * size or _is_well_conditioned(result).all():
            return result
        shift *= 8
