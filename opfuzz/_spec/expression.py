"""Python expressions and callables in a spec: checked when read, imported when first used."""

import ast
import builtins
import functools
import inspect
import json
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from opfuzz._core.errors import SpecError, describe, suggest
from opfuzz._core.given import MODULE, is_object
from opfuzz._spec import calling, imports, notation
from opfuzz._spec.calling import as_parsed, by_parsed_name
from opfuzz._spec.document import Place

_CONSTANTS = {"inf": math.inf, "nan": math.nan}
RESERVED = frozenset({*imports.ALIASES, *_CONSTANTS, "out"})

QUALIFIED = re.compile(r"([^()\[\]'\"]+?\.py|[A-Za-z_][\w.]*):(?=[A-Za-z_])")
# A dotted name is imported when it is evaluated, and the supervisor must do without torch.
IMPORTED = re.compile(r"(?<![\w.])[^\W\d]\w*[.:]")
_YAML_SPECIAL = re.compile(r"(?<![\w)\].])\.(inf|nan)\b|^[-+]?(inf|nan)(?:inity)?$", re.IGNORECASE)


class NotPython(SpecError):
    """Text that does not parse."""


@dataclass(frozen=True, eq=False)
class Expression:
    text: str
    place: Place
    # The inputs and dims that it reads.
    names: frozenset[str]
    # For a bare callable, the inputs that it gets: in this order, but for its `keywords`.
    arguments: tuple[str, ...] | None
    scope: tuple[str, ...]

    def bind(self) -> None:
        """Imports what the expression names, so that a mistake is not taken for the op's."""
        _compile(self)

    @property
    def keywords(self) -> tuple[str, ...]:
        """Those of `arguments` that a bare callable takes only by name."""
        return _keywords(self)

    def argument_list(self, spell: Callable[[str], str] = str) -> str:
        """The source of a bare callable's arguments. `spell` gives that of one input."""
        positional = [spell(name) for name in self.arguments or () if name not in self.keywords]
        return ", ".join([*positional, *(f"{name}={spell(name)}" for name in self.keywords)])

    def as_function(self) -> tuple[Any, tuple[str, ...]]:
        """A plain function that torch.compile can trace, and the names that it takes."""
        source, _, namespace = _compile(self)
        names = self.arguments or tuple(sorted(self.names))
        body = f"({source})({self.argument_list()})" if self.arguments else source
        return eval(f"lambda {', '.join(names)}: {body}", dict(namespace)), names

    def target(self, values: Mapping[str, Any]) -> Any:
        """The expression's value. A bare callable is not called."""
        _, code, namespace = _compile(self)
        return eval(code, {**namespace, **values})

    def __call__(self, values: Mapping[str, Any]) -> Any:
        result = self.target(values)
        if self.arguments is None:
            return result
        keywords = self.keywords
        positional = (values[name] for name in self.arguments if name not in keywords)
        return result(*positional, **{as_parsed(name): values[name] for name in keywords})

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """Like a call, but an exception is the spec's mistake."""
        # Shapes and ranges are read many times for each case, and are mostly this plain.
        if (number := _number_in(self.text)) is not None:
            return number
        if type(number := values.get(self.text)) is int and self.arguments is None:
            return number
        try:
            return self(values)
        except SpecError:
            raise
        except Exception as error:
            raise self.place.error(f"`{self.text}` raised {describe(error)}") from None

    def check_parameters(self, target: Any) -> None:
        if not inspect.isfunction(target) or self.arguments is None:
            return
        signature, inputs = inspect.signature(target, follow_wrapped=False), self.arguments
        if calling.takes(signature, inputs, calling.keywords_of(target, inputs)):
            return
        arguments, missing = calling.fitting_call(signature, inputs, self.scope)
        if missing:
            remedy = f"Add {' and '.join(map(repr, missing))} to the inputs."
        elif is_object(self.text):
            remedy = "Wrap it in a lambda that takes them."
        elif self.text.startswith("lambda"):
            call = f"({self.text})({', '.join(arguments)})"
            remedy = f"Write out the call: {json.dumps(call)}"
        else:
            remedy = f"Write `{self.text}({', '.join(arguments)})`."
        raise self.place.error(
            f"`{self.text}` takes ({', '.join(signature.parameters)}), but the spec gives it "
            f"({', '.join(inputs)}). {remedy}"
        )


@dataclass(frozen=True, eq=False)
class ByName(Expression):
    """A bare callable is given what its parameters name."""

    def __call__(self, values: Mapping[str, Any]) -> Any:
        target = self.target(values)
        if self.arguments is None:
            return target
        return target(**{as_parsed(n): values[n] for n in parameters_among(target, self.scope)})

    def check_parameters(self, target: Any) -> None:
        try:
            parameters_among(target, self.scope)
        except SpecError as error:
            raise self.place.error(f"{self.text}: {error}") from None


@functools.lru_cache(maxsize=4096)
def _number_in(text: str) -> int | float | None:
    if not re.fullmatch(r"-?(0|[1-9]\d{0,30})(\.\d+)?(e-?\d+)?", text, re.ASCII):
        return None
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def parameters_among(function: Any, scope: Sequence[str]) -> Sequence[str]:
    parameters, named = inspect.signature(function).parameters.values(), by_parsed_name(scope)
    for parameter in parameters:
        is_needed = parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
        if is_needed and parameter.name not in named:
            problem = f"there is nothing named '{parameter.name}' to give it."
            raise SpecError(problem + suggest(parameter.name, scope))
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
    return scope if takes_all else [named[p.name] for p in parameters if p.name in named]


def parse_expression(
    text: str, place: Place, scope: Sequence[str], inputs: Sequence[str] | None = None
) -> Expression:
    """Reads an expression over `scope`. With `inputs`, it may also be a bare callable."""
    text = _YAML_SPECIAL.sub(_respell, text) if text not in scope else text
    module, tree = parse_text(text, place, scope)
    if notation.has_power_as_caret(text):
        raise place.error(notation.power_advice(text, is_code=True))
    own = {_first_name(tree)} if module else set()
    dotted = {n.value.id for n in ast.walk(tree) if _is_dotted_root(n)}  # type: ignore[attr-defined]
    used = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name)} - local_names(tree)
    for name in sorted(used - own - dotted - {*scope, *_CONSTANTS, *imports.ALIASES}):
        if not hasattr(builtins, name):
            hint = suggest(name, scope)
            if re.fullmatch(r"\w+", text) and inputs is not None:
                hint = f" Name a callable as torch.{name}, module:{name} or file.py:{name}."
            raise place.error(f"unknown name '{name}' in `{text}`.{hint}")
    chain = chain_of(tree.body)
    is_callable = isinstance(tree.body, ast.Lambda) or (
        chain is not None and (bool(module) or chain[0] not in scope)
    )
    arguments = tuple(inputs) if is_callable and inputs is not None else None
    return Expression(text, place, frozenset(used & set(scope)), arguments, tuple(scope))


def _respell(match: re.Match[str]) -> str:
    return match[1].lower() if match[1] else match[0].lower().removesuffix("inity")


def parse_text(text: str, place: Place, scope: Sequence[str] = ()) -> tuple[str, ast.Expression]:
    """Splits off a leading `file.py:` or `module:`, and parses the rest. Names stay as written."""
    qualified = QUALIFIED.match(text)
    module, rest = (qualified[1], text[qualified.end() :]) if qualified else ("", text)
    if module == "lambda":
        module, rest = "", text
    if not module and re.fullmatch(r"\S+\.py", text):
        raise place.error(f"name a function in the file: {text}:my_kernel")
    try:
        tree = ast.parse(" ".join(notation.plain(rest).splitlines()), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "too complex"
        reason = "a number starts with 0" if "leading zeros" in reason else reason.rstrip(".?")
        problem = place.error(f"`{text[:200]}` is not a Python expression: {reason}.")
        raise NotPython(str(problem)) from None
    if not "".join(scope).isascii():
        _restore_names(tree, by_parsed_name(scope), is_qualified=bool(module))
    return module, tree


def _restore_names(tree: ast.AST, written: Mapping[str, str], is_qualified: bool) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and (node.col_offset or not is_qualified):
            node.id = written.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = written.get(node.arg, node.arg)


def _is_dotted_root(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)


def _first_name(tree: ast.AST) -> str:
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    return min(names, key=lambda node: node.col_offset).id if names else ""


def local_names(tree: ast.AST) -> set[str]:
    """Names that the expression binds itself, in lambdas and comprehensions."""
    nodes = list(ast.walk(tree))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {n.arg for n in nodes if isinstance(n, ast.arg)}


def chain_of(node: ast.AST) -> list[str] | None:
    """`a.b.c` as a list of names."""
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Attribute) and (start := chain_of(node.value)):
        return [*start, node.attr]
    return None


class _Importer(ast.NodeTransformer):
    """Replaces each dotted name from outside the spec by the object that it names."""

    def __init__(self, expression: Expression, module: str, tree: ast.AST) -> None:
        self.expression, self.module = expression, module
        self.known = {*expression.scope, *_CONSTANTS, *local_names(tree)}
        self.namespace: dict[str, Any] = dict(_CONSTANTS)

    def visit(self, node: ast.AST) -> Any:
        chain = chain_of(node)
        if chain is None:
            return self.generic_visit(node)
        if self.module and getattr(node, "col_offset", None) == 0:
            module, attributes = self.module, chain
        elif chain[0] in self.known or hasattr(builtins, chain[0]):
            return node
        else:
            module, attributes = chain[0], chain[1:]
        place = self.expression.place
        try:
            if module == MODULE and place.given:
                found = place.given.get(attributes[0])
            else:
                found = imports.resolve(module, attributes, place.folder, self.expression.scope)
        except SpecError as error:
            raise place.error(str(error)) from None
        torch = sys.modules.get("torch")
        if torch and isinstance(found, type) and issubclass(found, torch.autograd.Function):
            found = found.apply  # type: ignore[attr-defined]
        name = f"__imported_{len(self.namespace)}"
        self.namespace[name] = found
        return ast.copy_location(ast.Name(name, ast.Load()), node)


@functools.lru_cache(maxsize=4096)
def _compile(expression: Expression) -> tuple[str, CodeType, dict[str, Any]]:
    module, tree = parse_text(expression.text, expression.place, expression.scope)
    importer = _Importer(expression, module, tree)
    code = compile(ast.fix_missing_locations(importer.visit(tree)), "<spec>", "eval")
    if expression.arguments is not None:
        target = eval(code, importer.namespace)
        if not callable(target):
            raise expression.place.error(f"{expression.text} is not callable.")
        expression.check_parameters(target)
    return ast.unparse(tree), code, importer.namespace


@functools.lru_cache(maxsize=4096)
def _keywords(expression: Expression) -> tuple[str, ...]:
    inputs = expression.arguments
    return calling.keywords_of(expression.target({}), inputs) if inputs else ()


def not_a_truth(expression: Expression, result: object) -> SpecError:
    kind = "function" if callable(result) else type(result).__name__
    hint = " Call it, by adding its brackets." * callable(result)
    return expression.place.error(f"`{expression.text}` gives a {kind}, not true or false.{hint}")
