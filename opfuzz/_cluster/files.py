"""Finds the user's files that a run needs on another machine."""

import ast
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from opfuzz._core.errors import OpfuzzError
from opfuzz._core.results import Target
from opfuzz._spec import find, imports
from opfuzz._spec.document import Node, read_document

_NATIVE = (".cu", ".cuh", ".cpp", ".cc", ".c", ".h", ".hpp", ".ptx")
_FILE = re.compile(r"([^()\[\]'\"]+?\.py):")
_MODULE = re.compile(r"(?<![\w.])([A-Za-z_]\w*)[.:]")
_MOST_BYTES = 2**28


def gather(targets: Sequence[Target], extra: Sequence[Path]) -> dict[Path, bytes]:
    """Specs, their parents, the code that they name, what that imports, and sources beside it."""
    pending = [target.path for target in targets]
    pending += [path for t in targets if t.op for path in _named_in(t.op, Path.cwd())]
    for path in extra:
        if not path.exists():
            raise OpfuzzError(f"--ship: there is no {path}.")
        pending += _under(path) if path.is_dir() else [path]
    files: dict[Path, bytes] = {}
    size = 0
    while pending:
        path = Path(os.path.abspath(pending.pop()))
        # What is missing is reported by the machine that needs it, as it would be here.
        if path in files or not path.is_file() or find.is_bundled(path):
            continue
        if (size := size + path.stat().st_size) > _MOST_BYTES:
            raise OpfuzzError(f"with {path}, the files to ship pass {_MOST_BYTES // 2**20} MiB.")
        try:
            files[path] = path.read_bytes()
        except OSError as error:
            raise OpfuzzError(f"{path} cannot be shipped: {error.strerror}.") from None
        with contextlib.suppress(OpfuzzError, SyntaxError, ValueError):
            pending += _needs(path, files[path])
    return files


def _needs(path: Path, data: bytes) -> Iterator[Path]:
    if path.suffix == ".py":
        yield from _imported(path, data)
        if any(suffix.encode() + quote in data for suffix in _NATIVE for quote in (b"'", b'"')):
            yield from (file for file in _under(path.parent) if file.suffix in _NATIVE)
    elif path.suffix.lower() in find.SUFFIXES:
        root = read_document(path)
        if extends := root.mapping().get("extends"):
            yield imports.located(path.parent, extends.text())
        for text in _texts(root):
            yield from _named_in(text, path.parent)


def _texts(node: Node) -> Iterator[str]:
    if isinstance(node.value, str):
        yield node.value.strip()
    else:
        for child in node.value.values() if isinstance(node.value, dict) else node.value:
            yield from _texts(child)


def _named_in(text: str, folder: Path) -> Iterator[Path]:
    if file := _FILE.match(text):
        yield imports.located(folder, file[1])
    for name in _MODULE.findall(text):
        yield from _module(name, folder)


def _imported(path: Path, source: bytes) -> Iterator[Path]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or alias.name for alias in node.names]
            for name in {name.partition(".")[0] for name in names}:
                yield from _module(name, path.parent)


def _module(name: str, folder: Path) -> Iterator[Path]:
    """A module or a whole package, from beside the file that names it or the working directory."""
    for root in {folder, Path.cwd()} if name != "opfuzz" else ():
        yield root / f"{name}.py"
        yield from (file for file in _under(root / name) if file.suffix == ".py")


def _under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__pycache__"))
            and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        yield from (Path(parent, name) for name in names if not name.startswith("."))
