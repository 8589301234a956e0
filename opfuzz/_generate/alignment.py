"""A contiguous tensor has no gaps, so only its sizes can give it aligned rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from opfuzz._core.case import torch_dtype
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec, TensorSpec


def row_multiple(tensor: TensorSpec, dtype: str) -> int:
    """What its last size must be a multiple of, if it has rows."""
    if tensor.align == 1 or tensor.layout != "contiguous":
        return 1
    return max(tensor.align // torch_dtype(tensor.dtype or dtype).itemsize, 1)


def dim_multiples(spec: Spec, dtype: str, rank: int) -> dict[str, int]:
    """For the dims that are such a last size by themselves. `rank` is that of `...`."""
    multiples: dict[str, int] = {}
    for tensor in spec.tensors.values():
        if (multiple := row_multiple(tensor, dtype)) > 1:
            free = list(map(sizes.free_name, range(rank)))
            names = [name for entry in tensor.shape for name in ([entry.text] if entry else free)]
            for name in names[1:][-1:]:
                multiples[name] = max(multiple, multiples.get(name, 1))
    return multiples


def nearest_multiple(size: int, multiple: int, options: Sequence[int]) -> int:
    """Among the options. If none is one, the size stays, and the case is rejected later."""
    if not size % multiple:
        return size
    # Smaller ones first, so that a cap on the size is kept where it can be.
    candidates = [size - size % multiple, size + -size % multiple]
    if not isinstance(options, range):
        candidates = sorted(options, key=lambda n: (n > size, abs(n - size)))
    return next((n for n in candidates if n in options and not n % multiple), size)


def require_aligned_rows(spec: Spec, dtype: str, known: Mapping[str, Any]) -> None:
    for name, tensor in spec.tensors.items():
        if (multiple := row_multiple(tensor, dtype)) > 1:
            shape = sizes.shape_of(tensor.shape, known)
            if len(shape) > 1 and shape[-1] % multiple:
                problem = (
                    f"with 'align: {tensor.align}' and 'layout: contiguous', the last size of "
                    f"{name} must be a multiple of {multiple} in {dtype}. Allow such sizes, or "
                    "say 'layout: last_contiguous' to have its rows padded."
                )
                raise sizes.Empty(str(tensor.place.error(problem)))
