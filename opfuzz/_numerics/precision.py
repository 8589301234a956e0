"""The number formats that a case is computed in."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

from opfuzz._spec.model import Accuracy


@dataclass(frozen=True)
class Precision:
    # Arithmetic is taken to be float32, or float64 where nothing is narrower.
    unit: float
    largest: float
    smallest: float
    # The half dtype in which intermediates may be stored, if any.
    half: torch.finfo | None
    strict: bool
    accuracy: Accuracy
    # The epsilon in which a matmul may keep its partial sums, or 0.
    partial_sums: float = 0.0
    # The most probes before a comparison fails.
    probes: int = 128
    # Whether a gross error ends the probes as soon as overflow is ruled out.
    is_hasty: bool = False

    @classmethod
    def of(cls, dtypes: Iterable[torch.dtype], strict: bool, accuracy: Accuracy) -> "Precision":
        formats = [torch.finfo(d) for d in dtypes if d.is_floating_point or d.is_complex]
        coarsest = max(formats, key=lambda info: info.eps, default=torch.finfo(torch.float32))
        work = torch.finfo(torch.float64 if coarsest.bits == 64 else torch.float32)
        # In float64 the reference rounds too, and a smaller disturbance would be rounded away.
        unit = work.eps if work.bits == 64 else work.eps / 2
        half = coarsest if coarsest.bits < 32 and not strict else None
        partial_sums = coarsest.eps if coarsest.bits < 32 and accuracy.reduced_precision else 0.0
        return cls(unit, work.max, work.tiny, half, strict, accuracy, partial_sums)

    def at_most_float32(self) -> "Precision":
        info = torch.finfo(torch.float32)
        return replace(self, unit=info.eps / 2, largest=info.max, smallest=info.tiny)

    def floor(self, dtype: torch.dtype) -> float:
        """The error that underflow explains in a result of this dtype."""
        info = torch.finfo(dtype)
        return max(self.smallest, info.tiny * info.eps)
