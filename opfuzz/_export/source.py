"""A spec's expressions as a script's source, with the imports that they need."""

import ast
import builtins
import inspect
import keyword
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from opfuzz._export.helpers import FUNCTIONS, IMPORTS, VARIABLES
from opfuzz._spec import imports
from opfuzz._spec.definitions import source_of
from opfuzz._spec.expression import Expression, chain_of, local_names, parse_text

_TAKEN = {*IMPORTS, *FUNCTIONS, *VARIABLES, *dir(builtins), *imports.ALIASES, "definition"}


class Source:
    def __init__(self, names: Iterable[str], home: Path) -> None:
        """`names` are the inputs and dims, and `home` is the folder of the script."""
        self._home, self._taken = home, set(_TAKEN)
        self.names = {name: self._unique(name) for name in names}
        self.paths: list[str] = []
        self.imports: list[str] = []
        self._imported: dict[str, str] = {}

    def of(self, expression: Expression) -> str:
        module, tree = parse_text(expression.text, expression.place, expression.scope)
        return ast.unparse(_Rewriter(self, expression, module, tree).visit(tree))

    def imported(self, expression: Expression, module: str, attributes: list[str]) -> str:
        """The script's name for an attribute of a module. Adds the import that it needs."""
        folder = expression.place.folder
        found = imports.resolve(module, attributes, folder, ())
        is_function = imports.is_autograd_function(found)
        attributes = [*attributes, "apply"] if is_function else attributes
        if module.endswith(".json"):
            file = imports.located(folder, module).resolve()
            self._add_import(f"exec({source_of(file)!a}, definition := {{}})")
            return ".".join([f"definition[{attributes[0]!a}]", *attributes[1:]])
        if module.endswith(".py"):
            file = imports.located(folder, module).resolve()
            self._add_path(file.parent)
            return ".".join([self._from(file.stem, attributes[0]), *attributes[1:]])
        name = imports.ALIASES.get(module, module)
        top = Path(getattr(sys.modules[name.partition(".")[0]], "__file__", None) or "/")
        for place in (folder, Path.cwd()):
            if place in (top.parent, top.parent.parent if top.stem == "__init__" else None):
                self._add_path(place)
        if module in imports.ALIASES:
            alias = f" as {module}" if name != module else ""
            self._add_import(f"import {name}{alias}")
            return ".".join([module, *attributes])
        while len(attributes) > 1 and inspect.ismodule(sys.modules.get(f"{name}.{attributes[0]}")):
            name, attributes = f"{name}.{attributes[0]}", attributes[1:]
        return ".".join([self._from(name, attributes[0]), *attributes[1:]])

    def _from(self, module: str, attribute: str) -> str:
        if (key := f"{module} {attribute}") not in self._imported:
            own = self._imported[key] = self._unique(attribute)
            if all(p.isidentifier() and not keyword.iskeyword(p) for p in module.split(".")):
                alias = f" as {own}" if own != attribute else ""
                self._add_import(f"from {module} import {attribute}{alias}")
            else:
                self._add_import(f"{own} = importlib.import_module({module!a}).{attribute}")
        return self._imported[key]

    def _add_import(self, line: str) -> None:
        if line not in (*self.imports, *IMPORTS.values()):
            self.imports.append(line)

    def _add_path(self, folder: Path) -> None:
        relative = os.path.relpath(folder, self._home)
        line = f"sys.path.insert(0, str(Path(__file__).parent.joinpath({relative!a}).resolve()))"
        if relative != "." and line not in self.paths:
            self.paths.append(line)

    def _unique(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


class _Rewriter(ast.NodeTransformer):
    """Replaces each dotted name with the script's name for it."""

    def __init__(self, source: Source, expression: Expression, module: str, tree: ast.AST) -> None:
        self.source, self.expression, self.module = source, expression, module
        self.local = local_names(tree)

    def visit(self, node: ast.AST) -> Any:
        if (chain := chain_of(node)) is None:
            return self.generic_visit(node)
        first, *rest = chain
        if self.module and getattr(node, "col_offset", None) == 0:
            text = self.source.imported(self.expression, self.module, chain)
        elif first in self.source.names and first not in self.local:
            text = ".".join([self.source.names[first], *rest])
        elif first in (*self.expression.scope, *self.local, "inf", "nan", *dir(builtins)):
            return node
        else:
            text = self.source.imported(self.expression, first, rest)
        return ast.Name(text, ast.Load())
