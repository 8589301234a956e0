"""Keys of a spec as JSON Schema. The readers take their valid keys and words from these."""

from collections.abc import Iterable, Mapping
from typing import Any

from opfuzz._core import formats

Schema = dict[str, Any]

LAYOUTS = ("any", "last_contiguous", "contiguous")
MASKED_KINDS = ("logits", "weights", "probabilities", "popularity", "mask")
MATRIX_KINDS = ("positive_definite", "invertible")
VALUE_KINDS = (*MASKED_KINDS, "sorted", "cdf", "distinct", "permutation", *MATRIX_KINDS)
MUTATIONS = ("output", "scratch")
MODES = ("tf32", "reduced_precision")
CAUSES = ("tf32", "half_operands", "one_pass_variance", "half_accumulation", "half_arithmetic")

VALUE: Schema = {"type": ["string", "number", "boolean"]}


def code(description: str) -> Schema:
    return {"description": description, **VALUE}


def flag(description: str) -> Schema:
    return {"description": description, "type": "boolean"}


def word(description: str, words: Iterable[object]) -> Schema:
    return {"description": description, "enum": list(words)}


def some(description: str, item: Schema) -> Schema:
    """One item, or a list of them."""
    return {"description": description, "anyOf": [item, {"type": "array", "items": item}]}


def mapping(keys: Mapping[str, Schema], required: Iterable[str] = ()) -> Schema:
    return {
        "type": "object",
        "properties": keys,
        "required": list(required),
        "additionalProperties": False,
    }


def named(description: str, *forms: Schema) -> Schema:
    return {"description": description, "type": "object", "additionalProperties": {"anyOf": forms}}


DTYPE = {"anyOf": [{"enum": list(formats.NAMES)}, {"type": "string", "pattern": formats.PATTERN}]}
SHAPE = some("Dims, integers and expressions. `...` stands for zero to four free dims.", VALUE)

TENSOR = {
    "shape": SHAPE,
    "dtype": {"description": "Default: the dtype under test.", **DTYPE},
    "range": some("Inclusive bounds, LOW..HIGH. Default: every finite value.", VALUE),
    "also": some("Values mixed in beside the range, such as [inf, nan].", VALUE),
    "values": {
        "description": "A kind of structure, or an expression that imposes one on this tensor.",
        "anyOf": [{"enum": list(VALUE_KINDS)}, {"type": "string", "pattern": r"[^\w\s]"}],
    },
    "unmasked": code("How many entries each row keeps at the least."),
    "near": code("Another input. Values are its entries, beside them and between them."),
    "sorts": code("Another input. Values are indices that sort it."),
    "optional": flag("Some cases give None in its place."),
    "broadcast": flag("Some cases make dims of it 1, or leave out leading ones."),
    "layout": word("The layouts that the op supports for this tensor.", LAYOUTS),
    "grad": flag("false: no gradient is expected."),
    "mutated": word("The op writes its result here, or may destroy it.", MUTATIONS),
}


def words(schema: Schema) -> tuple[str, ...] | None:
    """The words that a key takes, as YAML spells them. None if it takes an expression."""
    if schema.get("type") == "boolean":
        return "true", "false"
    return tuple(str(word).lower() for word in schema["enum"]) if "enum" in schema else None
