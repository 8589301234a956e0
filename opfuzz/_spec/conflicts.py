"""Finds keys that another key would leave without effect.

A spec may turn off what it inherits, so two keys conflict only if one file has both.
"""

import re
from collections.abc import Iterator, Mapping

from opfuzz import _dtypes
from opfuzz._errors import suggest
from opfuzz._spec.document import Node
from opfuzz._spec.keys import LAWS, MASKED_KINDS, MATRIX_KINDS
from opfuzz._spec.model import Spec, TensorSpec

Keys = Mapping[str, Node]

# They make their values afresh.
_NOT_NEAR = ("probabilities", "popularity", "mask", "cdf", "permutation", "positive_definite")
_EXACT = (*_dtypes.INTEGERS, "bool")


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
    if kind == "logits" and tensor.dtype in _EXACT:
        yield "values", f"{tensor.dtype} has no -inf to mask logits with. Drop 'values'."
    if tensor.broadcast and _is_of_rank_at_most(tensor, int("values" in keys)):
        why = "with 'values' the last dim stays, so " * bool(tensor.shape)
        yield "broadcast", f"{why}this shape has no dim to broadcast. Drop 'broadcast'."


def _is_of_rank_at_most(tensor: TensorSpec, rank: int) -> bool:
    """Any other entry than a name or a number may stand for several dims."""
    return len(tensor.shape) <= rank and all(e and e.text.isalnum() for e in tensor.shape)


def check_spec(spec: Spec, keys: Keys) -> None:
    checks = keys["checks"].mapping() if "checks" in keys else {}
    if spec.reference_loss and not spec.loss:
        raise spec.reference_loss.place.error("this is the truth for 'loss'. Give 'loss' too.")
    laws = spec.checks.get("sample", {}).keys() & LAWS
    if "sample" in spec.checks and not laws and not spec.invariants:
        raise checks["sample"].place.error(
            "give 'weights', 'logits' or 'follows', or invariants that every draw must keep."
        )


def warnings(spec: Spec, keys: Keys) -> Iterator[str]:
    """Such keys are only idle, and the rest of the spec still means what it says."""
    checks = keys["checks"].mapping() if "checks" in keys else {}
    yield from _of_new_dims(spec, keys)
    for node, other, why in (*_of_gradients(spec, keys, checks), *_of_checks(spec, keys, checks)):
        if node.place.file == other.place.file:
            name = node.place.key.rpartition(".")[2]
            yield str(node.place.error(f"this has no effect, as {why}. Drop '{name}'."))


def _of_gradients(spec: Spec, keys: Keys, checks: Keys) -> Iterator[tuple[Node, Node, str]]:
    for name, tensor in spec.tensors.items():
        own = keys["inputs"].mapping()[name].mapping()
        if "grad" not in own or not tensor.grad:
            continue
        if tensor.dtype in _EXACT:
            yield own["grad"], own.get("dtype", own["grad"]), f"{tensor.dtype} has no gradients"
        elif not tensor.dtype and {*spec.dtypes} <= {*_EXACT}:
            yield own["grad"], keys["dtypes"], "none of the dtypes has gradients"
        elif "gradient" not in spec.checks:
            off = checks["sample" if "sample" in spec.checks else "gradient"]
            yield own["grad"], off, "the gradient check is off"


def _of_checks(spec: Spec, keys: Keys, checks: Keys) -> Iterator[tuple[Node, Node, str]]:
    def asked(entries: Keys, *names: str) -> list[Node]:
        nodes = [entries[name] for name in names if name in entries]
        return [node for node in nodes if not node.is_flag or node.flag()]

    def options(check: str) -> Keys:
        node = checks.get(check)
        return node.value if node and isinstance(node.value, dict) else {}

    for name in (name for name in ("sample", "searchsorted", "topk") if name in spec.checks):
        nodes = asked(checks, "reference") + asked(keys, "numpy_reference")
        if name == "sample":
            nodes += asked(checks, "gradient")
            # A check of the spec's own may call the reference. An inherited op becomes one.
            truths = [] if spec.own_checks else asked(keys, "reference", "reference_loss")
            nodes += [node for node in truths if "reference" in node.place.key]
        if name == "topk":
            nodes += asked(options("gradient"), "differences")
        yield from ((node, checks[name], f"'{name}' takes its place") for node in nodes)
    if not spec.checks.keys() & {"reference", "gradient"} and "reference" in checks:
        for node in asked(keys, "numpy_reference"):
            yield node, checks["reference"], "the reference check is off"
    sample = options("sample")
    if not sample.keys() & LAWS:
        for node in asked(sample, "distribution", "independent"):
            yield node, node, "there is no 'weights', 'logits' or 'follows' to test against"
    elif spec.checks["sample"].get("distribution") == "false":
        for node in asked(sample, "independent"):
            yield node, node, "it is a part of 'distribution', which is off"


def _of_new_dims(spec: Spec, keys: Keys) -> Iterator[str]:
    """In a spec that extends another, a dim that nothing names is one of the parent's, misspelt."""
    # Another op may do without a dim, and a check may name one in its signature.
    if not keys.keys() >= {"extends", "dims"} or spec.op_override or spec.own_checks:
        return
    text = " ".join(text for node in keys.values() for text in node.texts())
    used = [name for name in spec.dims if re.search(rf"(?<!\w){name}(?!\w)", text)]
    for name, node in keys["dims"].mapping().items():
        if name not in used and node.place.file == keys["extends"].place.file:
            hint = suggest(name, used) or f" Drop '{name}'."
            yield str(node.place.error(f"nothing here or in the parent uses this dim.{hint}"))
