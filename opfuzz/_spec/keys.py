"""Every key of a spec, as JSON Schema. The readers take their valid keys and words from here."""

from collections.abc import Iterable
from typing import Any

from opfuzz import _dtypes
from opfuzz._finding import ALLOWABLE

Schema = dict[str, Any]

LAYOUTS = ("any", "last_contiguous", "contiguous")
MASKED_KINDS = ("logits", "weights", "probabilities", "popularity", "mask")
MATRIX_KINDS = ("positive_definite", "invertible")
VALUE_KINDS = (*MASKED_KINDS, "sorted", "cdf", "distinct", "permutation", *MATRIX_KINDS)
LAWS = ("weights", "logits", "follows")
MUTATIONS = ("output", "scratch")
MODES = ("tf32", "reduced_precision")
CAUSES = ("tf32", "half_operands", "one_pass_variance", "half_accumulation", "half_arithmetic")

_VALUE: Schema = {"type": ["string", "number", "boolean"]}


def _code(description: str) -> Schema:
    return {"description": description, **_VALUE}


def _flag(description: str) -> Schema:
    return {"description": description, "type": "boolean"}


def _word(description: str, words: Iterable[object]) -> Schema:
    return {"description": description, "enum": list(words)}


def _some(description: str, item: Schema) -> Schema:
    """One item, or a list of them."""
    return {"description": description, "anyOf": [item, {"type": "array", "items": item}]}


def _mapping(keys: dict[str, Schema], required: Iterable[str] = ()) -> Schema:
    return {
        "type": "object",
        "properties": keys,
        "required": list(required),
        "additionalProperties": False,
    }


def _named(description: str, *forms: Schema) -> Schema:
    return {"description": description, "type": "object", "additionalProperties": {"anyOf": forms}}


_DTYPE = {"anyOf": [{"enum": list(_dtypes.NAMES)}, {"type": "string", "pattern": _dtypes.PATTERN}]}
_SHAPE = _some("Dims, integers and expressions. `...` stands for zero to four free dims.", _VALUE)

TENSOR = {
    "shape": _SHAPE,
    "dtype": {"description": "Default: the dtype under test.", **_DTYPE},
    "range": _some("Inclusive bounds, LOW..HIGH. Default: every finite value.", _VALUE),
    "also": _some("Values mixed in beside the range, such as [inf, nan].", _VALUE),
    "values": {
        "description": "A kind of structure, or an expression that imposes one on this tensor.",
        "anyOf": [{"enum": list(VALUE_KINDS)}, {"type": "string", "pattern": r"[^\w\s]"}],
    },
    "unmasked": _code("How many entries each row keeps at the least."),
    "near": _code("Another input. Values are its entries, beside them and between them."),
    "sorts": _code("Another input. Values are indices that sort it."),
    "optional": _flag("Some cases give None in its place."),
    "broadcast": _flag("Some cases make dims of it 1, or leave out leading ones."),
    "layout": _word("The layouts that the op supports for this tensor.", LAYOUTS),
    "grad": _flag("false: no gradient is expected."),
    "mutated": _word("The op writes its result here, or may destroy it.", MUTATIONS),
}
CHECKS: dict[str, dict[str, Schema]] = {
    "reference": {},
    "gradient": {
        "order": _word("2 adds second derivatives.", (1, 2)),
        "forward": _word("true adds forward mode, and 2 nests it too.", (True, False, 2)),
        "differences": _flag("false: no finite differences."),
    },
    "memory": {"upstream": _word("The backward may destroy the upstream gradient.", ["scratch"])},
    "determinism": {},
    "opcheck": {},
    "sample": {
        "weights": _code("Indices are drawn in proportion to these."),
        "logits": _code("Indices are drawn from the softmax of these."),
        "follows": _code("A frozen distribution of scipy.stats."),
        "mask": _code("True for the entries that may be drawn."),
        "replacement": _code("Whether an index may come again in a row."),
        "top_k": _code("Only so many of the likeliest entries may be drawn."),
        "top_p": _code("Only the likeliest entries with this total may be drawn."),
        "of": _code("The draws, as an expression over `out`."),
        "rate": _code("The rate of bad draws that must be ruled out."),
        "seed": _code("The scalar input that is the op's seed."),
        "ordered": _flag("Whether a row's draws are in the order of drawing."),
        "distribution": _flag("false: frequencies are not tested."),
        "independent": _flag("false: draws may depend on each other."),
        "repeatable": _flag("false: torch's seed does not decide the draws."),
        "planting": _flag("false: no extreme random numbers are planted."),
    },
    "searchsorted": {
        "sequence": _code("The sorted tensor."),
        "values": _code("What is looked up."),
        "right": _code("Whether an index goes after its ties."),
        "sorter": _code("Indices that sort the sequence."),
        "out_int32": _code("Whether the indices are int32."),
    },
    "topk": {
        "of": _code("The tensor that is selected from, along its last dim."),
        "largest": _code("Default: true."),
        "sorted": _code("Default: true."),
        "gather": _code("A tensor whose entries at the same indices are a third output."),
    },
}
REQUIRED_OPTIONS = {"searchsorted": ("sequence", "values"), "topk": ("of",)}
FAILURES = (*CHECKS, "invariant", "contract", "exception", "crash", "timeout")
OWN_CHECK = "[A-Za-z_][A-Za-z0-9_]{0,63}"
KNOWN = {
    "reason": _code("What the bug is."),
    "check": _some(
        "The checks that it fails.", {"anyOf": [{"enum": list(FAILURES)}, {"type": "string"}]}
    ),
    "of": _some("The failure's subject, as in the JSON report.", _VALUE),
    "kind": _some("The failure's kind, as in the JSON report.", _VALUE),
    "dtypes": _some("The dtypes in which it was seen.", _DTYPE),
    "device": _code("The kind of device on which it was seen."),
    "torch": _code("The versions in which it was seen, such as 2.11..2.14."),
    "cause": _word("It covers only the errors that this explains.", CAUSES),
    "when": _code("True for the cases, or the elements, that it explains."),
}
REQUIRED_OF_KNOWN = ("reason", "check")
OUTPUT = {"dtype": _DTYPE, "shape": _SHAPE}
ACCURACY = {
    "absolute": _code("An error that any element may have."),
    "relative": _code("An error in proportion to each element."),
    "tf32": _flag("Matmul operands have 10 bits."),
    "reduced_precision": _flag("A half matmul adds its partial sums in half."),
}
SPEC = {
    "op": _code("What is tested: a callable, such as kernels.py:name, or an expression."),
    "reference": _code("The truth, run in float64 on the CPU. Default: the op."),
    "numpy_reference": _code("A truth for values only, which is given NumPy arrays."),
    "dtypes": _some("Default: [float32, float16, bfloat16].", _DTYPE),
    "dims": _named("Sizes by name: a range, a list or an expression.", _some("", _VALUE)),
    "inputs": _named(
        "Tensors and scalars, by name.", _mapping(TENSOR), _VALUE, {"type": ["array", "null"]}
    ),
    "output": _some("The dtype or shape of each output.", _mapping(OUTPUT)),
    "layout": _word("The layouts that the op supports.", LAYOUTS),
    "accuracy": {
        "description": "For an op that is approximate by design.",
        "anyOf": [_mapping(ACCURACY), _some("", {"enum": list(MODES)})],
    },
    "invariants": _some("Expressions over the inputs and `out` that must be true.", _VALUE),
    "checks": {
        "description": "Turns checks on or off, configures them, or adds your own.",
        **_mapping(
            {
                name: {
                    "anyOf": [{"type": "boolean"}, _mapping(own, REQUIRED_OPTIONS.get(name, ()))]
                }
                for name, own in CHECKS.items()
            }
        ),
        "additionalProperties": {
            "description": "A check of your own: a function or an expression. false drops it.",
            "anyOf": [{"type": "string"}, {"const": False}],
        },
    },
    "rejects": _some("Changes to the inputs for which the op must raise.", _named("", _VALUE)),
    "known": _some("Failures that are expected.", _mapping(KNOWN, REQUIRED_OF_KNOWN)),
    "allow": _some("Severities that are counted, and do not fail.", {"enum": list(ALLOWABLE)}),
    "extends": _code("A bundled spec's name, or a path."),
    "loss": _code("For a module, applied to its output."),
    "reference_loss": _code("The truth for `loss`."),
}
REQUIRED = ("op", "inputs")


def words(schema: Schema) -> tuple[str, ...] | None:
    """The words that a key takes, as YAML spells them. None if it takes an expression."""
    if schema.get("type") == "boolean":
        return "true", "false"
    return tuple(str(word).lower() for word in schema["enum"]) if "enum" in schema else None


def json_schema() -> Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An opfuzz spec",
        **_mapping(SPEC),
        "anyOf": [{"required": list(REQUIRED)}, {"required": ["extends"]}],
    }
