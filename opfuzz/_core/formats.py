"""The table of number formats. Nothing else knows a dtype's limits, or how it is spelt.

Importing it needs no torch, so that specs load without it.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

from opfuzz._core.errors import OpfuzzError, suggest

if TYPE_CHECKING:
    import torch

# Any input that is not a tensor.
Scalar: TypeAlias = "bool | int | float | str | tuple[Scalar, ...] | None"


@dataclass(frozen=True, eq=False)
class Format:
    # As torch names it.
    name: str
    # Its other spellings in a spec or a flag. None for one that only an op's result may have.
    aliases: tuple[str, ...] | None
    family: Literal["float", "complex", "integer", "bool"]
    # As in `torch.finfo` and `torch.iinfo`. Those of a complex format are for each part.
    bits: int
    min: float
    max: float
    eps: float = 0.0
    tiny: float = 0.0

    @functools.cached_property
    def dtype(self) -> "torch.dtype":
        import torch

        dtype: torch.dtype = getattr(torch, self.name)
        return dtype

    @functools.cached_property
    def unit(self) -> float:
        """The largest relative error of one rounding."""
        # Doubled in float64: the reference rounds too, and would lose a smaller perturbation.
        return self.eps if self.bits == 64 else self.eps / 2

    @functools.cached_property
    def subnormal(self) -> float:
        """The distance between subnormal values."""
        return self.tiny * self.eps

    @property
    def digits(self) -> int:
        """Enough decimal digits to tell any two values apart, and at least five."""
        return max(math.ceil(1 + math.log10(2 / self.eps)), 5)

    @property
    def is_in_numpy(self) -> bool:
        return not self.name.startswith(("bfloat", "float8"))

    def round(self, tensor: "torch.Tensor") -> "torch.Tensor":
        """To the nearest value of this format, in the tensor's own dtype."""
        if tensor.is_complex():
            import torch

            return torch.complex(self.round(tensor.real), self.round(tensor.imag))
        return tensor.to(self.dtype).to(tensor.dtype)


def _float(
    name: str, aliases: tuple[str, ...] | None, bits: int, mantissa: int, exponents: tuple[int, int]
) -> Format:
    """`exponents` are those of the smallest and the largest normal value."""
    eps = 2.0**-mantissa
    largest = (2 - eps) * 2.0 ** exponents[1]
    return Format(name, aliases, "float", bits, -largest, largest, eps, 2.0 ** exponents[0])


def _complex(name: str, aliases: tuple[str, ...] | None, part: Format) -> Format:
    return replace(part, name=name, aliases=aliases, family="complex")


def _integer(name: str, aliases: tuple[str, ...] | None, bits: int) -> Format:
    low = 0 if name.startswith("u") else -(2 ** (bits - 1))
    return Format(name, aliases, "integer", bits, low, low + 2**bits - 1)


FORMATS = (
    FLOAT64 := _float("float64", ("double", "fp64", "f64"), 64, 52, (-1022, 1023)),
    FLOAT32 := _float("float32", ("float", "fp32", "f32"), 32, 23, (-126, 127)),
    FLOAT16 := _float("float16", ("half", "fp16", "f16"), 16, 10, (-14, 15)),
    BFLOAT16 := _float("bfloat16", ("bf16",), 16, 7, (-126, 127)),
    _float("float8_e5m2", ("e5m2",), 8, 2, (-14, 15)),
    _float("float8_e5m2fnuz", (), 8, 2, (-15, 15)),
    _float("float8_e4m3fnuz", (), 8, 3, (-7, 7)),
    # Its largest code is NaN.
    replace(_float("float8_e4m3fn", ("e4m3",), 8, 3, (-6, 8)), min=-448.0, max=448.0),
    # Powers of two, without a sign.
    replace(_float("float8_e8m0fnu", ("e8m0",), 8, 0, (-127, 127)), min=2.0**-127),
    _complex("complex128", ("cdouble",), FLOAT64),
    _complex("complex64", ("cfloat",), FLOAT32),
    _complex("complex32", None, FLOAT16),
    _integer("int64", ("long",), 64),
    _integer("int32", ("int",), 32),
    _integer("int16", ("short",), 16),
    _integer("int8", (), 8),
    _integer("uint64", None, 64),
    _integer("uint32", None, 32),
    _integer("uint16", None, 16),
    _integer("uint8", (), 8),
    Format("bool", (), "bool", 8, 0, 1),
)


def _names(*families: str) -> tuple[str, ...]:
    return tuple(f.name for f in FORMATS if f.family in families and f.aliases is not None)


# Those that a spec can name.
FLOATS, COMPLEX, EXACT = _names("float"), _names("complex"), _names("integer", "bool")
FLOAT8 = tuple(name for name in FLOATS if name.startswith("float8"))
NAMES = (*FLOATS, *COMPLEX, *EXACT)
_SPELLINGS = {name: name for name in NAMES} | {a: f.name for f in FORMATS for a in f.aliases or ()}
# Every spelling, for a JSON Schema.
PATTERN = rf"^(torch\.)?({'|'.join(_SPELLINGS)})$"


@functools.cache
def format_of(dtype: "torch.dtype") -> Format:
    """For a complex dtype, that of its parts."""
    name = str(dtype.to_real() if dtype.is_complex else dtype).removeprefix("torch.")
    return {own.name: own for own in FORMATS}[name]


def canonical(spelling: str) -> str:
    """Turns `FP16`, `half` or `torch.float16` into `float16`."""
    word = spelling.strip().lower().removeprefix("torch.")
    if word not in _SPELLINGS:
        is_packed = word.startswith(("float4", "fp4", "int4", "uint4"))
        hint = " Give packed 4-bit codes as uint8 or int32." if is_packed else suggest(word, NAMES)
        raise OpfuzzError(f"unknown dtype '{spelling}'.{hint}")
    return _SPELLINGS[word]
