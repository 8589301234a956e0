"""One tensor input, for given dims and scalars: generates, validates and repairs its values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor

from opfuzz._core.case import Case, Operand, is_inexact, widen
from opfuzz._core.formats import format_of
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._generate import kinds
from opfuzz._generate.domain import Bounds, bounds_of
from opfuzz._generate.fill import fill
from opfuzz._generate.kinds import KINDS
from opfuzz._spec import sizes
from opfuzz._spec.expression import Expression
from opfuzz._spec.model import Spec, TensorSpec


@dataclass(frozen=True)
class TensorInput:
    name: str
    tensor: TensorSpec
    bounds: Bounds
    # Dims and scalars.
    known: Mapping[str, Any]
    # The case's other tensors, which `near` and `sorts` refer to.
    others: Mapping[str, Operand]

    @classmethod
    def of(cls, spec: Spec, case: Case, name: str) -> "TensorInput":
        tensor, known = spec.tensors[name], case.sizes
        return cls(name, tensor, bounds_of(tensor, case.dtype, known), known, case.tensors)

    def generate(
        self, rng: Generator, shape: sizes.Shape, style: str, layout: str, is_capped: bool
    ) -> Operand:
        tensor = self.tensor
        if not (tensor.values or tensor.sorts or tensor.custom_values):
            return lay_out(self._values(rng, shape, style, is_capped), layout, tensor.layout)
        self._check_shape_and_dtype(shape)
        # A custom kind may not cope with every style: it may divide by a norm of 0.
        for tried_style in (style, "ordinary") if tensor.custom_values else (style,):
            values = self._values(rng, shape, tried_style, is_capped)
            # A broadcast layout repeats one slice, which can break the kind.
            for tried_layout in (layout, "contiguous"):
                operand = lay_out(values, tried_layout, tensor.layout)
                if self._allows_values(operand.values):
                    return operand
        if tensor.custom_values:
            raise tensor.custom_values.place.error(
                f"`{tensor.custom_values.text}` must give finite values, "
                "and applying it a second time must change nothing."
            )
        key = f"values: {tensor.values}" if tensor.values else f"sorts: {tensor.sorts}"
        raise tensor.place.error(f"'{key}' cannot be met in this range and dtype.")

    def allows(self, operand: Operand) -> bool:
        tensor, shape = self.tensor, sizes.shape_of(self.tensor.shape, self.known)
        return (
            (sizes.broadcasts(operand.shape, shape) if tensor.broadcast else operand.shape == shape)
            and operand.values.dtype == self.bounds.dtype
            and not (tensor.values and not operand.shape)
            and operand.layout in allowed_layouts(tensor.layout, bool(tensor.mutated))
            and self._allows_values(operand.values)
        )

    def repair(self, operand: Operand) -> Operand:
        """Brings back the structure that an edit broke."""
        tensor, values = self.tensor, operand.values
        if self._allows_values(values):
            return operand
        if tensor.custom_values:
            values = self._apply_custom(tensor.custom_values, values)
        elif tensor.sorts:
            values = self.others[tensor.sorts].values.argsort(dim=-1, stable=True)
        else:
            values = kinds.repair(values, tensor.values, self.bounds)
        return lay_out(values.to(operand.values.dtype), operand.layout, tensor.layout)

    def _values(self, rng: Generator, shape: sizes.Shape, style: str, is_capped: bool) -> Tensor:
        tensor = self.tensor
        if tensor.sorts:
            return kinds.sorter_of(rng, self.others[tensor.sorts].values).to(self.bounds.dtype)
        near = self.others[tensor.near].values if tensor.near else None
        values = fill(rng, shape, self.bounds, style, tensor.values, near, is_capped)
        if tensor.custom_values and values.numel():
            return self._apply_custom(tensor.custom_values, values)
        return values

    def _allows_values(self, values: Tensor) -> bool:
        tensor = self.tensor
        if tensor.sorts:
            return kinds.is_sorter(values, self.others[tensor.sorts].values)
        if tensor.custom_values:
            return self._is_of_custom_kind(tensor.custom_values, values)
        return kinds.is_of_kind(values, tensor.values, self.bounds)

    def _apply_custom(self, custom_values: Expression, values: Tensor) -> Tensor:
        """A custom kind is an expression, such as `x.tril()`, that gives values their structure."""
        result = custom_values.evaluate({**self.known, self.name: widen(values).clone()})
        if not isinstance(result, Tensor) or result.shape != values.shape:
            raise custom_values.place.error(
                f"`{custom_values.text}` must give a tensor of the shape of {self.name}."
            )
        return result.detach().to(values.dtype).contiguous()

    def _is_of_custom_kind(self, custom_values: Expression, values: Tensor) -> bool:
        """Values are of a custom kind if applying it changes nothing, apart from rounding."""
        if not values.numel():
            return True
        if not (values.isfinite() | self.bounds.is_extra(values)).all():
            return False
        again = self._apply_custom(custom_values, values)
        if not is_inexact(values):
            return torch.equal(again, values)
        info, wide = format_of(values.dtype), widen(values)
        tolerance = 4 * info.eps * (float(wide.abs().nan_to_num(0.0, 0.0).max()) + info.tiny)
        return torch.allclose(widen(again), wide, rtol=0, atol=tolerance, equal_nan=True)

    def _check_shape_and_dtype(self, shape: sizes.Shape) -> None:
        tensor, dtype, kind = self.tensor, self.bounds.dtype, KINDS[self.tensor.values]
        if tensor.sorts and (self.others[tensor.sorts].shape != shape or not shape):
            raise tensor.place.error(
                f"'sorts' needs the same shape as {tensor.sorts}, with at least one dim."
            )
        if tensor.sorts and dtype.is_complex:
            raise tensor.place.error("'sorts' gives indices, which need a real dtype.")
        is_float, need = dtype.is_floating_point or dtype.is_complex, None
        if kind.needs_floats and not is_float:
            need = "a floating dtype"
        elif tensor.values in ("distinct", "permutation") and (is_float or dtype == torch.bool):
            need = "an integer dtype"
        elif kind.is_matrix:
            need = "a shape that ends in two equal dims" if shape[-2:] != shape[-1:] * 2 else None
        elif dtype.is_complex or (dtype == torch.bool and tensor.values != "mask"):
            need = "a real dtype"
        if tensor.values and need:
            raise tensor.place.error(f"'values: {tensor.values}' needs {need}.")
