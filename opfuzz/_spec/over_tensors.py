"""Shapes, ranges and scalars that use an earlier tensor: its shape, or its values."""

import ast
import builtins
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opfuzz._spec import sizes
from opfuzz._spec.document import Place
from opfuzz._spec.expression import QUALIFIED, YAML_INF_OR_NAN, Expression, local_names, parse_text
from opfuzz._spec.model import ShapeSpec

_OF_SHAPE = ("shape", "ndim", "along")


@dataclass(frozen=True)
class _ShapeOnly:
    """Stands in for a tensor in an expression such as `x.shape[0]`, before it has values."""

    shape: sizes.Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def along(self, axis: int, size: int) -> sizes.Shape:
        """The shape, with another size on one axis."""
        shape = list(self.shape)
        shape[axis] = size
        return tuple(shape)

    def __repr__(self) -> str:
        return "a tensor"


@dataclass(frozen=True, eq=False)
class _OverTensors(Expression):
    # The tensors of which it needs only the shape, and the others.
    shapes: Mapping[str, ShapeSpec]
    whole: frozenset[str]

    @property
    def reads(self) -> frozenset[str]:
        return self.whole

    def target(self, values: Mapping[str, Any]) -> Any:
        tensors = {n: _ShapeOnly(sizes.shape_of(shape, values)) for n, shape in self.shapes.items()}
        tensors |= {n: values[n].widened() for n in self.whole if values[n] is not None}
        return _plain(super().target({**values, **tensors}))


def _plain(value: Any) -> Any:
    """Python's numbers in place of tensors."""
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def over_tensors(parsed: Expression, shapes: Mapping[str, ShapeSpec]) -> Expression:
    if parsed.text in shapes:
        raise parsed.place.error(
            f"`{parsed.text}` gives a tensor, not a number. Write `{parsed.text}.shape[0]`, "
            f"`{parsed.text}.sum()` or `{parsed.text}.item()`."
        )
    if not (used := parsed.names & shapes.keys()):
        return parsed
    nodes = list(ast.walk(parse_text(parsed.text, parsed.place, parsed.scope)[1]))
    for_shape = [n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr in _OF_SHAPE]
    whole = used & {n.id for n in nodes if isinstance(n, ast.Name) and n not in for_shape}
    return _OverTensors(**vars(parsed), shapes={n: shapes[n] for n in used - whole}, whole=whole)


def used_names(text: str, place: Place) -> set[str]:
    """The names that the code reads, other than Python's own and the `f` of `file.py:f(x)`."""
    _, tree = parse_text(YAML_INF_OR_NAN.sub("0", text), place)
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    used = {node.id for node in names if node.col_offset or not QUALIFIED.match(text)}
    return used - local_names(tree) - vars(builtins).keys()
