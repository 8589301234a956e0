"""Ways to lay a tensor out in memory."""

import functools
from dataclasses import dataclass

from torch import Tensor

from opfuzz._core.case import Operand, same_bits


@dataclass(frozen=True)
class _Plan:
    order: str = "natural"
    # The stride of the innermost dim.
    step: int = 1
    # Unused elements after each row, and unused rows after each matrix.
    row_gap: int = 0
    matrix_gap: int = 0
    offset: int = 0
    broadcast: slice | None = None


_PLANS = {
    "contiguous": _Plan(),
    "offset": _Plan(offset=1),
    "aligned offset": _Plan(offset=16),
    "padded rows": _Plan(row_gap=3),
    "sliced": _Plan(row_gap=8, matrix_gap=1, offset=8),
    "padded batches": _Plan(matrix_gap=2),
    "outer transposed": _Plan(order="outer"),
    "broadcast first": _Plan(broadcast=slice(0, 1)),
    "transposed": _Plan(order="transposed"),
    "stepped": _Plan(step=2),
    "channels last": _Plan(order="channels last"),
    "reversed and sliced": _Plan(order="reversed", row_gap=1, offset=3),
    "stepped and sliced": _Plan(step=3, row_gap=1, offset=2),
    "broadcast last": _Plan(broadcast=slice(-1, None)),
    "broadcast": _Plan(broadcast=slice(None)),
}
_LAST_CONTIGUOUS = list(_PLANS)[: list(_PLANS).index("transposed")]


@functools.cache
def allowed_layouts(support: str, writable: bool = False) -> list[str]:
    """The layouts that an op with this `layout` key must handle, simplest first."""
    # A slice of a larger tensor is contiguous too, so every op meets storage offsets.
    names = {"any": list(_PLANS), "last_contiguous": _LAST_CONTIGUOUS}.get(support)
    names = names or ["contiguous", "offset", "aligned offset"]
    return [name for name in names if not (writable and _PLANS[name].broadcast)]


def lay_out(values: Tensor, layout: str, support: str = "any") -> Operand:
    """Gives values a layout. Broadcasting repeats the first slice, and so changes them."""
    shape = tuple(values.shape)
    layout, strides, offset, repeated = _arrangement(shape, layout, support)
    for dim in repeated:
        values = values.narrow(dim, 0, 1)
    values = values.expand(shape) if repeated else values
    return Operand(values.contiguous(), layout, strides, offset)


def keeping_values(values: Tensor, layout: str, support: str) -> Operand:
    """Contiguous, if the layout would broadcast one slice over others that differ."""
    operand = lay_out(values, layout, support)
    return operand if same_bits(operand.values, values) else lay_out(values, "contiguous")


@functools.lru_cache(maxsize=1024)
def _arrangement(
    shape: tuple[int, ...], layout: str, support: str
) -> tuple[str, tuple[int, ...], int, list[int]]:
    """The layout's name, strides, offset and broadcast dims for this shape.

    It is "contiguous" if it makes no difference for this shape, or if the op need not support it.
    """
    plan, dims = _PLANS.get(layout, _Plan()), list(range(len(shape)))
    repeated = dims[plan.broadcast] if plan.broadcast and 0 not in shape else []
    strides, stride = [0] * len(shape), plan.step
    for depth, dim in enumerate(d for d in reversed(_order(dims, plan.order)) if d not in repeated):
        strides[dim] = stride
        gap = plan.row_gap if depth == 0 else plan.matrix_gap if depth == 1 else 0
        stride *= max(shape[dim], 1) + gap
    if layout != "contiguous":
        plain = _arrangement(shape, "contiguous", "any")
        is_unsupported = support != "any" and strides and strides[-1] != 1
        if is_unsupported or (not plan.offset and plain[1] == tuple(strides)):
            return plain
    return layout, tuple(strides), plan.offset, repeated


def _order(dims: list[int], order: str) -> list[int]:
    """The dims from outermost to innermost."""
    if order == "transposed":
        return dims[:-2] + dims[-2:][::-1]
    if order == "channels last":
        return dims[:1] + dims[2:] + dims[1:2]
    if order == "outer":
        return dims[:-3] + dims[-3:-1][::-1] + dims[-1:]
    return dims[::-1] if order == "reversed" else dims
