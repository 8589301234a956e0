"""Finds real RNG states that put an extreme value where one was planted."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._core.case import Case, Plant, Skip
from opfuzz._core.formats import format_of
from opfuzz._execute.planting import Site

# Together, 16 times the draws in which the rarest planted value comes once.
_BLOCK, _BLOCKS = 2**21, 2**8
_WORD = 2**32 - 1


def real_seeds(case: Case, sites: Sequence[Site], plant: Plant) -> Iterator[Case]:
    """The case with seeds that should draw the planted value. Only a call can show that they do."""
    site = sites[plant.site]
    if site.device.type == "cpu":
        before = sum(s.count * _words(s) for s in sites[: plant.site] if s.device == site.device)
        found = _on_cpu(site, plant.is_high, before + plant.position * _words(site))
    elif site.device.type == "cuda" and site.offset is not None:
        start = int(case.rng_state["cuda"].view(torch.int64)[1]) if "cuda" in case.rng_state else 0
        found = _on_cuda(site, plant, site.offset - start)
    else:
        return
    for seed, count in found:
        skip = Skip(site.device.type, count)
        yield replace(
            case, seed=seed, skip=skip, rng_state={skip.device: _state(site, seed, count)}
        )


def is_ever_drawn(site: Site, is_high: bool) -> bool:
    """False where this torch keeps the generator from the value, which is then not legal."""
    return site.device.type != "cpu" or next(_on_cpu(site, is_high, 0), None) is not None


def statements(seed: int, skip: Skip) -> str:
    """Python that leaves the generator in that state."""
    advance = f"torch.rand({skip.count})"
    if skip.device == "cuda":
        advance = f"torch.cuda.default_generators[0].set_offset({skip.count})"
    return f"torch.manual_seed({seed})" + (f"; {advance}" if skip.count else "")


def _state(site: Site, seed: int, count: int) -> Tensor:
    generator = torch.Generator(site.device).manual_seed(seed)
    if site.device.type == "cuda":
        generator.set_offset(count)
    else:
        torch.rand(count, dtype=torch.float32, generator=generator)
    return generator.get_state()


def _words(site: Site) -> int:
    """How many 32-bit words one value takes from the CPU's generator."""
    return 2 if site.source == "exponential" or site.dtype == torch.float64 else 1


def _on_cpu(site: Site, is_high: bool, lead: int) -> Iterator[tuple[int, int]]:
    """The stream is one sequence, so skipping the right length moves a value to any position."""
    block = replace(site, count=_BLOCK, offset=None)
    for seed in range(_BLOCKS if lead < _BLOCK // 2 else 0):
        index = _last_extremes(block, seed)[is_high]
        if index * _words(site) >= lead:
            yield seed, index * _words(site) - lead


@functools.cache
def _last_extremes(site: Site, seed: int) -> tuple[int, int]:
    """Where a seed's block holds a low and a high extreme, or -1."""
    noise, generator = (
        torch.empty(site.count, dtype=site.dtype),
        torch.Generator().manual_seed(seed),
    )
    draw = noise.uniform_ if site.source == "uniform" else noise.exponential_
    draw(generator=generator)
    low, high = (
        int(site.is_extreme(noise, is_high).nonzero()[-1]) if site.is_extreme(end, is_high) else -1
        for is_high, end in zip((False, True), noise.aminmax())
    )
    return low, high


def _on_cuda(site: Site, plant: Plant, lead: int) -> Iterator[tuple[int, int]]:
    """Each element has a stream of its own, which is worked out here for many offsets at once."""
    for block in range(_BLOCKS):
        counters = torch.arange(block * _BLOCK, (block + 1) * _BLOCK, device=site.device)
        is_double = site.dtype == torch.float64
        word = philox((counters, 0, plant.position, 0), (0, 0))[is_double]
        unit = (word.double() if is_double else word.float()) * 2.0**-32 + 2.0**-33
        if site.source == "uniform":
            noise = unit.to(site.dtype)
            noise = noise.masked_fill(noise == 1, 0.0)
        else:
            noise = (-unit.log()).clamp(min=format_of(unit.dtype).eps / 2).to(site.dtype)
        offsets = counters[site.is_extreme(noise, plant.is_high)] * 4 - lead
        yield from zip(itertools.repeat(0), offsets[offsets >= 0][:8].tolist())


def philox(counter: tuple[Tensor, int, int, int], key: tuple[int, int]) -> list[Tensor]:
    """Philox4x32-10, the generator of CUDA's kernels, on 32-bit words held in int64."""
    a, b, c, d = (word + torch.zeros_like(counter[0]) for word in counter)
    for turn in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a = (second >> 32 & _WORD) ^ b ^ (key[0] + turn * 0x9E3779B9 & _WORD)
        c = (first >> 32 & _WORD) ^ d ^ (key[1] + turn * 0xBB67AE85 & _WORD)
        b, d = second & _WORD, first & _WORD
    return [a, b, c, d]
