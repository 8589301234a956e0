"""Works out a spec's dims from the shapes of tensors that it did not generate."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opfuzz._core.errors import OpfuzzError, SpecError
from opfuzz._spec import sizes
from opfuzz._spec.model import Choices, Spec

_MAX_TRIES = 10**5


def infer_dims(
    spec: Spec, shapes: Mapping[str, Sequence[int]], scalars: Mapping[str, Any]
) -> dict[str, int]:
    """A dim that is read from a shape may be outside its range. The others are searched for."""
    seen = _read_from_shapes(spec, shapes)
    free = {name: size for name, size in seen.items() if name not in spec.dims}
    for is_strict in (True, False):
        for dims in itertools.islice(_candidates(spec, seen, {}, is_strict), _MAX_TRIES):
            with contextlib.suppress(SpecError):
                if _shapes_match(spec, shapes, {**scalars, **dims, **free}):
                    return dims | free
    given = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
    wanted = ", ".join(
        f"{name} [{', '.join(e.text if e else '...' for e in spec.tensors[name].shape)}]"
        for name in shapes
    )
    raise OpfuzzError(f"the shapes {given} do not fit the spec's {wanted}.")


def _read_from_shapes(spec: Spec, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """The dims that are a whole entry of some shape. A 1 may be broadcast, so other sizes win."""
    seen: dict[str, int] = {}
    for name in sorted(shapes, key=lambda name: spec.tensors[name].broadcast):
        texts, shape = [e.text if e else None for e in spec.tensors[name].shape], shapes[name]
        if None in texts:
            at, rank = texts.index(None), max(len(shape) - len(texts) + 1, 0)
            texts[at : at + 1] = map(sizes.free_name, range(rank))
        if len(texts) != len(shape):
            continue
        for text, size in zip(texts, shape):
            if text and (text in spec.dims or text.startswith("...")) and seen.get(text, 1) == 1:
                seen[text] = size
    return seen


def _candidates(
    spec: Spec, seen: Mapping[str, int], dims: dict[str, int], is_strict: bool
) -> Iterator[dict[str, int]]:
    """Every way to complete `dims`. If strict, a seen dim such as `D: 2 * H` must obey its rule."""
    if len(dims) == len(spec.dims):
        yield dims
        return
    name, dim = list(spec.dims.items())[len(dims)]
    try:
        allowed = sizes.dim_options(dim, dims)
    except SpecError:
        allowed = ()
    if name in seen:
        if is_strict and isinstance(dim, Choices) and dim.names and seen[name] not in allowed:
            return
        allowed = [seen[name]]
    for size in allowed:
        yield from _candidates(spec, seen, dims | {name: size}, is_strict)


def _shapes_match(
    spec: Spec, shapes: Mapping[str, Sequence[int]], known: Mapping[str, Any]
) -> bool:
    for name, shape in shapes.items():
        wanted = sizes.shape_of(spec.tensors[name].shape, known)
        may_broadcast = spec.tensors[name].broadcast and sizes.broadcasts(tuple(shape), wanted)
        if tuple(shape) != wanted and not may_broadcast:
            return False
    return True
