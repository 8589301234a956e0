"""Rewrites a kernel so that Python gives its source the meaning that Triton's compiler does."""

import ast
import functools
import importlib
import inspect
import sys
import textwrap
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra.cuda import libdevice
from triton.runtime.interpreter import TensorHandle, _patch_lang, interpreter_semantic

from opfuzz._core.errors import Unsupported
from opfuzz._triton.interpreter import reductions
from opfuzz._triton.interpreter.arithmetic import numpy_dtype, values_of
from opfuzz._triton.launches import KernelError, StaticAssertionError
from opfuzz._triton.patching import patch

# The name under which a rewritten kernel finds this module.
_SELF = "_opfuzz_"
# By the id of what `tl` held before it was patched, what it holds now.
_patched: dict[int, Any] = {}


def patch_as_triton_does() -> Callable[[], None]:
    """Gives the function that undoes it."""
    scope = _patch_lang(types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    restore: Callable[[], None] = scope.restore
    return restore


def install(undo: ExitStack) -> None:
    """Patches `tl` once. Triton does it anew for each call of a function, which is slow."""
    # Triton imports this on first use, and it would keep the patched functions for good.
    importlib.import_module("triton.compiler.code_generator")
    before = dict(vars(tl))
    undo.callback(patch_as_triton_does())
    for owner in (tl, tl.core, tl.tensor):
        patch(undo, owner, "reduce", reductions.reduce)
        patch(undo, owner, "associative_scan", reductions.associative_scan)
    for owner in (tl, tl.core):
        patch(undo, owner, "static_assert", _static_assert)
    # Triton's own code asks `if other` to tell a tensor from None. A kernel's tests use `truth`.
    patch(undo, tl.tensor, "__bool__", lambda self: True)
    patch(undo, tl.tensor, "__index__", lambda self: int(self.handle.data.item()))
    _patched.update({id(old): vars(tl)[n] for n, old in before.items() if vars(tl)[n] is not old})
    undo.callback(_patched.clear)


@functools.cache
def rewritten(function: Any) -> Callable[..., Any]:
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError:
        raise KernelError(f"Triton needs the source of {function.__name__} in a file") from None
    definition: Any = ast.parse(textwrap.dedent("".join(lines))).body[0]
    definition.decorator_list, definition.returns = [], None
    definition.args.defaults = []
    definition.args.kw_defaults = [None] * len(definition.args.kwonlyargs)
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    # An outer function supplies this module and the closure, so the user's globals stay untouched.
    closure = {_SELF: sys.modules[__name__], **inspect.getclosurevars(function).nonlocals}
    outer: Any = ast.parse(f"def outer({', '.join(closure)}): return {definition.name}")
    outer.body[0].body.insert(0, ast.increment_lineno(definition, first - 1))
    _Rewriter().visit(definition)
    made: dict[str, Any] = {}
    code = compile(ast.fix_missing_locations(outer), function.__code__.co_filename, "exec")
    exec(code, function.__globals__, made)
    new: types.FunctionType = made["outer"](**closure)
    new.__defaults__, new.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return new


def _ours(name: str, node: ast.AST, *args: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Name(_SELF, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(ast.copy_location(function, node), list(args), []), node)


class _Rewriter(ast.NodeTransformer):
    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        is_unpacked = isinstance(node.targets[0], ast.Tuple)
        node.value = _ours("unpacked" if is_unpacked else "assigned", node.value, node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        self.generic_visit(node)
        if node.value and "constexpr" not in ast.unparse(node.annotation):
            node.value = _ours("assigned", node.value, node.value)
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        name = ast.unparse(node.iter.func) if isinstance(node.iter, ast.Call) else ""
        self.generic_visit(node)
        if isinstance(node.iter, ast.Call) and name.rpartition(".")[2] == "range":
            node.iter.func = _ours("loop", node.iter).func
        return node

    def visit_If(self, node: Any) -> ast.AST:
        self.generic_visit(node)
        node.test = _ours("truth", node.test, node.test)
        visited: ast.AST = node
        return visited

    visit_IfExp = visit_While = visit_If

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        """To the compiler it is a `tl.device_assert`, which may test a whole block."""
        self.generic_visit(node)
        node.test = _ours("holds", node.test, node.test)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _ours("callee", node.func, node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        is_value = node.attr == "value" and isinstance(node.ctx, ast.Load)
        return _ours("value_of", node, node.value) if is_value else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _ours("negated", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        lazy = (ast.Lambda(ast.arguments([], [], None, [], [], None, []), v) for v in node.values)
        return _ours("boolean", node, ast.Constant(isinstance(node.op, ast.And)), *lazy)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1:
            return self.generic_visit(node)
        pairs = zip([node.left, *node.comparators], node.ops, node.comparators)
        # Parsed again, since an operand in the middle stands in two comparisons.
        text = " and ".join(ast.unparse(ast.Compare(a, [op], [b])) for a, op, b in pairs)
        chain = ast.increment_lineno(ast.parse(text, mode="eval").body, node.lineno - 1)
        visited: ast.AST = self.visit(chain)
        return visited


def assigned(value: Any) -> Any:
    return interpreter_semantic.to_tensor(value, False)


def unpacked(values: Any) -> Any:
    return tuple(map(assigned, values))


def loop(arg1: Any, arg2: Any = None, step: Any = None, **_: object) -> Iterator[Any]:
    """The variable is a tensor, as wide as the widest bound."""
    start, end = (0, arg1) if arg2 is None else (arg1, arg2)
    bounds = [interpreter_semantic.to_tensor(x) for x in (start, end, 1 if step is None else step)]
    if not all(bound.dtype.is_int() and not bound.type.is_block() for bound in bounds):
        raise KernelError("the bounds and the step of a loop must be scalar integers")
    dtype = functools.reduce(interpreter_semantic.integer_promote_impl, (b.dtype for b in bounds))
    return (
        tl.tensor(TensorHandle(np.array([index], numpy_dtype(dtype)), dtype), dtype)
        for index in range(*bounds)
    )


def callee(function: Any) -> Any:
    """Covers what was imported by name, and so has escaped the patches of `tl`."""
    if function is min or function is max:
        return functools.partial(_extreme, function)
    function = _patched.get(id(function), function)
    if getattr(function, "__module__", None) == "triton.language.extra.libdevice":
        name = function.__name__
        if not (function := getattr(libdevice, name, None)):
            raise Unsupported(f"Triton's interpreter cannot run libdevice.{name}.")
    if tl.core.is_builtin(function):
        return functools.partial(function, _semantic=interpreter_semantic)
    return function


def value_of(constant: Any) -> Any:
    """A constexpr argument is a plain value here."""
    return getattr(constant, "value", constant)


def truth(value: Any) -> bool:
    value = value.condition if isinstance(value, tl.condition) else value
    if not isinstance(value, tl.tensor):
        return bool(value)
    if value.handle.data.size > 1:
        raise KernelError("a condition must be a scalar")
    return bool(values_of(value.handle).item())


def holds(value: Any) -> bool:
    return bool(value.handle.data.all() if isinstance(value, tl.tensor) else value)


def negated(value: Any) -> Any:
    return value == 0 if isinstance(value, tl.tensor) else not value


def boolean(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Only a constexpr cuts it short. Tensors are combined element by element."""
    tensors = []
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    combine = tl.tensor.logical_and if is_and else tl.tensor.logical_or
    return functools.reduce(combine, tensors) if tensors else value


def _extreme(function: Any, *values: Any) -> Any:
    if not any(isinstance(value, tl.tensor) for value in values):
        return function(*values)
    return functools.reduce(tl.minimum if function is min else tl.maximum, values)


def _static_assert(cond: Any, msg: str = "", **_: object) -> None:
    if not truth(cond):
        raise StaticAssertionError(msg)
