"""Finds keys that another key would leave without effect.

A spec may turn off what it inherits, so two keys conflict only if one file has both.
"""

import re
from collections.abc import Iterator

from opfuzz._checks.registry import CHECKS
from opfuzz._checks.sample import LAWS
from opfuzz._core import formats
from opfuzz._core.errors import suggest
from opfuzz._spec.conflicts import Keys
from opfuzz._spec.document import Node
from opfuzz._spec.model import Spec


def check_spec(spec: Spec, keys: Keys) -> None:
    checks = keys["checks"].mapping() if "checks" in keys else {}
    if spec.reference_loss and not spec.loss:
        raise spec.reference_loss.place.error("this is the truth for 'loss'. Give 'loss' too.")
    laws = spec.checks.get("sample", {}).keys() & LAWS
    if spec.is_random and not laws and not spec.invariants:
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
        if tensor.dtype in formats.EXACT:
            yield own["grad"], own.get("dtype", own["grad"]), f"{tensor.dtype} has no gradients"
        elif not tensor.dtype and {*spec.dtypes} <= {*formats.EXACT}:
            yield own["grad"], keys["dtypes"], "none of the dtypes has gradients"
        elif "gradient" not in spec.checks:
            off = checks["sample" if spec.is_random else "gradient"]
            yield own["grad"], off, "the gradient check is off"


def _of_checks(spec: Spec, keys: Keys, checks: Keys) -> Iterator[tuple[Node, Node, str]]:
    def asked(entries: Keys, *names: str) -> list[Node]:
        nodes = [entries[name] for name in names if name in entries]
        return [node for node in nodes if not node.is_flag or node.flag()]

    def options(check: str) -> Keys:
        node = checks.get(check)
        return node.value if node and isinstance(node.value, dict) else {}

    for name in (name for name in spec.checks if CHECKS[name].replaces):
        nodes = asked(checks, *CHECKS[name].replaces) + asked(keys, "numpy_reference")
        if name == "sample":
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
