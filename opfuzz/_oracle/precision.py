"""The number formats that a case is computed in."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from opfuzz._core.case import is_float8
from opfuzz._core.formats import FLOAT32, FLOAT64, Format, format_of
from opfuzz._spec.model import Accuracy

TF32_UNIT = 2.0**-11


def is_representable(number_format: Format, tensor: Tensor) -> Tensor:
    """Where the format represents the value exactly.

    The reference ran in float64, so all its values would fit that. There only those that fit
    float32 count as exact.
    """
    return (FLOAT32 if number_format is FLOAT64 else number_format).round(tensor) == tensor


def own_rounding(dtype: torch.dtype) -> Format:
    """The format whose rounding a result may have. A float8 result's truth is rounded already."""
    return FLOAT32 if is_float8(dtype) else format_of(dtype)


@dataclass(frozen=True)
class Precision:
    """What a kernel is allowed. A variant, such as half accumulation, allows it more."""

    # The format of its arithmetic: float32, or float64 if no tensor is narrower.
    work: Format
    # The format in which it may store intermediates.
    half: Format | None
    strict: bool
    accuracy: Accuracy
    # The unit roundoff of a matmul's operands and of its partial sums, if coarser than usual.
    operands: float = 0.0
    partial_sums: float = 0.0
    # The format of every running sum, if that is not `work`.
    accumulator: Format | None = None
    has_one_pass_variance: bool = False
    # Whether integer results are the codes of a quantiser.
    quantises: bool = False
    # The most probes before a comparison fails.
    probes: int = 64

    @classmethod
    def of(cls, dtypes: Iterable[torch.dtype], strict: bool, accuracy: Accuracy) -> "Precision":
        formats = [format_of(d) for d in dtypes if d.is_floating_point or d.is_complex]
        # Nothing is computed in float8. It holds operands and results only.
        formats = [FLOAT32 if own.bits == 8 else own for own in formats]
        coarsest = max(formats, key=lambda number_format: number_format.unit, default=FLOAT32)
        half = coarsest if coarsest.unit > FLOAT32.unit else None
        return cls(
            FLOAT64 if coarsest is FLOAT64 else FLOAT32,
            None if strict else half,
            strict,
            accuracy,
            operands=TF32_UNIT * accuracy.tf32,
            partial_sums=half.unit if half and accuracy.reduced_precision else 0.0,
        )

    def relative(self, dtype: torch.dtype) -> float:
        """The relative error that any result of this dtype is allowed, before probes."""
        return 2 * own_rounding(dtype).eps + self.accuracy.relative

    def floor(self, dtype: torch.dtype) -> float:
        """The error that underflow explains in a result of this dtype."""
        return max(self.work.tiny, own_rounding(dtype).subnormal)
