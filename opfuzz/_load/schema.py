"""Every key of a spec, as JSON Schema. The readers take their valid keys from here too."""

from collections.abc import Iterable, Mapping

from opfuzz._checks.registry import CHECKS, OPTIONS
from opfuzz._core import formats
from opfuzz._core.findings import ALLOWABLE, CALL_FAILURES
from opfuzz._spec.keys import (
    ALIGNMENTS,
    LAYOUTS,
    MUTATIONS,
    TOO_LARGE,
    VALUE,
    VALUE_KINDS,
    Schema,
    code,
    flag,
    word,
)

ACCURACY_FLAGS = ("tf32", "reduced_precision", "float8_accumulator")
CAUSES = (
    *("tf32", "half_operands", "one_pass_variance", "half_accumulation", "half_arithmetic"),
    "float8_accumulator",
)
# What a failure's `check` can be, apart from the names of a spec's own checks.
CHECK_NAMES = (*(name for name in CHECKS if name.isidentifier()), *CALL_FAILURES)


def _one_or_list(description: str, item: Schema = VALUE) -> Schema:
    return {"description": description, "anyOf": [item, {"type": "array", "items": item}]}


def _mapping(keys: Mapping[str, Schema], required: Iterable[str] = ()) -> Schema:
    return {
        "type": "object",
        "properties": keys,
        "required": list(required),
        "additionalProperties": False,
    }


def _by_name(description: str, *forms: Schema) -> Schema:
    return {"description": description, "type": "object", "additionalProperties": {"anyOf": forms}}


DTYPE = {"anyOf": [{"enum": list(formats.NAMES)}, {"type": "string", "pattern": formats.PATTERN}]}
SHAPE = _one_or_list("Dims, integers and expressions. `...` stands for zero to four free dims.")

TENSOR = {
    "shape": SHAPE,
    "dtype": {"description": "Default: the dtype under test.", **DTYPE},
    "range": _one_or_list("Inclusive bounds, LOW..HIGH. Default: every finite value."),
    "also": _one_or_list("Values mixed in beside the range, such as [inf, nan]."),
    "values": {
        "description": "A kind of structure, or an expression that imposes one on this tensor.",
        "anyOf": [{"enum": list(VALUE_KINDS)}, {"type": "string", "pattern": r"[^\w\s]"}],
    },
    "unmasked": code("The minimum number of unmasked entries in each row."),
    "total": code("For offsets or counts, what the lengths add up to."),
    "lengths": _one_or_list("For offsets, the range of each segment's length, such as 1..N."),
    "block": _one_or_list("The block that shares a scale when it is quantised: 32, or [128, 128]."),
    "unused": code("true, or a mask. The op gets garbage where the reference reads nothing."),
    "padding": code("What the unused elements hold in place of garbage, such as -1."),
    "near": code("Another input. Values are its entries, beside them and between them."),
    "sorts": code("Another input. Values are indices that sort it."),
    "optional": flag("Some cases give None in its place."),
    "broadcast": flag("Some cases set its dims to 1, or drop leading dims."),
    "layout": word("The layouts that the op supports for this tensor.", LAYOUTS),
    "align": word("Its address and outer strides are multiples of so many bytes.", ALIGNMENTS),
    "grad": flag("false: no gradient is expected."),
    "mutated": word("The op writes its result here, or may destroy it.", MUTATIONS),
}
KNOWN = {
    "reason": code("What the bug is."),
    "check": _one_or_list(
        "The checks that it fails.", {"anyOf": [{"enum": list(CHECK_NAMES)}, {"type": "string"}]}
    ),
    "of": _one_or_list("The failure's subject, as in the JSON report."),
    "kind": _one_or_list("The failure's kind, as in the JSON report."),
    "dtypes": _one_or_list("The dtypes in which it was seen.", DTYPE),
    "device": code("The kind of device on which it was seen."),
    "torch": code("The versions in which it was seen, such as 2.11..2.14."),
    "cause": word("It covers only the errors that this explains.", CAUSES),
    "when": code("True for the cases, or the elements, that it explains."),
}
REQUIRED_OF_KNOWN = ("reason", "check")
OUTPUT = {
    "dtype": DTYPE,
    "shape": SHAPE,
    "unused": code("A mask of the elements that the op may leave undefined."),
}
ACCURACY = {
    "absolute": code("The absolute error that any element may have."),
    "relative": code("The relative error that any element may have."),
    "tf32": flag("Matmul operands have 10 mantissa bits."),
    "reduced_precision": flag("A half-precision matmul may accumulate in half precision."),
    "float8_accumulator": flag("A matmul's running total keeps 13 bits, as in float8 on Hopper."),
}
_EXACT = {"exact": flag("The results must be equal, and not only within rounding.")}
INVARIANCES = {
    "rows": {"dim": code("The dim that counts the rows of a batch."), **_EXACT},
    "pieces": {
        "dim": code("The dim that counts the steps of a sequence."),
        "state": _one_or_list("The inputs that take the state, which the last outputs give."),
        **_EXACT,
    },
    "packed": {"offsets": _one_or_list("The offsets or counts of the sequences."), **_EXACT},
    "pages": {"table": _one_or_list("The inputs that hold numbers of pages."), **_EXACT},
}
SPEC = {
    "op": code("What is tested: a callable, such as kernels.py:name, or an expression."),
    "reference": code("The correct result, computed in float64 on the CPU. Default: the op."),
    "numpy_reference": code("A reference for values only, which is given NumPy arrays."),
    "dtypes": _one_or_list("Default: [float32, float16, bfloat16].", DTYPE),
    "dims": _by_name("Sizes by name: a range, a list or an expression.", _one_or_list("")),
    "inputs": _by_name(
        "Tensors and scalars, by name.", _mapping(TENSOR), VALUE, {"type": ["array", "null"]}
    ),
    "output": _one_or_list("The dtype or shape of each output.", _mapping(OUTPUT)),
    "layout": word("The layouts that the op supports.", LAYOUTS),
    "align": word("Addresses and outer strides are multiples of so many bytes.", ALIGNMENTS),
    "accuracy": {
        "description": "For an op that is approximate by design.",
        "anyOf": [_mapping(ACCURACY), _one_or_list("", {"enum": list(ACCURACY_FLAGS)})],
    },
    "invariants": _one_or_list("Expressions over the inputs and `out` that must be true."),
    "invariance": {
        "description": "Other ways to make the same call, which must give the same result.",
        **_mapping(
            {k: {"anyOf": [_one_or_list(""), _mapping(own)]} for k, own in INVARIANCES.items()}
        ),
    },
    "checks": {
        "description": "Turns checks on or off, configures them, or adds your own.",
        **_mapping(
            {
                name: {"anyOf": [{"type": "boolean"}, _mapping(own, CHECKS[name].required)]}
                for name, own in OPTIONS.items()
            }
        ),
        "additionalProperties": {
            "description": "A check of your own: a function or an expression. false drops it.",
            "anyOf": [{"type": "string"}, {"const": False}],
        },
    },
    "rejects": _one_or_list(
        "Changes to the inputs for which the op must raise.", _by_name("", VALUE)
    ),
    "known": _one_or_list("Failures that are expected.", _mapping(KNOWN, REQUIRED_OF_KNOWN)),
    "allow": _one_or_list(
        "Severities that are counted, and do not fail.", {"enum": list(ALLOWABLE)}
    ),
    "assume": _one_or_list("Expressions over the inputs. A case is dropped if one is false."),
    "partial": flag("The op may refuse sizes and layouts, and the reference may reject a case."),
    "example": {
        "description": "The dims that the op was written for, which many cases get.",
        "anyOf": [_by_name("", VALUE), {"const": TOO_LARGE}],
    },
    "cases": code("The number of cases in each dtype, unless --cases gives one."),
    "extends": code("A bundled spec's name, or a path."),
    "loss": code("For a module, applied to its output."),
    "reference_loss": code("The reference for `loss`."),
}
REQUIRED = ("op", "inputs")


def json_schema() -> Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An opfuzz spec",
        **_mapping(SPEC),
        "anyOf": [{"required": list(REQUIRED)}, {"required": ["extends"]}],
    }
