"""Lets shapes, ranges and scalars speak of an earlier tensor's shape, before it has values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opfuzz._spec.document import Place
from opfuzz._spec.expression import Expression, parse_expression
from opfuzz._spec.sizes import Shape, shape_of

Shapes = Mapping[str, tuple[Expression | None, ...]]


@dataclass(frozen=True)
class Outline:
    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def along(self, axis: int, size: int) -> Shape:
        """The shape, with another size on one axis."""
        shape = list(self.shape)
        shape[axis] = size
        return tuple(shape)

    def __repr__(self) -> str:
        return "a tensor"


@dataclass(frozen=True, eq=False)
class _OverOutlines(Expression):
    shapes: Shapes

    def target(self, values: Mapping[str, Any]) -> Any:
        outlines = {name: Outline(shape_of(shape, values)) for name, shape in self.shapes.items()}
        return super().target({**values, **outlines})


@dataclass(frozen=True)
class Scope:
    # Of dims and scalars.
    names: tuple[str, ...]
    shapes: Shapes = field(default_factory=dict)

    def parse(self, text: str, place: Place) -> Expression:
        parsed = parse_expression(text, place, [*self.names, *self.shapes])
        used = {name: shape for name, shape in self.shapes.items() if name in parsed.names}
        return _OverOutlines(**vars(parsed), shapes=used) if used else parsed
