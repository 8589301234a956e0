"""Reads a YAML file into nodes that know where they were written.

Scalars stay text. YAML's own typing would turn an input called `on` into True and leave `1e-7` a
string, so each key's reader decides what its text means.
"""

import itertools
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from opfuzz._core.errors import SpecError, suggest
from opfuzz._core.given import Given
from opfuzz._spec import flow, notation
from opfuzz._spec.find import is_bundled

MAX_BYTES = 64 * 1024
MAX_NODES = 10_000
MAX_DEPTH = 20

_NULLS = ("", "~", "null", "Null", "NULL")
_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")
_CURLY_QUOTED = re.compile("[\u201c\u201e\u2018]([^\u201c\u201d\u2018\u2019]*)[\u201c\u201d\u2019]")


@dataclass(frozen=True)
class Place:
    """Where something was written. Text from the command line or from Python has line 0."""

    file: str
    line: int
    # Such as `inputs.x.shape`.
    key: str
    # Where its relative paths start.
    folder: Path
    given: Given | None = None

    def error(self, message: str, kind: type[SpecError] = SpecError) -> SpecError:
        where = f"{self.file}:{self.line}" if self.line else self.file
        return kind(": ".join(part for part in (where, self.key, message) if part))


@dataclass(frozen=True)
class Node:
    value: "str | list[Node] | dict[str, Node]"
    place: Place
    quoted: bool = False

    @property
    def is_null(self) -> bool:
        return not self.quoted and self.value in _NULLS

    @property
    def is_flag(self) -> bool:
        return isinstance(self.value, str) and self.value.lower() in _TRUE + _FALSE

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.place.error("expected a single value. Quote it if it has ': ', [] or {}.")
        if self.is_null:
            raise self.place.error("a value is missing.")
        return self.value.strip()

    def choice(self, valid: Collection[str]) -> str:
        word = self.text()
        if word.lower() not in valid:
            raise self.place.error(f"unknown value '{word}'.{suggest(word, valid)}")
        return word.lower()

    def flag(self) -> bool:
        return (self.text().lower() if self.is_flag else self.choice(("true", "false"))) in _TRUE

    def items(self) -> "list[Node]":
        """The entries of a list. A lone value counts as a list of one."""
        if isinstance(self.value, list):
            return self.value
        return [] if self.is_null else [self]

    def only_item(self) -> "Node":
        """Unwraps a list of one, such as `[1..64]`. Any other node is returned as it is."""
        return self.value[0] if isinstance(self.value, list) and len(self.value) == 1 else self

    def entries(self) -> "list[Node]":
        """Like `items`, but also splits a list that was written without brackets."""
        if not isinstance(self.value, str) or len(parts := notation.split_list(self.value)) == 1:
            return self.items()
        is_number = notation.has_comma_in_number(self.value, is_bracketed=False)
        if is_number and not set(self.value) & set("()[]"):
            listed = ", ".join(parts)
            raise self.place.error(
                f"{notation.comma_advice(self.value)}, or `[{listed}]` for a list."
            )
        return [replace(self, value=part) for part in parts if part]

    def words(self) -> "list[Node]":
        """Like `items`, but also splits at every comma and space."""
        return [
            replace(item, value=word)
            for item in self.items()
            for word in re.findall(r"[^\s,;\[\]()]+", item.text()) or [item.text()]
        ]

    def texts(self) -> Iterator[str]:
        """Every value in it, at any depth."""
        if isinstance(self.value, str):
            yield self.value
        else:
            parts = self.value.values() if isinstance(self.value, dict) else self.value
            yield from (text for part in parts for text in part.texts())

    def mapping(
        self, valid: Collection[str] | None = None, required: Collection[str] = ()
    ) -> "dict[str, Node]":
        entries = {} if self.is_null else self.value
        if not isinstance(entries, dict):
            raise self.place.error("expected a mapping of 'key: value' pairs.")
        for key, node in entries.items():
            if valid is not None and key not in valid:
                raise node.place.error(f"unknown key '{key}'.{suggest(key, valid)}")
        for key in required:
            if key not in entries:
                raise self.place.error(f"the key '{key}' is missing.")
        return entries


Keys = dict[str, Node]


def read_document(path: Path) -> Node:
    def error(line: int, message: str) -> SpecError:
        return Place(str(path), line, "", path.parent).error(message)

    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as problem:
        raise error(0, f"cannot be read: {problem.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise error(1, f"is larger than the limit for a spec, {MAX_BYTES // 1024} KiB.")
    text = _decode(data)
    # libyaml is ten times faster, but deep nesting crashes it, and its errors are worded otherwise.
    loader = yaml.CBaseLoader if is_bundled(path) and yaml.__with_libyaml__ else yaml.BaseLoader
    try:
        # A trailing `---` starts a document with nothing in it.
        roots = [root for root in yaml.compose_all(text, loader) if root.value != ""]
    except RecursionError:
        raise error(1, f"is nested deeper than the limit of {MAX_DEPTH} levels.") from None
    except yaml.MarkedYAMLError as problem:
        raise error(*_explain(problem, text)) from None
    except yaml.reader.ReaderError as problem:
        line = text.count("\n", 0, problem.position) + 1
        raise error(line, "holds a control character. Is this a text file?") from None
    if not roots:
        raise error(1, "is empty. A spec needs 'op' and 'inputs'.")
    if roots[1:]:
        line = text.count("\n", 0, text.rfind("\n---", 0, roots[1].start_mark.index)) + 2
        raise error(line, "'---' starts a second spec. Remove it, or give each spec its own file.")
    return _Converter(path, text).convert(roots[0], "", roots[0].start_mark.line + 1, depth=0)


def given_document(given: Given) -> Node:
    """For a spec that a Python program gave as a dict."""

    def convert(value: object, key: str) -> Node:
        place = Place("spec", 0, key, Path.cwd(), given)
        if isinstance(value, dict):
            entries = {n: convert(v, f"{key}.{n}".removeprefix(".")) for n, v in value.items()}
            return Node(entries, place)
        if isinstance(value, list):
            return Node([convert(item, key) for item in value], place)
        return Node(str(value), place)

    return convert(json.loads(given.document or "{}"), "")


def leading_comment(path: Path) -> list[str]:
    lines = itertools.takewhile(re.compile("#").match, _decode(path.read_bytes()).splitlines())
    return [line.lstrip("# ") for line in lines if "yaml-language-server" not in line]


def _decode(data: bytes) -> str:
    try:
        # YAML allows the same encodings as JSON, and tells them apart in the same way.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    # Text that is copied from a web page often has these.
    text = text.replace("\N{NO-BREAK SPACE}", " ").replace("\N{MINUS SIGN}", "-")
    return re.sub(r"[ \t]*(\r\n?|\n|\Z)", "\n", text)


def _explain(problem: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    """The line and the message for a syntax error."""
    in_flow = "flow" in (problem.context or "")
    mark = (problem.context_mark if in_flow else None) or problem.problem_mark
    number = mark.line if mark else 0
    line = text.split("\n")[number]
    key = re.match(r"\s*(\w+):", line)
    message = f"{key[1] + ': ' if key else ''}not valid YAML: {problem.problem}."
    if line.lstrip().startswith("```"):
        message += " Remove Markdown's ``` lines."
    elif "\t" in line:
        message += " Use spaces, not tabs."
    elif in_flow and (advice := flow.unquoted_index_advice(line)):
        message += f" {advice}"
    elif problem.problem == "mapping values are not allowed here":
        message += " Quote an expression that has ': ' in it, and check the indentation."
    elif in_flow:
        message += " Is a bracket left open, or does an expression need quotes?"
    return number + 1, message


class _Converter:
    """Turns PyYAML's nodes into ours. It expands aliases and merge keys, up to MAX_NODES."""

    def __init__(self, path: Path, source: str) -> None:
        self.path, self.source, self.folder = path, source, path.parent.resolve()
        self.nodes = 0

    def convert(self, node: yaml.Node, key: str, line: int, depth: int) -> Node:
        place = Place(str(self.path), line, key, self.folder)
        self.nodes += 1
        if self.nodes > MAX_NODES or depth > MAX_DEPTH:
            raise place.error(
                f"the spec is past the limit of {MAX_NODES:,} values or {MAX_DEPTH} levels, "
                "with any aliases expanded."
            )
        if isinstance(node, yaml.ScalarNode):
            curly = None if node.style else _CURLY_QUOTED.fullmatch(node.value)
            return Node(curly[1] if curly else node.value, place, quoted=bool(node.style or curly))
        if isinstance(node, yaml.CollectionNode) and node.flow_style:
            self._handle_commas(node, place)
        if isinstance(node, yaml.SequenceNode):
            items = [self.convert(n, key, n.start_mark.line + 1, depth + 1) for n in node.value]
            return Node(items, place)
        return Node(self._convert_mapping(node, place, depth), place)

    def _convert_mapping(self, node: yaml.Node, place: Place, depth: int) -> Keys:
        entries: Keys = {}
        merged: Keys = {}
        for name_node, value_node in node.value:
            name = name_node.value
            if not isinstance(name, str):
                raise place.error("a key must be a plain name.")
            key = place.key if name == "<<" else f"{place.key}.{name}".removeprefix(".")
            child = self.convert(value_node, key, name_node.start_mark.line + 1, depth + 1)
            if name == "<<":
                for source in child.items():
                    merged = source.mapping() | merged
            elif name in entries:
                first = entries[name].place.line
                raise child.place.error(f"duplicate key '{name}', first given on line {first}.")
            elif ":" in name and child.is_null:
                spaced = name.replace(":", ": ", 1)
                raise child.place.error(f"YAML needs a space after the colon: {spaced}")
            else:
                entries[name] = child
        return merged | entries

    def _handle_commas(self, node: yaml.CollectionNode, place: Place) -> None:
        if isinstance(node, yaml.SequenceNode):
            advice = flow.split_expression_advice(node.value)
            advice = advice or flow.split_number_advice(node, self.source)
        else:
            node.value = flow.rejoin_values(node.value, self.source)
            advice = flow.split_expression_advice([part for pair in node.value for part in pair])
        if advice:
            raise place.error(advice)
