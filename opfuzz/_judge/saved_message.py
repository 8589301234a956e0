"""Parses a saved failure's message for what the op gave, and what it should have given.

Every saved case has its message, so this is how a replay learns what a fixed op must return.
"""

import re
from dataclasses import dataclass

_ELEMENT = re.compile(
    r"(?P<count>\d+) of \d+ (?:elements wrong\. Worst:|indices wrong\.) "
    r"(?P<place>.+?) = (?P<got>\S+), expected (?P<expected>[^\s,]+)"
    r"(?:, allowed error (?P<allowed>\S+)$)?"
)
_INDEX = re.compile(r"(?:\[(\d{1,18}(?:, \d{1,18})*)\])?")
_FORM = re.compile(r" (?:is|has shape) (?:\w+|\[.*?\]), (?:expected|the spec says) (\w+|\[.*?\])\.")


@dataclass(frozen=True)
class WrongElement:
    """The worst of `count` wrong elements."""

    count: int
    index: tuple[int, ...]
    got: complex
    expected: complex
    allowed: float


def wrong_element(message: str, label: str) -> WrongElement | None:
    match = _ELEMENT.match(message)
    index = match and _INDEX.fullmatch(match["place"].removeprefix(label))
    if not match or not index:
        return None
    try:
        return WrongElement(
            int(match["count"]),
            tuple(map(int, index[1].split(","))) if index[1] else (),
            _number(match["got"]),
            _number(match["expected"]),
            float(match["allowed"] or 0),
        )
    except ValueError:
        return None


def right_form(message: str) -> str | None:
    """A dtype's name, or a shape as a list prints it."""
    match = _FORM.search(message)
    return match[1] if match else None


def _number(text: str) -> complex:
    if text in ("True", "False"):
        return text == "True"
    if re.fullmatch(r"-?\d{1,20}", text):
        return int(text)
    return complex(text) if "j" in text else float(text)
