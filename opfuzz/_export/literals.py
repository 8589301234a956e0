"""Values as Python source. Nothing that a case holds becomes code."""

import base64
import itertools
import math
import textwrap
import zlib
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import as_bytes
from opfuzz._core.fills import Fill
from opfuzz._core.preview import number

# A small tensor is a nested list, a larger one runs of equal values, and the rest base64.
_MAX_LISTED, _MAX_RUNS = 24, 600


def scalar(value: Any, dtype: torch.dtype = torch.float64) -> str:
    if isinstance(value, tuple | list):
        items = ", ".join(scalar(item, dtype) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, complex):
        parts = (scalar(part, dtype.to_real()) for part in (value.real, value.imag))
        return f"complex({', '.join(parts)})"
    return number(value, dtype) if isinstance(value, float) else ascii(value)


def tensor(values: Tensor, device: str = "device") -> str:
    """Source for a contiguous tensor of these values. `device` is source too."""
    shape, tail = list(values.shape), f"dtype={values.dtype}, device={device}"
    if not values.numel():
        return f"torch.zeros({shape}, {tail})"
    if values.numel() <= _MAX_LISTED:
        return f"torch.tensor({_wrapped(scalar(values.tolist(), values.dtype))}, {tail})"
    flat, bits = values.reshape(-1), as_bytes(values).view(values.numel(), -1)
    starts = [0, *((bits[1:] != bits[:-1]).any(1).nonzero().flatten() + 1).tolist(), len(flat)]
    if len(starts) == 2:
        return f"torch.full({shape}, {scalar(flat[0].item(), values.dtype)}, {tail})"
    if len(starts) > _MAX_RUNS:
        data = base64.b64encode(zlib.compress(bytes(bits.numpy().data), 9)).decode()
        lines = "".join(f'\n    "{line}"' for line in textwrap.wrap(data, 96))
        return f"unpack({lines}\n).view({values.dtype}).view({shape}).to({device})"
    parts: list[str] = []
    for start, stop in itertools.pairwise(starts):
        text, count = scalar(flat[start].item(), values.dtype), stop - start
        parts += [f"*[{text}] * {count}"] if count > 3 else [text] * count
    return f"torch.tensor({_wrapped('[' + ', '.join(parts) + ']')}, {tail}).view({shape})"


def fill(given: Fill) -> str:
    source = f"filled({list(given.shape)}, {given.dtype}, device, {given.kind!a}, {given.seed}"
    if given.rows is not None:
        source += f", rows={tensor(given.rows)})"
    else:
        source += f", {scalar(given.low)}, {scalar(given.high)})" if given.kind != "normal" else ")"
    if patch := given.patch:
        return f"patched({source}, {_wrapped(scalar(patch.indices))}, {tensor(patch.values)})"
    return source


def nested(value: Any) -> str:
    """An operator's arguments, with the strides and the `requires_grad` of their tensors."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!a}: {nested(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple | list):
        items = "".join(f"{nested(item)}, " for item in value).rstrip()
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if not isinstance(value, Tensor):
        return str(value) if isinstance(value, torch.dtype) else scalar(value)
    made = tensor(value.detach().cpu().contiguous())
    if not value.is_contiguous():
        made = f"strided({made}, {list(value.stride())}, 0)"
    return made + ".requires_grad_()" * value.requires_grad


def rounded_up(error: float) -> str:
    """A tolerance as source, rounded up to two digits."""
    if not 0 < error < math.inf:
        return scalar(float(error))
    return repr(float(f"{error * 1.05:.2g}"))


def _wrapped(source: str) -> str:
    lines = textwrap.wrap(source, 92, break_long_words=False, break_on_hyphens=False)
    return "\n    ".join(lines)
