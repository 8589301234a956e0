"""Python expressions and callables in a spec: checked when read, imported when first used."""

import ast
import builtins
import functools
import inspect
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from opfuzz._core.errors import SpecError, describe, suggest
from opfuzz._core.given import MODULE, is_object
from opfuzz._spec import calling, imports, lists, notation
from opfuzz._spec.calling import by_python_name, python_name
from opfuzz._spec.document import Place

_CONSTANTS = {"inf": math.inf, "nan": math.nan}
RESERVED = frozenset({*imports.ALIASES, *_CONSTANTS, "out"})

# The `file.py:` or `module:` at the start of an expression.
QUALIFIED = re.compile(r"([^()\[\]'\"]+?\.(?:py|json)|[A-Za-z_][\w.]*):(?=[A-Za-z_])")
# Text that matches is not evaluated just to display or check it: the supervisor has no torch.
MAY_IMPORT = re.compile(r"(?<![\w.])[^\W\d]\w*[.:]")
YAML_INF_OR_NAN = re.compile(
    r"(?<![\w)\].])\.(inf|nan)\b|^[-+]?(inf|nan)(?:inity)?$", re.IGNORECASE
)


class NotPython(SpecError):
    """Text that does not parse."""


@dataclass(frozen=True, eq=False)
class Expression:
    text: str
    place: Place
    # The inputs and dims that it reads.
    names: frozenset[str]
    # The inputs to pass, if this is a bare callable such as `torch.sin`. Otherwise None.
    arguments: tuple[str, ...] | None
    # The names that it may read.
    scope: tuple[str, ...]

    @property
    def reads(self) -> frozenset[str]:
        """In a shape, a range or a scalar: the tensors whose values it needs."""
        return frozenset()

    def bind(self) -> None:
        """Imports what the expression names, so that a bad import is not blamed on the op."""
        _compile(self)

    @property
    def keywords(self) -> tuple[str, ...]:
        """Those of `arguments` that a bare callable takes only by name."""
        return _keywords(self)

    def argument_list(self, spell: Callable[[str], str] = str) -> str:
        """The source of a bare callable's arguments. `spell` gives that of one input."""
        positional = [spell(name) for name in self.arguments or () if name not in self.keywords]
        return ", ".join([*positional, *(f"{name}={spell(name)}" for name in self.keywords)])

    def source(self) -> str:
        """Python code for the result, in which each imported object has a generated name."""
        source, _, _ = _compile(self)
        return f"({source})({self.argument_list()})" if self.arguments else source

    def imported(self) -> list[Any]:
        """The objects that it names from outside the spec."""
        _, _, namespace = _compile(self)
        return [found for name, found in namespace.items() if name.startswith("__imported")]

    def as_function(self) -> tuple[Any, tuple[str, ...]]:
        """A plain function that torch.compile can trace, and the names that it takes."""
        _, _, namespace = _compile(self)
        names = self.arguments or tuple(sorted(self.names))
        return eval(f"lambda {', '.join(names)}: {self.source()}", dict(namespace)), names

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
        return result(*positional, **{python_name(name): values[name] for name in keywords})

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """Like a call, but reports an exception as a mistake in the spec."""
        # Fast paths: shapes and ranges are evaluated often, and most are a number or a dim.
        if (number := _literal_number(self.text)) is not None:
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
        """Refuses a bare function that cannot take the inputs, and suggests a call that works."""
        if not inspect.isfunction(target) or self.arguments is None:
            return
        signature, inputs = inspect.signature(target, follow_wrapped=False), self.arguments
        if calling.accepts(signature, inputs, calling.keywords_of(target, inputs)):
            return
        arguments, missing = calling.suggested_call(signature, inputs, self.scope)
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
class CalledByName(Expression):
    """A spec's own check. As a bare callable, it gets only the values that its parameters name."""

    def __call__(self, values: Mapping[str, Any]) -> Any:
        target = self.target(values)
        if self.arguments is None:
            return target
        return target(**{python_name(n): values[n] for n in parameters_among(target, self.scope)})

    def check_parameters(self, target: Any) -> None:
        try:
            parameters_among(target, self.scope)
        except SpecError as error:
            raise self.place.error(f"{self.text}: {error}") from None


@functools.lru_cache(maxsize=4096)
def _literal_number(text: str) -> int | float | None:
    if not re.fullmatch(r"-?(0|[1-9]\d{0,30})(\.\d+)?(e-?\d+)?", text, re.ASCII):
        return None
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def parameters_among(function: Any, scope: Sequence[str]) -> Sequence[str]:
    """The names in `scope` that the function has parameters for."""
    parameters, named = inspect.signature(function).parameters.values(), by_python_name(scope)
    for parameter in parameters:
        if parameter.default is not parameter.empty or parameter.kind == parameter.VAR_KEYWORD:
            continue
        if parameter.name not in named:
            problem = f"the spec has nothing named '{parameter.name}' to pass to it."
            raise SpecError(problem + suggest(parameter.name, scope))
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
    return scope if takes_all else [named[p.name] for p in parameters if p.name in named]


def parse_expression(
    text: str, place: Place, scope: Sequence[str], inputs: Sequence[str] | None = None
) -> Expression:
    """Reads an expression over `scope`. With `inputs`, it may also be a bare callable."""
    text = YAML_INF_OR_NAN.sub(_python_inf_or_nan, text) if text not in scope else text
    module, tree = parse_text(text, place, scope)
    if notation.has_caret_power(text):
        raise place.error(notation.power_advice(text, is_code=True))
    used = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name)} - local_names(tree)
    known = {*scope, *_CONSTANTS, *imports.ALIASES, *_import_roots(tree, bool(module))}
    for name in sorted(used - known):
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


def _python_inf_or_nan(match: re.Match[str]) -> str:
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
        tree = ast.parse(" ".join(notation.ascii_signs(rest).splitlines()), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "too complex"
        reason = "a number starts with 0" if "leading zeros" in reason else reason.rstrip(".?")
        problem = f"`{text[:200]}` is not a Python expression: {reason}."
        raise place.error(problem, NotPython) from None
    if not "".join(scope).isascii():
        _restore_names(tree, by_python_name(scope), is_qualified=bool(module))
    return module, lists.expanded(tree, scope)


def _restore_names(tree: ast.AST, written: Mapping[str, str], is_qualified: bool) -> None:
    """Undoes the parser's normalising of names, so that they match the spec's again."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and (node.col_offset or not is_qualified):
            node.id = written.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = written.get(node.arg, node.arg)


def _import_roots(tree: ast.AST, is_qualified: bool) -> set[str]:
    """Names that only an import can check: `a` in `a.b`, and `f` in `file.py:f(x)`."""
    roots = [node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    if is_qualified and names:
        roots.append(min(names, key=lambda node: node.col_offset))
    return {root.id for root in roots if isinstance(root, ast.Name)}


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
        if imports.is_autograd_function(found):
            found = found.apply
        name = f"__imported_{len(self.namespace)}"
        self.namespace[name] = found
        return ast.copy_location(ast.Name(name, ast.Load()), node)


@functools.lru_cache(maxsize=4096)
def _compile(expression: Expression) -> tuple[str, CodeType, dict[str, Any]]:
    """Its source and its code, and the globals that they need."""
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


def not_a_boolean(expression: Expression, result: object) -> SpecError:
    kind = "function" if callable(result) else type(result).__name__
    hint = " Add () to call it." if callable(result) else ""
    return expression.place.error(f"`{expression.text}` gives a {kind}, not true or false.{hint}")
