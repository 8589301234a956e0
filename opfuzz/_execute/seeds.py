"""Finds real RNG states that put an extreme value where one was planted."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._core.case import Case, Plant, Skip
from opfuzz._core.formats import format_of
from opfuzz._execute.planting import NoiseSite

# The search covers 2^29 draws, in which the rarest planted value is expected 16 times.
_BLOCK, _BLOCKS = 2**21, 2**8
_WORD = 2**32 - 1
# The threads in a block of torch's random kernels.
_CUDA_BLOCK = 256


def real_seeds(case: Case, sites: Sequence[NoiseSite], plant: Plant) -> Iterator[Case]:
    """The case with RNG states that should draw the planted value. The caller must verify them."""
    site = sites[plant.site]
    if site.device.type == "cpu":
        before = sum(s.count * _words(s) for s in sites[: plant.site] if s.device == site.device)
        found = _on_cpu(site, plant.is_high, before + plant.position * _words(site))
    elif site.device.type == "cuda" and site.offset is not None:
        start = int(case.rng_state["cuda"].view(torch.int64)[1]) if "cuda" in case.rng_state else 0
        gpu = torch.cuda.get_device_properties(site.device)
        blocks = gpu.multi_processor_count * (gpu.max_threads_per_multi_processor // _CUDA_BLOCK)
        found = on_cuda(site, plant, site.offset - start, blocks * _CUDA_BLOCK)
    else:
        return
    for seed, count in found:
        skip = Skip(site.device.type, count)
        state = _state(site, seed, count)
        yield replace(case, seed=seed, skip=skip, rng_state={skip.device: state})


def is_ever_drawn(site: NoiseSite, is_high: bool) -> bool:
    """False if this version of torch never draws the value, so that it is not legal to plant."""
    return site.device.type != "cpu" or next(_on_cpu(site, is_high, 0), None) is not None


def statements(seed: int, skip: Skip) -> str:
    """Python source that puts the generator in this state."""
    advance = f"torch.rand({skip.count})"
    if skip.device == "cuda":
        advance = f"torch.cuda.default_generators[0].set_offset({skip.count})"
    return f"torch.manual_seed({seed})" + (f"; {advance}" if skip.count else "")


def _state(site: NoiseSite, seed: int, count: int) -> Tensor:
    generator = torch.Generator(site.device).manual_seed(seed)
    if site.device.type == "cuda":
        generator.set_offset(count)
    else:
        torch.rand(count, dtype=torch.float32, generator=generator)
    return generator.get_state()


def _words(site: NoiseSite) -> int:
    """How many 32-bit words one value takes from the CPU's generator."""
    return 2 if site.source == "exponential" or site.dtype == torch.float64 else 1


def _on_cpu(site: NoiseSite, is_high: bool, lead: int) -> Iterator[tuple[int, int]]:
    """Seeds and words to skip, so that an extreme value comes after `lead` more words.

    The CPU generator is one sequence, so skipping ahead moves a value to any position.
    """
    block = replace(site, count=_BLOCK, offset=None)
    for seed in range(_BLOCKS if lead < _BLOCK // 2 else 0):
        index = _last_extremes(block, seed)[is_high]
        if index * _words(site) >= lead:
            yield seed, index * _words(site) - lead


@functools.cache
def _last_extremes(site: NoiseSite, seed: int) -> tuple[int, int]:
    """The positions of the last low and the last high extreme in a seed's first draws, or -1."""
    noise = torch.empty(site.count, dtype=site.dtype)
    draw = noise.uniform_ if site.source == "uniform" else noise.exponential_
    draw(generator=torch.Generator().manual_seed(seed))
    low, high = (
        int(site.is_extreme(noise, is_high).nonzero()[-1]) if site.is_extreme(end, is_high) else -1
        for is_high, end in zip((False, True), noise.aminmax())
    )
    return low, high


def on_cuda(site: NoiseSite, plant: Plant, lead: int, threads: int) -> Iterator[tuple[int, int]]:
    """Seeds and Philox offsets. The op itself advances the offset by `lead` before it draws.

    Each thread has its own Philox subsequence, which is computed here for many offsets at once.
    A kernel starts at most `threads`, and they take the elements in turns. One step of Philox
    serves four turns, or two in float64.
    """
    is_double = site.dtype == torch.float64
    turn, thread = divmod(plant.position, threads)
    step, lane = divmod(turn, 2 if is_double else 4)
    for block in range(_BLOCKS):
        counters = torch.arange(block * _BLOCK, (block + 1) * _BLOCK, device=site.device)
        word = philox((counters, 0, thread, 0), (0, 0))[2 * lane + 1 if is_double else lane]
        unit = (word.double() if is_double else word.float()) * 2.0**-32 + 2.0**-33
        if site.source == "uniform":
            noise = unit.to(site.dtype)
            noise = noise.masked_fill(noise == 1, 0.0)
        else:
            noise = (-unit.log()).clamp(min=format_of(unit.dtype).eps / 2).to(site.dtype)
        offsets = (counters[site.is_extreme(noise, plant.is_high)] - step) * 4 - lead
        yield from zip(itertools.repeat(0), offsets[offsets >= 0][:8].tolist())


def philox(counter: tuple[Tensor, int, int, int], key: tuple[int, int]) -> list[Tensor]:
    """Philox4x32-10, the generator of CUDA's kernels, on 32-bit words held in int64."""
    a, b, c, d = (word + torch.zeros_like(counter[0]) for word in counter)
    for step in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a = (second >> 32 & _WORD) ^ b ^ (key[0] + step * 0x9E3779B9 & _WORD)
        c = (first >> 32 & _WORD) ^ d ^ (key[1] + step * 0xBB67AE85 & _WORD)
        b, d = second & _WORD, first & _WORD
    return [a, b, c, d]
