"""Watches the kernels that Triton compiles for a GPU."""

import os
import time
import weakref
from collections import defaultdict
from contextlib import ExitStack
from typing import Any

import torch
from triton.runtime.jit import JITFunction

from opfuzz._triton import launches, tf32
from opfuzz._triton.grid import to_run
from opfuzz._triton.patching import patch

# By kernel, and by the precision of `tl.dot`, its compiled forms. Triton's own cache in memory
# ignores that precision, and must stay as the caller left it.
_caches: weakref.WeakKeyDictionary[Any, dict[str | None, Any]] = weakref.WeakKeyDictionary()


def install(undo: ExitStack) -> None:
    run, do_compile = JITFunction.run, JITFunction._do_compile

    def run_with_own_cache(kernel: Any, /, *args: Any, grid: Any, **kwargs: Any) -> Any:
        def checked(meta: Any) -> Any:
            return to_run(kernel.fn.__name__, grid(meta) if callable(grid) else grid)

        launches.current.compiled += 1
        given = dict(zip(kernel.arg_names, args)) | kwargs
        constants = (given.get(p.name, p.default) for p in kernel.params if p.is_constexpr)
        launches.current.note_blocks(constants)
        tf32.note_override(kernel.fn)
        precision, theirs = os.environ.get("TRITON_F32_DEFAULT"), kernel.device_caches
        ours = _caches.setdefault(kernel, {})
        kernel.device_caches = ours.setdefault(precision, defaultdict(kernel.create_binder))
        try:
            return run(kernel, *args, grid=grid if torch.version.hip else checked, **kwargs)
        finally:
            kernel.device_caches = theirs

    def timed_compile(*args: Any, **kwargs: Any) -> Any:
        began = time.monotonic()
        try:
            return do_compile(*args, **kwargs)
        finally:
            launches.current.compilations += 1
            launches.current.compile_seconds += time.monotonic() - began

    patch(undo, JITFunction, "run", run_with_own_cache)
    patch(undo, JITFunction, "_do_compile", timed_compile)
