"""Runs the reference once, counts what it computes, and stops it before it computes too much."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opfuzz._oracle import aten
from opfuzz._oracle.recorder import Observer
from opfuzz._oracle.reference import Reference
from opfuzz._oracle.tape import tensors_in

# So many of a matmul's products take about as long as one element of another step.
PRODUCTS_PER_ELEMENT = 64


class TooLarge(BaseException):
    """Not an Exception, which the reference might catch."""


class _Lean(Observer):
    def input(self, tensor: Tensor, name: str, dtype: torch.dtype) -> Tensor:
        """Widening has made a copy already, unless the input was in float64."""
        return tensor.clone() if tensor.dtype == dtype else tensor


# For a `Reference` that runs only once.
LEAN = _Lean()


@dataclass(frozen=True)
class Measured:
    outputs: list[Tensor]
    # In the results of all steps, and in the sums of all matmuls and convolutions.
    elements: int
    products: int


def measured(reference: Reference, most: float, counts_products: bool = True) -> Measured:
    """Raises TooLarge, or whatever the reference raises."""
    with _Meter(most, counts_products) as meter:
        outputs = reference.values(LEAN)
    return Measured(outputs, meter.elements, meter.products)


class _Meter(aten.DispatchMode):
    def __init__(self, most: float, counts_products: bool) -> None:
        super().__init__()
        self._most, self._weight = most, counts_products / PRODUCTS_PER_ELEMENT
        self.elements = self.products = 0

    def __torch_dispatch__(
        self, operator: aten.Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = aten.name_of(operator)
        if operator.is_view or name == "_unsafe_view" or aten.written(operator):
            return operator(*args, **kwargs or {})
        tensors, foreseen = list(tensors_in(args)), 0
        if name in aten.MATMULS:
            left, right = tensors[-2:]
            columns = right.shape[-1] if right.dim() > 1 else 1
            foreseen = math.prod(left.shape[:-1]) * columns
            self.products += left.numel() * columns
        elif aten.is_pointwise(operator) and len(tensors) > 1:
            foreseen = torch.broadcast_tensors(*tensors)[0].numel()
        self._stop_if_past(foreseen)
        result = operator(*args, **kwargs or {})
        self.elements += sum(tensor.numel() for tensor in tensors_in([result]))
        if name == "convolution":
            self.products += result.numel() * math.prod(tensors[1].shape[1:])
        self._stop_if_past(0)
        return result

    def _stop_if_past(self, further: int) -> None:
        if self.elements + further + self.products * self._weight > self._most:
            raise TooLarge
