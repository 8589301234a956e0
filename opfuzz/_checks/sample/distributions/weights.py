"""Bounds on the weights of a categorical distribution, allowing for rounding and for ties."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opfuzz._checks.sample.distributions.base import Distribution
from opfuzz._core.formats import FLOAT32

# An expression is evaluated on this many perturbed inputs, and allowed a multiple of its change.
_PROBES, _MARGIN = 6, 3.0
# In units of the smallest float. It is above 1, as a weight may be divided by noise before use.
_UNDERFLOW = 8


@dataclass(frozen=True)
class Bounds:
    """The range in which an op may compute each weight. Each row has its own scale."""

    low: Tensor
    high: Tensor
    # Entries that top-k or top-p removes, however ties and rounding fall.
    cut: Tensor


class Weights:
    def __init__(self, distribution: Distribution) -> None:
        self._options, self._inputs = distribution.options, distribution.inputs
        self._format, self._accuracy = distribution.format, distribution.accuracy
        self.kind = "weights" if "weights" in self._options else "logits"
        self._expression = expression = self._options[self.kind]
        values = distribution.option(self.kind)
        if not isinstance(values, Tensor) or not values.dim() or values.is_complex():
            raise expression.place.error(f"`{expression.text}` must give a tensor with a last dim.")
        self._zero = 0.0 if self.kind == "weights" else -math.inf
        values = self._with_mask(values.double(), distribution.option("mask"))
        self.batch, self.count = values.shape[:-1], values.shape[-1]
        self._values = values.reshape(math.prod(self.batch), self.count)
        self.masked = self._values == self._zero
        if len(self._values) and not self._are_valid():
            bad = "a negative, +inf or NaN" if self.kind == "weights" else "+inf or NaN"
            raise expression.place.error(
                f"`{expression.text}` is not always valid {self.kind}: a row can be all masked, or "
                f"hold {bad}. Give the input 'values: {self.kind}'."
            )
        self._top_k = self._for_each_row("top_k", distribution.option("top_k"))
        self._top_p = self._for_each_row("top_p", distribution.option("top_p"))
        self.is_filtered = self._top_k is not None or self._top_p is not None
        # Whether the op gets the weights as an input, so that none can underflow on the way.
        self.is_given = self.kind == "weights" and expression.text in self._inputs

    @property
    def overflow(self) -> float:
        """The probability that two weights, divided by their noise, overflow float32 and tie."""
        if self.kind != "weights" or not self._values.numel():
            return 0.0
        return min(float(self._values.sum(-1).max()) / FLOAT32.max, 1.0) ** 2

    def bounds(self, rows: Tensor | slice) -> Bounds:
        info, accuracy, masked = self._format, self._accuracy, self.masked[rows]
        logs = self._logs(self._values[rows])
        top = logs.amax(-1, keepdim=True)
        # Enough for a logarithm in the dtype, with noise added to it, as in the Gumbel trick.
        eps = max(info.eps, 4 * FLOAT32.eps)
        error = eps * (logs.abs() + top.abs() + math.log(self.count) + 2) + accuracy.relative
        if self._expression.text not in self._inputs:
            error += self._sensitivity[rows]
        error = error.nan_to_num_(1e300, 1e300).clamp_(max=1e300).masked_fill_(masked, 0.0)
        log_low, log_high = logs - error, logs + error
        scale = log_high.amax(-1, keepdim=True)
        low, high = (log_low - scale).exp(), (log_high - scale).exp()
        smallest = _UNDERFLOW * max(info.tiny * info.eps, FLOAT32.tiny)
        floor = (smallest + accuracy.absolute) * high.sum(-1, keepdim=True)
        if self.kind == "weights":
            floor += (smallest * (-scale).exp()).clamp(max=1e100)
        low, high = (low - floor).clamp_(min=0), (high + floor).masked_fill_(masked, 0.0)
        if not self.is_filtered:
            return Bounds(low, high, torch.zeros_like(masked))
        kept, cut = self._filter(rows, log_low, log_high, low, high)
        return Bounds(low * kept, high * ~cut, cut & ~masked)

    def _filter(
        self, rows: Tensor | slice, log_low: Tensor, log_high: Tensor, low: Tensor, high: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The entries that are surely kept, and those surely cut. Top-p is applied after top-k."""
        count = self.count
        lows, highs = (ends.sort(-1) for ends in (log_low, log_high))
        # For each entry, how many others are surely larger, and how many may be.
        surely_above = count - torch.searchsorted(lows.values, log_high, right=True)
        maybe_above = count - torch.searchsorted(highs.values, log_low) - 1
        k = torch.full((len(low), 1), count) if self._top_k is None else self._top_k[rows].long()
        k = torch.where(k > 0, k, count).clamp(max=count)
        kept, cut = maybe_above < k, surely_above >= k
        if self._top_p is None:
            return kept, cut

        def sum_of_largest(weights: Tensor, order: Tensor, how_many: Tensor) -> Tensor:
            totals = weights.gather(1, order).flip(-1).cumsum(-1)
            return torch.nn.functional.pad(totals, (1, 0)).gather(1, how_many)

        share, error = self._top_p[rows], self._format.eps + summing_error(count)
        least_total = sum_of_largest(low, lows.indices, k)
        most_total = (high * ~cut).sum(-1, keepdim=True)
        cut |= sum_of_largest(low, lows.indices, surely_above) > (share + error) * most_total
        before = sum_of_largest(high, highs.indices, maybe_above + 1) - high
        return kept & ((before < (share - error) * least_total) | (maybe_above == 0)), cut

    @functools.cached_property
    def _sensitivity(self) -> Tensor:
        """How far the logarithms move when the expression's inputs are rounded."""
        rng, inputs, eps = np.random.default_rng(0), self._inputs, self._format.eps

        def perturbed(value: Any) -> Any:
            if not isinstance(value, Tensor) or not value.is_floating_point():
                return value
            signs = rng.integers(2, size=value.shape, dtype=np.int8) * 2 - 1
            return value + value.nan_to_num(0.0, 0.0, 0.0) * torch.as_tensor(signs) * (eps / 2)

        logs, names = self._logs(self._values), sorted(self._expression.names)
        moved = torch.zeros_like(logs)
        for _ in range(_PROBES):
            probe = inputs | {name: perturbed(inputs[name]) for name in names}
            values = self._expression.evaluate(probe).double().expand(*self.batch, self.count)
            moved = moved.maximum((self._logs(values.reshape(logs.shape)) - logs).abs())
        return _MARGIN * moved

    def _logs(self, values: Tensor) -> Tensor:
        return values.log() if self.kind == "weights" else values

    def _are_valid(self) -> bool:
        if not self.count or self.masked.all(-1).any():
            return False
        least, most = self._values.aminmax()
        return bool(least >= self._zero and most < math.inf)

    def _with_mask(self, values: Tensor, mask: Any) -> Tensor:
        if mask is None:
            return values
        try:
            return torch.where(torch.as_tensor(mask).bool(), values, self._zero)
        except (RuntimeError, TypeError):
            problem = f"this must be a tensor that broadcasts to the {self.kind}."
            raise self._options["mask"].place.error(problem) from None

    def _for_each_row(self, key: str, given: Any) -> Tensor | None:
        if given is None:
            return None
        is_number = isinstance(given, Tensor | int | float)
        column = torch.as_tensor(given, dtype=torch.float64).reshape(-1, 1) if is_number else None
        if column is None or len(column) not in (1, len(self._values)):
            raise self._options[key].place.error("give a number, or one for each row.")
        return column.expand(len(self._values), 1)


def summing_error(count: int) -> float:
    """The error of a cumulative sum in float32, as a fraction of the total.

    It is capped, since a larger error is itself a fault: whole ranges of entries are never drawn.
    """
    return min((count + 2) * 2.0**-24, 2.0**-12)
