"""`--dim`, which narrows a spec's dims and never widens one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from opfuzz._core.errors import OpfuzzError, SpecError, suggest
from opfuzz._spec import commas
from opfuzz._spec.document import Node, Place
from opfuzz._spec.model import Range, Spec
from opfuzz._spec.notation import DOTS
from opfuzz._spec.outline import Scope
from opfuzz._spec.scalars import read_dim
from opfuzz._spec.sizes import Empty, check_sizes, dim_options

# For each dim that --dim narrows, the sizes that it leaves.
Limits = tuple[tuple[str, Sequence[int]], ...]

_FORMS = "give N=1..128, N=64 or N=64,128."


def read_limits(texts: Iterable[str]) -> Limits:
    limits: dict[str, Sequence[int]] = {}
    for text in texts:
        place = Place(f"--dim {text}", 0, "", Path.cwd())
        name, _, sizes = (part.strip() for part in text.partition("="))
        if not name.isidentifier() or not sizes:
            raise place.error(_FORMS)
        if name in limits:
            raise OpfuzzError(f"--dim: {name} is given twice.")
        try:
            options = dim_options(read_dim(_node(sizes, place), Scope(())), {})
        except Empty:
            raise place.error(_FORMS) from None
        limits[name] = options if isinstance(options, range) else tuple(options)
    return tuple(limits.items())


def _node(sizes: str, place: Place) -> Node:
    """As a spec's list, whose brackets a flag may leave out."""
    entries = commas.unwrapped(sizes) if sizes.startswith("[") else sizes
    if DOTS.search(entries) or len(parts := commas.split(entries)) == 1:
        return Node(entries, place)
    if commas.parts_a_number(entries):
        raise place.error(commas.advice(entries) + ".")
    return Node([Node(part, place) for part in parts], place)


def check_names(limits: Limits, specs: Sequence[Spec]) -> None:
    """A name that no spec has is a typo."""
    names = dict.fromkeys(name for spec in specs for name in spec.dims)
    for name in (name for name, _ in limits if specs and name not in names):
        raise OpfuzzError(f"--dim: no spec here has a dim '{name}'.{suggest(name, names)}")


def narrowed(spec: Spec, limits: Limits) -> Spec:
    for name, within in (limit for limit in limits if limit[0] in spec.dims):
        dim = spec.dims[name]
        spec = replace(spec, dims=spec.dims | {name: replace(dim, within=within)})
        try:
            check_sizes(spec)
        except SpecError:
            parts = (dim.low, dim.high) if isinstance(dim, Range) else dim.options
            own = (".." if isinstance(dim, Range) else ", ").join(getattr(p, "text") for p in parts)  # noqa: B009
            sources = sorted({used for part in parts for used in getattr(part, "names", ())})
            remedy = (
                f"Narrow {' and '.join(sources)} too" if sources else "To widen it, extend the spec"
            )
            raise SpecError(
                f"{spec.path}: --dim leaves no size for {name}, which is {own} here. {remedy}."
            ) from None
    return spec
