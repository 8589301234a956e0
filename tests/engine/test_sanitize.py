"""`replay --sanitize`, with a script that stands in for compute-sanitizer."""

import os

import pytest
from cli.test_replay import save
from helpers import opfuzz, rows_spec, write

from opfuzz._core.errors import OpfuzzError
from opfuzz._engine.jobs import sanitize

STAND_IN = """#!/bin/sh
[ "$1 $2 $3 $4" = "--tool memcheck --error-exitcode 99" ] || exit 3
shift 6
[ "$1 $2 $3" = "--destroy-on-device-error kernel --padding" ] || exit 3
shift 4
"$@"
printf "$SAYS"
exit $CODE
"""
KERNEL = """
import os

def row_max(x):
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") == "1":
        open("uncached", "w").close()
    return x.amax(-1)
"""
CLEAN, REFUSAL = "========= ERROR SUMMARY: 0 errors\n", "========= Error: Device not supported\n"
BAD_READ = (
    "========= COMPUTE-SANITIZER\n========= Invalid __global__ read of size 4 bytes\n"
    "=========     at gather_kernel+0x70\n========= ERROR SUMMARY: 1 error\n"
)


@pytest.mark.parametrize(
    ("says", "code", "status", "words"),
    [
        (BAD_READ, 99, "failing", "found: Invalid __global__ read of size 4 bytes\n  at gather"),
        pytest.param(CLEAN, 0, "fixed", "memcheck found nothing", marks=pytest.mark.slow),
        pytest.param(REFUSAL, 99, "inconclusive", "could not check", marks=pytest.mark.slow),
    ],
)
def test_the_verdict_holds_what_the_sanitizer_said(tmp_path, says, code, status, words):
    write(tmp_path / "bin" / "compute-sanitizer", STAND_IN).chmod(0o755)
    write(tmp_path / "specs" / "kernel.py", KERNEL)
    write(tmp_path / "specs" / "s.yaml", rows_spec("kernel.py:row_max"))
    save(tmp_path, "s")
    path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "SAYS": says, "CODE": str(code)}
    ran = opfuzz(tmp_path, "replay", "corpus", "--sanitize", env=env)
    assert ran.statuses == [status] and words in ran.out and (tmp_path / "uncached").exists()


def test_a_missing_sanitizer_is_an_error(monkeypatch):
    monkeypatch.setattr(sanitize.shutil, "which", lambda *_, **__: None)
    with pytest.raises(OpfuzzError, match="compute-sanitizer is missing"):
        sanitize.program()


ABORTED = (
    "========= Error: process didn't terminate successfully\n"
    "========= Target application returned an error\n"
)


@pytest.mark.parametrize("code", [0, 1, 99, -6])
@pytest.mark.parametrize("log", [BAD_READ, BAD_READ.partition("========= ERROR")[0] + ABORTED])
def test_a_finding_counts_whatever_the_exit_code(log, code):
    finding = sanitize._read("memcheck", code, log)
    assert finding.message.endswith("found: Invalid __global__ read of size 4 bytes")


@pytest.mark.parametrize("summary", [CLEAN, "========= ERROR SUMMARY: 1 error\n"])
def test_a_program_that_only_died_is_unchecked(summary):
    with pytest.raises(sanitize.Unchecked):
        sanitize._read("memcheck", 1, f"opfuzz: calling the op\n{ABORTED}{summary}")
