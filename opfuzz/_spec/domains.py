"""Reads single values, ranges and dims, and refuses the forms that Python would misread."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from opfuzz._core.errors import SpecError
from opfuzz._spec import notation, sizes
from opfuzz._spec.document import Node, Place
from opfuzz._spec.expression import MAY_IMPORT, QUALIFIED, Expression, NotPython, parse_expression
from opfuzz._spec.model import Choices, Range, ShapeSpec
from opfuzz._spec.notation import DOTS, NUMBER, split_list, strip_brackets
from opfuzz._spec.over_tensors import over_tensors, used_names

NEEDS_DOMAIN = "needs a range such as 1..64, a list of choices such as [16, 32], or a constant."

_ARITHMETIC = re.compile(r"-?\.?\d[\d.eE*^+\- ]*")


@dataclass(frozen=True)
class Scope:
    """What a dim, shape, range or scalar may refer to."""

    # The dims and scalars.
    names: tuple[str, ...] = ()
    # The tensors and dims that have been read so far.
    shapes: Mapping[str, ShapeSpec] = field(default_factory=dict)
    dims: Mapping[str, Range | Choices] = field(default_factory=dict)
    # The scalars that are true or false.
    booleans: tuple[str, ...] = ()
    # The inputs that it may not refer to, as they are chosen after it.
    later: tuple[str, ...] = ()

    def parse(self, text: str, place: Place) -> Expression:
        """Parses one value. Unlike an op's code, it may write a power as 2^12."""
        code = text
        if not QUALIFIED.match(text):
            try:
                code = notation.as_python(text, self.booleans)
            except SpecError as error:
                raise place.error(str(error)) from None
            if DOTS.search(notation.STRING.sub("", code)) and "..=" not in code:
                raise _unexpected_range(text, place)
        try:
            self.refuse_later(code, place)
            parsed = parse_expression(code, place, [*self.names, *self.shapes])
        except NotPython:
            raise place.error(notation.number_advice(text, self.names)) from None
        return over_tensors(parsed, self.shapes)

    def refuse_later(self, text: str, place: Place) -> None:
        for name in used_names(text, place) & set(self.later) if self.later else ():
            if place.key.startswith("dims"):
                raise place.error(
                    f"a dim cannot use the input '{name}'. Write the expression in the shapes "
                    f'that need it, as in shape: ["{text}", 64].'
                )
            raise place.error(
                f"`{text}` uses '{name}', which is not listed before it. Move '{name}' above it."
            )


def _unexpected_range(text: str, place: Place) -> SpecError:
    return place.error(
        f"`{text}` is a range, but a single value is needed. List each value, or give the range "
        "to a dim and name that here."
    )


def read_expression(node: Node, scope: Sequence[str]) -> Expression:
    """Python code. If it is just a number or a boolean, it may be written `2^12` or `yes`."""
    if node.is_flag or _ARITHMETIC.fullmatch(node.text()):
        return read_value(node, Scope(tuple(scope)))
    return parse_expression(node.text(), node.place, scope)


def read_constant(node: Node) -> object:
    if len(split_list(node.text())) > 1:
        raise node.place.error(notation.comma_advice(node.text()) + ".")
    return read_value(node, Scope()).evaluate({})


def read_value(node: Node, scope: Scope, is_size: bool = False) -> Expression:
    """For a key that takes no range, where the advice to write `1-64` as `1..64` would not help."""
    text = node.text()
    ends = _dashed_range(node, scope, is_size, is_whole=False) or notation.misspelt_range(text)
    if ends and re.fullmatch(NUMBER, ends[0].strip()):
        raise _unexpected_range(text, node.place)
    refuse_misreading(node, scope, is_size)
    return _read_number(node, scope)


def _read_number(node: Node, scope: Scope) -> Expression:
    is_boolean = node.is_flag and node.value not in scope.names
    return scope.parse(str(node.flag()) if is_boolean else node.text(), node.place)


def read_range(node: Node, scope: Scope) -> Range:
    node = node.only_item()
    if isinstance(node.value, str):
        ends = _range_ends(node)
    else:
        ends = [end.text() for end in node.items()] if isinstance(node.value, list) else []
    if len(ends) != 2 or not all(end.strip() for end in ends):
        raise node.place.error("a range is LOW..HIGH, such as 1..N or -1.0..1.0.")
    low, high = (scope.parse(end.strip(), node.place) for end in ends)
    return Range(low, high)


def _range_ends(node: Node) -> list[str]:
    text = node.text()
    inner = strip_brackets(text)
    parts = split_list(inner)
    if DOTS.search(text) and "..=" not in text:
        if len(parts) == 1:
            return DOTS.split(inner)
        if len(split_list(notation.fix_commas(text))) == 1:
            raise node.place.error(notation.comma_advice(text) + ".")
        raise node.place.error(f"`{text}`: give one range, such as 1..64, or list each value.")
    pair = parts if len(parts) == 2 else None
    if ends := notation.misspelt_range(text) or pair or notation.split_at_minus(text):
        raise node.place.error(notation.range_advice(text, *ends))
    return []


def read_dim(node: Node, scope: Scope) -> Range | Choices:
    only = node.only_item()
    if isinstance(only.value, str) and DOTS.search(only.value):
        span = read_range(only, scope)
        _refuse_thousands_dot(span.high.text, node.place)
        return span
    refuse_range_with_commas(node, scope, is_size=True)
    if isinstance(node.value, str) and len(parts := split_list(strip_brackets(node.value))) > 1:
        if node.value.startswith("("):
            forms = f"`[{', '.join(parts)}]` for these sizes, or `{parts[0]}..{parts[-1]}`"
            raise node.place.error(f"`{node.value}` is not a size. Write {forms} for a range.")
        node = replace(node, value=strip_brackets(node.value))
    if not node.items() or isinstance(node.value, dict):
        raise node.place.error(NEEDS_DOMAIN)
    options = node.entries()
    for option in options:
        refuse_misreading(option, scope, is_size=True)
    return Choices(tuple(_read_number(option, scope) for option in options))


def refuse_misreading(
    node: Node, scope: Scope, is_size: bool = False, is_whole: bool = False
) -> None:
    """Python would evaluate `1-64` or `16 or 32`, and the spec would test some other value.

    `is_whole` says that the node is all of a dim or scalar, and not an entry of a list.
    """
    text = node.text()
    if ends := _dashed_range(node, scope, is_size, is_whole):
        advice = notation.range_advice(text, *ends)
        raise node.place.error(f"{advice} To subtract, put it in parentheses.")
    if (ends := notation.misspelt_range(text)) and (
        text.startswith("range(") or ends[0] in scope.names or re.match(NUMBER, text)
    ):
        raise node.place.error(notation.range_advice(text, *ends))
    # `yes/no` and the sizes `16 | 32` are meant as lists. Elsewhere | and / are operators.
    separators = r"\s+(?:or|and)\s+"
    if re.match(r"(?i)(true|false|yes|no|on|off)\b", text):
        separators += r"|\s*[|/]\s*"
    elif is_size:
        separators += r"|\s*\|\s*"
    options = re.split(separators, text)
    are_literals = all(re.fullmatch(rf"{NUMBER}|[\w']+", option) for option in options)
    if len(options) > 1 and are_literals and options[0] not in scope.names:
        raise node.place.error(f"`{text}` is not a list. Write `[{', '.join(options)}]`.")
    if is_size:
        _refuse_thousands_dot(text, node.place)


def refuse_range_with_commas(node: Node, scope: Scope, is_size: bool) -> None:
    """Catches `1-1,024` and `0,1 to 0,9` before they are split like lists."""
    if isinstance(node.value, str) and re.search(r"\d,\d{3}|0,\d", node.value):
        refuse_misreading(node, scope, is_size, is_whole=True)


def _refuse_thousands_dot(size: str, place: Place) -> None:
    """A size of 10.000 means ten thousand, as much of Europe writes it, and not 10."""
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", size):
        raise place.error(f"`{size}` is not a size. Write `{size.replace('.', '')}`.")


def _dashed_range(
    node: Node, scope: Scope, is_size: bool, is_whole: bool
) -> tuple[str, str] | None:
    """The ends of `1-64`, `0.1-0.9` or `1-N`, but not of `N-1`, `1-1e-6` or `-2**31 - 1`."""
    ends = notation.split_at_minus(node.text())
    if not ends or any(map(MAY_IMPORT.search, ends)):
        return None
    texts = [notation.fix_commas(end.strip()) for end in ends]
    try:
        dims = sizes.largest(scope.dims)
        left, right = (Scope(tuple(dims)).parse(text, node.place) for text in texts)
        low, high = sizes.number(left, dims), sizes.number(right, dims)
    except SpecError:
        return None
    if left.names or low > high:
        return None
    is_literal = [re.fullmatch(rf"{NUMBER}|-?inf", text) for text in texts]
    if all(is_literal):
        return ends
    # What is left of a total, as in `64 - N`, is a difference even if some N makes it negative.
    if right.names and high <= 2 * low:
        return None
    # A size cannot be negative. A scalar can, so there only a dash without a space means a range.
    is_unspaced = is_whole and ends[0] == ends[0].strip() and (is_literal[0] or low >= 0)
    return ends if is_size or is_unspaced else None
