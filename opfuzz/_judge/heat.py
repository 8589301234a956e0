"""Sums up where a result is wrong, for a heat map."""

import numpy as np
from torch import Tensor

from opfuzz._core.charts import Heat
from opfuzz._core.findings import Finding

_MOST_CELLS = 16, 64


def heat_of(finding: Finding, wrong: Tensor | None) -> Heat | None:
    if wrong is None or not wrong.dim() or not wrong.any():
        return None
    mask = wrong.numpy().reshape(-1, wrong.shape[-1])
    # Powers of two, so that cells line up with a kernel's blocks.
    steps = [1 << ((size - 1) // most).bit_length() for size, most in zip(mask.shape, _MOST_CELLS)]
    bands = [mask[row : row + steps[0]].sum(0) for row in range(0, len(mask), steps[0])]
    cells = np.add.reduceat(np.stack(bands), np.arange(0, mask.shape[1], steps[1]), 1)
    hits = [np.flatnonzero(mask.any(1 - axis)) for axis in range(2)]
    spans = [(int(hit[0]), int(hit[-1])) for hit in hits]
    is_first_order = finding.is_about_gradient and not finding.subject.endswith(
        (".grad", ".tangent")
    )
    label = finding.subject + ".grad" * is_first_order
    counts = tuple(map(tuple, cells.tolist()))
    return Heat(label, tuple(wrong.shape), (steps[0], steps[1]), counts, spans[0], spans[1])
