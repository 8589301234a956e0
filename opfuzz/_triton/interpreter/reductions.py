"""Reductions and scans, as trees of the kernel's own combining function.

The interpreter's own add bit patterns in bfloat16, keep float16 sums more exact than a GPU does,
and otherwise call that function once for each element.
"""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle, interpreter_semantic

from opfuzz._triton.interpreter.narrow import Array

# NumPy does these in one step.
_UFUNCS = {
    tl.standard._sum_combine.fn: np.add,
    tl.standard._prod_combine.fn: np.multiply,
    tl.standard._elementwise_max.fn: np.fmax,
    tl.standard._elementwise_min.fn: np.fmin,
}


def reduce(input: Any, axis: Any, combine_fn: Any, keep_dims: Any = False, **_: object) -> Any:
    if isinstance(input, tl.tensor):
        return reduce((input,), axis, combine_fn, keep_dims)[0]
    axis, shape = getattr(axis, "value", axis), input[0].handle.data.shape
    parts = [x.handle.data.reshape(-1) if axis is None else _first(x, axis) for x in input]
    if ufunc := _ufunc(combine_fn, input):
        parts = [ufunc.reduce(parts[0], 0, parts[0].dtype, keepdims=True)]
    while len(parts[0]) > 1:
        # A block's sizes are powers of two. Neighbours are paired, so their order is kept.
        parts = _combined(combine_fn, input, [p[::2] for p in parts], [p[1::2] for p in parts])
    gone = range(len(shape)) if axis is None else [axis % len(shape)]
    sizes = [1 if dim in gone else n for dim, n in enumerate(shape) if keep_dims or dim not in gone]
    return tuple(_tensor(part.reshape(sizes), x.dtype) for part, x in zip(parts, input))


def associative_scan(
    input: Any, axis: Any, combine_fn: Any, reverse: Any = False, **_: object
) -> Any:
    if isinstance(input, tl.tensor):
        return associative_scan((input,), axis, combine_fn, reverse)[0]
    axis, step = getattr(axis, "value", axis) or 0, -1 if reverse else 1
    parts, reach = [_first(x, axis)[::step] for x in input], 1
    if ufunc := _ufunc(combine_fn, input):
        parts, reach = [ufunc.accumulate(parts[0], 0, parts[0].dtype)], len(parts[0])
    while reach < len(parts[0]):
        # All are combined, as a block's size must stay a power of two, and the first are dropped.
        both = _combined(combine_fn, input, [np.roll(p, reach, 0) for p in parts], parts)
        parts = [np.concatenate([p[:reach], new[reach:]]) for p, new in zip(parts, both)]
        reach *= 2
    results = (np.ascontiguousarray(np.moveaxis(part[::step], 0, axis)) for part in parts)
    return tuple(_tensor(result, x.dtype) for result, x in zip(results, input))


def _first(x: Any, axis: int) -> Array:
    data: Array = x.handle.data
    return np.moveaxis(data, axis, 0)


def _ufunc(combine: Any, inputs: Sequence[Any]) -> Any:
    dtype = inputs[0].dtype
    is_wide = len(inputs) == 1 and (dtype.primitive_bitwidth >= 32)
    return _UFUNCS.get(getattr(combine, "fn", None)) if is_wide else None


def _tensor(data: Array, dtype: Any) -> Any:
    kind = tl.block_type(dtype, list(data.shape)) if data.ndim else dtype
    return tl.tensor(TensorHandle(np.atleast_1d(data), dtype), kind)


def _combined(
    combine: Any, inputs: Sequence[Any], left: list[Array], right: list[Array]
) -> list[Array]:
    dtypes, shape = [x.dtype for x in inputs], left[0].shape

    def apply(operands: Sequence[Array]) -> list[Array]:
        result = combine(*map(_tensor, operands, dtypes * 2))
        results = [result] if len(dtypes) == 1 else result
        tensors = map(interpreter_semantic.to_tensor, results)
        return [interpreter_semantic.cast(t, d).handle.data for t, d in zip(tensors, dtypes)]

    if not _branches(combine.fn):
        return [np.broadcast_to(result, shape) for result in apply(left + right)]
    each = [apply([part[index] for part in left + right]) for index in np.ndindex(shape)]
    return [np.reshape(results, shape) for results in zip(*each)]


@functools.cache
def _branches(function: Callable[..., Any]) -> bool:
    """Whether it may branch on its operands, and so must be given one element at a time."""
    if function.__module__.startswith("triton."):
        return False
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
        name = node.id if isinstance(node, ast.Name) else ""
        called = getattr(function.__globals__.get(name), "fn", None)
        if isinstance(node, ast.If | ast.IfExp | ast.While) or (called and _branches(called)):
            return True
    return False
