"""Refuses keys of one tensor that contradict each other."""

from collections.abc import Iterator, Mapping

from opfuzz._core import formats
from opfuzz._spec.document import Node
from opfuzz._spec.keys import MASKED_KINDS, MATRIX_KINDS
from opfuzz._spec.model import TensorSpec

Keys = Mapping[str, Node]

# They make their values afresh.
_NOT_NEAR = ("probabilities", "popularity", "mask", "cdf", "permutation", "positive_definite")


def check_tensor(tensor: TensorSpec, keys: Keys) -> None:
    for key, problem in _of_tensor(tensor, keys):
        raise keys[key].place.error(problem)


def _of_tensor(tensor: TensorSpec, keys: Keys) -> Iterator[tuple[str, str]]:
    kind = tensor.values
    if tensor.broadcast and (tensor.mutated or tensor.sorts or kind in MATRIX_KINDS):
        yield "broadcast", "a tensor like this one must keep its whole shape. Drop 'broadcast'."
    if tensor.optional and tensor.mutated == "output":
        yield "optional", "an output cannot be optional. Drop 'optional'."
    if kind and not tensor.shape:
        yield "values", f"'{kind}' needs a shape with at least one dim."
    if tensor.unmasked and kind not in MASKED_KINDS:
        yield "unmasked", f"this needs 'values': {', '.join(MASKED_KINDS)}."
    if tensor.sorts and (others := keys.keys() & {"range", "also", "values", "near"}):
        yield "sorts", f"this decides the values. Drop '{min(others)}'."
    if tensor.near and kind in _NOT_NEAR:
        yield "near", f"'values: {kind}' decides the values. Drop 'near'."
    if kind == "logits" and tensor.dtype in formats.EXACT:
        yield "values", f"{tensor.dtype} has no -inf to mask logits with. Drop 'values'."
    if tensor.broadcast and _is_of_rank_at_most(tensor, int("values" in keys)):
        why = "with 'values' the last dim stays, so " * bool(tensor.shape)
        yield "broadcast", f"{why}this shape has no dim to broadcast. Drop 'broadcast'."


def _is_of_rank_at_most(tensor: TensorSpec, rank: int) -> bool:
    """Any other entry than a name or a number may stand for several dims."""
    return len(tensor.shape) <= rank and all(e and e.text.isalnum() for e in tensor.shape)
