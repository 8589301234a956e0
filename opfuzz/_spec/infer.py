"""Works out a spec's dims from the shapes of tensors that it did not generate."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opfuzz._core.errors import OpfuzzError, SpecError
from opfuzz._spec import sizes
from opfuzz._spec.model import Choices, Range, Spec

_MOST_TRIES = 10**5


def infer_dims(
    spec: Spec, shapes: Mapping[str, Sequence[int]], scalars: Mapping[str, Any]
) -> dict[str, int]:
    """A dim that a shape names may lie outside its range, which only bounds the search."""
    seen = _read_off(spec, shapes)
    free = {name: size for name, size in seen.items() if name not in spec.dims}
    for is_strict in (True, False):
        for dims in itertools.islice(_candidates(spec, seen, {}, is_strict), _MOST_TRIES):
            with contextlib.suppress(SpecError):
                if _fit(spec, shapes, {**scalars, **dims, **free}):
                    return dims | free
    given = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
    wanted = ", ".join(
        f"{name} [{', '.join(e.text if e else '...' for e in spec.tensors[name].shape)}]"
        for name in shapes
    )
    raise OpfuzzError(f"the shapes {given} do not fit the spec's {wanted}.")


def _read_off(spec: Spec, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    seen: dict[str, int] = {}
    for name in sorted(shapes, key=lambda name: spec.tensors[name].broadcast):
        texts, shape = [e.text if e else None for e in spec.tensors[name].shape], shapes[name]
        if None in texts:
            at, rank = texts.index(None), max(len(shape) - len(texts) + 1, 0)
            texts[at : at + 1] = map(sizes.free_name, range(rank))
        for text, size in zip(texts, shape) if len(texts) == len(shape) else ():
            if text and (text in spec.dims or text.startswith("...")) and seen.get(text, 1) == 1:
                seen[text] = size
    return seen


def _candidates(
    spec: Spec, seen: Mapping[str, int], dims: dict[str, int], is_strict: bool
) -> Iterator[dict[str, int]]:
    """If strict, a dim that is derived from others must also follow from them."""
    if len(dims) == len(spec.dims):
        yield dims
        return
    name = list(spec.dims)[len(dims)]
    try:
        allowed = sizes.dim_options(spec.dims[name], dims)
    except SpecError:
        allowed = ()
    if name in seen:
        is_refuted = is_strict and _is_derived(spec.dims[name]) and seen[name] not in allowed
        allowed = () if is_refuted else [seen[name]]
    for size in allowed:
        yield from _candidates(spec, seen, dims | {name: size}, is_strict)


def _is_derived(dim: Range | Choices) -> bool:
    return isinstance(dim, Choices) and any(getattr(o, "names", ()) for o in dim.options)


def _fit(spec: Spec, shapes: Mapping[str, Sequence[int]], known: Mapping[str, Any]) -> bool:
    for name, shape in shapes.items():
        wanted = sizes.shape_of(spec.tensors[name].shape, known)
        may_broadcast = spec.tensors[name].broadcast and sizes.broadcasts(tuple(shape), wanted)
        if tuple(shape) != wanted and not may_broadcast:
            return False
    return True
