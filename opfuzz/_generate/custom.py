"""A spec's own kind of values: an expression that turns any tensor into one of the kind.

It must leave such a tensor as it is, which is how shrinking and replay tell that one belongs.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import is_inexact, widen
from opfuzz._core.formats import format_of
from opfuzz._spec.expression import Expression


def imposed(shaper: Expression, name: str, values: Tensor, known: Mapping[str, Any]) -> Tensor:
    result = shaper.evaluate({**known, name: widen(values).clone()})
    if not isinstance(result, Tensor) or result.shape != values.shape:
        raise shaper.place.error(f"`{shaper.text}` must give a tensor of the shape of {name}.")
    return result.detach().to(values.dtype).contiguous()


def holds(shaper: Expression, name: str, values: Tensor, known: Mapping[str, Any]) -> bool:
    if not values.numel():
        return True
    again = imposed(shaper, name, values, known)
    if not is_inexact(values):
        return torch.equal(again, values)
    info, wide = format_of(values.dtype), widen(values)
    room = 4 * info.eps * (float(wide.abs().nan_to_num(0.0, 0.0).max()) + info.tiny)
    return torch.allclose(widen(again), wide, rtol=0, atol=room, equal_nan=True)
