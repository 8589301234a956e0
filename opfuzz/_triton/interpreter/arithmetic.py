"""The interpreter's arithmetic, repaired so that each step rounds as on a GPU."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, _get_np_dtype

from opfuzz._core.errors import Unsupported
from opfuzz._triton.interpreter import libdevice, narrow
from opfuzz._triton.interpreter.narrow import Array

_COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
# Tensor cores ignore the last 13 bits of a float32 operand.
_TF32_BITS = np.uint32(0xFFFFE000)

numpy_dtype = functools.cache(_get_np_dtype)


def values_of(handle: Any) -> Array:
    name = handle.dtype.scalar.name
    data: Array = handle.data
    return narrow.decode(data, name) if name in narrow.NAMES else data


def rounded(values: Array, dtype: Any, towards_zero: bool = False) -> Any:
    """A handle that holds these values in this dtype."""
    dtype, values = dtype.scalar, np.asarray(values)
    if dtype.name in narrow.NAMES:
        return TensorHandle(narrow.encode(values, dtype.name, towards_zero), dtype)
    target = numpy_dtype(dtype)
    if values.dtype.kind == "f" and target.kind in "iu":
        return TensorHandle(libdevice.saturated(values, target), dtype)
    result = values.astype(target, copy=False)
    if towards_zero:
        result = np.where(abs(result) > abs(values), np.nextafter(result, target.type(0)), result)
    return TensorHandle(result, dtype)


def convert_float(bits: Array, source: Any, target: Any, rounding: Any) -> Array:
    """In place of the interpreter's own, which its `tl.dot_scaled` uses."""
    data: Array = rounded(values_of(TensorHandle(bits, source)), target).data
    return data


def _most(a: Array, b: Array) -> Array:
    """Skips NaN. NumPy skips only a quiet one, which multiplying by 1 makes of any."""
    return np.asarray(np.fmax(a * 1, b * 1))


def _least(a: Array, b: Array) -> Array:
    return np.asarray(np.fmin(a * 1, b * 1))


class Arithmetic(InterpreterBuilder):  # type: ignore[misc]
    def __getattr__(self, name: str) -> Any:
        if name.startswith(("create_", "get_")):
            operation = name.removeprefix("create_")
            raise Unsupported(f"Triton's interpreter has no {operation}.")
        raise AttributeError(name)

    def get_bf16(self, value: float) -> Any:
        return rounded(np.array([value], np.float32), tl.bfloat16)

    def cast_impl(self, source: Any, dtype: Any) -> Any:
        return rounded(values_of(source), dtype)

    def create_fp_to_fp(self, source: Any, dtype: Any, rounding: Any) -> Any:
        return rounded(values_of(source), dtype, getattr(rounding, "name", "") == "RTZ")

    def unary_op(self, x: Any, op: Callable[..., Array]) -> Any:
        return rounded(op(values_of(x)), x.dtype)

    def binary_op(self, x: Any, y: Any, op: Callable[..., Array]) -> Any:
        a, b = values_of(x), values_of(y)
        if op in _COMPARISONS:
            return TensorHandle(op(a, b), tl.int1)
        if a.dtype.kind == "b":
            # An int1 wraps like any integer, where NumPy's booleans saturate.
            return TensorHandle((op(a.view(np.int8), b.view(np.int8)) & 1) > 0, tl.int1)
        return rounded(op(a, b), x.dtype)

    def create_minnumf(self, x: Any, y: Any) -> Any:
        return self.binary_op(x, y, _least)

    def create_maxnumf(self, x: Any, y: Any) -> Any:
        return self.binary_op(x, y, _most)

    def create_clampf(self, x: Any, low: Any, high: Any, nan: Any) -> Any:
        most, least = (_most, _least) if nan.name == "NONE" else (np.maximum, np.minimum)
        return self.binary_op(self.binary_op(x, low, most), high, least)

    def create_fma(self, x: Any, y: Any, z: Any) -> Any:
        return rounded(libdevice.fma(*map(values_of, (x, y, z))), z.dtype)

    def create_rsqrt(self, x: Any) -> Any:
        return rounded(libdevice.call("__nv_rsqrt", [values_of(x)]), x.dtype)

    def create_erf(self, x: Any) -> Any:
        return rounded(libdevice.call("__nv_erf", [values_of(x)]), x.dtype)

    def create_umulhi(self, x: Any, y: Any) -> Any:
        unsigned = f"u{x.data.itemsize}"
        high = libdevice.mulhi(x.data.view(unsigned), y.data.view(unsigned))
        return TensorHandle(high.view(x.data.dtype), x.dtype.scalar)

    def create_dot(self, x: Any, y: Any, total: Any, precision: Any, *_: object) -> Any:
        a, b, c = map(values_of, (x, y, total))
        if x.dtype.scalar.is_fp32() and precision.name == "TF32":
            a, b = ((v.view(np.uint32) & _TF32_BITS).view(np.float32) for v in (a, b))
        wide = np.float64 if c.dtype.kind == "i" else np.promote_types(c.dtype, np.float32)
        product = a.astype(wide, copy=False) @ b.astype(wide, copy=False)
        product = product.astype(np.int64) if c.dtype.kind == "i" else product
        return rounded(product + c, total.dtype)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: list[Any], dtype: Any, *_: object
    ) -> Any:
        return rounded(libdevice.call(symbol, [values_of(x) for x in operands]), dtype)

    def create_inline_asm(self, *_: object) -> Any:
        raise Unsupported("Triton's interpreter cannot run tl.inline_asm_elementwise.")
