"""A probe reruns the reference with its inputs and steps disturbed, as rounding disturbs them."""

import contextlib
import functools
import random
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from opfuzz._numerics.precision import Precision

_TABLE = 2**17 - 1
_FIRM_PROBES = 2


class Disturbance:
    """Leaves everything as it is. Each method returns a copy."""

    # Whether a NaN that marked a value was dropped, so that any result may depend on that value.
    is_lost = False

    def input(self, tensor: Tensor) -> Tensor:
        return tensor.clone()

    def upstream(self, tensor: Tensor) -> Tensor:
        return tensor.clone()

    def steps(self) -> AbstractContextManager[Any]:
        return contextlib.nullcontext()


EXACT = Disturbance()


@dataclass(frozen=True)
class Probe:
    index: int
    inputs: bool = True
    # Whether results are also rounded as if stored in the half dtype.
    half: bool = True
    # Every element of a tensor errs the same way, as in a constant row.
    coherent: bool = False
    # Only a random half of the tensors err, which keeps some ties and constant rows.
    subset: bool = False
    # Scales the noise. Loud probes reach jumps that lie a few roundings away.
    gain: float = 1.0
    flush: bool = False
    # Every error is as large as it may be, and of this sign, which reaches any jump nearby.
    lean: int = 0


def nth_probe(index: int) -> Probe:
    """The same for every case, so that a verdict can be repeated."""
    turn = index % 8
    return Probe(
        index,
        # The first leaves inputs alone, as it finds out whether the reference rounds at all.
        inputs=index > 0 and turn not in (2, 7),
        half=index % 16 not in (4, 13),
        coherent=turn in (2, 6),
        subset=turn in (5, 6) or (index > 16 and turn in (3, 7)),
        gain=8.0 if turn in (3, 7) else 1.0,
        flush=index % 3 == 1,
    )


class Noise:
    """A probe's random numbers. They come from a table, so torch's own RNG is left alone."""

    def __init__(self, probe: Probe, precision: Precision) -> None:
        self.probe, self.precision = probe, precision
        self._rng = random.Random(probe.index)

    def is_skipped(self) -> bool:
        return self.probe.subset and self._rng.random() < 0.5

    def like(self, tensor: Tensor) -> Tensor:
        """Uniform in (-gain, gain), for each element."""
        real = self._uniform(tensor)
        return torch.complex(real, self._uniform(tensor)) if tensor.is_complex() else real

    def shaken(self, tensor: Tensor, unit: float) -> Tensor:
        if self.is_skipped():
            return tensor.clone()
        return tensor * self.like(tensor).mul(unit).add_(1).to(tensor.dtype)

    def _uniform(self, tensor: Tensor) -> Tensor:
        if self.probe.lean:
            return torch.tensor(self.probe.lean * self.probe.gain, dtype=torch.float64)
        if self.probe.coherent:
            return torch.tensor(self._rng.uniform(-1, 1) * self.probe.gain, dtype=torch.float64)
        table, count = noise_table(self.probe.index < _FIRM_PROBES), tensor.numel()
        start = int(self._rng.random() * _TABLE)
        values = table[start : start + min(count, _TABLE)]
        values = values if self.probe.gain == 1 else values * self.probe.gain
        values = values if count <= _TABLE else np.resize(values, count)
        return torch.from_numpy(values.reshape(tensor.shape))


@functools.cache
def noise_table(is_firm: bool) -> NDArray[np.float64]:
    """Firm noise is no louder, but never near 0, so a large tensor needs fewer probes."""
    values = np.random.default_rng(0).uniform(-1, 1, 2 * _TABLE)
    return values / 2 + np.copysign(0.3, values) if is_firm else values
