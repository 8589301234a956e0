"""NVIDIA's libdevice, by the names of its symbols. Floats are computed in float64."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from opfuzz._core.errors import Unsupported

Array = np.ndarray[Any, Any]


def fma(x: Array, y: Array, z: Array) -> Array:
    wide = np.longdouble if z.dtype == np.float64 else np.float64
    result: Array = x.astype(wide) * y + z
    return result


def mulhi(x: Array, y: Array) -> Array:
    bits = 8 * x.itemsize
    wide = object if bits == 64 else f"{x.dtype.kind}8"
    high: Array = ((x.astype(wide) * y.astype(wide)) >> bits).astype(x.dtype)
    return high


def saturated(values: Array, dtype: np.dtype[Any]) -> Array:
    """Floats as integers, as PTX converts them: NaN gives 0, and too large a value the limit."""
    wide = dtype if dtype.itemsize >= 4 else np.dtype(np.int32)
    end, values = 2 ** (8 * wide.itemsize - (wide.kind == "i")), np.nan_to_num(values.astype(float))
    inside = values.clip(-float(end) * (wide.kind == "i"), np.nextafter(float(end), 0)).astype(wide)
    return np.where(values >= float(end), wide.type(end - 1), inside).astype(dtype)


def _round(x: Array) -> Array:
    """Halves go away from zero."""
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _each(count: Callable[[str], int]) -> Callable[[Array], Array]:
    """Applies a function to the binary digits of each integer."""

    def apply(x: Array) -> Array:
        digits = [f"{bits:0{8 * x.itemsize}b}" for bits in x.view(f"u{x.itemsize}").flat]
        return np.array(list(map(count, digits)), np.uint64).reshape(x.shape)

    return apply


def _norm(*parts: Array) -> Array:
    norm: Array = np.hypot.reduce(np.broadcast_arrays(*parts))
    return norm


_ROUNDINGS = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
_IN_NUMPY = (
    "floor ceil trunc sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh "
    "rint hypot fmod copysign signbit isnan isinf fabs ldexp"
)
_IN_SCIPY = "erf erfc erfcx erfinv erfcinv exp10 j0 j1 y0 y1 yn"
_OF_FLOATS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _IN_NUMPY.split()},
    **{name: getattr(special, name) for name in _IN_SCIPY.split()},
    **{f"a{n}": getattr(np, f"arc{n}") for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("rsqrt", "frsqrt_rn"), lambda x: 1 / np.sqrt(x)),
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("round", "llround"), _round),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("finite", "isfinite"), np.isfinite),
    **dict.fromkeys(("fma", "fma_rn", "fmaf_rn"), fma),
    **dict.fromkeys(("fdivide", "fdiv_rn", "ddiv_rn"), np.divide),
    **dict.fromkeys(("fadd_rn", "dadd_rn"), np.add),
    **dict.fromkeys(("fsub_rn", "dsub_rn"), np.subtract),
    **dict.fromkeys(("fmul_rn", "dmul_rn"), np.multiply),
    **dict.fromkeys(("frcp_rn", "drcp_rn"), np.reciprocal),
    **dict.fromkeys(("fsqrt_rn", "dsqrt_rn"), np.sqrt),
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *parts: 1 / _norm(*parts)),
    **{
        f"{source}2{target}_{mode}": rounding
        for source in ("float", "double")
        for target in ("int", "uint", "ll", "ull")
        for mode, rounding in _ROUNDINGS.items()
    },
    **{
        f"{source}2{target}_rn": np.positive
        for source in ("int", "uint", "ll", "ull", "double")
        for target in ("float", "double")
    },
    "atan2": np.arctan2,
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "sinpi": lambda x: special.sindg(180 * np.fmod(x, 2)),
    "cospi": lambda x: special.cosdg(180 * np.fmod(x, 2)),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "scalbn": np.ldexp,
    "logb": lambda x: np.floor(np.log2(abs(x))),
    "jn": special.jv,
    "cyl_bessel_i0": special.i0,
    "cyl_bessel_i1": special.i1,
    "normcdf": special.ndtr,
    "normcdfinv": special.ndtri,
    "lgamma": special.gammaln,
    "tgamma": special.gamma,
}
# These need their operands' own dtype.
_OF_BITS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("abs", "llabs"), np.abs),
    **dict.fromkeys(("mulhi", "umulhi", "mul64hi", "umul64hi"), mulhi),
    **dict.fromkeys(("popc", "popcll"), _each(lambda digits: digits.count("1"))),
    **dict.fromkeys(("clz", "clzll"), _each(lambda digits: f"{digits}1".index("1"))),
    **dict.fromkeys(("ffs", "ffsll"), _each(lambda digits: digits[::-1].find("1") + 1)),
    **dict.fromkeys(("brev", "brevll"), _each(lambda digits: int(digits[::-1], 2))),
    **dict.fromkeys(("int_as_float", "uint_as_float"), lambda x: x.view(np.float32)),
    **dict.fromkeys(("float_as_int", "float_as_uint"), lambda x: x.view(np.int32)),
    "longlong_as_double": lambda x: x.view(np.float64),
    "double_as_longlong": lambda x: x.view(np.int64),
    "nextafter": np.nextafter,
}


def call(symbol: str, operands: list[Array]) -> Array:
    full = re.sub("^__nv_(fast_)?", "", symbol)
    # A last f or d tells the symbols for float and double apart.
    for name in (full, re.sub("[fd]$", "", full)):
        if name in _OF_BITS:
            return _OF_BITS[name](*operands)
        if name in _OF_FLOATS:
            wide = (x.astype(np.float64) if x.dtype.kind == "f" else x for x in operands)
            return _OF_FLOATS[name](*wide)
    raise Unsupported(f"Triton's interpreter cannot run the external function {symbol}.")
