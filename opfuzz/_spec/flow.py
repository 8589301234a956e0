"""Inside {} and [], YAML cuts at every comma, also at one in an expression or a number."""

import re

import yaml

from opfuzz._spec import commas

Pairs = list[tuple[yaml.Node, yaml.Node]]


def rejoined(pairs: Pairs, source: str) -> Pairs:
    """`{N: 1..1,024}` arrives as `N: 1..1` and a key `024` without a value."""
    whole: Pairs = []
    for key, value in pairs:
        last = whole[-1][1] if whole else None
        if last and _is_plain(last) and _is_rest(key, value, last, source):
            text = source[last.start_mark.index : key.end_mark.index]
            joined = yaml.ScalarNode(last.tag, text, last.start_mark, key.end_mark)
            whole[-1] = whole[-1][0], joined
        else:
            whole.append((key, value))
    return whole


def _is_plain(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style


def _is_rest(key: yaml.Node, value: yaml.Node, last: yaml.Node, source: str) -> bool:
    return (
        isinstance(key, yaml.ScalarNode)
        and value.value == ""
        and ":" not in source[key.start_mark.index : value.end_mark.index]
        and source[last.end_mark.index : key.start_mark.index].strip() == ","
    )


def split_expression(parts: list[yaml.Node]) -> str | None:
    """Advice, if `f(a, b)` arrived as the two pieces `f(a` and `b)`."""
    pieces: list[str] = []
    for part in parts:
        if not isinstance(part, yaml.ScalarNode) or not part.value or (part.style and not pieces):
            continue
        pieces.append(repr(part.value) if part.style else part.value)
        joined = ", ".join(pieces)
        if joined.count("(") > joined.count(")"):
            continue
        if len(pieces) > 1:
            return f"YAML split this expression at its commas. Quote it: {_quoted(joined)}"
        pieces.clear()
    return None


def split_number(node: yaml.SequenceNode, source: str) -> str | None:
    """Advice, if `1,024` arrived as the two entries `1` and `024`."""
    if not node.value or not all(map(_is_plain, node.value)):
        return None
    entries = source[node.value[0].start_mark.index : node.value[-1].end_mark.index]
    entries = " ".join(re.sub(r"\s#.*", "", entries).split())
    # A tuple's entries may be grouped for the eye, as the pairs of `[[1,1, 2,2]]` are.
    is_tuple = source[: node.start_mark.index].rstrip().endswith(("[", ",", "-"))
    if not commas.parts_a_number(entries) or (is_tuple and not re.search(r",\d{3}", entries)):
        return None
    return f"{commas.advice(entries)}, or put a space after each comma that parts two values."


def unquoted_index(line: str) -> str | None:
    """Advice, if the line has an expression such as `x.shape[0]`, whose bracket YAML trips on."""
    for start in reversed([mark.end() for mark in re.finditer(r"(?::|^\s*-)\s+", line)]):
        rest = line[start:].rstrip()
        value = commas.split(rest[: max((i + 1 for i, _ in commas.outermost(rest)), default=0)])[0]
        entries = commas.split(commas.unwrapped(value)) if value.startswith("[") else [value]
        for entry in entries:
            if re.search(r"[\w)]\[", commas.STRING.sub("", entry)) and not entry.startswith("{"):
                return f"Inside {{}} or [], quote an expression: {_quoted(entry)}"
    return None


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'" if '"' in text else f'"{text}"'
