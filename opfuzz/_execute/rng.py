"""Seeds, saves and restores the generators that an op may draw from."""

import math
import random
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from opfuzz._core.errors import OpfuzzError
from opfuzz._execute.backends import BACKENDS


def seed_all(device: torch.device, seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    for generator in generators(device).values():
        generator.manual_seed(seed)


def state(device: torch.device) -> dict[str, Tensor]:
    return {kind: generator.get_state() for kind, generator in generators(device).items()}


def library_state() -> dict[str, Tensor]:
    """The states of Python's and NumPy's generators, as the bytes of 626 float64 values.

    Those are the Mersenne Twister's 624 words, its position, and a cached normal value or NaN.
    """
    _, words, spare = random.getstate()
    _, key, position, has_spare, other = cast(tuple[Any, ...], np.random.get_state())
    states = {
        "python": np.array([*words, math.nan if spare is None else spare]),
        "numpy": np.append(key, [position, other if has_spare else math.nan]),
    }
    return {kind: torch.from_numpy(state.view(np.uint8)) for kind, state in states.items()}


def library_position() -> object:
    """Changes when either library is drawn from, and is quicker to get than their state."""
    state = cast(tuple[Any, ...], np.random.get_state())
    return random.getstate(), int(state[1][0]), *state[2:]


def restore(device: torch.device, states: Mapping[str, Tensor]) -> None:
    for kind, saved in states.items():
        try:
            if kind in ("python", "numpy"):
                _restore_library(kind, saved.numpy().view(np.float64).reshape(626).tolist())
            elif generator := generators(device).get(kind):
                generator.set_state(saved)
        except (RuntimeError, ValueError, OverflowError):
            raise OpfuzzError(f"the saved {kind} RNG state cannot be restored here.") from None


def _restore_library(kind: str, state: list[float]) -> None:
    *key, position = map(int, state[:-1])
    spare = None if math.isnan(state[-1]) else state[-1]
    if not 0 <= position <= len(key):
        raise ValueError(position)
    if kind == "python":
        random.setstate((3, (*key, position), spare))
    else:
        words = np.array(key, dtype=np.uint32)
        np.random.set_state(("MT19937", words, position, spare is not None, spare or 0.0))


def generators(device: torch.device) -> dict[str, torch.Generator]:
    own = device.type != "cpu" and BACKENDS[device.type].generator(device)
    return {"cpu": torch.default_generator} | ({device.type: own} if own else {})
