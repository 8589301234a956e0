"""Tells whether the op launches a kernel of its own, or only calls torch."""

import sys
from dataclasses import replace
from types import FrameType
from typing import Any

from opfuzz._core.case import Case
from opfuzz._core.errors import is_library_file
from opfuzz._execute.call import Runner

_LIBRARIES = {"torch", "numpy", "scipy", *sys.stdlib_module_names}
_TORCH_NAMESPACES = ("aten.", "prims.", "profiler.")
# With these, code hands a tensor's memory to a kernel, as through ctypes or CuPy.
_RAW_ACCESS = ("data_ptr", "numpy")


def launches_own_kernel(runner: Runner, case: Case) -> bool | None:
    """Watches one more forward. None if that raised."""
    op, seen = runner.op, list[bool]()

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if _is_own_kernel(frame, event, function):
            seen.append(True)
            sys.setprofile(None)

    def watched(values: dict[str, Any]) -> Any:
        before = sys.getprofile()
        sys.setprofile(watch)
        try:
            return op(values)
        finally:
            sys.setprofile(before)

    outcome = replace(runner, op=watched).forward(case)
    return None if outcome.error else bool(seen or outcome.launches)


def _is_own_kernel(frame: FrameType, event: str, function: Any) -> bool:
    if event == "call":
        # An operator that was registered with torch.library.
        is_operator = frame.f_code.co_name == "__call__"
        is_operator &= frame.f_globals.get("__name__") == "torch._ops"
        return is_operator and not str(frame.f_locals.get("self")).startswith(_TORCH_NAMESPACES)
    if event != "c_call":
        return False
    package = (function.__module__ or "builtins").partition(".")[0]
    is_foreign = package not in _LIBRARIES or function.__name__ in _RAW_ACCESS
    return is_foreign and not is_library_file(frame.f_code.co_filename)
