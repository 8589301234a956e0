"""Reads a scalar input: a range, a list of choices, a constant or `axis(x)`."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from opfuzz._core.errors import suggest
from opfuzz._core.formats import Scalar
from opfuzz._spec import domains, notation
from opfuzz._spec.document import Node
from opfuzz._spec.domains import Scope
from opfuzz._spec.expression import Expression
from opfuzz._spec.model import Choices, Range

_AXIS = re.compile(r"axis\(\s*(\w+)\s*\)")
_LITERALS: dict[str, Scalar] = {"true": True, "false": False, "null": None, "~": None}
_BOOLEAN_INITIALS = ({"y", "n"}, {"t", "f"})


def read_scalar(node: Node, scope: Scope, quoted_in_code: Collection[str]) -> Range | Choices:
    if isinstance(node.value, list):
        only = node.only_item()
        if _is_range(only) and not only.quoted:
            return domains.read_range(only, scope)
        if not node.value:
            raise node.place.error(domains.NEEDS_DOMAIN)
        options = _with_booleans(node, scope, quoted_in_code).items()
        return Choices(tuple(_read_option(option, scope) for option in options))
    if _is_range(node):
        return domains.read_range(node, scope)
    if node.quoted:
        return Choices((str(node.value),))
    if not node.value:
        raise node.place.error(domains.NEEDS_DOMAIN)
    if axis := _AXIS.fullmatch(str(node.value)):
        tensor = axis[1]
        if tensor not in scope.shapes:
            problem = f"'{tensor}' is not a tensor that is listed before this."
            raise node.place.error(problem + suggest(tensor, scope.shapes))
        return domains.read_range(Node(f"-{tensor}.ndim..{tensor}.ndim - 1", node.place), scope)
    domains.refuse_range_with_commas(node, scope, is_size=False)
    _refuse_list_without_brackets(node, scope)
    constant = _with_booleans(node, scope, quoted_in_code)
    return Choices((_read_option(constant, scope, is_whole=True),))


def _is_range(node: Node) -> bool:
    """An einsum equation such as `...ij->...ji` is not one."""
    text = node.value if isinstance(node.value, str) else ""
    return bool(notation.DOTS.search(text) and not re.search(r"->|\.\.\.[^\d.]", text))


def _refuse_list_without_brackets(node: Node, scope: Scope) -> None:
    """`3, 3` and `H, W` are tuples, but `1, 2` could be a tuple or two choices."""
    text = str(node.value)
    parts = notation.split_list(text)
    entries = [part for part in parts if part]
    if len(parts) == 1 or "->" in text or set(entries) <= set(scope.names):
        return
    listed = ", ".join(entries)
    if notation.has_comma_in_number(text, is_bracketed=False):
        raise node.place.error(f"{notation.comma_advice(text)}, or `[{listed}]` for choices.")
    if len(set(entries)) == len(entries):
        advice = f"Write `[{listed}]` for choices, or `[[{listed}]]` for one tuple."
        if "," not in (number := notation.fix_commas(text)):
            advice += f" One number is `{number}`."
        raise node.place.error(f"`{text}` needs brackets. {advice}")


def _with_booleans(node: Node, scope: Scope, quoted_in_code: Collection[str]) -> Node:
    """Turns `yes`, `no`, `on` and `off` into booleans, unless they seem to be meant as text."""
    leaves = [leaf for leaf in _leaves(node) if not leaf.is_null and leaf.value != "None"]
    is_from_python = not node.place.line
    if is_from_python or any(leaf.quoted for leaf in leaves):
        return node
    words = [leaf for leaf in leaves if _is_word(leaf, scope)]
    are_initials = {word.text().lower() for word in words} in _BOOLEAN_INITIALS
    if are_initials and not any(leaf.value in quoted_in_code for leaf in leaves):
        raise node.place.error("write [false, true] for booleans, or quote these for text.")
    if not words or any(not word.is_flag or word.value in quoted_in_code for word in words):
        return node
    if not all(leaf.is_flag for leaf in leaves):
        word, flag = words[0].value, str(words[0].flag()).lower()
        raise node.place.error(f"`{word}` is unclear here. Write `{flag}`, or `'{word}'` for text.")

    def converted(part: Node) -> Node:
        if isinstance(part.value, list):
            return replace(part, value=list(map(converted, part.value)))
        return replace(part, value=str(part.flag())) if part in words else part

    return converted(node)


def _leaves(node: Node) -> Iterator[Node]:
    if isinstance(node.value, list):
        yield from (leaf for item in node.value for leaf in _leaves(item))
    else:
        yield node


def _is_word(node: Node, scope: Scope) -> bool:
    """Whether it is text that needs no quotes, such as `mean`."""
    text = node.text()
    return (
        bool(re.fullmatch(r"[A-Za-z_][\w-]*", text))
        and text.lower() not in ("inf", "nan", *_LITERALS)
        and set(re.findall(r"[A-Za-z_]\w*", text)).isdisjoint(scope.names)
    )


def _read_option(node: Node, scope: Scope, is_whole: bool = False) -> "Scalar | Expression":
    if isinstance(node.value, list):
        items = [_read_option(item, scope) for item in node.value]
        texts = [item.text if isinstance(item, Expression) else repr(item) for item in items]
        return scope.parse("(" + "".join(f"{text}, " for text in texts) + ")", node.place)
    if node.quoted:
        return str(node.value)
    if node.is_null or node.value == "None":
        return None
    text = node.text()
    if text.lower() in _LITERALS:
        return _LITERALS[text.lower()]
    if _is_word(node, scope):
        return text
    if "->" in text and not re.match(notation.NUMBER, text):
        raise node.place.error(f'`{text}` is text, which needs quotes. Write `"{text}"`.')
    domains.refuse_misreading(node, scope, is_whole=is_whole)
    return scope.parse(text, node.place)
