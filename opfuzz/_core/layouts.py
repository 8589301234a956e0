"""Ways to lay a tensor out in memory."""

import functools
import math
from dataclasses import dataclass, replace

from torch import Tensor

from opfuzz._core.case import Operand, same_bits
from opfuzz._core.fills import Fill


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
# What "contiguous" becomes where `align` needs a gap after each row.
_ALIGNED = "aligned rows"
# By dim, the layout in which that dim's stride takes offsets past 2^31.
HUGE = [f"huge dim {dim}" for dim in range(8)]
# Each slice along that dim touches pages of its own.
_MOST_SLICES = 4096


@functools.cache
def allowed_layouts(support: str, writable: bool = False) -> list[str]:
    """The layouts that an op with this `layout` key must handle, simplest first."""
    # A slice of a larger tensor is contiguous too, so every op meets storage offsets.
    names = {"any": list(_PLANS), "last_contiguous": _LAST_CONTIGUOUS}.get(support)
    names = names or ["contiguous", "offset", "aligned offset"]
    return [name for name in names if not (writable and _PLANS[name].broadcast)]


def is_allowed(operand: Operand, support: str, align: int, writable: bool) -> bool:
    names = allowed_layouts(support, writable) + [_ALIGNED, *HUGE] * (support != "contiguous")
    return operand.layout in names and is_aligned(operand, align)


def is_aligned(operand: Operand, align: int) -> bool:
    """Whether the offset, and every stride but the innermost, is a multiple of so many bytes."""
    step = _step(operand.fill or operand.values, align)
    is_odd = operand.offset % step or sum(bool(stride % step) for stride in operand.strides) > 1
    return not (is_odd and operand.elements)


def lay_out(values: Tensor | Fill, layout: str, support: str = "any", align: int = 1) -> Operand:
    """Gives values a layout. Broadcasting repeats the first slice, and so changes them."""
    shape = tuple(values.shape)
    layout, strides, offset, repeated = _arrangement(shape, layout, support, _step(values, align))
    if isinstance(values, Fill):
        if not repeated:
            return Operand.of_fill(values, layout, strides, offset)
        values = values.on("cpu")
    for dim in repeated:
        values = values.narrow(dim, 0, 1)
    values = values.expand(shape) if repeated else values
    return Operand(values.contiguous(), layout, strides, offset)


def keeping_values(values: Tensor, layout: str, support: str, align: int = 1) -> Operand:
    """Contiguous, if the layout would broadcast one slice over others that differ."""
    operand = lay_out(values, layout, support, align)
    is_same = same_bits(operand.values, values)
    return operand if is_same else lay_out(values, "contiguous", support, align)


def huge_layouts(shape: tuple[int, ...], support: str) -> list[str]:
    return [name for name in HUGE if _arrangement(shape, name, support, 1)[0] == name]


def is_sparse(operand: Operand) -> bool:
    """Whether it is a few slices that lie far apart, as a huge layout makes them."""
    dim = HUGE.index(operand.layout) if operand.layout in HUGE else len(operand.strides)
    if dim >= len(operand.strides) or operand.offset or not 2**31 < operand.extent < 2**33:
        return False
    size, stride = operand.shape[dim], operand.strides[dim]
    return 2 <= size <= _MOST_SLICES and 4 * compacted(operand, 0).strides[dim] <= stride


def compacted(operand: Operand, gap: int) -> Operand:
    """A sparse operand, with only so many elements from one slice to the next."""
    dim, strides = HUGE.index(operand.layout), list(operand.strides)
    strides[dim] = operand.extent - (operand.shape[dim] - 1) * strides[dim] + gap
    return replace(operand, strides=tuple(strides))


def _step(values: Tensor | Fill, align: int) -> int:
    return max(align // values.dtype.itemsize, 1)


def _rounded_up(number: int, step: int) -> int:
    return number + -number % step


@functools.lru_cache(maxsize=1024)
def _arrangement(
    shape: tuple[int, ...], layout: str, support: str, step: int
) -> tuple[str, tuple[int, ...], int, list[int]]:
    """The layout's name, strides, offset and broadcast dims, aligned to `step` elements.

    It is "contiguous" if it makes no difference for this shape, or if the op need not support it.
    """
    plan, dims = _PLANS.get(layout, _Plan()), list(range(len(shape)))
    repeated = dims[plan.broadcast] if plan.broadcast and 0 not in shape else []
    strides, stride = [0] * len(shape), plan.step
    for depth, dim in enumerate(d for d in reversed(_order(dims, plan.order)) if d not in repeated):
        strides[dim] = stride
        gap = plan.row_gap if depth == 0 else plan.matrix_gap if depth == 1 else 0
        stride *= max(shape[dim], 1) + gap
        stride = stride if support == "contiguous" else _rounded_up(stride, step)
    if layout == "contiguous":
        is_padded = step > 1 and tuple(strides) != _arrangement(shape, layout, support, 1)[1]
        return _ALIGNED if is_padded else layout, tuple(strides), 0, []
    plain = _arrangement(shape, "contiguous", support, step)
    if layout in HUGE and support != "contiguous":
        strides = _huge_strides(shape, HUGE.index(layout), support, step) or strides
    is_unsupported = support != "any" and strides and strides[-1] != 1
    if is_unsupported or (not plan.offset and plain[1] == tuple(strides)):
        return plain
    return layout, tuple(strides), _rounded_up(plan.offset, step), repeated


def _huge_strides(shape: tuple[int, ...], dim: int, support: str, step: int) -> list[int] | None:
    """From four slices on, the later half lies past 2^31, and the last one past 2^32.

    With three, the stride still fits in int32, and the last slice lies past 2^31.
    """
    if dim >= len(shape) or not 2 <= shape[dim] <= _MOST_SLICES or 0 in shape:
        return None
    rest = shape[:dim] + shape[dim + 1 :]
    strides = list(_arrangement(rest, "contiguous", support, step)[1])
    span = rest[0] * strides[0] if rest else 1
    reach = 2**32 if shape[dim] > 3 else 2**31
    # The slice's own span is added, so that a wrapped offset does not land on the first slice.
    stride = _rounded_up(math.ceil(reach / (shape[dim] - 1)) + span, max(step, 128))
    strides.insert(dim, stride)
    return strides if 4 * span <= stride else None


def _order(dims: list[int], order: str) -> list[int]:
    """The dims from outermost to innermost."""
    if order == "transposed":
        return dims[:-2] + dims[-2:][::-1]
    if order == "channels last":
        return dims[:1] + dims[2:] + dims[1:2]
    if order == "outer":
        return dims[:-3] + dims[-3:-1][::-1] + dims[-1:]
    return dims[::-1] if order == "reversed" else dims
