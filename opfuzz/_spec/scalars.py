"""Reads ranges, the choices of dims, and scalars."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from opfuzz._core.errors import suggest
from opfuzz._core.formats import Scalar
from opfuzz._spec import commas, notation
from opfuzz._spec.document import Node
from opfuzz._spec.expression import Expression
from opfuzz._spec.model import Choices, Range
from opfuzz._spec.notation import DOTS, NUMBER
from opfuzz._spec.outline import Scope

_AXIS = re.compile(r"axis\(\s*(\w+)\s*\)")
_WORD = re.compile(r"[A-Za-z_]\w*")
_LITERALS: dict[str, Scalar] = {"true": True, "false": False, "null": None, "~": None}
_INITIALS = ({"y", "n"}, {"t", "f"})
_FORMS = "needs a range such as 1..64, a list of choices such as [16, 32], or a constant."


def read_range(node: Node, scope: Scope) -> Range:
    node = _lone(node) or node
    if isinstance(node.value, str):
        ends = _ends(node)
    else:
        ends = [end.text() for end in node.items()] if isinstance(node.value, list) else []
    if len(ends) != 2 or not all(end.strip() for end in ends):
        raise node.place.error("a range is LOW..HIGH, such as 1..N or -1.0..1.0.")
    low, high = (scope.parse(end.strip(), node.place) for end in ends)
    return Range(low, high)


def _ends(node: Node) -> list[str]:
    text = node.text()
    inner = commas.unwrapped(text)
    parts = commas.split(inner)
    if DOTS.search(text) and "..=" not in text:
        if len(parts) > 1 and len(commas.split(commas.as_numbers(text))) == 1:
            raise node.place.error(commas.advice(text) + ".")
        if len(parts) > 1:
            raise node.place.error(f"`{text}`: give one range, such as 1..64, or list each value.")
        return DOTS.split(inner)
    if ends := notation.spelt_range(text) or (parts if len(parts) == 2 else notation.dashed(text)):
        raise node.place.error(notation.range_advice(text, *ends))
    return []


def _lone(node: Node) -> Node | None:
    """The entry of a list of one, as in `[1..64]`."""
    return node.value[0] if isinstance(node.value, list) and len(node.value) == 1 else None


def read_number(node: Node, scope: Scope) -> Expression:
    is_flag = node.is_flag and node.value not in scope.names
    return scope.parse(str(node.flag()) if is_flag else node.text(), node.place)


def read_dim(node: Node, scope: Scope) -> Range | Choices:
    lone = _lone(node) or node
    if isinstance(lone.value, str) and DOTS.search(lone.value):
        span = read_range(lone, scope)
        _refuse_dotted(span.high.text, node)
        return span
    _refuse_spelt_range(node, scope, is_size=True)
    if isinstance(node.value, str) and len(parts := commas.split(commas.unwrapped(node.value))) > 1:
        if node.value.startswith("("):
            forms = f"`[{', '.join(parts)}]` for these sizes, or `{parts[0]}..{parts[-1]}`"
            raise node.place.error(f"`{node.value}` is no size. Write {forms} for a range.")
        node = replace(node, value=commas.unwrapped(node.value))
    options = _options(node).entries()
    for option in options:
        refuse_false_arithmetic(option, scope, is_size=True)
    return Choices(tuple(read_number(option, scope) for option in options))


def refuse_false_arithmetic(
    node: Node, scope: Scope, is_size: bool = False, is_alone: bool = False
) -> None:
    """Python would work out `1-64` or `16 or 32`, and the spec would test some other value."""
    text = node.text()
    if ends := scope.dashed_range(text, is_size, is_alone):
        advice = notation.range_advice(text, *ends)
        raise node.place.error(f"{advice} A difference goes in parentheses.")
    if (ends := notation.spelt_range(text)) and (
        text.startswith("range(") or ends[0] in scope.names or re.match(NUMBER, text)
    ):
        raise node.place.error(notation.range_advice(text, *ends))
    # Between other words and numbers, | and / may be operators.
    signs = "|/" if re.match(r"(?i)(true|false|yes|no|on|off)\b", text) else "|" * is_size
    options = re.split(r"\s+(?:or|and)\s+" + (rf"|\s*[{signs}]\s*" if signs else ""), text)
    are_plain = all(re.fullmatch(rf"{NUMBER}|[\w']+", option) for option in options)
    if options[1:] and are_plain and options[0] not in scope.names:
        raise node.place.error(f"`{text}` is no list. Write `[{', '.join(options)}]`.")
    if is_size:
        _refuse_dotted(text, node)


def _refuse_spelt_range(node: Node, scope: Scope, is_size: bool) -> None:
    """Before the commas of `1-1,024` or `0,1 to 0,9` are taken for a list's."""
    if isinstance(node.value, str) and re.search(r"\d,\d{3}|0,\d", node.value):
        refuse_false_arithmetic(node, scope, is_size, is_alone=True)


def _refuse_dotted(size: str, node: Node) -> None:
    """Where a dot groups the thousands, 10.000 is not meant as 10."""
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", size):
        raise node.place.error(f"`{size}` is no size. Write `{size.replace('.', '')}`.")


def _options(node: Node) -> Node:
    if not node.items() or isinstance(node.value, dict):
        raise node.place.error(_FORMS)
    return node


def read_scalar(node: Node, scope: Scope, strings: Collection[str]) -> Range | Choices:
    """`strings` are the words that the spec's code has in quotes."""
    lone = _lone(node)
    if lone and not lone.quoted and _is_range(lone):
        return read_range(lone, scope)
    if isinstance(node.value, list):
        options = _options(_with_flags(node, scope, strings)).items()
        return Choices(tuple(_read_literal(option, scope) for option in options))
    text = str(node.value)
    if (axis := _AXIS.fullmatch(text)) and not node.quoted:
        if axis[1] not in scope.shapes:
            problem = f"'{axis[1]}' is not a tensor that is listed before this."
            raise node.place.error(problem + suggest(axis[1], scope.shapes))
        return read_range(Node(f"-{axis[1]}.ndim..{axis[1]}.ndim - 1", node.place), scope)
    if _is_range(node):
        return read_range(node, scope)
    if not text and not node.quoted:
        raise node.place.error(_FORMS)
    if not node.quoted:
        _refuse_spelt_range(node, scope, is_size=False)
        _refuse_bare_list(node, scope)
    return Choices((_read_literal(_with_flags(node, scope, strings), scope, is_alone=True),))


def _is_range(node: Node) -> bool:
    text = node.value if isinstance(node.value, str) else ""
    return bool(DOTS.search(text) and not re.search(r"->|\.\.\.[^\d.]", text))


def _refuse_bare_list(node: Node, scope: Scope) -> None:
    """`3, 3` and `H, W` are tuples, but `1, 2` may as well be two choices."""
    text = str(node.value)
    parts = commas.split(text)
    given = [part for part in parts if part]
    if len(parts) == 1 or "->" in text or {*given} <= {*scope.names}:
        return
    listed = ", ".join(given)
    if commas.may_part_a_number(text):
        raise node.place.error(f"{commas.advice(text)}, or `[{listed}]` for choices.")
    if len({*given}) == len(given):
        forms = f"`[{listed}]` for choices, or `[[{listed}]]` for one tuple."
        number = f" One number is `{one}`." if "," not in (one := commas.as_numbers(text)) else ""
        raise node.place.error(f"`{text}` needs brackets. Write {forms}{number}")


def _with_flags(node: Node, scope: Scope, strings: Collection[str]) -> Node:
    """Reads `yes`, `no`, `on` and `off` as YAML does, unless they stand among other words."""
    leaves = [leaf for leaf in _leaves(node) if not leaf.is_null and leaf.value != "None"]
    words = {str(n.value).lower() for n in leaves if not n.quoted and _is_word(n, scope)}
    flags = [n for n in leaves if n.is_flag and not n.quoted and _is_word(n, scope)]
    if not node.place.line or any(leaf.quoted for leaf in leaves):
        # Python has booleans of its own, so its strings are meant.
        return node
    if words in _INITIALS and not {leaf.value for leaf in leaves} & {*strings}:
        raise node.place.error("write [false, true] for booleans, or quote these for text.")
    if len(words) > len({str(flag.value).lower() for flag in flags}):
        return node
    if not flags or any(flag.value in strings for flag in flags):
        return node
    if not all(leaf.is_flag for leaf in leaves):
        word, flag = flags[0].value, str(flags[0].flag()).lower()
        raise node.place.error(f"`{word}` is unclear here. Write `{flag}`, or `'{word}'` for text.")

    def converted(part: Node) -> Node:
        if isinstance(part.value, list):
            return replace(part, value=list(map(converted, part.value)))
        return replace(part, value=str(part.flag())) if part in flags else part

    return converted(node)


def _leaves(node: Node) -> Iterator[Node]:
    if isinstance(node.value, list):
        yield from (leaf for item in node.value for leaf in _leaves(item))
    else:
        yield node


def _is_word(node: Node, scope: Scope) -> bool:
    text = node.text()
    return (
        bool(re.fullmatch(r"[A-Za-z_][\w-]*", text))
        and text.lower() not in ("inf", "nan", *_LITERALS)
        and not {*_WORD.findall(text)} & {*scope.names}
    )


def _read_literal(node: Node, scope: Scope, is_alone: bool = False) -> "Scalar | Expression":
    if isinstance(node.value, list):
        texts = [_read_literal(item, scope) for item in node.value]
        source = "".join(f"{t.text if isinstance(t, Expression) else repr(t)}, " for t in texts)
        return scope.parse(f"({source})", node.place)
    if node.is_null or (node.value == "None" and not node.quoted):
        return None
    if node.quoted:
        return str(node.value)
    text = node.text()
    if text.lower() in _LITERALS:
        return _LITERALS[text.lower()]
    if _is_word(node, scope):
        return text
    if "->" in text and not re.match(NUMBER, text):
        raise node.place.error(f'`{text}` is text, which needs quotes. Write `"{text}"`.')
    refuse_false_arithmetic(node, scope, is_alone=is_alone)
    return scope.parse(text, node.place)
