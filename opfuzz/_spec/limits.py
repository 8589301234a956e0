"""`--dim`, which narrows a spec's dims and never widens one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from opfuzz._core.errors import OpfuzzError, SpecError, suggest
from opfuzz._spec import notation
from opfuzz._spec.document import Node, Place
from opfuzz._spec.domains import Scope, read_dim
from opfuzz._spec.expression import Expression
from opfuzz._spec.model import Choices, Range, Spec
from opfuzz._spec.sizes import Empty, check_sizes, dim_options

# For each dim that --dim narrows, the sizes that it allows.
Limits = tuple[tuple[str, Sequence[int]], ...]

_USAGE = "give N=1..128, N=64 or N=64,128."


def read_limits(texts: Iterable[str]) -> Limits:
    limits: dict[str, Sequence[int]] = {}
    for text in texts:
        place = Place(f"--dim {text}", 0, "", Path.cwd())
        name, _, sizes = (part.strip() for part in text.partition("="))
        if not name.isidentifier() or not sizes:
            raise place.error(_USAGE)
        if name in limits:
            raise OpfuzzError(f"--dim: {name} is given twice.")
        try:
            options = dim_options(read_dim(_as_node(sizes, place), Scope()), {})
        except Empty:
            raise place.error(_USAGE) from None
        limits[name] = options if isinstance(options, range) else tuple(options)
    return tuple(limits.items())


def _as_node(sizes: str, place: Place) -> Node:
    """The flag's sizes as a spec would hold them. Here a list needs no brackets."""
    entries = notation.strip_brackets(sizes) if sizes.startswith("[") else sizes
    if notation.DOTS.search(entries) or len(parts := notation.split_list(entries)) == 1:
        return Node(entries, place)
    if notation.has_comma_in_number(entries):
        raise place.error(notation.comma_advice(entries) + ".")
    return Node([Node(part, place) for part in parts], place)


def check_names(limits: Limits, specs: Sequence[Spec]) -> None:
    """A name that no spec has is a typo."""
    names = dict.fromkeys(name for spec in specs for name in spec.dims)
    for name, _ in limits:
        if specs and name not in names:
            raise OpfuzzError(f"--dim: no spec here has a dim '{name}'.{suggest(name, names)}")


def narrowed(spec: Spec, limits: Limits) -> Spec:
    for name, within in limits:
        if dim := spec.dims.get(name):
            spec = replace(spec, dims=spec.dims | {name: replace(dim, within=within)})
            try:
                check_sizes(spec)
            except SpecError:
                raise SpecError(f"{spec.path}: {_no_size_left(name, dim)}") from None
    return spec


def _no_size_left(name: str, dim: Range | Choices) -> str:
    if isinstance(dim, Range):
        written = f"{dim.low.text}..{dim.high.text}"
    else:
        written = ", ".join(o.text for o in dim.options if isinstance(o, Expression))
    others = " and ".join(sorted(dim.names))
    remedy = f"Narrow {others} too" if others else "To widen it, extend the spec"
    return f"--dim leaves no size for {name}, which is {written} here. {remedy}."
