"""`--dim`, which narrows a spec's dims and never widens one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from opfuzz._errors import OpfuzzError, SpecError, suggest
from opfuzz._settings import Limits
from opfuzz._spec.model import Range, Spec
from opfuzz._spec.sizes import check_sizes

_FORM = re.compile(r"(\w+)=(?:(\d{1,18})\.\.(\d{1,18})|(\d{1,18}(?:,\d{1,18})*))")


def read_limits(texts: Iterable[str]) -> Limits:
    limits: dict[str, Sequence[int]] = {}
    for text in texts:
        match = _FORM.fullmatch("".join(text.split()))
        if not match or (match[2] and int(match[2]) > int(match[3])):
            raise OpfuzzError(f"--dim {text}: give N=1..128, N=64 or N=64,128.")
        if match[1] in limits:
            raise OpfuzzError(f"--dim: {match[1]} is given twice.")
        listed = match[4] and tuple(sorted(set(map(int, match[4].split(",")))))
        limits[match[1]] = listed or range(int(match[2]), int(match[3]) + 1)
    return tuple(limits.items())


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
