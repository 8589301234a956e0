"""Names, messages and exceptions may hold anything, and must stay text wherever they are shown."""

import re

_CONTROL = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def visible(text: str) -> str:
    """One line, with nothing that steers a terminal or that XML and UTF-8 cannot hold."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def has_controls(text: str) -> bool:
    return bool(_CONTROL.search(text))
