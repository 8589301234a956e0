"""A list of tensors is one input for each member. Code that names the list gets them together."""

import ast
from collections.abc import Collection, Iterable


def member_name(name: str, index: int) -> str:
    return f"{name}__{index}"


def grouped(inputs: Iterable[str], lists: Collection[str]) -> list[str]:
    """The names, with each list in place of its members."""
    owners = ((name, name.rpartition("__")[0]) for name in inputs)
    return list(dict.fromkeys(owner if owner in lists else name for name, owner in owners))


def expanded(tree: ast.Expression, scope: Collection[str]) -> ast.Expression:
    """Writes out each list that the code names, without its members that are None."""
    if any(name.endswith("__0") for name in scope):
        _Expander(set(scope)).visit(tree)
    return tree


class _Expander(ast.NodeTransformer):
    def __init__(self, bound: set[str]) -> None:
        self._bound = bound

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        return _Expander(self._bound | {arg.arg for arg in node.args.args}).generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        names = (member_name(node.id, index) for index in range(len(self._bound)))
        members = [name for name in names if name in self._bound]
        if not members or node.id in self._bound:
            return node
        written = ast.parse(f"[t for t in [{', '.join(members)}] if t is not None]", mode="eval")
        for part in ast.walk(written.body):
            ast.copy_location(part, node)
        return written.body
