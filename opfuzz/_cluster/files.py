"""Finds the user's files that a run needs on another machine."""

import ast
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from opfuzz._core.errors import OpfuzzError
from opfuzz._core.pairs import Pair
from opfuzz._core.results import Target
from opfuzz._spec import find, imports
from opfuzz._spec.document import Node, read_document

_NATIVE = (".cu", ".cuh", ".cpp", ".cc", ".c", ".h", ".hpp", ".ptx")
# In a spec's code: `kernels.py:f`, and the start of `package.f` or `module:f`.
_FILE = re.compile(r"([^()\[\]'\"]+?\.(?:py|json)):")
_MODULE = re.compile(r"(?<![\w.])([A-Za-z_]\w*)[.:]")
_MAX_BYTES = 2**28


def files_to_ship(targets: Sequence[Target], extra: Sequence[Path]) -> dict[Path, bytes]:
    """The specs, those they extend, the code they name, its imports, and its C++ or CUDA files."""
    pending = [target.path for target in targets]
    pending += [path for t in targets if t.op for path in _named_in(t.op, Path.cwd())]
    return _with_dependencies(pending, extra)


def files_of_pair(pair: Pair, extra: Sequence[Path]) -> dict[Path, bytes]:
    texts = filter(None, (pair.reference, pair.op, pair.inputs))
    named = (path for text in texts for path in _named_in(f"{text}:", Path.cwd()))
    return _with_dependencies(list(named), extra)


def _with_dependencies(pending: list[Path], extra: Sequence[Path]) -> dict[Path, bytes]:
    for path in extra:
        if not path.exists():
            raise OpfuzzError(f"--ship: there is no {path}.")
        pending += _files_under(path) if path.is_dir() else [path]
    files: dict[Path, bytes] = {}
    size = 0
    while pending:
        path = Path(os.path.abspath(pending.pop()))
        # A missing file is left for the shard to report, as a local run would.
        if path in files or not path.is_file() or find.is_bundled(path):
            continue
        if (size := size + path.stat().st_size) > _MAX_BYTES:
            raise OpfuzzError(f"with {path}, the files to ship exceed {_MAX_BYTES // 2**20} MiB.")
        try:
            files[path] = path.read_bytes()
        except OSError as error:
            raise OpfuzzError(f"{path} cannot be shipped: {error.strerror}.") from None
        with contextlib.suppress(OpfuzzError, SyntaxError, ValueError):
            pending += _dependencies(path, files[path])
    return files


def _dependencies(path: Path, data: bytes) -> Iterator[Path]:
    if path.suffix == ".py":
        yield from _imported(path, data)
        # Code that quotes a name such as "kernel.cu" probably compiles the sources beside it.
        if any(suffix.encode() + quote in data for suffix in _NATIVE for quote in (b"'", b'"')):
            yield from (file for file in _files_under(path.parent) if file.suffix in _NATIVE)
    elif path.suffix.lower() in find.SUFFIXES:
        root = read_document(path)
        if extends := root.mapping().get("extends"):
            yield imports.located(path.parent, extends.text())
        for text in _strings(root):
            yield from _named_in(text, path.parent)


def _strings(node: Node) -> Iterator[str]:
    if isinstance(node.value, str):
        yield node.value.strip()
    else:
        for child in node.value.values() if isinstance(node.value, dict) else node.value:
            yield from _strings(child)


def _named_in(text: str, folder: Path) -> Iterator[Path]:
    if file := _FILE.match(text):
        yield imports.located(folder, file[1])
    for name in _MODULE.findall(text):
        yield from _module_files(name, folder)


def _imported(path: Path, source: bytes) -> Iterator[Path]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or alias.name for alias in node.names]
            for name in {name.partition(".")[0] for name in names}:
                yield from _module_files(name, path.parent)


def _module_files(name: str, folder: Path) -> Iterator[Path]:
    """Where a module or package may be: in this folder, or in the working directory."""
    if name == "opfuzz":
        return
    for root in {folder, Path.cwd()}:
        yield root / f"{name}.py"
        yield from (file for file in _files_under(root / name) if file.suffix == ".py")


def _files_under(folder: Path) -> Iterator[Path]:
    """Skips hidden files, caches and virtual environments."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__pycache__"))
            and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        yield from (Path(parent, name) for name in names if not name.startswith("."))
