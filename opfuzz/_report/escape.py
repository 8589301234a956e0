"""Escapes control characters, which names, messages and exceptions may contain."""

import re

_CONTROL = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def visible(text: str) -> str:
    """The text on one line, safe to print on a terminal and to write as XML or UTF-8."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
