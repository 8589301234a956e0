"""Values that follow one of SciPy's distributions, element by element."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opfuzz._checks.sample.distributions.base import Distribution, evenly_spaced
from opfuzz._checks.sample.distributions.events import Array, Events, Families, events
from opfuzz._checks.sample.distributions.independence import independence
from opfuzz._core.case import Case
from opfuzz._core.charts import Bar, Histogram
from opfuzz._core.findings import Kind
from opfuzz._core.formats import format_of
from opfuzz._spec.model import Spec

_SUPPORT = Kind("support")
# Only this many elements are counted, since a CDF can cost a hundred times more than a draw.
_MAX_ELEMENTS = 2**10
_TAIL = 2.0 ** np.arange(-20, -6)
_QUANTILES = np.concatenate([_TAIL, np.arange(1, 64) / 64, 1 - _TAIL[::-1]])
# An infinite draw is excused if the probability beyond the dtype's range is above this.
_NEGLIGIBLE = 1e-20
_BARS, _MAX_CHARTED = 20, 2**18


class Variates(Distribution):
    chunk_size = 2**12
    excuse = "overflow"

    def __init__(self, spec: Spec, case: Case) -> None:
        super().__init__(spec, case)
        expression = self.options["follows"]
        inputs = {n: v.numpy() if isinstance(v, Tensor) else v for n, v in self.inputs.items()}
        self._frozen = frozen = expression.evaluate(inputs)
        if not all(hasattr(frozen, part) for part in ("dist", "args", "kwds", "support")):
            raise expression.place.error(
                "give a SciPy distribution with its parameters, such as scipy.stats.beta(a, b)."
            )
        self.is_discrete = hasattr(frozen.dist, "pmf")
        low, high = np.broadcast_arrays(*frozen.support())
        if np.isnan(low).any():
            raise expression.place.error(
                f"`{expression.text}` does not always get valid parameters. Narrow their range."
            )
        if self.is_discrete:
            # A probability of 0 or 1 leaves one end of the support impossible.
            low, high = low + (frozen.cdf(low) == 0), high - (frozen.sf(high - 1) == 0)
        self._low, self._high = np.broadcast_arrays(low, high)
        self._limits: dict[torch.device, tuple[Tensor, Tensor]] = {}
        self._rng = np.random.default_rng(case.seed)

    def form_error(self, draws: Tensor | None) -> tuple[Kind, str] | None:
        if draws is None or draws.is_complex():
            return Kind.DTYPE, "The op returned no tensor of real numbers."
        pairs = zip(reversed(self._low.shape), reversed(draws.shape))
        if self._low.ndim > draws.dim() or any(own not in (1, size) for own, size in pairs):
            shapes = f"{list(draws.shape)}, but the parameters have {list(self._low.shape)}"
            return Kind.SHAPE, f"out has shape {shapes}."
        return None

    def impossible(self, draws: Tensor) -> Iterator[tuple[Kind, Tensor]]:
        draws = draws.view(torch.uint8) if draws.dtype == torch.bool else draws
        if draws.device not in self._limits:
            self._limits[draws.device] = self._rounded_support(draws)
        low, high = self._limits[draws.device]
        if self.is_discrete and draws.is_floating_point() and draws.frac().any():
            yield _SUPPORT, (draws.frac() != 0) & draws.isfinite()
        least, most = draws.aminmax()
        if not (least >= low.max() and most <= high.min()):
            outside = ~((draws >= low) & (draws <= high))
            if outside.any() and (infinite := draws.isinf()).any():
                largest = format_of(draws.dtype).max
                beyond = self._frozen.sf(largest) + self._frozen.cdf(-largest)
                overflows = infinite & torch.as_tensor(beyond > _NEGLIGIBLE, device=draws.device)
                self.unjudged += int(overflows.count_nonzero())
                outside &= ~overflows
            yield _SUPPORT, outside

    def why(self, kind: Kind, index: Sequence[int]) -> str:
        own = zip(index[len(index) - self._low.ndim :], self._low.shape)
        at = tuple(min(position, size - 1) for position, size in own)
        numbers = "whole" if self.is_discrete else "finite"
        return f"but draws are {numbers} numbers from {self._low[at]:.9g} to {self._high[at]:.9g}"

    def count(self, draws: Array) -> Families:
        shape, flat = draws.shape[1:], draws.reshape(len(draws), -1)
        counted = evenly_spaced(flat.shape[1], _MAX_ELEMENTS).numpy()
        low, high = self._cdf_bounds(flat[:, counted].astype(np.float64), shape, counted)
        slack = 2 * max(self.format.eps, 2.0**-22)

        def family(below: Array, above: Array, trials: int, share: Any, name: Any) -> Events:
            """Counts only draws that lie beyond a quantile however they were rounded."""
            hits, shares = np.stack([below, above]), np.broadcast_to(share, below.shape)
            most = trials * np.stack([shares, 1 - shares])

            def describe(index: int) -> str:
                side, which = divmod(index, len(below))
                return str(name(which, ("below", "above")[side]))

            return events(hits, trials, 0 * most, most, slack, describe)

        def of_all(index: int, side: str) -> str:
            return f"{{}} draws lay {side} the {_QUANTILES[index]:.6g} quantile"

        def of_one(index: int, side: str) -> str:
            element = list(map(int, np.unravel_index(counted[index], shape))) if shape else ""
            return f"out{element} lay {side} its median in {{}} draws"

        below, maybe = (np.sort(ends, axis=None).searchsorted(_QUANTILES) for ends in (high, low))
        ambiguous = np.tile(maybe - below + slack * low.size, 2)
        quantiles = family(below, low.size - maybe, low.size, _QUANTILES, of_all)
        medians = family((high < 0.5).sum(0), (low > 0.5).sum(0), len(draws), 0.5, of_one)
        families = {"quantile": replace(quantiles, ambiguous=ambiguous), "element": medians}
        return (independence(draws) if self.is_on("independent") else {}) | families

    def histogram(self, draws: Tensor) -> Histogram | None:
        impossible = sum(int(bad.sum()) for _, bad in self.impossible(draws))
        flat = draws.double().numpy().reshape(len(draws), -1)
        counted = evenly_spaced(flat.shape[1], _MAX_ELEMENTS).numpy()
        flat = flat[: max(_MAX_CHARTED // len(counted), 1), counted]
        low, high = self._cdf_bounds(flat, draws.shape[1:], counted)
        points = low + (high - low) * self._rng.random(low.shape)
        counts = np.histogram(points[np.isfinite(points)], _BARS, (0, 1))[0]
        bars = [
            Bar(f"{index / _BARS:.0%} to {(index + 1) / _BARS:.0%}", int(count), flat.size / _BARS)
            for index, count in enumerate(counts)
        ]
        bars += [Bar("outside", impossible, 0.0, impossible)] if impossible else []
        return Histogram("Draws by quantile of the distribution", tuple(bars))

    def support_of(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        """The lower and upper bound of each of one call's draws."""
        low, high = self._rounded_support(draws.byte() if draws.dtype == torch.bool else draws)
        return low.expand(draws.shape), high.expand(draws.shape)

    def quantile(self, share: float) -> Array:
        return np.asarray(self._frozen.ppf(share), dtype=np.float64)

    def tail_probability(self, limit: Array, is_below: bool) -> Array:
        """For each element an upper bound, since a draw may be rounded across the limit."""
        info, accuracy = self.format, self.accuracy
        error = np.abs(limit) * (2 * info.eps + accuracy.relative) + accuracy.absolute + info.tiny
        if is_below:
            probability = self._frozen.cdf(
                np.ceil(limit) - 1 if self.is_discrete else limit + error
            )
        else:
            probability = self._frozen.sf(limit if self.is_discrete else limit - error)
        return np.asarray(probability + 4 * info.eps)

    def _cdf_bounds(
        self, draws: Array, shape: Sequence[int], counted: Array
    ) -> tuple[Array, Array]:
        """Bounds on the CDF at each draw before it was rounded."""
        index = np.unravel_index(counted, shape) if shape else ()

        def of_counted(value: Any) -> Any:
            return np.broadcast_to(value, shape)[index] if np.ndim(value) else value

        args = [of_counted(value) for value in self._frozen.args]
        keywords = {key: of_counted(value) for key, value in self._frozen.kwds.items()}

        def cdf(*values: Array) -> Array:
            return np.asarray(self._frozen.dist.cdf(np.stack(values), *args, **keywords))

        if self.is_discrete:
            # A random point within the CDF's step is uniform, like the CDF of a continuous draw.
            below, upto = cdf(draws - 1, draws)
            point = below + (upto - below) * self._rng.random(draws.shape)
            return point, point
        info, accuracy = self.format, self.accuracy
        finite = np.clip(draws, -info.max, info.max)
        error = np.abs(finite) * (2 * info.eps + accuracy.relative) + accuracy.absolute
        # A draw may underflow before it is scaled.
        error += max(info.tiny, 1e-30) * np.maximum(keywords.get("scale", 1), 1)
        low, high = cdf(np.minimum(draws, finite) - error, np.maximum(draws, finite) + error)
        return low, high

    def _rounded_support(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        ends = torch.from_numpy(np.array([self._low, self._high], dtype=np.float64))
        if not draws.is_floating_point():
            limits = format_of(draws.dtype)
            ends = ends.clamp(limits.min, min(limits.max, math.nextafter(2.0**63, 0)))
            ends = torch.stack([ends[0].ceil(), ends[1].floor()])
        else:
            if not self.is_discrete:
                # A draw's rounding error scales with the larger end, but never takes it across
                # an end of 0, or across the 1 of the unit interval.
                error = self.format.eps * ends.nan_to_num(0.0, 0.0, 0.0).abs().amax(0)
                error = error * ((ends != 0) & ((ends != 1) | (ends[0] != 0)))
                ends = torch.stack([ends[0] - error[0], ends[1] + error[1]])
            ends = ends.clamp(-format_of(draws.dtype).max, format_of(draws.dtype).max)
        low, high = ends.to(draws.device, draws.dtype)
        return low, high
