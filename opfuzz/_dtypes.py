"""Names of dtypes. This module does not import torch, so that specs load without it."""

from opfuzz._errors import OpfuzzError, suggest

FLOATS = ("float64", "float32", "float16", "bfloat16")
COMPLEX = ("complex128", "complex64")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
NAMES = (*FLOATS, *COMPLEX, *INTEGERS, "bool")

_SPELLINGS = {name: name for name in NAMES} | {
    "double": "float64",
    "fp64": "float64",
    "f64": "float64",
    "float": "float32",
    "fp32": "float32",
    "f32": "float32",
    "half": "float16",
    "fp16": "float16",
    "f16": "float16",
    "bf16": "bfloat16",
    "cdouble": "complex128",
    "cfloat": "complex64",
    "long": "int64",
    "int": "int32",
    "short": "int16",
}

# Every spelling, for a JSON Schema.
PATTERN = rf"^(torch\.)?({'|'.join(_SPELLINGS)})$"


def canonical(spelling: str) -> str:
    """Turns `FP16`, `half` or `torch.float16` into `float16`."""
    word = spelling.strip().lower().removeprefix("torch.")
    if word not in _SPELLINGS:
        raise OpfuzzError(f"unknown dtype '{spelling}'.{suggest(word, NAMES)}")
    return _SPELLINGS[word]
