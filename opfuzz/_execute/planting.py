"""Planting: puts a rare but legal value into the uniform or exponential noise that an op draws."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from opfuzz._core.case import Plant
from opfuzz._core.formats import format_of

_SOURCES = {
    "rand": "uniform",
    "rand_like": "uniform",
    "uniform_": "uniform",
    "exponential_": "exponential",
}
# The probability of a planted value. Rarer ones are legal too, but would take years to occur.
PLANT_PROBABILITY = 2.0**-25


@dataclass(frozen=True)
class NoiseSite:
    """One tensor of noise that the op draws."""

    source: str
    dtype: torch.dtype
    device: torch.device
    count: int
    # The Philox offset of the CUDA generator just before the draw.
    offset: int | None = None

    def extreme(self, is_high: bool) -> float:
        """The value to plant in Uniform(0, 1) or Exponential(1), before rounding to the dtype."""
        is_double = self.dtype == torch.float64
        if self.source == "uniform":
            gap = max(format_of(self.dtype).eps / 2, PLANT_PROBABILITY)
            return 1 - gap if is_high else PLANT_PROBABILITY * is_double
        # CUDA derives an exponential from a float32 uniform, and clamps it away from 0.
        least = PLANT_PROBABILITY if is_double or self.device.type == "cpu" else 2.0**-24
        return -math.log(PLANT_PROBABILITY) if is_high else least

    def is_extreme(self, values: Tensor, is_high: bool) -> Tensor:
        limit = torch.tensor(self.extreme(is_high), dtype=torch.float64).to(self.dtype).item()
        return values >= limit if is_high else values <= limit


class PlantingMode(TorchDispatchMode):
    """Records the noise that one call draws, and plants a value in it if given one."""

    def __init__(self, plant: Plant | None = None) -> None:
        super().__init__()
        self._plant = plant
        self.sites: list[NoiseSite] = []
        # Random operators whose noise stays inside their kernel.
        self.opaque: set[str] = set()
        self.planted: float | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        offset = _cuda_offset()
        noise, name, plant = func(*args, **kwargs), func.overloadpacket.__name__, self._plant
        if name not in _SOURCES or not noise.is_floating_point():
            self.opaque.add(name)
        elif noise.numel():
            site = NoiseSite(_SOURCES[name], noise.dtype, noise.device, noise.numel(), offset)
            if plant and plant.site == len(self.sites) and plant.position < site.count:
                self.planted = _put(noise, plant, site, args[1:] if name.endswith("_") else ())
            self.sites.append(site)
        return noise


def _cuda_offset() -> int | None:
    if not torch.cuda.is_initialized():
        return None
    return int(torch.cuda.default_generators[torch.cuda.current_device()].get_offset())


def _put(noise: Tensor, plant: Plant, site: NoiseSite, parameters: tuple[Any, ...]) -> float:
    """Plants the value, scaled by the rate or the bounds in `parameters`, and returns it."""
    unit = site.extreme(plant.is_high)
    if site.source == "exponential":
        value = torch.tensor(unit / (*parameters, 1.0)[0], dtype=torch.float64).to(noise.dtype)
    else:
        low, high = parameters[:2] + (0.0, 1.0)[len(parameters) :]
        ends = torch.tensor([low, high, low + unit * (high - low)], dtype=torch.float64)
        first, last, value = ends.to(noise.dtype)
        value = value.minimum(last.nextafter(first))
    # A generator fills a tensor in the order of its memory.
    in_order = noise.detach().permute(sorted(range(noise.dim()), key=lambda d: -noise.stride()[d]))
    index = torch.unravel_index(torch.tensor(plant.position), in_order.shape) if noise.dim() else ()
    in_order[tuple(map(int, index))] = value.item()
    return float(value)
