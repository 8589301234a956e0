"""Draws from a sampler that has failed, to show its draws beside what is expected."""

import math
import time

import torch
from torch import Tensor

from opfuzz._checks.draws import draws_in
from opfuzz._execute.repeat import Repeater, on_host
from opfuzz._sampling.law import Law

_LEAST_DRAWS, _MOST_DRAWS = 2**14, 2**23


def further_draws(law: Law, repeater: Repeater, seconds: float, effort: int) -> Tensor | None:
    """Calls along the first dim, from the one that failed on. None of them is validated."""
    repeater.restart(repeater.case)
    made: list[Tensor] = []
    deadline, calls = time.monotonic() + seconds, 1
    while len(made) < calls and time.monotonic() < deadline:
        call = repeater.call()
        draws = None if call.error else draws_in(law, on_host(call.result))
        if draws is None or law.misfit(draws) or (made and draws.shape != made[0].shape):
            break
        made.append(draws)
        wanted = min(max(effort * repeater.case.draws, _LEAST_DRAWS), _MOST_DRAWS)
        calls = math.ceil(wanted / draws.numel()) if draws.numel() else 0
    return torch.stack(made) if made and made[0].numel() else None
