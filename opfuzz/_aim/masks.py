"""Climbs towards a fully masked row. Masks and lengths have no gradient, so it tries edits."""

import math
from collections.abc import Iterator
from random import Random

from torch import Tensor

from opfuzz._core.case import Case, computable, is_inexact
from opfuzz._generate.kinds import as_rows
from opfuzz._generate.tensor_input import TensorInput
from opfuzz._spec.model import Spec

_TRIES = 12
_ENDS: dict[str | None, tuple[float, ...]] = {"mask": (0, 1), "logits": (-math.inf,)}


def mask_edits(spec: Spec, case: Case, rng: Random) -> Iterator[dict[str, Tensor]]:
    """New values for one input: an element, a row or the start of a row is at an end of its range.

    A masked start leaves a causal mask's first rows empty, though the padding mask has no such row.
    """
    names = [
        name
        for name, operand in case.tensors.items()
        if name not in spec.sizing and operand.values.numel()
        if not is_inexact(operand.values) or spec.tensors[name].values in _ENDS
    ]
    for _ in range(_TRIES if names else 0):
        name = rng.choice(names)
        source, values = TensorInput.of(spec, case, name), case.tensors[name].values
        ends = _ENDS.get(source.tensor.values, (source.bounds.low, source.bounds.high))
        end = rng.choice([*ends, *source.bounds.also])
        rows = as_rows(computable(values)).clone()
        width = rows.shape[1]
        start = rng.randrange(width)
        columns = rng.choice([slice(None), slice(start + 1), slice(start, start + 1)])
        rows[rng.randrange(len(rows)), columns] = end
        if source.holds(edited := rows.view(values.shape).to(values.dtype)):
            yield {name: edited}
