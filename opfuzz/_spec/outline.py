"""What shapes, ranges and scalars may speak of: dims, scalars, and an earlier tensor's shape."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opfuzz._core.errors import SpecError
from opfuzz._spec import commas, notation
from opfuzz._spec.document import Place
from opfuzz._spec.expression import IMPORTED, QUALIFIED, Expression, NotPython, parse_expression
from opfuzz._spec.model import Choices, Range
from opfuzz._spec.sizes import Shape, largest, number, shape_of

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
    # As far as they are read.
    dims: Mapping[str, Range | Choices] = field(default_factory=dict)
    # The scalars that are true or false.
    flags: tuple[str, ...] = ()

    def parse(self, text: str, place: Place) -> Expression:
        code = text
        if not QUALIFIED.match(text):
            code = notation.arithmetic(text, place, self.flags)
            if notation.DOTS.search(commas.STRING.sub("", code)) and "..=" not in code:
                raise place.error(
                    f"`{text}` is a range, where one value belongs. List each value, or give the "
                    "range to a dim and name that here."
                )
        try:
            parsed = parse_expression(code, place, [*self.names, *self.shapes])
        except NotPython:
            raise place.error(notation.advice(text, self.names)) from None
        used = {name: shape for name, shape in self.shapes.items() if name in parsed.names}
        return _OverOutlines(**vars(parsed), shapes=used) if used else parsed

    def dashed_range(self, text: str, is_size: bool, is_alone: bool) -> tuple[str, str] | None:
        """The ends of `1-64`, `0.1-0.9` or `1-N`, but not of `N-1`, `1-1e-6` or `-2**31 - 1`."""
        if not (ends := notation.dashed(text)):
            return None
        numbers = [commas.as_numbers(end.strip()) for end in ends]
        low, high = map(self._largest, numbers)
        if low is None or high is None or low[1] or low[0] > high[0]:
            return None
        is_plain = [bool(re.fullmatch(rf"{notation.NUMBER}|-?inf", end)) for end in numbers]
        # A size cannot be negative, but a scalar can, so there it takes a dash without spaces.
        is_tight = is_alone and ends[0] == ends[0].strip() and (is_plain[0] or low[0] >= 0)
        # What is left of a total, as in `64 - N`, may be negative for some N.
        is_remainder = high[1] and high[0] <= 2 * low[0]
        return ends if all(is_plain) or ((is_size or is_tight) and not is_remainder) else None

    def _largest(self, text: str) -> tuple[float, bool] | None:
        """Its value with every dim at its largest, and whether it reads any."""
        if IMPORTED.search(text):
            return None
        with contextlib.suppress(SpecError):
            known = largest(self.dims)
            parsed = Scope(tuple(known)).parse(text, Place("", 0, "", Path()))
            return number(parsed, known), bool(parsed.names)
        return None
