"""The words that a tensor's keys take, and helpers that declare a key as JSON Schema."""

from collections.abc import Iterable
from typing import Any

Schema = dict[str, Any]

LAYOUTS = ("any", "last_contiguous", "contiguous")
ALIGNMENTS = tuple(2**power for power in range(13))
MASKED_KINDS = ("logits", "weights", "probabilities", "popularity", "mask")
MATRIX_KINDS = ("positive_definite", "invertible")
SEGMENT_KINDS = ("offsets", "counts")
INDEX_KINDS = ("distinct", "unique", "permutation", *SEGMENT_KINDS)
VALUE_KINDS = (*MASKED_KINDS, "sorted", "cdf", *INDEX_KINDS, *MATRIX_KINDS)
MUTATIONS = ("output", "scratch")

VALUE: Schema = {"type": ["string", "number", "boolean"]}


def code(description: str) -> Schema:
    return {"description": description, **VALUE}


def flag(description: str) -> Schema:
    return {"description": description, "type": "boolean"}


def word(description: str, words: Iterable[object]) -> Schema:
    return {"description": description, "enum": list(words)}


def words(schema: Schema) -> tuple[str, ...] | None:
    """The words that a key takes, as YAML spells them. None if it takes an expression."""
    if schema.get("type") == "boolean":
        return "true", "false"
    return tuple(str(word).lower() for word in schema["enum"]) if "enum" in schema else None


# In place of an example's dims.
TOO_LARGE = "too large"
