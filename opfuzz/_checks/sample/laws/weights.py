"""The weights of a draw of indices, as far as rounding and ties leave them open."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opfuzz._checks.sample.laws.law import Law
from opfuzz._core.formats import FLOAT32

_PROBES, _SPREADS = 6, 3.0
# Spacings of the smallest floats, as a weight may be divided by its noise before it is compared.
_UNDERFLOW = 8


@dataclass(frozen=True)
class Bounds:
    """The least and the most that an op may take each weight to be, in rows of one scale each."""

    low: Tensor
    high: Tensor
    # Entries that top-k or top-p removes, however ties and rounding fall.
    cut: Tensor


class Weights:
    def __init__(self, law: Law) -> None:
        self._law = law
        self.kind = "weights" if "weights" in law.options else "logits"
        self._expression = expression = law.options[self.kind]
        values = law.option(self.kind)
        if not isinstance(values, Tensor) or not values.dim() or values.is_complex():
            raise expression.place.error(f"`{expression.text}` must give a tensor with a last dim.")
        self._zero = 0.0 if self.kind == "weights" else -math.inf
        values = self._with_mask(values.double())
        self.batch, self.count = values.shape[:-1], values.shape[-1]
        self._values = values.reshape(math.prod(self.batch), self.count)
        self.masked = self._values == self._zero
        if len(self._values) and not self._are_valid():
            remedy = f"Give the input 'values: {self.kind}'."
            raise expression.place.error(
                f"`{expression.text}` is not always valid {self.kind}: a row can be all masked, or "
                f"hold {'a negative, ' * (self.kind == 'weights')}+inf or NaN. {remedy}"
            )
        self._top_k, self._top_p = self._for_each_row("top_k"), self._for_each_row("top_p")
        self.is_filtered = self._top_k is not None or self._top_p is not None
        # Whether the op is handed these very values, so that none can underflow on the way.
        self.is_given = self.kind == "weights" and expression.text in law.inputs

    @property
    def overflow(self) -> float:
        """The chance that two weights, divided by their noise, pass float32's range and tie."""
        if self.kind != "weights" or not self._values.numel():
            return 0.0
        return min(float(self._values.sum(-1).max()) / FLOAT32.max, 1.0) ** 2

    def bounds(self, rows: Tensor | slice) -> Bounds:
        info, accuracy, masked = self._law.format, self._law.accuracy, self.masked[rows]
        logs = self._logs(self._values[rows])
        top = logs.amax(-1, keepdim=True)
        # Enough for a logarithm in the dtype, with noise added to it, as in the Gumbel trick.
        eps = max(info.eps, 4 * FLOAT32.eps)
        error = eps * (logs.abs() + top.abs() + math.log(self.count) + 2) + accuracy.relative
        if self._expression.text not in self._law.inputs:
            error += self._sensitivity[rows]
        error = error.nan_to_num_(1e300, 1e300).clamp_(max=1e300).masked_fill_(masked, 0.0)
        least, most = logs - error, logs + error
        scale = most.amax(-1, keepdim=True)
        low, high = (least - scale).exp(), (most - scale).exp()
        smallest = _UNDERFLOW * max(info.tiny * info.eps, FLOAT32.tiny)
        floor = (smallest + accuracy.absolute) * high.sum(-1, keepdim=True)
        if self.kind == "weights":
            floor += (smallest * (-scale).exp()).clamp(max=1e100)
        low, high = (low - floor).clamp_(min=0), (high + floor).masked_fill_(masked, 0.0)
        if not self.is_filtered:
            return Bounds(low, high, torch.zeros_like(masked))
        kept, cut = self._filter(rows, least, most, low, high)
        return Bounds(low * kept, high * ~cut, cut & ~masked)

    def _filter(
        self, rows: Tensor | slice, least: Tensor, most: Tensor, low: Tensor, high: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The entries that are surely kept, and those surely cut. Top-p follows top-k."""
        count = self.count
        lows, highs = (ends.sort(-1) for ends in (least, most))
        surely_above = count - torch.searchsorted(lows.values, most, right=True)
        maybe_above = count - torch.searchsorted(highs.values, least) - 1
        k = torch.full((len(low), 1), count) if self._top_k is None else self._top_k[rows].long()
        k = torch.where(k > 0, k, count).clamp(max=count)
        kept, cut = maybe_above < k, surely_above >= k
        if self._top_p is None:
            return kept, cut

        def largest(weights: Tensor, order: Tensor, how_many: Tensor) -> Tensor:
            totals = weights.gather(1, order).flip(-1).cumsum(-1)
            return torch.nn.functional.pad(totals, (1, 0)).gather(1, how_many)

        share, error = self._top_p[rows], self._law.format.eps + summing_error(count)
        least_total, most_total = largest(low, lows.indices, k), (high * ~cut).sum(-1, keepdim=True)
        cut |= largest(low, lows.indices, surely_above) > (share + error) * most_total
        before = largest(high, highs.indices, maybe_above + 1) - high
        return kept & ((before < (share - error) * least_total) | (maybe_above == 0)), cut

    @functools.cached_property
    def _sensitivity(self) -> Tensor:
        """How far the logarithms move when the expression's inputs are rounded."""
        rng, inputs, eps = np.random.default_rng(0), self._law.inputs, self._law.format.eps

        def shaken(value: Any) -> Any:
            if not isinstance(value, Tensor) or not value.is_floating_point():
                return value
            signs = rng.integers(2, size=value.shape, dtype=np.int8) * 2 - 1
            return value + value.nan_to_num(0.0, 0.0, 0.0) * torch.as_tensor(signs) * (eps / 2)

        logs = self._logs(self._values)
        moved = torch.zeros_like(logs)
        for _ in range(_PROBES):
            probe = inputs | {name: shaken(inputs[name]) for name in sorted(self._expression.names)}
            values = self._expression.evaluate(probe).double().expand(*self.batch, self.count)
            moved = moved.maximum((self._logs(values.reshape(logs.shape)) - logs).abs())
        return _SPREADS * moved

    def _logs(self, values: Tensor) -> Tensor:
        return values.log() if self.kind == "weights" else values

    def _are_valid(self) -> bool:
        if not self.count or self.masked.all(-1).any():
            return False
        least, most = self._values.aminmax()
        return bool(least >= self._zero and most < math.inf)

    def _with_mask(self, values: Tensor) -> Tensor:
        if (mask := self._law.option("mask")) is None:
            return values
        try:
            return torch.where(torch.as_tensor(mask).bool(), values, self._zero)
        except (RuntimeError, TypeError):
            problem = f"this must be a tensor that broadcasts to the {self.kind}."
            raise self._law.options["mask"].place.error(problem) from None

    def _for_each_row(self, key: str) -> Tensor | None:
        if (given := self._law.option(key)) is None:
            return None
        is_number = isinstance(given, Tensor | int | float)
        column = torch.as_tensor(given, dtype=torch.float64).reshape(-1, 1) if is_number else None
        if column is None or len(column) not in (1, len(self._values)):
            raise self._law.options[key].place.error("give a number, or one for each row.")
        return column.expand(len(self._values), 1)


def summing_error(count: int) -> float:
    """What a running total in float32 may gain or lose, as a share of the whole.

    It is capped, as past that a float32 total is the fault: it starves whole ranges of entries.
    """
    return min((count + 2) * 2.0**-24, 2.0**-12)
