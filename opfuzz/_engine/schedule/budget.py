"""How many cases one spec gets in one dtype."""

import math

from opfuzz._config.settings import CHUNK, Settings
from opfuzz._core.coverage import DrawCounts, trials_to_rule_out
from opfuzz._spec.model import Spec

# Duplicate cases are replaced by new ones only so many times, as a small domain may have no more.
_MOST_TOP_UPS = 8
# Only so many fingerprints are kept to detect duplicates, which bounds memory in a long run.
_REMEMBERED = 20_000
# The masked entries that a sampler must skip to hit, 99 times in 100, a fault that shows only when
# a float32 random number takes its extreme value.
_MASKED = trials_to_rule_out(2.0**-25)
# The most cases, as multiples of the usual count, to spend on that and on the spec's `rate`.
_MASKED_EFFORT, _RATE_EFFORT = 3, 20


class Budget:
    def __init__(self, settings: Settings, spec: Spec) -> None:
        self._settings = settings
        # For a random op: the rate of bad draws to rule out, and the draws that were asked for.
        self.rate: float | None = spec.checks["sample"].get("rate") if spec.is_random else None
        self._draws = settings.draws if spec.is_random else None
        # The cases that are yet to be handed out.
        self.left = CHUNK if self._draws else settings.cases
        # The distinct cases so far, those of other shards included.
        self.distinct = 0
        self._planned = self._top_ups = 0
        self._fingerprints: set[bytes] = set()

    def take_chunk(self) -> int:
        count = CHUNK if self._settings.time is not None else min(self.left, CHUNK)
        self._planned, self.left = self._planned + count, self.left - count
        return count

    def count_if_new(self, fingerprint: bytes) -> bool:
        if fingerprint in self._fingerprints:
            return False
        self.distinct += 1
        if self.distinct <= _REMEMBERED:
            self._fingerprints.add(fingerprint)
        return True

    def forget_fingerprints(self) -> None:
        self._fingerprints.clear()

    def share_done(self, volume: DrawCounts) -> float:
        share = volume.draws / self._draws if self._draws else self.distinct / self._settings.cases
        return min(share, 1.0)

    def further_cases(self, volume: DrawCounts) -> int:
        """How many cases to add, once all the planned ones have passed."""
        settings = self._settings
        if self._draws:
            return self._cases_for(self._draws, volume.draws, 5 * self._planned)
        if settings.has_default_cases:
            needed = trials_to_rule_out(self.rate) if self.rate else 0
            most = _RATE_EFFORT * max(settings.cases, Settings.cases * settings.is_budget_shared)
            is_in_reach = needed * self._planned <= most * volume.draws
            for_rate = self._cases_for(needed, volume.draws, most) if is_in_reach else 0
            effort = 1 if settings.is_budget_shared else _MASKED_EFFORT
            for_masks = self._cases_for(_MASKED, volume.masked, effort * settings.cases)
            if for_rate or for_masks:
                return max(for_rate, for_masks)
        self._top_ups += 1
        return settings.cases - self.distinct if self._top_ups <= _MOST_TOP_UPS else 0

    def _cases_for(self, wanted: int, reached: int, most: int) -> int:
        """The cases to add for a count to grow from `reached` to `wanted`. `most` caps the sum."""
        if not 0 < reached < wanted:
            return 0
        total = math.ceil(self._planned * wanted / reached / CHUNK) * CHUNK
        return max(min(total, most) - self._planned, 0)
