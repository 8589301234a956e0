"""Whether draws come as often as they should, and independently.

Many events are screened. The most surprising one is then tested alone, on fresh draws, and only
that test can raise an alarm. Surprise is -log of a bound on the p-value.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from opfuzz._checks.sample.distributions.events import BiasTracker, Events, Families, merged
from opfuzz._checks.sample.draws import DrawLoop, FailedCall, with_draws
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.formats import format_of

# The significance level is split among this many cases: a million a second for 30 years.
_MAX_CASES = 1e15
# Confirming takes up to this many rounds, each with twice the draws of the one before.
_ROUNDS = 10
# An event is a suspect above this surprise, once corrected for the size of its family.
_SUSPECT_SURPRISE = 5.0
# This fails a shrinker's candidate unconfirmed. The shrinker's final case is confirmed in full.
_QUICK_SURPRISE = 18.0
# A failing case records enough draws for a replay to reach this surprise.
_REPLAY_SURPRISE = 30.0
# Fresh draws with this surprise (1 in 400 by chance) multiply the time limit by this factor.
_PROMISING_SURPRISE, EXTRA_TIME = 6.0, 4
_MIN_CALLS, _MIN_DRAWS = 4, 32
_UNCONFIRMED = "A frequency looked wrong, but the op is too slow to confirm that on fresh draws."


def tally(loop: DrawLoop, batches: Iterable[Tensor], max_chunks: float = math.inf) -> Families:
    """Counts events in the first `max_chunks` chunks of draws. Later draws are only validated."""
    families: Families = {}
    held: list[Tensor] = []
    chunks = calls = 0

    def count() -> None:
        nonlocal families, chunks, calls
        draws = (torch.cat(held) if len(held) > 1 else held[0]).cpu()
        draws = draws if format_of(draws.dtype).is_in_numpy else draws.float()
        families = merged(families, loop.distribution.count(draws.numpy()))
        chunks, calls = chunks + 1, 0
        loop.trial.coverage.draw_counts.tested += draws.numel()
        held.clear()

    for batch in batches:
        if chunks < max_chunks:
            held.append(batch)
            calls += len(batch)
            if calls >= max(loop.distribution.chunk_size / loop.size, _MIN_CALLS):
                count()
    if held:
        count()
    return families


def check(
    loop: DrawLoop, families: Families, bias: BiasTracker, level: float, seconds: float
) -> None:
    """Raises FailedCall. `seconds` is the time limit for the fresh draws."""
    trial = loop.trial
    calls = max(trial.coverage.draw_counts.tested // loop.size, 1)
    if trial.coverage.draw_counts.tested < _MIN_DRAWS:
        trial.coverage.not_run["distribution"] = "the op is so slow that no case had enough draws"
    else:
        trial.count("distribution", 0)
    if suspect := _screen(families):
        key, index, surprise = suspect
        if not trial.is_quick:
            _confirm(loop, key, index, calls, level, seconds)
        elif surprise > _QUICK_SURPRISE:
            raise _failure(loop, families[key].only(index), calls, surprise)
    elif not trial.is_quick and not trial.case.draws and (biased := bias.suspect(families)):
        key, index, factor = biased
        _confirm(loop, key, index, math.ceil(calls * factor / 2), level, seconds)


def _screen(families: Families) -> tuple[str, int, float] | None:
    """The family, the index and the surprise of the event to confirm, if there is one."""
    suspects = []
    for key, family in families.items():
        index, surprise = family.most_surprising()
        if (margin := surprise - math.log(max(len(family.hits), 1))) > _SUSPECT_SURPRISE:
            # Dependence comes first, since it distorts the frequencies too.
            suspects.append(((family.kind == Kind.INDEPENDENCE, margin), (key, index, surprise)))
    return max(suspects)[1] if suspects else None


def _confirm(
    loop: DrawLoop, key: str, index: int, calls: int, level: float, seconds: float
) -> None:
    level = level / _MAX_CASES / _ROUNDS
    total: Events | None = None
    made, surprise = 0, 0.0
    for done in range(_ROUNDS):
        limit = seconds * EXTRA_TIME if surprise > _PROMISING_SURPRISE else seconds
        if not loop.can_afford(made + calls, limit):
            if done > 1:
                loop.trial.coverage.notes.add(_UNCONFIRMED)
            return
        family = tally(loop, loop.batches(max(calls, _MIN_CALLS))).get(key)
        if family is None or index >= len(family.hits):
            return
        total = family.only(index) + total if total else family.only(index)
        made += max(calls, _MIN_CALLS)
        calls *= 2
        surprise = total.most_surprising()[1]
        if surprise > -math.log(level) / 2 and total.p_value() < level:
            raise _failure(loop, total, made, surprise)
        # A real fault's z-score grows with each round, so give up on one that does not.
        if math.sqrt(2 * surprise) < done + 0.5:
            return


def _failure(loop: DrawLoop, event: Events, calls: int, surprise: float) -> FailedCall:
    """Its case records how many draws show the fault with any seed."""
    draws = max(math.ceil(calls * _REPLAY_SURPRISE / surprise), 4 * _MIN_CALLS) * loop.size
    finding = Finding("sample", "out", event.kind, event.message())
    return FailedCall(with_draws(loop.trial.outcome, draws), finding)
