"""Warns of keys that have no effect.

A spec may turn off what it inherits, so a key is reported only if its own file turns it off.
"""

import re
from collections.abc import Iterator

from opfuzz._checks.registry import CHECKS
from opfuzz._checks.sample import DISTRIBUTION_KEYS
from opfuzz._core import formats
from opfuzz._core.errors import suggest
from opfuzz._spec.document import Keys, Node
from opfuzz._spec.model import Spec

# A key without effect, the key that makes it so, and why.
Unused = tuple[Node, Node, str]


def warnings(spec: Spec, keys: Keys) -> Iterator[str]:
    checks = keys["checks"].mapping() if "checks" in keys else {}
    yield from _unused_dims(spec, keys)
    unused = (*_unused_grads(spec, keys, checks), *_unused_checks(spec, keys, checks))
    for node, cause, why in unused:
        if node.place.file == cause.place.file:
            name = node.place.key.rpartition(".")[2]
            yield str(node.place.error(f"this has no effect, as {why}. Drop '{name}'."))


def _unused_grads(spec: Spec, keys: Keys, checks: Keys) -> Iterator[Unused]:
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


def _unused_checks(spec: Spec, keys: Keys, checks: Keys) -> Iterator[Unused]:
    def turned_on(entries: Keys, *names: str) -> list[Node]:
        nodes = [entries[name] for name in names if name in entries]
        return [node for node in nodes if not node.is_flag or node.flag()]

    def options(check: str) -> Keys:
        node = checks.get(check)
        return node.value if node and isinstance(node.value, dict) else {}

    for name in (name for name in spec.checks if CHECKS[name].replaces):
        nodes = turned_on(checks, *CHECKS[name].replaces) + turned_on(keys, "numpy_reference")
        if name == "sample":
            # A check of the spec's own may still call the reference.
            references = [] if spec.own_checks else turned_on(keys, "reference", "reference_loss")
            # An op or loss that became the reference by being overridden was not written as one.
            nodes += [node for node in references if "reference" in node.place.key]
        if name == "topk":
            nodes += turned_on(options("gradient"), "differences")
        yield from ((node, checks[name], f"the '{name}' check replaces it") for node in nodes)
    if not spec.checks.keys() & {"reference", "gradient"} and "reference" in checks:
        for node in turned_on(keys, "numpy_reference"):
            yield node, checks["reference"], "the reference check is off"
    sample = options("sample")
    if not sample.keys() & DISTRIBUTION_KEYS:
        for node in turned_on(sample, "distribution", "independent"):
            yield node, node, "there is no 'weights', 'logits' or 'follows' to test against"
    elif spec.checks["sample"].get("distribution") == "false":
        for node in turned_on(sample, "independent"):
            yield node, node, "it is a part of 'distribution', which is off"


def _unused_dims(spec: Spec, keys: Keys) -> Iterator[str]:
    """In a spec that extends another, a dim that nothing uses is likely a typo for the parent's."""
    # --op may have replaced the dim's only use, and a check's function may take it as a parameter.
    if not keys.keys() >= {"extends", "dims"} or spec.op_override or spec.own_checks:
        return
    text = " ".join(text for node in keys.values() for text in node.texts())
    used = [name for name in spec.dims if re.search(rf"(?<!\w){name}(?!\w)", text)]
    for name, node in keys["dims"].mapping().items():
        if name not in used and node.place.file == keys["extends"].place.file:
            hint = suggest(name, used) or f" Drop '{name}'."
            yield str(node.place.error(f"nothing here or in the parent uses this dim.{hint}"))
