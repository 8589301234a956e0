"""In YAML's flow style, {} and [], every comma splits, even one in an expression or a number."""

import re

import yaml

from opfuzz._spec import notation

Pairs = list[tuple[yaml.Node, yaml.Node]]


def rejoin_values(pairs: Pairs, source: str) -> Pairs:
    """`{N: 1..1,024}` arrives as `N: 1..1` and a key `024` with no value. Joins them again."""
    whole: Pairs = []
    for key, value in pairs:
        last = whole[-1][1] if whole else None
        if last and _is_unquoted(last) and _continues(key, value, last, source):
            text = source[last.start_mark.index : key.end_mark.index]
            joined = yaml.ScalarNode(last.tag, text, last.start_mark, key.end_mark)
            whole[-1] = whole[-1][0], joined
        else:
            whole.append((key, value))
    return whole


def _is_unquoted(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style


def _continues(key: yaml.Node, value: yaml.Node, last: yaml.Node, source: str) -> bool:
    return (
        isinstance(key, yaml.ScalarNode)
        and value.value == ""
        and ":" not in source[key.start_mark.index : value.end_mark.index]
        and source[last.end_mark.index : key.start_mark.index].strip() == ","
    )


def split_expression_advice(parts: list[yaml.Node]) -> str | None:
    """For when `f(a, b)` arrived as the two pieces `f(a` and `b)`."""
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


def split_number_advice(node: yaml.SequenceNode, source: str) -> str | None:
    """For when `1,024` arrived as the two entries `1` and `024`."""
    if not node.value or not all(map(_is_unquoted, node.value)):
        return None
    entries = source[node.value[0].start_mark.index : node.value[-1].end_mark.index]
    entries = " ".join(re.sub(r"\s#.*", "", entries).split())
    # In a tuple such as `[[1,1, 2,2]]`, the spacing only groups pairs: those are not decimals.
    is_tuple = source[: node.start_mark.index].rstrip().endswith(("[", ",", "-"))
    if not notation.has_comma_in_number(entries) or (
        is_tuple and not re.search(r",\d{3}", entries)
    ):
        return None
    return f"{notation.comma_advice(entries)}, or put a space after each comma between two values."


def unquoted_index_advice(line: str) -> str | None:
    """For when YAML failed at the bracket of an expression such as `x.shape[0]`."""
    for start in reversed([mark.end() for mark in re.finditer(r"(?::|^\s*-)\s+", line)]):
        rest = line[start:].rstrip()
        end = max((index + 1 for index, _ in notation.top_level(rest)), default=0)
        value = notation.split_list(rest[:end])[0]
        is_list = value.startswith("[")
        for entry in notation.split_list(notation.strip_brackets(value)) if is_list else [value]:
            if re.search(r"[\w)]\[", notation.STRING.sub("", entry)) and not entry.startswith("{"):
                return f"Inside {{}} or [], quote an expression: {_quoted(entry)}"
    return None


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'" if '"' in text else f'"{text}"'
