"""Reports patterns in the wrong values, such as a constant factor, that other cases confirm."""

from collections.abc import Iterator

from opfuzz._shrink import nearby
from opfuzz._shrink.shrinker import Shrinker

_SEEDS = 3


def describe(shrinker: Shrinker) -> Iterator[str]:
    """Patterns that show for every seed of a larger case with ordinary values.

    If one does not show at other sizes too, its sentence names the sizes at which it does.
    """
    spec, case = shrinker.spec, shrinker.best

    def patterns_at(known: nearby.Sizes, seed: int) -> tuple[str, ...] | None:
        other = nearby.ordinary_case(spec, case, known, seed)
        failed = other and shrinker.run(other)
        return failed[1].patterns if failed else None

    if not (larger := nearby.enlarged(spec, case, 2)):
        return
    seen = list(patterns_at(larger, 0) or ())
    for seed in range(1, _SEEDS):
        again = patterns_at(larger, seed) if seen else None
        seen = [pattern for pattern in seen if pattern in (again or ())]
    general = [pattern for pattern in seen if pattern in shrinker.finding.patterns]
    for known in (nearby.enlarged(spec, case, 3), *nearby.variations(spec, case, larger)):
        if general and known and (patterns := patterns_at(known, 0)) is not None:
            general = [pattern for pattern in general if pattern in patterns]
    for pattern in seen:
        if pattern in general:
            yield pattern
        elif sizes := ", ".join(nearby.sizes_text(spec, larger)):
            yield f"At {sizes}: {pattern[0].lower()}{pattern[1:]}"
