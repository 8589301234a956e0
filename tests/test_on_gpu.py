"""tests/on_gpu.py, with steps that only pretend and on the simulated device."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import on_gpu
import psutil
import pytest
from execute.test_device import OPS, on_sim
from helpers import ROOT, rows_spec, write

SCRIPT = ROOT / "tests" / "on_gpu.py"
BARE = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTEST_PLUGINS")}
# It ignores SIGINT, and so does its child, which has a group of its own.
HANGS = """
import os, pathlib, signal, subprocess, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "300"], start_new_session=True)
pathlib.Path(os.environ["PIDS"]).write_text(f"{os.getpid()} {child.pid}")
time.sleep(300)
"""


def writes(text, code=0):
    return f"import sys; open(sys.argv[1], 'w').write({text!r}); sys.exit({code})"


def results(*statuses):
    rest = {"spec": "s", "dtype": "float32", "failures": [], "known": {}, "reason": None}
    found = [{"status": status, **rest} for status in statuses]
    return json.dumps({"environment": {"device": "toy:0"}, "errors": [], "results": found})


PASSES = writes(results("passed"))


def pretending(code, **options):
    return on_gpu.Step("pretends", [sys.executable, "-c", code], **options)


def script_with(folder, *steps):
    """The command for on_gpu.py with these steps in place of its own."""
    steps = [pretending(step) if isinstance(step, str) else step for step in steps]
    lines = [f"import sys; sys.path.insert(0, {str(SCRIPT.parent)!r})"]
    lines += ["from on_gpu import Step, main", f"sys.exit(main(lambda device: {steps!r}))"]
    (folder / "script.py").write_text("\n".join(lines))
    return [sys.executable, "script.py"]


def start(folder, command, out="out", **variables):
    env = BARE | {"PIDS": str(folder / "pids"), "RESULTS": str(folder / out)} | variables
    env["TMPDIR"] = str(folder)
    return subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)


def call(folder, command, out="out", **variables):
    with start(folder, command, out, **variables) as process:
        return process.communicate(timeout=300)[0], process.returncode


def statuses(out):
    rows = re.findall(r"^\| (\d+) \| .*? \| (.*?) \|", (out / "report.md").read_text(), re.M)
    return {int(number): status for number, status in rows}


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


def hanging(folder):
    path = folder / "pids"
    assert wait_for(lambda: path.exists() and path.read_text())
    return list(map(int, path.read_text().split()))


def is_gone(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_the_plan_has_every_test_and_spec_once_in_order_of_value():
    import test_cuda

    smoke, *steps = on_gpu.plan("cuda")
    tests = [name for name in vars(test_cuda) if name.startswith("test_")]
    assert smoke.name == "smoke test" and [step.name for step in steps[: len(tests)]] == tests
    specs = [[p for p in step.command if isinstance(p, Path)] for step in steps[len(tests) : -3]]
    assert {path.stem for path in specs[0]} == set(on_gpu.CORE)
    assert sorted(p for paths in specs for p in paths) == sorted(ROOT.glob("specs/*/*.yaml"))
    assert all(step.is_measured and step.cores == on_gpu.CORES for step in steps[-3:])


def test_only_what_passed_reads_as_passed(tmp_path):
    def junit(cases):
        return pretending(writes(f"<testsuite>{cases}</testsuite>"), is_test=True)

    expected = [
        (PASSES, "passed"),
        ("import os; print('last words'); os.kill(os.getpid(), 9)", "error"),
        ("pass", "error"),
        (writes(results("passed")[:-9]), "error"),
        (writes("[]"), "error"),
        (writes(results()), "error"),
        (writes(results("passed"), code=3), "error"),
        (writes(results("passed", "failed"), code=1), "failed"),
        (writes(results("passed", "inconclusive")), "inconclusive"),
        (writes(results("skipped"), code=2), "skipped"),
        (writes(results("passed", "known")), "known"),
        (junit("<testcase name='a'/>"), "passed"),
        (junit("<testcase name='a'/><testcase name='b'><skipped/></testcase>"), "skipped"),
        (junit("<testcase name='a'><failure/></testcase>"), "failed"),
        (junit("<testcase/>"), "error"),
        (junit("<testc"), "error"),
    ]
    _, code = call(tmp_path, [*script_with(tmp_path, *(step for step, _ in expected)), "out"])
    assert list(statuses(tmp_path / "out").values()) == [status for _, status in expected]
    report = (tmp_path / "out/report.md").read_text()
    assert code == 1 and "last words" in report and "Ran on device toy:0." in report


def test_a_hang_is_killed_with_its_children_and_not_tried_again(tmp_path):
    script = script_with(tmp_path, PASSES, pretending(HANGS, seconds=3), PASSES)
    out, code = call(tmp_path, [*script, "out", "--seconds", "20"])
    assert (code, statuses(tmp_path / "out")) == (1, {1: "passed", 2: "timed out", 3: "passed"})
    assert "To go on" not in out and wait_for(lambda: all(map(is_gone, hanging(tmp_path))))


def test_the_command_goes_on_in_an_empty_folder_from_where_the_time_ran_out(tmp_path):
    slow = f"import os, time; time.sleep(float(os.environ['DELAY'])); {PASSES}"
    script = script_with(tmp_path, PASSES, slow, slow, PASSES)
    out, _ = call(tmp_path, [*script, tmp_path / "out", "--seconds", "5"], DELAY="300")
    first, command = statuses(tmp_path / "out"), out.splitlines()[-1]
    undone = [number for number, status in first.items() if status in on_gpu.UNDONE]
    assert undone[-2:] == [3, 4] and first[4] == "not run"
    assert command in (tmp_path / "out/report.md").read_text()
    shutil.rmtree(tmp_path / "out")
    out, code = call(tmp_path, ["sh", "-c", command], "next", DELAY="0")
    assert (code, statuses(tmp_path / "next")) == (0, dict.fromkeys([1, *undone], "passed"))
    assert "of the 4 steps" in out and "To go on" not in out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_a_report(tmp_path, number):
    script = script_with(tmp_path, PASSES, HANGS, PASSES)
    with start(tmp_path, [*script, "out"]) as process:
        pids = hanging(tmp_path)
        assert wait_for(lambda: statuses(tmp_path / "out")[2] == "cut off")
        process.send_signal(number)
        process.communicate(timeout=60)
    for pid in pids if number == signal.SIGKILL else ():
        os.kill(pid, signal.SIGKILL)
    assert statuses(tmp_path / "out") == {1: "passed", 2: "cut off", 3: "not run"}
    assert "script.py out --steps 2-3" in (tmp_path / "out/report.md").read_text()
    assert process.returncode and wait_for(lambda: all(map(is_gone, pids)))


def test_a_fault_of_the_script_itself_is_reported(tmp_path):
    script = script_with(tmp_path, PASSES, on_gpu.Step("absent", ["./absent"]))
    assert call(tmp_path, [*script, "out"])[1] == 1
    assert statuses(tmp_path / "out") == {1: "passed", 2: "not run"}
    assert "FileNotFoundError" in (tmp_path / "out/report.md").read_text()


def test_keep_going_passes_the_smoke_test_by_and_an_earlier_report_is_kept(tmp_path):
    script = script_with(tmp_path, "pass", PASSES)
    call(tmp_path, [*script, "out"])
    call(tmp_path, [*script, "out", "--keep-going"])
    assert statuses(tmp_path / "out") == {1: "error", 2: "not run"}
    assert statuses(tmp_path / "out/part-2") == {1: "error", 2: "passed"}


def test_a_case_too_large_for_the_archive_is_left_out_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(on_gpu, "ARCHIVE_BYTES", 5000)
    for name, size in {"large/a": 1, "large/b": 9000, "small/a": 1}.items():
        write(tmp_path / name, "x" * size)
    archive = tmp_path / "cases.tar.gz"
    assert on_gpu.pack(archive, tmp_path, [tmp_path / "large", tmp_path / "small"]) == ["large"]
    with tarfile.open(archive) as tar:
        assert tar.getnames() == ["small/a"]


def test_without_a_device_it_says_why_and_runs_no_more(tmp_path):
    out, code = call(tmp_path, [sys.executable, SCRIPT, "out"], CUDA_VISIBLE_DEVICES="")
    first, *others = statuses(tmp_path / "out").values()
    assert (code, first, set(others)) == (1, "error", {"not run"})
    assert "No step reported a device" in out and re.search("sees no GPU|without CUDA", out)


def test_a_case_from_the_simulated_device_replays_after_unpacking(tmp_path):
    spec = write(tmp_path / "specs/late.yaml", rows_spec(f"{OPS}:fails_late"))
    step = on_gpu.fuzzing("late", [str(spec)], "sim", 1, "--dtype", "float32", "--cases", 30)
    out, code = call(tmp_path, [*script_with(tmp_path, step), "out", "--device", "sim"])
    assert (code, statuses(tmp_path / "out")) == (1, {1: "failed"})
    assert "device sim:0, hardware Simulator" in out and "says nothing of a GPU" in out
    assert sorted(os.listdir(tmp_path / "out")) == ["cases.tar.gz", "logs.tar.gz", "report.md"]
    subprocess.run(["tar", "xf", "out/cases.tar.gz"], cwd=tmp_path, check=True)
    assert on_sim(tmp_path, "replay", "corpus").statuses == ["failing"]


@pytest.mark.slow
def test_its_own_steps_run_on_the_simulated_device(tmp_path):
    scaling = len(on_gpu.plan("sim")) - 2
    command = [sys.executable, SCRIPT, "out", "--device", "sim", "--steps", f"2,{scaling}"]
    out, code = call(tmp_path, command, CUDA_VISIBLE_DEVICES="")
    assert statuses(tmp_path / "out") == {1: "passed", 2: "skipped", scaling: "passed"}
    assert code == 2 and "cases a second" in out


def test_commands_that_tests_start_elsewhere_get_this_checkout_and_relative_paths(tmp_path):
    shutil.copy(SCRIPT.with_name("conftest.py"), write(tmp_path / "tests/conftest.py", ""))
    for name in ("opfuzz/__init__.py", "opfuzz/_plugin.py", "extra/other.py"):
        write(tmp_path / name, "IS_COPY = True")
    test = """
        import subprocess, sys, opfuzz
        def test(tmp_path):
            code = "import opfuzz, other; opfuzz.IS_COPY"
            subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
            assert opfuzz.IS_COPY
    """
    write(tmp_path / "tests/test_it.py", test)
    command = [sys.executable, "-P", "-m", "pytest", "tests"]
    out, code = call(tmp_path, command, PYTHONPATH="extra", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert code == 0, out
