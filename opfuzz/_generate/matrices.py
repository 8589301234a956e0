"""Square matrices that linear algebra can work with, as [batch, N, N]."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from opfuzz._core.case import widen
from opfuzz._core.formats import format_of
from opfuzz._generate.domain import Bounds


def impose_positive_definite(rng: Generator, matrices: Tensor, bounds: Bounds) -> Tensor:
    """The Gram matrix of the given values, which keeps their zeros, ties and scale."""
    unit, scale = _split(matrices)
    gram = unit @ unit.mH
    gram = (gram + gram.mH) / 2
    gram /= gram.abs().amax((1, 2), keepdim=True).clamp(min=1)
    return _shifted(rng, gram, scale, bounds)


def impose_invertible(rng: Generator, matrices: Tensor, bounds: Bounds) -> Tensor:
    is_fine = _condition(matrices) < _most_condition(matrices.dtype)
    unit, scale = _split(matrices)
    mended = _shifted(rng, unit, scale, bounds)
    # Rows out of order, so that an elimination must pivot.
    mended = mended[:, torch.from_numpy(rng.permutation(matrices.shape[1]))]
    return torch.where(is_fine[:, None, None], matrices, mended)


def are_invertible(matrices: Tensor, bounds: Bounds) -> bool:
    is_fine = _condition(matrices) < _most_condition(matrices.dtype)
    return bounds.contains(matrices) and bool(is_fine.all())


def are_positive_definite(matrices: Tensor, bounds: Bounds) -> bool:
    if not are_invertible(matrices, bounds) or not torch.equal(matrices, matrices.mH):
        return False
    return bool((torch.linalg.eigvalsh(_split(matrices)[0]) > 0).all())


def _most_condition(dtype: torch.dtype) -> float:
    """Half precision is only stored, so its matrices are factorised in float32 too."""
    return float(min(format_of(dtype).eps, 2.0**-23) ** -0.6)


def _split(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Matrices whose largest entry is 1, or 0, and the scale that was taken out."""
    wide = widen(matrices).nan_to_num(0.0, 0.0, 0.0)
    scale = (wide / 2).abs().amax((1, 2), keepdim=True).clamp(1e-300, 8e307) * 2
    return wide / scale, scale


def _condition(matrices: Tensor) -> Tensor:
    """Infinite also where the inverse would pass the dtype's range."""
    unit, scale = _split(matrices)
    values = torch.linalg.svdvals(unit)
    is_held = values[:, -1] * scale[:, 0, 0] > 4 * format_of(matrices.dtype).tiny
    return torch.where(is_held, values[:, 0] / values[:, -1], torch.inf)


def _shifted(rng: Generator, unit: Tensor, scale: Tensor, bounds: Bounds) -> Tensor:
    """Adds to the diagonal until the rounded matrices are well enough conditioned."""
    info, size = format_of(bounds.dtype), unit.shape[-1]
    reach = min(bounds.high, -bounds.low if bounds.low else bounds.high)
    scale = torch.where(scale < info.tiny / info.eps, 1.0, scale).clamp(max=abs(reach))
    shift = max(10 ** rng.uniform(-4, 0), size**0.5 * info.eps)
    while True:
        shifted = unit + torch.eye(size) * np.float64(shift)
        result = (shifted * (scale / (1.01 + shift))).to(bounds.dtype)
        if shift > 2 * size or (_condition(result) < _most_condition(bounds.dtype)).all():
            return result
        shift *= 8
