"""Reads a YAML file into nodes that know where they were written.

Scalars stay text. YAML's own typing would turn an input called `on` into True and leave `1e-7` a
string, so each key's reader decides what its text means.
"""

import codecs
import itertools
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import yaml

from opfuzz._errors import SpecError, suggest
from opfuzz._given import Given
from opfuzz._spec.find import is_bundled

MAX_BYTES = 64 * 1024
MAX_NODES = 10_000
MAX_DEPTH = 20

_NULLS = ("", "~", "null", "Null", "NULL")
_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")


@dataclass(frozen=True)
class Place:
    """Where something was written. Text from the command line has line 0."""

    file: str
    line: int
    key: str
    folder: Path
    given: Given | None = None

    def error(self, message: str) -> SpecError:
        where = f"{self.file}:{self.line}" if self.line else self.file
        return SpecError(": ".join(part for part in (where, self.key, message) if part))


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
    try:
        root = _compose(text, is_trusted=is_bundled(path))
    except yaml.MarkedYAMLError as problem:
        raise error(*_explain(problem, text)) from None
    except yaml.reader.ReaderError as problem:
        line = text.count("\n", 0, problem.position) + 1
        raise error(line, "holds a control character. Is this a text file?") from None
    if root is None:
        raise error(1, "is empty. A spec needs 'op' and 'inputs'.")
    return _Converter(path).convert(root, "", root.start_mark.line + 1, depth=0)


def given_document(given: Given) -> Node:
    def convert(value: object, key: str) -> Node:
        place = Place("spec", 0, key, Path.cwd(), given)
        if isinstance(value, dict):
            entries = {n: convert(v, f"{key}.{n}".removeprefix(".")) for n, v in value.items()}
            return Node(entries, place)
        is_list = isinstance(value, list)
        return Node([convert(v, key) for v in value] if is_list else str(value), place)  # type: ignore[attr-defined]

    return convert(json.loads(given.document or "{}"), "")


def leading_comment(path: Path) -> list[str]:
    lines = itertools.takewhile(re.compile("#").match, _decode(path.read_bytes()).splitlines())
    return [line.lstrip("# ") for line in lines if "yaml-language-server" not in line]


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    # Web pages put no-break spaces into what is copied from them.
    text = text.replace("\N{NO-BREAK SPACE}", " ").replace("\N{MINUS SIGN}", "-")
    return re.sub(r"[ \t]*(\r\n?|\n|\Z)", "\n", text)


def _compose(text: str, is_trusted: bool) -> yaml.Node | None:
    """libyaml is ten times as fast, but words its errors otherwise and is not always there."""
    if not is_trusted:
        _check_depth(text)
    loader = yaml.CBaseLoader if is_trusted and yaml.__with_libyaml__ else yaml.BaseLoader
    root: yaml.Node | None = yaml.compose(text, loader)
    return root


def _check_depth(text: str) -> None:
    """Refuses deep nesting before the composer, which recurses, meets it."""
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            problem = f"nested deeper than the limit of {MAX_DEPTH} levels"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


def _explain(problem: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    in_flow = "flow" in (problem.context or "")
    mark = (problem.context_mark if in_flow else None) or problem.problem_mark
    number = mark.line if mark else 0
    line = text.split("\n")[number]
    key = re.match(r"\s*(\w+):", line)
    message = f"{key[1] + ': ' if key else ''}not valid YAML: {problem.problem}."
    if "\t" in line:
        message += " Use spaces, not tabs."
    elif in_flow and (indexed := re.search(r":\s+([^{}:]*\w\[[^{}]*\][^{},]*)", line)):
        message += f' Inside {{}} or [], quote an expression: "{indexed[1].strip()}"'
    elif problem.problem == "mapping values are not allowed here":
        message += " Quote an expression that has ': ' in it, and check the indentation."
    elif in_flow:
        message += " Is a bracket left open, or does an expression need quotes?"
    return number + 1, message


class _Converter:
    """Expands aliases and merge keys, within a budget of nodes."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder, self.nodes = path, path.parent.resolve(), 0

    def convert(self, node: yaml.Node, key: str, line: int, depth: int) -> Node:
        place = Place(str(self.path), line, key, self.folder)
        self.nodes += 1
        if self.nodes > MAX_NODES or depth > MAX_DEPTH:
            raise place.error(
                f"with its aliases expanded, the spec is past the limit of {MAX_NODES:,} values "
                f"or {MAX_DEPTH} levels."
            )
        if isinstance(node, yaml.ScalarNode):
            return Node(node.value, place, quoted=bool(node.style))
        if isinstance(node, yaml.CollectionNode) and node.flow_style:
            _reject_split_expression(node, place)
        if isinstance(node, yaml.SequenceNode):
            items = [self.convert(n, key, n.start_mark.line + 1, depth + 1) for n in node.value]
            return Node(items, place)
        entries: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for name_node, value_node in node.value:
            name = name_node.value
            if not isinstance(name, str):
                raise place.error("a key must be a plain name.")
            path = key if name == "<<" else f"{key}.{name}".removeprefix(".")
            child = self.convert(value_node, path, name_node.start_mark.line + 1, depth + 1)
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
        return Node(merged | entries, place)


def _reject_split_expression(node: yaml.CollectionNode, place: Place) -> None:
    """Inside {} or [], `f(a, b)` arrives as the two pieces `f(a` and `b)`."""
    is_mapping = isinstance(node, yaml.MappingNode)
    parts = [part for pair in node.value for part in pair] if is_mapping else node.value
    pieces: list[str] = []
    for part in parts:
        if not isinstance(part, yaml.ScalarNode) or not part.value or (part.style and not pieces):
            continue
        pieces.append(repr(part.value) if part.style else part.value)
        joined = ", ".join(pieces)
        if joined.count("(") > joined.count(")"):
            continue
        if len(pieces) > 1:
            raise place.error(f'YAML split this expression at its commas. Quote it: "{joined}"')
        pieces.clear()
