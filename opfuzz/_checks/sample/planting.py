"""Forces rare draws: plants one extreme value at a time, and finds a real seed for a failure."""

import itertools
import random
import time
from collections.abc import Sequence
from dataclasses import replace

from opfuzz._checks.sample.draws import DrawLoop, FailedCall, fraction_different
from opfuzz._core.case import Case, Plant
from opfuzz._execute import device as devices
from opfuzz._execute import seeds
from opfuzz._execute.planting import PLANT_PROBABILITY, NoiseSite, PlantingMode

_SEEDS_TO_TRY = 3


def check(loop: DrawLoop, case: Case, saved: Plant | None, max_plants: int, seconds: float) -> None:
    """Raises FailedCall. The saved plant is tried first."""
    deadline, coverage = time.monotonic() + seconds, loop.trial.coverage
    if not (sites := _sites(loop, case)):
        return
    loop.trial.count("planting", 0)
    plants = _plants(sites, case.seed, max_plants)
    for plant in ([saved] if saved else []) + plants:
        mode = PlantingMode(plant)
        try:
            loop.once(case, mode)
        except FailedCall as failed:
            if mode.planted is None:
                raise
            if real := _with_real_seed(loop, case, mode.sites, plant, failed):
                raise real from None
            if seeds.is_ever_drawn(mode.sites[plant.site], plant.is_high):
                raise _without_real_seed(failed, mode, plant) from None
        coverage.draw_counts.planted += 1
        if time.monotonic() > deadline:
            return
    if len(plants) == 2 * sum(site.count for site in sites) and "planting" not in coverage.not_run:
        coverage.draw_counts.fully_planted += 1


def _sites(loop: DrawLoop, case: Case) -> list[NoiseSite]:
    """The noise that one call draws. Notes in the coverage why any of it is out of reach."""
    mode, not_run = PlantingMode(), loop.trial.coverage.not_run
    try:
        draws = loop.once(case, mode)[1]
        is_same = draws is None or loop.first is None or not fraction_different(draws, loop.first)
    except FailedCall:
        if devices.sticky_error(loop.repeater.device):
            raise
        is_same = False
    if not is_same:
        not_run["planting"] = "the op behaves differently when its random numbers are intercepted"
        return []
    if mode.opaque:
        names = " and ".join(sorted(mode.opaque))
        not_run["planting"] = f"the op's random numbers are drawn inside torch's {names}"
    elif not mode.sites:
        not_run["planting"] = "the op draws no uniform or exponential noise through torch"
    return mode.sites


def _plants(sites: Sequence[NoiseSite], seed: int, max_plants: int) -> list[Plant]:
    """Both extremes at every position, or else at a sample of them, in a random order."""
    rng = random.Random(seed)
    if 2 * sum(site.count for site in sites) <= max_plants:
        places = [(index, at) for index, site in enumerate(sites) for at in range(site.count)]
    else:
        chosen = rng.choices(range(len(sites)), k=max_plants // 2)
        places = [(index, rng.randrange(sites[index].count)) for index in chosen]
    plants = [Plant(*place, is_high) for place in places for is_high in (False, True)]
    return rng.sample(plants, len(plants))


def _with_real_seed(
    loop: DrawLoop, case: Case, sites: Sequence[NoiseSite], plant: Plant, planted: FailedCall
) -> FailedCall | None:
    if devices.sticky_error(loop.repeater.device):
        return None
    for seeded in itertools.islice(seeds.real_seeds(case, sites, plant), _SEEDS_TO_TRY):
        try:
            loop.once(seeded)
        except FailedCall as failed:
            if failed.kind == planted.kind:
                return replace(failed, rate=PLANT_PROBABILITY)
    return None


def _without_real_seed(failed: FailedCall, mode: PlantingMode, plant: Plant) -> FailedCall:
    site, outcome = mode.sites[plant.site], failed.outcome
    note = (
        f"No real seed was found. {mode.planted!r} was planted at position {plant.position} of "
        f"the op's {site.source} noise. Real draws can be as extreme, though rarely."
    )
    planted = replace(outcome, case=replace(outcome.case, plant=plant))
    return FailedCall(planted, failed.finding, note, PLANT_PROBABILITY)
