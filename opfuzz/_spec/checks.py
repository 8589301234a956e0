"""Reads `checks`, `rejects` and `known`."""

import re
from collections.abc import Sequence
from typing import Any

from opfuzz._spec.document import Node
from opfuzz._spec.domains import read_dtype, read_expression
from opfuzz._spec.model import Known, Rejection

# Each option is an expression (None) or one of some words.
OPTIONS: dict[str, dict[str, tuple[str, ...] | None]] = {
    "reference": {},
    "gradient": {
        "order": ("1", "2"),
        "forward": ("true", "false"),
        "differences": ("true", "false"),
    },
    "memory": {"upstream": ("scratch",)},
    "sample": {"weights": None, "logits": None},
    "searchsorted": dict.fromkeys(("sequence", "values", "right", "sorter", "out_int32")),
    "topk": {"of": None, "largest": None, "sorted": None, "gather": None},
}
_REQUIRED = {"searchsorted": ("sequence", "values"), "topk": ("of",)}
_DEFAULT = ("reference", "gradient", "memory")
_BY_DEFINITION = ("sample", "searchsorted", "topk")
_FAILURES = (*OPTIONS, "invariant", "contract", "exception", "crash", "timeout")
KNOWN_KEYS = ("reason", "check", "of", "kind", "dtypes", "device", "torch", "when")


def read_checks(nodes: dict[str, Node], scope: Sequence[str]) -> dict[str, dict[str, Any]]:
    checks: dict[str, dict[str, Any]] = {name: {} for name in _DEFAULT}
    for name, node in nodes.items():
        if isinstance(node.value, str) and not node.flag():
            checks.pop(name, None)
            continue
        given = Node({}, node.place) if node.is_flag else node
        keys = given.mapping(OPTIONS[name], _REQUIRED.get(name, ()))
        if name == "sample" and ("weights" in keys) == ("logits" in keys):
            raise node.place.error("give either {weights: EXPR} or {logits: EXPR}.")
        checks[name] = {"requested": True}
        for key, value in keys.items():
            words = OPTIONS[name][key]
            checks[name][key] = value.choice(words) if words else read_expression(value, scope)
    if any(name in checks for name in _BY_DEFINITION):
        checks.pop("reference", None)
    if "sample" in checks:
        checks.pop("gradient", None)
    return checks


def read_rejection(node: Node, inputs: Sequence[str], scope: Sequence[str]) -> Rejection:
    changes = {key: read_expression(n, scope) for key, n in node.mapping([*inputs, "when"]).items()}
    when = None if "when" in inputs else changes.pop("when", None)
    if not changes:
        raise node.place.error("name an input and what to give in its place, as in {k: N + 1}.")
    return Rejection(changes, when)


def read_known(node: Node, scope: Sequence[str]) -> Known:
    keys = node.mapping(KNOWN_KEYS, required=("reason", "check"))

    def listed(key: str) -> list[Node]:
        return keys[key].items() if key in keys else []

    return Known(
        reason=" ".join(keys["reason"].text().split()),
        check=keys["check"].choice(_FAILURES),
        subjects=tuple(subject.text() for subject in listed("of")),
        kinds=tuple(kind.text() for kind in listed("kind")),
        dtypes=tuple(map(read_dtype, listed("dtypes"))),
        device=keys["device"].text().lower() if "device" in keys else None,
        torch=_read_versions(keys["torch"]) if "torch" in keys else None,
        when=read_expression(keys["when"], scope) if "when" in keys else None,
    )


def _read_versions(node: Node) -> tuple[tuple[int, ...], tuple[int, ...]]:
    match = re.fullmatch(r"(\d+)\.(\d+)(?:\s*\.\.\s*(\d+)\.(\d+))?", node.text())
    if not match:
        raise node.place.error("give a minor version or a range of them, such as 2.11..2.14.")
    return (int(match[1]), int(match[2])), (int(match[3] or match[1]), int(match[4] or match[2]))
