"""Reads what a sandbox printed before it died or was stopped."""

import re
import signal
from pathlib import Path

from opfuzz._core.errors import is_library_file

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_DUMP = re.compile(
    r"Fatal Python error|(Current t|T)hread 0x|Stack \(|Extension modules|  (File|<)"
)
_COMPILERS = re.compile(
    r"triton/(compiler/|backends/.*/compiler|runtime/build|testing)|torch/utils/cpp_extension"
    r"|torch/utils/file_baton|torch/_dynamo/convert_frame|torch/_inductor/(codecache|async_compile)"
    r"|torch/_dynamo/(symbolic_convert|output_graph|variables/)|torch/fx/(interpreter|passes/)"
    r"|torch/_inductor/(codegen/|graph|ir|lowering|scheduler|compile_fx|cpp_builder|fx_passes/)"
    r"|numba/core/compiler|cupy/cuda/compiler"
    r"|triton/runtime/autotuner.py.* in _?bench|torch/_inductor/.* in (compile_fx|autotune|bench)"
)
_LINES = 3


def is_compiling(stacks: str) -> bool:
    return any(_COMPILERS.search(frame[0]) for frame in _FRAME.finditer(stacks))


def how_it_ended(code: int) -> str:
    if code >= 0:
        return f"exit code {code}"
    names = {number.value: number.name for number in signal.Signals}
    return names.get(-code, f"signal {-code}")


def crash_notes(log: str) -> tuple[str, ...]:
    """Where the op was, and the last lines that it printed."""
    frames = (frame for frame in _FRAME.findall(log) if not is_library_file(frame[0]))
    notes = [f"At {Path(file).name}:{line} in {name}" for file, line, name in frames][:1]
    return (*notes, *printed(log))


def printed(log: str) -> tuple[str, ...]:
    lines = [line.strip() for line in log.splitlines() if line.strip() and not _DUMP.match(line)]
    return tuple(f"It printed: {line[:300]}" for line in lines[-_LINES:])
