"""Rare draws by aim: plants one extreme value at a time, and finds a real seed for what fails."""

import itertools
import random
import time
from collections.abc import Sequence
from dataclasses import replace

from opfuzz._checks.sample.draws import Caught, Drawer, differing_share
from opfuzz._core.case import Case, Plant
from opfuzz._execute import device as devices
from opfuzz._execute import streams
from opfuzz._execute.planting import ODDS, Planter, Site

_SEEDS = 3
_OPAQUE = "the op is opaque to it, as it"


def check(drawer: Drawer, case: Case, saved: Plant | None, most: int, seconds: float) -> None:
    """Raises Caught. The saved plant is tried first."""
    deadline, coverage = time.monotonic() + seconds, drawer.trial.coverage
    if not (sites := _sites(drawer, case)):
        return
    drawer.trial.count("planting", 0)
    plants = _plants(sites, case.seed, most)
    for plant in ([saved] if saved else []) + plants:
        planter = Planter(plant)
        try:
            drawer.once(case, planter)
        except Caught as caught:
            if planter.planted is None:
                raise
            if real := _with_real_seed(drawer, case, planter.sites, plant, caught):
                raise real from None
            if streams.is_ever_drawn(planter.sites[plant.site], plant.is_high):
                raise _as_planted(caught, planter, plant) from None
        coverage.volume.planted += 1
        if time.monotonic() > deadline:
            return
    if len(plants) == 2 * sum(site.count for site in sites) and "planting" not in coverage.not_run:
        coverage.volume.fully_planted += 1


def _sites(drawer: Drawer, case: Case) -> list[Site]:
    planter, not_run = Planter(), drawer.trial.coverage.not_run
    try:
        draws = drawer.once(case, planter)[1]
        is_same = draws is None or drawer.first is None or not differing_share(draws, drawer.first)
    except Caught:
        if devices.fault(drawer.repeater.device):
            raise
        is_same = False
    if not is_same:
        not_run["planting"] = f"{_OPAQUE} acts otherwise when it is watched"
        return []
    if planter.opaque:
        names = " and ".join(sorted(planter.opaque))
        not_run["planting"] = f"{_OPAQUE} draws inside torch's {names}"
    elif not planter.sites:
        not_run["planting"] = f"{_OPAQUE} draws no uniform or exponential noise through torch"
    return planter.sites


def _plants(sites: Sequence[Site], seed: int, most: int) -> list[Plant]:
    """Both extremes at every position, or else at a sample of them, in a random order."""
    rng = random.Random(seed)
    if 2 * sum(site.count for site in sites) <= most:
        places = [(index, at) for index, site in enumerate(sites) for at in range(site.count)]
    else:
        chosen = rng.choices(range(len(sites)), k=most // 2)
        places = [(index, rng.randrange(sites[index].count)) for index in chosen]
    plants = [Plant(*place, is_high) for place in places for is_high in (False, True)]
    return rng.sample(plants, len(plants))


def _with_real_seed(
    drawer: Drawer, case: Case, sites: Sequence[Site], plant: Plant, planted: Caught
) -> Caught | None:
    if devices.fault(drawer.repeater.device):
        return None
    for seeded in itertools.islice(streams.real_seeds(case, sites, plant), _SEEDS):
        try:
            drawer.once(seeded)
        except Caught as caught:
            if caught.kind == planted.kind:
                return replace(caught, rate=ODDS)
    return None


def _as_planted(caught: Caught, planter: Planter, plant: Plant) -> Caught:
    site, outcome = planter.sites[plant.site], caught.outcome
    origin = (
        f"No real seed was found. {planter.planted!r} was planted at position {plant.position} of "
        f"the op's {site.source} noise. Real draws are as extreme, rarely."
    )
    planted = replace(outcome, case=replace(outcome.case, plant=plant))
    return Caught(planted, caught.finding, origin, ODDS)
