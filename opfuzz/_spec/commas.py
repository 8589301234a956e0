"""Commas, which part the entries of a list, and which people also type inside numbers."""

import itertools
import re
from collections.abc import Iterator

STRING = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""")

_START = r"(?<![\w,])(?<!\d\.)"
_THOUSANDS = re.compile(_START + r"([1-9]\d{0,2})((?:,\d{3})+)(?!,?\d)")
_DECIMAL = re.compile(_START + r"(\d+),(\d+)(?![,.]?\d)")


def outermost(text: str) -> Iterator[tuple[int, str]]:
    """The characters outside brackets and strings, up to a bracket that was never opened."""
    depth = 0
    for index, character in enumerate(STRING.sub(lambda string: "_" * len(string[0]), text)):
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            return
        if depth == 0:
            yield index, character


def split(text: str) -> list[str]:
    """The entries of a list that has no brackets. A closing comma leaves an empty one."""
    cuts = [-1, *(index for index, character in outermost(text) if character == ","), len(text)]
    return [text[start + 1 : stop].strip() for start, stop in itertools.pairwise(cuts)]


def unwrapped(text: str) -> str:
    """Without the brackets that enclose all of it."""
    is_wrapped = [index for index, _ in outermost(text)] == [len(text) - 1]
    return text[1:-1].strip() if is_wrapped and text[0] in "([" else text


def as_numbers(text: str) -> str:
    """With 1,024 as 1024, and 0,5 as 0.5."""
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    return re.sub(r"(?<=\d),(?=0\d)", "", _DECIMAL.sub(r"\1.\2", text))


def parts_a_number(entries: str) -> bool:
    """Whether a comma in a list seems to lie inside a number. `64,128` is two, and `1,024` one."""
    groups = re.split(r"[,;]\s+", entries.replace("-", ""))
    is_paired = len(groups) > 1 and all(map(_DECIMAL.fullmatch, groups))
    if re.search(r"\d,0\d", entries) or (is_paired and _has_odd_comma(entries)):
        return True
    return any(
        _is_power_of_two(number[0].replace(",", ""))
        and (len(groups) > 1 or not _is_power_of_two(number[1]))
        for number in _THOUSANDS.finditer(entries)
    )


def may_part_a_number(text: str) -> bool:
    """Without brackets there is less reason to take it for a list."""
    return _has_odd_comma(text) or parts_a_number(text)


def _has_odd_comma(text: str) -> bool:
    return any(number[1] == "0" for number in _DECIMAL.finditer(text)) or not all(
        _is_power_of_two(number[0][-3:]) for number in _THOUSANDS.finditer(text)
    )


def advice(text: str) -> str:
    return f"`{text}` seems to have a comma inside a number. Write `{as_numbers(text)}`"


def _is_power_of_two(digits: str) -> bool:
    return len(digits) < 30 and int(digits).bit_count() == 1
