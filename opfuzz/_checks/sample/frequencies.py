"""Whether draws come as often as they should, and independently.

Many events are screened. The strangest one is then tested alone, on fresh draws, and only that
test can raise an alarm.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from opfuzz._checks.sample.draws import Caught, Drawer, with_draws
from opfuzz._checks.sample.laws.events import Events, Families, Pool, merged
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.formats import format_of

# The level is shared among more cases than any run can have: a million a second for 30 years.
_MOST_CASES = 1e15
# The fresh draws double from one look to the next.
_LOOKS = 10
_SCREENED_SURPRISE = 5.0
# Enough for a shrinker's candidate, since its result is confirmed in full.
_QUICK_SURPRISE, _KEPT_SURPRISE = 18.0, 30.0
# Fresh draws that stray so far, by chance once in 400 times, are worth waiting longer for.
_PROMISING_SURPRISE, MORE_PATIENCE = 6.0, 4
_LEAST_CALLS, _TELLING_DRAWS = 4, 32
_UNCONFIRMED = "A frequency looked wrong, but the op is too slow to confirm that on fresh draws."


def tally(drawer: Drawer, batches: Iterable[Tensor], most_chunks: float = math.inf) -> Families:
    """Counts the first chunks. The other draws are only validated."""
    families: Families = {}
    held: list[Tensor] = []
    chunks = calls = 0

    def count() -> None:
        nonlocal families, chunks, calls
        draws = (torch.cat(held) if len(held) > 1 else held[0]).cpu()
        draws = draws if format_of(draws.dtype).is_in_numpy else draws.float()
        families, chunks, calls = merged(families, drawer.law.count(draws.numpy())), chunks + 1, 0
        drawer.trial.coverage.volume.tested += draws.numel()
        held.clear()

    for batch in batches:
        if chunks < most_chunks:
            held.append(batch)
            if (calls := calls + len(batch)) >= max(drawer.law.chunk / drawer.size, _LEAST_CALLS):
                count()
    if held:
        count()
    return families


def check(drawer: Drawer, families: Families, pool: Pool, level: float, patience: float) -> None:
    """Raises Caught. `patience` is the most seconds that the fresh draws may take."""
    trial = drawer.trial
    calls = max(trial.coverage.volume.tested // drawer.size, 1)
    if trial.coverage.volume.tested < _TELLING_DRAWS:
        trial.coverage.not_run["distribution"] = "the op is so slow that no case had enough draws"
    else:
        trial.count("distribution", 0)
    if suspect := _screen(families):
        key, index, surprise = suspect
        if trial.is_quick and surprise > _QUICK_SURPRISE:
            raise _caught(drawer, families[key].only(index), calls * _KEPT_SURPRISE / surprise)
    elif not trial.is_quick and not trial.case.draws and (pooled := pool.suspect(families)):
        key, index, factor = pooled
        calls = math.ceil(calls * factor / 2)
    else:
        return
    if not trial.is_quick:
        _confirm(drawer, key, index, calls, level / _MOST_CASES / _LOOKS, patience)


def _screen(families: Families) -> tuple[str, int, float] | None:
    suspects = []
    for key, family in families.items():
        index, surprise = family.strangest()
        if (margin := surprise - math.log(max(len(family.hits), 1))) > _SCREENED_SURPRISE:
            # Draws that move together make frequencies stray too.
            suspects.append(((family.kind == Kind.INDEPENDENCE, margin), (key, index, surprise)))
    return max(suspects)[1] if suspects else None


def _confirm(
    drawer: Drawer, key: str, index: int, calls: int, level: float, patience: float
) -> None:
    total: Events | None = None
    made, surprise = 0, 0.0
    for look in range(_LOOKS):
        if not drawer.can_afford(
            made + calls, patience * (MORE_PATIENCE if surprise > _PROMISING_SURPRISE else 1)
        ):
            if look > 1:
                drawer.trial.coverage.notes.add(_UNCONFIRMED)
            return
        family = tally(drawer, drawer.batches(max(calls, _LEAST_CALLS))).get(key)
        if family is None or index >= len(family.hits):
            return
        total = family.only(index) + total if total else family.only(index)
        made, calls, surprise = made + max(calls, _LEAST_CALLS), 2 * calls, total.strangest()[1]
        if surprise > -math.log(level) / 2 and total.chance() < level:
            raise _caught(drawer, total, made * _KEPT_SURPRISE / surprise)
        # A real fault grows clearer with each look.
        if math.sqrt(2 * surprise) < look + 0.5:
            return


def _caught(drawer: Drawer, event: Events, calls: float) -> Caught:
    """The case notes how many draws show the fault, with any seed."""
    draws = max(math.ceil(calls), 4 * _LEAST_CALLS) * drawer.size
    finding = Finding("sample", "out", event.kind, event.message())
    return Caught(with_draws(drawer.trial.outcome, draws), finding)
