"""What a case's Triton launches add to its verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opfuzz._core.case import ORDERS, Case, Launch
from opfuzz._core.coverage import CONFIGS, UNUSABLE, Coverage
from opfuzz._triton.launches import Launches

INTERPRETED = (
    "Its Triton kernels ran under Triton's interpreter, so the compiled ones were not tested."
)
_OVERRIDDEN = (
    "{} passes allow_tf32, but ran without TF32, which is not how it ships. Test it with --tf32, "
    "or with 'accuracy: tf32'."
)
_TOO_SLOW = (
    "Some cases have too many programs for Triton's interpreter, so only their grids were checked. "
    "Use smaller dims, or a longer --timeout."
)
# At their full weight, a few such cases would outweigh all others. They are counted as cases too.
_TOO_SLOW_ELEMENTS = 1024


def too_slow(case: Case) -> Coverage:
    elements = min(case.elements, _TOO_SLOW_ELEMENTS)
    coverage = Coverage.of_unjudged_case(elements, _TOO_SLOW, "too many programs")
    coverage.triton["cases_given_up"] = 1
    return coverage


def count(coverage: Coverage, launched: Sequence[Launches], judged: Launches | None) -> None:
    """`judged` is the call that the checks saw, if they judged most of it."""
    for seen in launched:
        coverage.triton += Counter(
            interpreted=seen.interpreted,
            compiled=seen.compiled,
            compilations=seen.compilations,
            compile_ms=round(1000 * seen.compile_seconds),
        )
        coverage.notes |= {_OVERRIDDEN.format(kernel) for kernel in seen.overridden}
        coverage.caveats |= {"allow_tf32 overridden"} if seen.overridden else set()
        for kernel, configs in seen.as_run().options.items():
            counts = coverage.census.setdefault((CONFIGS, kernel), Counter())
            counts.update(
                {c: int(seen is judged and c == seen.configs.get(kernel)) for c in configs}
            )
        for kernel, config in seen.unusable:
            coverage.census.setdefault((UNUSABLE, kernel), Counter())[config] = 1
    if coverage.triton["interpreted"]:
        coverage.notes.add(INTERPRETED)


def has_lost_config(asked: Launch, ran: Launch) -> bool:
    """Whether a saved case names a config that its kernel no longer has."""
    return not asked.configs.items() <= ran.configs.items()


def other_launches(ran: Launch) -> Iterator[Launch]:
    """With these, every config and every order has run, and the autotuner has made a trial."""
    for kernel, configs in ran.options.items():
        others = (config for config in configs if config != ran.configs.get(kernel))
        yield from (replace(ran, configs=ran.configs | {kernel: config}) for config in others)
    # Over these turns, each config is both tried and chosen.
    turns = range(max(map(len, ran.options.values()), default=0))
    yield from (replace(ran, configs={}, turn=turn, has_trial=True) for turn in turns)
    if ran.has_programs:
        yield from (replace(ran, order=order) for order in ORDERS if order != ran.order)
