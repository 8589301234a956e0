"""Launches a kernel on the interpreter, with its arguments and its grid as a GPU gets them."""

import dataclasses
import functools
import inspect
import math
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter, jit
from triton.runtime.interpreter import TensorHandle, interpreter_builder
from triton.tools.tensor_descriptor import TensorDescriptor

from opfuzz._core.errors import OpfuzzError, Unsupported, describe_with_line
from opfuzz._triton import launches, tf32
from opfuzz._triton.grid import to_run
from opfuzz._triton.interpreter import accesses, arithmetic, language, libdevice, narrow
from opfuzz._triton.interpreter.accesses import Builder, Running
from opfuzz._triton.interpreter.memory import Memory, Pointer
from opfuzz._triton.interpreter.programs import Programs
from opfuzz._triton.launches import Launches, Program, TooSlow
from opfuzz._triton.patching import patch

# A launch is slow if it takes this share of --timeout. It is given up if it also has many
# programs, or if it would use up most of the timeout.
_SLOW_SHARE, _MOST_SHARE = 0.1, 0.8
_MANY_PROGRAMS, _MOST_PROGRAMS = 1024, 2**24
_SAMPLE_SECONDS = 0.05
# An exception that comes from these modules is no fault of the kernel's.
_MACHINERY = {module.__name__ for module in (interpreter, accesses, arithmetic, libdevice, narrow)}


def install(undo: ExitStack) -> None:
    language.install(undo)
    # The overflow checks are dead code outside debug mode, and double the cost of an integer step.
    options = dataclasses.replace(interpreter_builder.options, sanitize_overflow=False)
    patch(undo, interpreter_builder, "options", options)
    patch(undo, interpreter_builder, "__class__", Builder)
    patch(undo, interpreter, "_convert_float", arithmetic.convert_float)
    patch(undo, interpreter.InterpretedFunction, "run", _run)
    # torch imports Triton early. If the op's file asks for the interpreter after that, functions
    # such as tl.sum have been set up for the compiler.
    for kind in (interpreter.InterpretedFunction, jit.JITFunction):
        patch(undo, kind, "__call__", _call)


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return language.rewritten(function.fn)(*args, **kwargs)


class _NotCompiled:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Unsupported(f"Triton's interpreter compiles nothing, so a kernel has no {name}.")


def _run(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    if warmup:
        return _NotCompiled()
    seen, signature = launches.current, _signature(kernel.fn)
    seen.interpreted += 1
    tf32.note_override(kernel.fn)
    # The rest are options of the compiler.
    bound = signature.bind(*args, **{n: v for n, v in kwargs.items() if n in signature.parameters})
    bound.apply_defaults()
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    sizes = to_run(kernel.fn.__name__, grid(bound.arguments) if callable(grid) else grid)
    if math.prod(sizes):
        arguments = _Arguments()
        values = {
            name: arguments.convert(name, value, signature.parameters[name].annotation)
            for name, value in bound.arguments.items()
        }
        # Only a constexpr is still a plain number.
        seen.note_blocks(values.values())
        _run_programs(kernel.fn, values, sizes, arguments.memories)
        for storage, copy in arguments.copies.values():
            storage.copy_(copy)
    return _NotCompiled()


_signature = functools.cache(inspect.signature)


class _Arguments:
    def __init__(self) -> None:
        self.memories: list[Memory] = []
        # By address, each storage on a GPU, and its copy on the CPU.
        self.copies: dict[int, tuple[Any, Any]] = {}

    def convert(self, name: str, value: Any, annotation: Any = "") -> Any:
        declared = "" if annotation is inspect.Parameter.empty else jit._normalize_ty(annotation)
        if "constexpr" in declared:
            return value
        if isinstance(value, bool | int | float):
            is_typed = declared in jit.type_canonicalisation_dict.values()
            dtype = tl.str_to_ty(declared if is_typed else jit.mangle_type(value), None)
            return tl.tensor(arithmetic.rounded(np.array([value]), dtype), dtype)
        if isinstance(value, tuple):
            items = [self.convert(f"{name}[{index}]", item) for index, item in enumerate(value)]
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        if isinstance(value, TensorDescriptor):
            descriptor = interpreter._implicit_cvt(value)
            descriptor.handle.base = self.convert(name, value.base).handle
            return descriptor
        return self._pointer(name, value) if hasattr(value, "data_ptr") else value

    def _pointer(self, name: str, value: Any) -> Any:
        tensor = value.base if isinstance(value, jit.TensorWrapper) else value
        storage = tensor.untyped_storage()
        if storage.device.type != "cpu":
            if storage.data_ptr() not in self.copies:
                self.copies[storage.data_ptr()] = storage, storage.cpu()
            storage = self.copies[storage.data_ptr()][1]
        self.memories.append(memory := Memory(name, tensor, storage.data_ptr()))
        dtype = tl.str_to_ty(jit.mangle_type(value), None)
        address = np.array([memory.address], np.uint64)
        return tl.tensor(TensorHandle(address, Pointer(dtype, memory)), dtype)


def _run_programs(
    function: Callable[..., Any], values: dict[str, Any], grid: Program, memories: list[Memory]
) -> None:
    seen, body, count = launches.current, language.rewritten(function), math.prod(grid)
    seen.programs = max(seen.programs, count)
    began, done = time.process_time(), 0

    def run_program() -> None:
        nonlocal done
        _check_pace(seen, count, done, time.process_time() - began)
        body(**values)
        done += 1

    programs = Programs(grid, seen.plan.order, seen.seed, run_program)
    interpreter_builder.running = Running(function.__name__, seen, programs, memories)
    interpreter_builder.set_grid_dim(*grid)
    interpreter_builder.set_grid_idx(0, 0, 0)
    try:
        programs.run()
    except Exception as error:
        if isinstance(error, AssertionError | OpfuzzError) or not _is_from_machinery(error):
            raise
        raise Unsupported(f"Triton's interpreter failed: {describe_with_line(error)}.") from None
    finally:
        del interpreter_builder.running


def _check_pace(seen: Launches, count: int, done: int, seconds: float) -> None:
    """Programs that keep finishing are no hang, so their number must not cause a timeout."""
    each = seconds / done if done and seconds > _SAMPLE_SECONDS else 0.0
    end = time.monotonic() - seen.began + each * (count - done)
    is_too_much = count > _MANY_PROGRAMS or end > _MOST_SHARE * seen.timeout
    if count > _MOST_PROGRAMS or (is_too_much and each * count > _SLOW_SHARE * seen.timeout):
        raise TooSlow(f"a launch of {count:,} programs is too slow under Triton's interpreter.")


def _is_from_machinery(error: Exception) -> bool:
    modules = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    last = [name for name in modules if not name.startswith(("numpy", "scipy"))][-1]
    # Triton's own code may expect a constexpr where the interpreter has a plain value.
    return last in _MACHINERY or (isinstance(error, AttributeError) and last.startswith("triton."))
