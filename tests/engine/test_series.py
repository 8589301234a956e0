"""A sandbox judges many recipes for each message, and each answer is still its own case's."""

import math
import os
import subprocess
import sys
from multiprocessing.connection import Pipe

import psutil
import pytest
from helpers import opfuzz, rows_spec, spec_of, write

from opfuzz._config.settings import Judging
from opfuzz._engine.sandbox.forked import ForkedHost
from opfuzz._engine.sandbox.forking import Heap, Process
from opfuzz._engine.sandbox.host import LocalHost
from opfuzz._engine.sandbox.journal import Journal
from opfuzz._engine.sandbox.sandbox import Sandbox
from opfuzz._generate.build import build_case
from opfuzz._generate.draw import Chunk


@pytest.fixture
def judged():
    def judged(op, deadline=math.inf):
        spec = spec_of(rows_spec(op, more="checks: {gradient: false, memory: false}"))
        recipes = Chunk(spec, "float32", 0, 0, 16).recipes()
        sandboxes.append(Sandbox(spec, Judging("cpu"), ForkedHost(ends[0])))
        answers = list(sandboxes[-1].judge_each(recipes, deadline))
        return [build_case(spec, recipe) for recipe in recipes], answers

    sandboxes, ends = [], Pipe()
    yield judged
    for owner in (*sandboxes, *ends):
        owner.close()


def test_a_crash_is_put_down_to_its_case_and_loses_no_other_answer(judged):
    cases, answers = judged("KERNELS:segfaults")
    crashes = [case.dims["N"] > 17 for case in cases]
    assert (False, False, True) in zip(crashes, crashes[1:], crashes[2:])
    assert [answer.fingerprint for answer in answers] == [case.fingerprint() for case in cases]
    assert [[f.check for f in a.findings] for a in answers] == [["crash"] * c for c in crashes]


def test_a_crash_shows_only_what_its_own_case_printed(judged):
    cases, answers = judged("(os.write(1, b'%d\\n' % N), os.abort() if N > 17 else x.amax(-1))[1]")
    notes = [(case.dims, a.findings[0].notes) for case, a in zip(cases, answers) if a.findings]
    assert notes and all(own[1:] == (f"It printed: {dims['N']}",) for dims, own in notes)


def test_past_the_deadline_just_one_case_is_judged(judged):
    assert len(judged("x.amax(-1)", deadline=0)[1]) == 1


def test_a_journal_leaves_out_an_entry_that_was_cut_short():
    journal = Journal()
    journal.write("whole")
    journal.write("x" * 100)
    journal._file.truncate(journal._file.tell() - 50)
    assert (journal.take(), journal.take()) == (["whole"], [])


def test_a_childs_size_and_end_are_seen_without_taking_its_exit_code():
    script = "held = b'x' * 2**26; print(flush=True); input(); raise SystemExit(3)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-S", "-c", script], **pipes) as child:
        process = Process(child.pid)
        child.stdout.readline()
        assert process.resident() == pytest.approx(
            psutil.Process(child.pid).memory_info().rss, 0.05
        )
        assert process.resident() > 2**26 and not process.has_exited()
        child.stdin.write(b"\n")
        child.stdin.close()
        while not process.has_exited():
            os.sched_yield()
        assert (process.resident(), child.wait()) == (0, 3)


def test_the_callers_own_heap_is_left_alone(monkeypatch):
    trimmed = []
    monkeypatch.setattr(Heap, "trim", trimmed.append)
    spec = spec_of(rows_spec("x.amax(-1)", more="checks: {gradient: false}"))
    sandbox = Sandbox(spec, Judging("cpu"), LocalHost())
    answers = list(sandbox.judge_each(Chunk(spec, "float32", 0, 0, 4).recipes(), math.inf))
    assert len(answers) == 4 and not trimmed


def test_the_condition_of_a_known_crash_is_not_evaluated_in_the_worker(tmp_path):
    (tmp_path / "pids").touch()
    when = f"bool(open(r'{tmp_path}/pids', 'a', 1).write('%d\\n' % os.getpid()))"
    known = f"known:\n  - reason: old\n    check: crash\n    when: {when}"
    spec, ends = spec_of(rows_spec("x + os.abort()", more=known)), Pipe()
    sandbox = Sandbox(spec, Judging("cpu"), ForkedHost(ends[0]))
    answer = sandbox.judge(Chunk(spec, "float32", 0, 0, 1).recipes()[0])
    sandbox.close()
    pids = (tmp_path / "pids").read_text().split()
    assert answer.findings[0].known == "old" and pids and str(os.getpid()) not in pids


def test_a_shrink_stops_a_slow_case_when_its_time_is_up(tmp_path):
    """After its first failure, the op takes minutes on any other shape."""
    code = """
        import pathlib, time
        first = pathlib.Path("first")
        def op(x):
            if first.exists() and first.read_text() != str(x.shape):
                time.sleep(300)
                pathlib.Path("finished").touch()
            if x.shape[1] > 9:
                first.write_text(str(x.shape))
            return x.amax(-1) + (x.shape[1] > 9)
    """
    write(tmp_path / "slow.py", code)
    write(tmp_path / "s.yaml", rows_spec("slow.py:op", more="dtypes: [float32]"))
    flags = "--shrink-time", 2, "--timeout", 350, "--fail-fast", "--workers", 1, "--seed", 1
    ran = opfuzz(tmp_path, "run", "s.yaml", "--cases", 20, *flags)
    assert "Not fully shrunk: --shrink-time ran out." in ran.failure("s")["notes"]
    assert not (tmp_path / "finished").exists()
