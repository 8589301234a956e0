"""Reads `checks`, `rejects` and `known`."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from opfuzz._checks.registry import CHECKS, OPTIONS
from opfuzz._load.inputs import read_dtype
from opfuzz._load.schema import CAUSES, CHECK_NAMES, KNOWN, REQUIRED_OF_KNOWN
from opfuzz._spec.document import Keys, Node
from opfuzz._spec.domains import read_expression
from opfuzz._spec.expression import CalledByName, Expression, parse_expression
from opfuzz._spec.model import Known, Rejection

_OWN_CHECK_NAME = "[A-Za-z_][A-Za-z0-9_]{0,63}"


def split(node: Node) -> tuple[Keys, Keys]:
    """The built-in checks, and the spec's own, which have a new name and code as their value."""
    own = {
        name: entry
        for name, entry in node.mapping().items()
        if name not in OPTIONS and isinstance(entry.value, str)
        if not (entry.is_flag or entry.is_null)
    }
    for name, entry in own.items():
        if name in CHECK_NAMES or not re.fullmatch(_OWN_CHECK_NAME, name):
            raise entry.place.error(f"'{name}' cannot name a check of your own.")
    rest = {name: entry for name, entry in node.mapping().items() if name not in own}
    return Node(rest, node.place).mapping(OPTIONS), own


def read_own(node: Node, scope: Sequence[str]) -> Expression:
    scope = list(dict.fromkeys([*scope, "op"]))
    return CalledByName(**vars(parse_expression(node.text(), node.place, scope, scope)))


def read_checks(
    nodes: Keys, scope: Sequence[str], scalars: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """The built-in checks that are on, each with its options."""
    checks: dict[str, dict[str, Any]] = {n: {} for n, check in CHECKS.items() if check.is_default}
    for name, node in nodes.items():
        if isinstance(node.value, str) and not node.flag():
            checks.pop(name, None)
        else:
            given = Node({}, node.place) if node.is_flag else node
            checks[name] = {"requested": True} | CHECKS[name].read(given, scope, scalars)
    replaced = {other for name in checks for other in CHECKS[name].replaces}
    return {name: options for name, options in checks.items() if name not in replaced}


def read_rejection(node: Node, inputs: Sequence[str], scope: Sequence[str]) -> Rejection:
    changes = {key: read_expression(n, scope) for key, n in node.mapping([*inputs, "when"]).items()}
    when = None if "when" in inputs else changes.pop("when", None)
    if not changes:
        raise node.place.error("name an input and an invalid value for it, as in {k: N + 1}.")
    return Rejection(changes, when)


def read_known(node: Node, scope: Sequence[str], own_checks: Iterable[str]) -> Known:
    keys = node.mapping(KNOWN, REQUIRED_OF_KNOWN)

    def listed(key: str) -> list[Node]:
        if key not in keys:
            return []
        # A subject may be an expression, with commas of its own.
        return keys[key].items() if key == "of" else keys[key].entries()

    names = {name.lower(): name for name in (*CHECK_NAMES, *OPTIONS, *own_checks)}
    when_scope = [*scope, "upstream", "finfo"]
    return Known(
        reason=" ".join(keys["reason"].text().split()),
        checks=tuple(names[check.choice(names)] for check in listed("check") or [keys["check"]]),
        subjects=tuple(subject.text() for subject in listed("of")),
        kinds=tuple(kind.text() for kind in listed("kind")),
        dtypes=tuple(map(read_dtype, listed("dtypes"))),
        device=keys["device"].text().lower().partition(":")[0] if "device" in keys else None,
        torch=_read_versions(keys["torch"]) if "torch" in keys else None,
        when=read_expression(keys["when"], when_scope) if "when" in keys else None,
        cause=keys["cause"].choice(CAUSES) if "cause" in keys else None,
    )


def _read_versions(node: Node) -> tuple[tuple[int, ...], tuple[int, ...]]:
    match = re.fullmatch(r"(\d+)\.(\d+)(?:\s*\.\.\s*(\d+)\.(\d+))?", node.text())
    if not match:
        raise node.place.error("give a minor version or a range of them, such as 2.11..2.14.")
    return (int(match[1]), int(match[2])), (int(match[3] or match[1]), int(match[4] or match[2]))
