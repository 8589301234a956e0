"""The scheduler, against workers that are no processes and reply in any order."""

from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
from helpers import ROWS, write
from hypothesis import given, settings
from hypothesis import strategies as st

from opfuzz._config.settings import CHUNK, Judging, Settings
from opfuzz._core.coverage import Coverage, DrawCounts
from opfuzz._core.findings import Finding, Kind, Severity
from opfuzz._core.results import NOT_IN_SHARD, Failure, Finished, Found, Report, Result, Target
from opfuzz._engine.messages import Hit, Problem, SameCause, Search, Searched, Shrink
from opfuzz._engine.process.workers import Slot, busy
from opfuzz._engine.schedule import batch
from opfuzz._engine.schedule import run as scheduler
from opfuzz._engine.schedule.status import status_of

WRONG = Finding("reference", "out", Kind.VALUES, "wrong")
IMPRECISE = replace(WRONG, severity=Severity.IMPRECISE)
GRADIENT = Finding("gradient", "x.grad", Kind.VALUES, "wrong")
EXTREME_GRADIENT = replace(GRADIENT, kind=Kind.NONFINITE, severity=Severity.EXTREME)
HANG = Finding("timeout", "forward", Kind.TIME, "hangs")


class FakeWorkers:
    """Each call of `replies` ends the job that `pick` chooses, and takes a second."""

    def __init__(self, size, reply_to, pick=lambda slots: slots[0]):
        self.slots, self._reply_to, self._pick = [Slot() for _ in range(size)], reply_to, pick
        self.jobs, self.stopped, self.now = [], [], 0.0

    def describe(self, device, is_interrupted, imports=()):
        return {"device": "cpu", "torch": "2.0"}

    def submit(self, slot, job):
        assert not slot.job
        slot.job, slot.is_searching = job, isinstance(job, Search)
        self.jobs.append(job)

    def stop(self, slot):
        self.stopped.append(slot.job)

    def replies(self):
        self.now += 1
        slot = self._pick(busy(self))
        job, slot.job, slot.is_searching = slot.job, None, False
        is_stopped = any(job is other for other in self.stopped)
        return [(job, None if is_stopped else self._reply_to(job))]

    def jobs_of(self, kind):
        return [job for job in self.jobs if isinstance(job, kind)]


def judged(**fields):
    return Coverage({"reference": (10, 0)}, evidence=Counter(values=10), **fields)


@dataclass
class FakeOp:
    """Replies to jobs. `findings` are by dtype and chunk, and the domain has `size` cases."""

    findings: dict
    size: int = 10**9

    def __call__(self, job):
        if isinstance(job, Shrink):
            return Failure(job.hit.finding, {}, {}, {})
        numbers = range(job.number * CHUNK, job.number * CHUNK + job.count)
        hits = [
            Hit(finding, job.number, job.count, index, b"", b"")
            for index, finding in enumerate(self.findings.get((job.dtype, job.number), ()))
            if finding.graded_identity not in job.seen
        ]
        return Searched([((n % self.size).to_bytes(8), True) for n in numbers], judged(), hits=hits)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scheduler")
    target = Target(write(folder / "s.yaml", f"op: x\ndtypes: [float32, float16]\n{ROWS}"))

    def run(workers, /, is_interrupted=lambda: False, **options):
        options = {"judging": Judging(), "workers": len(workers.slots), "corpus": folder} | options
        report = Report(seed=0)
        events = scheduler.run(
            [target], Settings(**options), report, is_interrupted, lambda *_: nullcontext(workers)
        )
        workers.events = list(events)
        assert not busy(workers)
        return report

    return run


def statuses(report):
    return [result.status for result in report.results]


def summary(result):
    findings = {f.graded_identity for failure in result.failures for f in failure.findings}
    heads = {failure.finding.graded_identity for failure in result.failures}
    return result.status, result.reason, result.cases, result.coverage, heads, findings


@settings(max_examples=60, deadline=None, database=None)
@given(
    findings=st.dictionaries(
        st.tuples(st.sampled_from(["float32", "float16"]), st.integers(0, 4)),
        st.lists(st.sampled_from([WRONG, IMPRECISE, GRADIENT, EXTREME_GRADIENT]), unique=True),
        max_size=4,
    ),
    size=st.sampled_from([30, 250, 10**9]),
    workers=st.integers(2, 6),
    order=st.randoms(use_true_random=False),
)
def test_results_do_not_depend_on_the_order_of_replies(run, findings, size, workers, order):
    op = FakeOp(findings, size)
    in_order = run(FakeWorkers(1, op), cases=350)
    shuffled = run(FakeWorkers(workers, op, order.choice), cases=350)
    assert list(map(summary, shuffled.results)) == list(map(summary, in_order.results))


def test_a_passing_op_gets_its_cases_and_each_result_is_announced_once(run):
    report = run(workers := FakeWorkers(3, FakeOp({})), cases=250)
    assert [(result.status, result.cases) for result in report.results] == [("passed", 250)] * 2
    assert sorted(job.count for job in workers.jobs) == [50, 50, 100, 100, 100, 100]
    assert sum(isinstance(event, Finished) for event in workers.events) == 2


def test_duplicates_are_replaced_only_so_often(run):
    report = run(workers := FakeWorkers(1, FakeOp({}, size=30)), cases=100, dtypes=("float32",))
    assert (statuses(report), report.results[0].cases) == (["passed"], 30)
    assert [job.count for job in workers.jobs] == [100] + [70] * 8


def test_a_mild_hit_is_not_shrunk_if_a_worse_one_follows(run):
    op = FakeOp({("float32", 0): [IMPRECISE], ("float32", 3): [WRONG]})
    run(workers := FakeWorkers(2, op))
    assert [job.hit.finding for job in workers.jobs_of(Shrink)] == [WRONG]
    assert [e.failure.finding for e in workers.events if isinstance(e, Found)] == [WRONG]


def test_values_are_shrunk_first_and_a_hit_with_the_same_cause_joins_them(run):
    def reply_to(job):
        if isinstance(job, Shrink) and job.earlier:
            assert [is_same_case for _, is_same_case in job.earlier] == [False]
            return SameCause(0, job.hit.finding)
        return FakeOp({("float32", 0): [GRADIENT, WRONG]})(job)

    (failure,) = run(FakeWorkers(2, reply_to)).results[0].failures
    assert failure.findings == (WRONG, GRADIENT)


def test_a_hit_is_reported_even_if_its_worker_dies(run):
    op = FakeOp({("float32", 0): [WRONG]})
    workers = FakeWorkers(1, lambda job: Problem("died") if isinstance(job, Shrink) else op(job))
    result = run(workers).results[0]
    assert (result.status, result.reason) == ("failed", "died")
    assert result.failures[0].remarks == ("Not shrunk or saved, as the worker failed.",)


@pytest.mark.parametrize(("status", "other"), [("error", "error"), ("skipped", "passed")])
def test_only_an_error_stops_the_specs_other_dtypes(run, status, other):
    def reply_to(job):
        return Problem("no", status) if job.dtype == "float32" else FakeOp({})(job)

    assert statuses(run(FakeWorkers(1, reply_to))) == [status, other]


@pytest.mark.parametrize(("timeout", "cases"), [(30, 100), (1, 400)])
def test_a_hang_ends_the_search_unless_the_timeout_is_short(run, timeout, cases):
    workers = FakeWorkers(1, FakeOp({("float32", 0): [HANG]}))
    result = run(workers, judging=Judging(timeout=timeout)).results[0]
    assert (result.status, result.cases) == ("failed", cases)


def test_fail_fast_shrinks_one_failure_and_stops_the_rest(run):
    workers = FakeWorkers(2, FakeOp({("float32", 0): [WRONG, GRADIENT]}))
    report = run(workers, fail_fast=True)
    assert statuses(report) == ["failed", "skipped"] and "--fail-fast" in report.results[1].reason
    assert [job.hit.finding for job in workers.jobs_of(Shrink)] == [WRONG]
    assert {job.dtype for job in workers.stopped} == {"float16"}


def test_after_an_interrupt_hits_are_saved_without_shrinking(run):
    workers = FakeWorkers(2, FakeOp({("float32", 0): [WRONG]}))
    report = run(workers, lambda: workers.now >= 1)
    assert report.interrupted and statuses(report) == ["failed", "skipped"]
    assert [job.has_time for job in workers.jobs_of(Shrink)] == [False]
    assert not any(isinstance(job, Shrink) for job in workers.stopped)


def test_time_is_shared_evenly_and_shrinking_does_not_use_it(run, monkeypatch):
    workers = FakeWorkers(1, FakeOp({("float32", 0): [WRONG]}))
    monkeypatch.setattr(scheduler, "time", SimpleNamespace(monotonic=lambda: workers.now))
    report = run(workers, time=12.0)
    searches = Counter(job.dtype for job in workers.jobs_of(Search))
    assert searches.total() == 12 and min(searches.values()) >= 5 and report.seconds == 13


def test_a_report_says_so_if_the_device_had_room_for_fewer_workers(run):
    (note,) = run(FakeWorkers(2, FakeOp({})), workers=5).notes
    assert "2 of 5 did the work" in note


def test_a_batch_replies_in_the_order_of_its_jobs_until_an_interrupt():
    jobs = ["a", "b", "c"]
    workers = FakeWorkers(2, str.upper, pick=lambda slots: slots[-1])
    assert list(batch.replies(workers, jobs, lambda: False)) == ["A", "B", "C"]
    workers = FakeWorkers(2, str.upper, pick=lambda slots: slots[-1])
    assert list(batch.replies(workers, jobs, lambda: workers.now >= 1)) == [None, "B", None]


FAILURES = [Failure(WRONG, {}, {}, {})]
RARE = {"rate": 1e-3}


@pytest.mark.parametrize(
    ("fields", "stop_reason", "budget", "status", "words"),
    [
        ({}, None, {}, "passed", None),
        ({"failures": FAILURES}, None, {}, "failed", None),
        ({"failures": FAILURES}, Problem("why", "skipped"), {}, "failed", None),
        ({"failures": FAILURES}, Problem("why"), {}, "failed", "why"),
        ({}, Problem("why"), {}, "error", "why"),
        ({}, Problem("why", "skipped"), {}, "inconclusive", "why"),
        ({"cases": 0}, Problem("why", "skipped"), {}, "skipped", "why"),
        ({"cases": 0}, None, {"distinct": 3}, "skipped", NOT_IN_SHARD),
        ({"cases": 0}, None, {}, "inconclusive", "--time ran out"),
        ({"known": Counter(old=1)}, None, {}, "known", None),
        ({"coverage": Coverage()}, None, {}, "inconclusive", "no check applied"),
        ({"coverage": Coverage({"reference": (9, 5)})}, None, {}, "inconclusive", "most elements"),
        ({"coverage": Coverage({"memory": (9, 0)})}, None, {}, "inconclusive", "no value was"),
        (
            {"coverage": judged(draw_counts=DrawCounts(1, 4602))},
            None,
            RARE,
            "inconclusive",
            "--draws 4603",
        ),
        ({"coverage": judged(draw_counts=DrawCounts(1, 4603))}, None, RARE, "passed", None),
    ],
)
def test_each_status(fields, stop_reason, budget, status, words):
    result = Result(None, "float32", **{"cases": 1, "coverage": judged()} | fields)
    budget = SimpleNamespace(**{"distinct": 0, "rate": None} | budget)
    found, reason = status_of(result, stop_reason, budget)
    assert found == status and (words in reason if words else reason is None)
