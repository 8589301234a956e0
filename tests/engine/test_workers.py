"""Whatever the op does to its process, the run goes on and nothing is left behind."""

import json
import os
import signal
import subprocess
import time

import psutil
import pytest
from helpers import COMMAND, opfuzz, rows_spec, write

from opfuzz._engine.sandbox.forking import long_time_slices

DISASTERS = {
    "segfaults": ("crash", [1, 18], "SIGSEGV"),
    "aborts": ("crash", [4, 1], "SIGABRT"),
    "exits": ("crash", [4, 1], "exit code 0"),
    "crashes_in_backward": ("crash", [1, 10], "The backward ended"),
    "hangs": ("timeout", [6, 1], "within 3 s"),
    "hoards_memory": ("crash", [6, 1], "0.25 GiB"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("disasters")


@pytest.fixture(scope="module")
def ran(folder):
    for name in (*DISASTERS, "row_max"):
        write(folder / "specs" / f"{name}.yaml", rows_spec(f"KERNELS:{name}"))
    flags = ["--timeout", 3, "--memory", 0.25, "--shrink-time", 200, "--cases", 30, "--seed", 1]
    return opfuzz(folder, "run", "specs", "--workers", 2, "--dtype", "float32", *flags)


@pytest.mark.parametrize("name", DISASTERS)
def test_a_disaster_becomes_a_shrunk_finding(ran, name):
    check, shape, words = DISASTERS[name]
    failure = ran.failure(name)
    assert (failure["check"], failure["shapes"]) == (check, {"x": shape})
    assert words in failure["message"] and not failure["flaky"]
    assert ran.result("row_max")["status"] == "passed"


def test_a_leak_is_not_blamed_on_the_case_that_crosses_the_limit(tmp_path):
    spec = rows_spec("KERNELS:leaks_memory", "x.amax(-1)", "checks: {gradient: false}")
    write(tmp_path / "leak.yaml", spec)
    flags = ["--memory", 0.06, "--cases", 60, "--dtype", "float32", "--seed", 1, "--workers", 1]
    result = opfuzz(tmp_path, "run", "leak.yaml", *flags).result("leak")
    assert (result["status"], result["cases"]) == ("passed", 60)


@pytest.mark.skipif(not hasattr(os, "SCHED_BATCH"), reason="only Linux has batch scheduling")
def test_long_time_slices_end_with_the_search():
    before = os.sched_getscheduler(0), os.nice(0)
    with pytest.raises(KeyError), long_time_slices(timeout=30):
        during = os.sched_getscheduler(0)
        raise KeyError
    if during == before[0]:
        pytest.skip("this system keeps its scheduling policy")
    assert during == os.SCHED_BATCH and (os.sched_getscheduler(0), os.nice(0)) == before


def test_a_crash_says_where_the_op_was_and_what_it_printed(ran):
    where, printed = ran.failure("aborts")["notes"][:2]
    assert where.startswith("At kernels.py:") and printed == "It printed: giving up on 4 rows"


@pytest.mark.slow
def test_disasters_replay_under_the_limits_that_they_broke(ran, folder):
    assert opfuzz(folder, "replay", "corpus").statuses == ["failing"] * len(DISASTERS)


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow), signal.SIGKILL]
)
def test_stopping_keeps_what_was_found_and_leaves_no_process(tmp_path, number):
    write(tmp_path / "short.yaml", rows_spec("KERNELS:reads_40_columns"))
    write(tmp_path / "stuck.yaml", rows_spec("KERNELS:starts_a_child_and_hangs"))
    flags = ["--timeout", "500", "--dtype", "fp32", "--workers", "2", "--json", "report.json"]
    command = [*COMMAND, "run", ".", "--cases", "50", "--seed", "1", "--device", "cpu", *flags]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_until((tmp_path / "started").exists)
            wait_until(lambda: any(tmp_path.glob("corpus/short/reference-*")))
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(number)
        out = process.stdout.read()
    assert int((tmp_path / "started").read_text()) in [member.pid for member in family]
    wait_until(lambda: not any(map(is_alive, family)))
    if number != signal.SIGKILL:
        assert process.returncode == 130 and "Interrupted. 1 failed, 1 skipped" in out
        assert "FAILED short" in out and "--seed 1" in out
        assert json.loads((tmp_path / "report.json").read_text())["interrupted"]
