"""Says which autotune configs and which orders of programs a failure depends on."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opfuzz._core.case import ORDERS, Case
from opfuzz._shrink.retest import FAILING, Retest, RetestResult

_PASSING = RetestResult.PASSES, RetestResult.MOSTLY_PASSES
_MOST_LISTED = 6


def launch_hints(case: Case, retest: Retest) -> Iterator[str]:
    launch = case.launch

    def with_launch(**changes: Any) -> RetestResult:
        return retest(replace(case, launch=replace(launch, **changes)))

    if launch.has_trial and with_launch(has_trial=False) in _PASSING:
        yield (
            "Passes without the autotuner's trial launch. Name the tensors that the kernel "
            "updates, or that it fills only in part, in restore_value or reset_to_zero."
        )
        return
    others = (order for order in ORDERS if order != launch.order and launch.has_programs)
    if passing := next((order for order in others if with_launch(order=order) in _PASSING), None):
        yield (
            f"It depends on the order of its programs, as in a race. It fails with them in "
            f"{launch.order} order, and passes in {passing} order."
        )
    for kernel, own in launch.configs.items():
        configs = [config for config in launch.options.get(kernel, ()) if config != own]
        results = {c: with_launch(configs=launch.configs | {kernel: c}) for c in configs}
        if passes := [config for config, result in results.items() if result in _PASSING]:
            fails = [own, *(config for config, result in results.items() if result in FAILING)]
            yield (
                f"It depends on the config of {kernel}. This case passes with {_listed(passes)}, "
                f"and fails with {_listed(fails)}."
            )
        elif results and all(result in FAILING for result in results.values()):
            yield f"No config of {kernel} passes this case."


def _listed(configs: list[str]) -> str:
    more = len(configs) - _MOST_LISTED
    return ", ".join(f"({config})" for config in configs[:_MOST_LISTED]) + (
        f" and {more} more" if more > 0 else ""
    )
