"""Principle 3 for resampling: a kernel rounds its coordinates, which moves every weight."""

import torch
from torch import Tensor

from opfuzz._oracle.sums import finite_size, widened
from opfuzz._oracle.tape import Step

# torch's numbers for a mode of interpolation, and for one of padding.
_BILINEAR, _BORDER = 0, 1
# A bicubic sample has weights for the pixels up to so many places away.
_FOOTPRINT = 2


def coordinate_error(step: Step, index: int) -> Tensor:
    """In roundings. It grows with the image's size."""
    first, result = step.floats[0].data, step.results[index].data
    space, is_backward = list(range(2, first.dim())), "backward" in step.name
    is_of_grid = step.is_grid_gradient(index)
    image = step.floats[1].data if is_of_grid else result if is_backward else first
    reach = (max(image.shape[2:]) + 8) / 2
    if is_of_grid:
        largest = finite_size(image).amax(space, keepdim=True)
        return (finite_size(first) * largest).sum(1)[..., None] * (4 * reach**2)
    overlap = max(first.numel() / result.numel(), 1) ** 0.5 if is_backward else 1
    size = finite_size(first).amax(space, keepdim=True) * float(overlap)
    return reach * (size.maximum(_piled_up(step)) if is_backward and step.samples_grid else size)


def _piled_up(step: Step) -> Tensor:
    """The gradient that lands near each pixel. Samples at one point all have the same error."""
    upstream, image, grid = (value.data for value in step.floats)
    upstream, padding = finite_size(upstream), step.argument("padding_mode")
    if not padding:
        # With zeros for padding, a sample further out touches no pixel.
        margins = 2 * _FOOTPRINT / torch.tensor(image.shape[:1:-1])
        upstream = upstream * (grid.abs() <= 1 + margins).all(-1)[:, None]
    args = [*step.args[:3], _BILINEAR, padding or _BORDER, *step.args[5:]]
    landed = finite_size(step.call([upstream, image, grid], args)[0])
    return widened(landed, _FOOTPRINT)
