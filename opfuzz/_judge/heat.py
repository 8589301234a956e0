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
    cells, steps, spans = mask, [], []
    for axis, most in enumerate(_MOST_CELLS):
        # A power of two, so that cells line up with a kernel's blocks.
        steps.append(1 << ((mask.shape[axis] - 1) // most).bit_length())
        starts = np.arange(0, mask.shape[axis], steps[-1])
        cells = np.add.reduceat(cells, starts, axis, dtype=np.int64)
        hit = np.flatnonzero(mask.any(1 - axis))
        spans.append((int(hit[0]), int(hit[-1])))
    is_first_order = finding.is_about_gradient and not finding.subject.endswith(
        (".grad", ".tangent")
    )
    label = finding.subject + ".grad" * is_first_order
    counts = tuple(map(tuple, cells.tolist()))
    return Heat(label, tuple(wrong.shape), (steps[0], steps[1]), counts, spans[0], spans[1])
