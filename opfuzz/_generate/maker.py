"""One tensor input under given dims and scalars: makes it, and tells whether one is allowed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor

from opfuzz._core.case import Case, Operand
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._generate import custom
from opfuzz._generate.domain import Bounds, bounds_of
from opfuzz._generate.fill import fill
from opfuzz._generate.kinds import KINDS, as_rows, foreign, is_member, is_sorter, sorter_of
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec, TensorSpec


@dataclass(frozen=True)
class Maker:
    name: str
    tensor: TensorSpec
    bounds: Bounds
    known: Mapping[str, Any]
    # The case's tensors, as far as this one depends on them.
    others: Mapping[str, Operand]

    @classmethod
    def of(cls, spec: Spec, case: Case, name: str) -> "Maker":
        tensor, known = spec.tensors[name], case.sizes
        return cls(name, tensor, bounds_of(tensor, case.dtype, known), known, case.tensors)

    def operand(
        self, rng: Generator, shape: sizes.Shape, style: str, layout: str, is_tame: bool
    ) -> Operand:
        tensor = self.tensor
        self._check(shape)
        # A spec's own kind may not cope with every style, as when it divides by a norm of 0.
        for attempt in (style, "ordinary") if tensor.shaper else (style,):
            values = self._values(rng, shape, attempt, is_tame)
            # Broadcasting can mask a whole row.
            for operand in (lay_out(values, one, tensor.layout) for one in (layout, "contiguous")):
                if not (tensor.values or tensor.sorts or tensor.shaper) or self._fits(operand):
                    return operand
        if tensor.shaper:
            raise tensor.shaper.place.error(
                f"`{tensor.shaper.text}` must give finite values, and leave those as they are."
            )
        key = f"values: {tensor.values}" if tensor.values else f"sorts: {tensor.sorts}"
        raise tensor.place.error(f"'{key}' cannot be met in this range and dtype.")

    def allows(self, operand: Operand) -> bool:
        tensor, whole = self.tensor, sizes.shape_of(self.tensor.shape, self.known)
        return (
            (
                operand.shape == whole
                or (tensor.broadcast and sizes.broadcasts(operand.shape, whole))
            )
            and operand.values.dtype == self.bounds.dtype
            and not (tensor.values and not operand.shape)
            and operand.layout in allowed_layouts(tensor.layout, bool(tensor.mutated))
            and self._fits(operand)
        )

    def restored(self, operand: Operand) -> Operand:
        tensor, values = self.tensor, operand.values
        if self._fits(operand):
            return operand
        if tensor.shaper:
            values = custom.imposed(tensor.shaper, self.name, values, self.known)
        elif restore := KINDS[tensor.values].restore:
            kept = foreign(values, tensor.values, self.bounds)
            others = restore(as_rows(values.masked_fill(kept, 0))).view(operand.shape)
            values = torch.where(kept, values, others)
        else:
            values = self.others[str(tensor.sorts)].values.argsort(dim=-1, stable=True)
        return lay_out(values.to(operand.values.dtype), operand.layout, tensor.layout)

    def _values(self, rng: Generator, shape: sizes.Shape, style: str, is_tame: bool) -> Tensor:
        tensor = self.tensor
        if tensor.sorts:
            return sorter_of(rng, self.others[tensor.sorts].values).to(self.bounds.dtype)
        near = self.others[tensor.near].values if tensor.near else None
        values = fill(rng, shape, self.bounds, style, tensor.values, near, is_tame)
        if tensor.shaper and values.numel():
            return custom.imposed(tensor.shaper, self.name, values, self.known)
        return values

    def _fits(self, operand: Operand) -> bool:
        tensor = self.tensor
        if tensor.sorts:
            return is_sorter(operand.values, self.others[tensor.sorts].values)
        if tensor.shaper:
            is_held = (operand.values.isfinite() | self.bounds.is_extra(operand.values)).all()
            return bool(is_held) and custom.holds(
                tensor.shaper, self.name, operand.values, self.known
            )
        return is_member(operand.values, tensor.values, self.bounds)

    def _check(self, shape: sizes.Shape) -> None:
        tensor, dtype, kind = self.tensor, self.bounds.dtype, KINDS[self.tensor.values]
        if tensor.sorts and (self.others[tensor.sorts].shape != shape or not shape):
            raise tensor.place.error(f"this needs the shape of {tensor.sorts}, with a last dim.")
        if tensor.sorts and dtype.is_complex:
            raise tensor.place.error("'sorts' gives indices, which need a real dtype.")
        is_float, need = dtype.is_floating_point or dtype.is_complex, None
        if kind.needs_floats and not is_float:
            need = "a floating dtype"
        elif tensor.values in ("distinct", "permutation") and (is_float or dtype == torch.bool):
            need = "an integer dtype"
        elif kind.is_of_matrices:
            need = "a shape that ends in two equal dims" if shape[-2:] != shape[-1:] * 2 else None
        elif dtype.is_complex or (dtype == torch.bool and tensor.values != "mask"):
            need = "a real dtype"
        if tensor.values and need:
            raise tensor.place.error(f"'values: {tensor.values}' needs {need}.")
