"""One tensor input, for given dims and scalars: generates, validates and repairs its values."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor

from opfuzz._core.case import Case, Frozen, Operand, computable, is_float8, is_inexact, widen
from opfuzz._core.fills import LEAST_ELEMENTS, Fill
from opfuzz._core.formats import format_of
from opfuzz._core.layouts import is_allowed, lay_out
from opfuzz._generate import kinds
from opfuzz._generate.blocks import with_special_blocks
from opfuzz._generate.domain import Bounds, bounds_of
from opfuzz._generate.fill import fill
from opfuzz._generate.kinds import KINDS
from opfuzz._generate.large import fill_of
from opfuzz._spec import sizes
from opfuzz._spec.expression import Expression
from opfuzz._spec.keys import INDEX_KINDS, SEGMENT_KINDS
from opfuzz._spec.model import Spec, TensorSpec


@dataclass(frozen=True)
class TensorInput:
    name: str
    tensor: TensorSpec
    bounds: Bounds
    # Dims and scalars.
    known: Mapping[str, Any]
    # The case's other tensors, which `near`, `sorts` and a custom kind refer to.
    others: Mapping[str, Operand]

    @classmethod
    def of(cls, spec: Spec, case: Case, name: str) -> "TensorInput":
        tensor, known = spec.tensors[name], case.sizes_with(spec.sizing)
        return cls(name, tensor, bounds_of(tensor, case.dtype, known), known, case.tensors)

    @classmethod
    def among(cls, spec: Spec, dtype: str, known: Mapping[str, Any], name: str) -> "TensorInput":
        """For one of `spec.sizing`, which needs only what `known` holds."""
        return cls(name, spec.tensors[name], bounds_of(spec.tensors[name], dtype, known), known, {})

    def generate(
        self, rng: Generator, shape: sizes.Shape, style: str, layout: str, is_capped: bool
    ) -> Operand:
        tensor = self.tensor
        is_large = math.prod(shape) >= LEAST_ELEMENTS and not (
            tensor.values and "broadcast" in layout
        )
        if is_large and (made := self._fill(rng, shape, style, is_capped)):
            return lay_out(made, layout, *tensor.support)
        if not (tensor.values or tensor.sorts or tensor.custom_values):
            return lay_out(self._values(rng, shape, style, is_capped), layout, *tensor.support)
        self._check_shape_and_dtype(shape)
        # A custom kind may not cope with every style: it may divide by a norm of 0.
        for tried_style in (style, "ordinary") if tensor.custom_values else (style,):
            values = self._values(rng, shape, tried_style, is_capped)
            # A broadcast layout repeats one slice, which can break the kind.
            for tried_layout in (layout, "contiguous"):
                operand = lay_out(values, tried_layout, *tensor.support)
                if self.holds(operand.values):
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
            and operand.dtype == self.bounds.dtype
            and not (tensor.values and not operand.shape)
            and is_allowed(operand, *tensor.support, bool(tensor.mutated))
            and self.holds(operand.values)
        )

    def repair(self, operand: Operand) -> Operand:
        """Brings back the structure that an edit broke."""
        tensor, values = self.tensor, computable(operand.values)
        is_repairable = KINDS[tensor.values].repair or tensor.sorts or tensor.custom_values
        if not (is_repairable and operand.shape) or self.holds(values):
            return operand
        if tensor.custom_values:
            values = self._apply_custom(tensor.custom_values, values)
        elif tensor.sorts:
            values = self._other(tensor.sorts).argsort(dim=-1, stable=True)
        else:
            values = kinds.repair(values, tensor.values, self.bounds)
        return lay_out(values.to(operand.values.dtype), operand.layout, *tensor.support)

    def _fill(self, rng: Generator, shape: sizes.Shape, style: str, is_capped: bool) -> Fill | None:
        """None if the tensor has a structure that spans its rows."""
        tensor, kind = self.tensor, KINDS[self.tensor.values]
        if tensor.near or tensor.sorts or tensor.custom_values or tensor.block:
            return None
        if kind.is_flat or kind.is_matrix or tensor.values in SEGMENT_KINDS:
            return None
        if self.bounds.dtype.is_complex:
            return None

        def rows(size: sizes.Shape) -> Tensor:
            return self.generate(rng, size, style, "contiguous", is_capped).values

        is_plain = style == "ordinary" and not (tensor.values or self.bounds.also)
        return fill_of(rng, shape, self.bounds if is_plain else None, rows)

    def _values(self, rng: Generator, shape: sizes.Shape, style: str, is_capped: bool) -> Tensor:
        tensor = self.tensor
        if tensor.sorts:
            return kinds.sorter_of(rng, self._other(tensor.sorts)).to(self.bounds.dtype)
        near = self._other(tensor.near) if tensor.near else None
        values = fill(rng, shape, self.bounds, style, tensor.values, near, is_capped)
        if tensor.block and values.numel():
            block = sizes.block_of(tensor, self.known)
            values = with_special_blocks(rng, values, block, self.bounds)
        if tensor.custom_values and values.numel():
            values = self._apply_custom(tensor.custom_values, values)
        return values.to(self.bounds.dtype)

    def _other(self, name: str) -> Tensor:
        return computable(self.others[name].values)

    def holds(self, values: Tensor) -> bool:
        """Whether it may hold these values, whatever their shape and layout."""
        tensor, values = self.tensor, computable(values)
        if tensor.sorts:
            return kinds.is_sorter(values, self._other(tensor.sorts))
        if tensor.custom_values:
            return self._is_of_custom_kind(tensor.custom_values, values)
        return kinds.is_of_kind(values, tensor.values, self.bounds)

    def _apply_custom(self, custom_values: Expression, values: Tensor) -> Tensor:
        """A custom kind is an expression, such as `x.tril()`, that gives values their structure."""
        used = {n: self.others.get(n) for n in custom_values.names - self.known.keys()}
        given = {name: operand and widen(operand.values).clone() for name, operand in used.items()}
        given |= {n: v.widened() for n, v in self.known.items() if isinstance(v, Frozen)}
        result = custom_values.evaluate({**self.known, **given, self.name: widen(values).clone()})
        if not isinstance(result, Tensor) or result.shape != values.shape:
            raise custom_values.place.error(
                f"`{custom_values.text}` must give a tensor of the shape of {self.name}."
            )
        return result.detach().to(values.dtype).contiguous()

    def _is_of_custom_kind(self, custom_values: Expression, values: Tensor) -> bool:
        """Values are of a custom kind if applying it changes nothing, apart from rounding."""
        if not values.numel():
            return True
        is_valid = values.isfinite() | self.bounds.is_extra(values)
        if not is_valid.all():
            # A kind that names NaN or infinity may put it in places of its choice.
            is_placed = ~self._of_plain_values(custom_values, values).isfinite()
            if not (
                {"nan", "inf"} & set(re.findall(r"\w+", custom_values.text))
                and (is_valid | is_placed).all()
            ):
                return False
        again = self._apply_custom(custom_values, values)
        if not is_inexact(values):
            return torch.equal(again, values)
        # Rounding does not explain a value where the kind puts a 0, as `tril` does.
        is_zeroed = (again == 0) & (values != 0)
        if is_zeroed.any() and not self._of_plain_values(custom_values, values)[is_zeroed].all():
            return False
        info, wide = format_of(self.bounds.dtype), widen(values)
        tolerance = 4 * info.eps * (float(wide.abs().nan_to_num(0.0, 0.0).max()) + info.tiny)
        return torch.allclose(widen(again), wide, rtol=0, atol=tolerance, equal_nan=True)

    def _of_plain_values(self, custom_values: Expression, like: Tensor) -> Tensor:
        plain = torch.arange(1, like.numel() + 1).view(like.shape) / like.numel()
        return self._apply_custom(custom_values, plain.to(widen(like)))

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
        elif tensor.values in INDEX_KINDS and (is_float or dtype == torch.bool):
            need = "an integer dtype"
        elif is_float8(dtype) and tensor.values not in ("sorted", "mask"):
            need = "a dtype that is wider than float8"
        elif kind.is_matrix:
            need = "a shape that ends in two equal dims" if shape[-2:] != shape[-1:] * 2 else None
        elif dtype.is_complex or (dtype == torch.bool and tensor.values != "mask"):
            need = "a real dtype"
        if tensor.values and need:
            raise tensor.place.error(f"'values: {tensor.values}' needs {need}.")
