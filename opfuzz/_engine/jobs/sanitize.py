"""Runs a saved case under NVIDIA's compute-sanitizer.

As a program, this is what the sanitizer starts: it calls the op once, without guard bands.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from opfuzz._core.errors import OpfuzzError
from opfuzz._core.findings import Finding, Kind
from opfuzz._engine.messages import Replay

TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")
_PROGRAM, _PREFIX, _FOUND = "compute-sanitizer", "=========", 99
_CALLING = "opfuzz: calling the op"
_SECONDS, _LINES, _MOST_BYTES = 600, 6, 2**20
_UNABLE = re.compile(r"Device not supported|before first instrumented|Internal Sanitizer Error")
# The exit code tells of a finding only if the program succeeded, so the log decides. A long log
# is cut before its summary.
_ERRORS = re.compile(
    r"^(Invalid __|Uninitialized __|Barrier error|Error: Race reported)"
    r"|SUMMARY: (.*\()?[1-9]\d* error"
)
_NO_FINDING = re.compile(
    r"COMPUTE-SANITIZER|SUMMARY:|Target application returned|process didn't terminate"
    r"|The application may have hit an error"
)
# Without padding, a stray access may land in the next allocation, where it is legal.
_MEMCHECK = "--destroy-on-device-error", "kernel", "--padding", "4096"


class Unchecked(OpfuzzError):
    """The sanitizer could not check the op."""


def program() -> str:
    homes = [*map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{home}/bin" for home in homes if home)]
    if found := shutil.which(_PROGRAM, path=os.pathsep.join(folders)):
        return found
    raise OpfuzzError(
        f"--sanitize: {_PROGRAM} is missing. It comes with the CUDA toolkit: put it on PATH, or "
        "set CUDA_HOME."
    )


def sanitize(job: Replay, tool: str) -> Finding | None:
    from opfuzz._execute.device import UNCACHED

    # torch probes CUDA with calls that may fail, which the sanitizer would report as API errors.
    flags = ["--tool", tool, "--error-exitcode", str(_FOUND), "--report-api-errors", "no"]
    flags += _MEMCHECK if tool == "memcheck" else ()
    arguments = [job.folder, job.target.path, job.judging.device, job.target.op or ""]
    command = [program(), *flags, sys.executable, "-P", "-m", __name__, *map(str, arguments)]
    with tempfile.TemporaryFile() as log:
        try:
            code = subprocess.run(
                command, env=os.environ | UNCACHED, stdout=log, stderr=log, timeout=_SECONDS
            ).returncode
        except subprocess.TimeoutExpired:
            raise Unchecked(f"{_PROGRAM} did not end within {_SECONDS} s.") from None
        log.seek(0)
        return _read(tool, code, log.read(_MOST_BYTES).decode(errors="replace"))


def _read(tool: str, code: int, log: str) -> Finding | None:
    own = [line.removeprefix(_PREFIX).strip() for line in log.splitlines() if _PREFIX in line]
    has_errors = code == _FOUND or any(map(_ERRORS.search, own))
    own = [line for line in own if line and not _NO_FINDING.search(line)]
    unable = next(filter(_UNABLE.search, own), None)
    if has_errors and own and not unable:
        details = [line for line in own[1:_LINES] if not re.match("Saved host|Host Frame", line)]
        message = f"{_PROGRAM}'s {tool} found: {own[0]}"
        return Finding("memory", "sanitizer", Kind(tool), message, notes=tuple(details))
    if code or has_errors or unable or _CALLING not in log:
        last = unable or log.strip().rpartition("\n")[2][:300]
        raise Unchecked(f"{_PROGRAM} could not check the op (exit code {code}): {last}")
    return None


def _main(folder: str, path: str, device: str, op: str) -> None:
    from opfuzz._corpus import store
    from opfuzz._corpus.fitting import fitted
    from opfuzz._corpus.record import read_record
    from opfuzz._judge.judge import Judge
    from opfuzz._load.load import load_spec

    spec, judging = load_spec(Path(path), op or None), read_record(Path(folder)).judging
    judge = Judge(spec, replace(judging, device=device), without_guards=True)
    case = fitted(spec, store.load(Path(folder)))
    print(_CALLING, flush=True)
    judge.call(case)


if __name__ == "__main__":
    _main(*sys.argv[1:])
