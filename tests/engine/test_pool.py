"""The pool's bookkeeping, with the test at the workers' end of each pipe."""

from multiprocessing.connection import Pipe
from unittest.mock import Mock

import pytest

from opfuzz._engine.messages import Describe, DeviceFull, DeviceIndex, Problem
from opfuzz._engine.process import pool as pools
from opfuzz._engine.process import worker
from opfuzz._engine.process.workers import idle
from opfuzz._engine.sandbox.host import LocalHost


@pytest.fixture
def ends():
    """The workers' ends, in the order in which they were started."""
    ends = []
    yield ends
    for end in ends:
        end.close()


@pytest.fixture
def pool(monkeypatch, ends):
    def start(self):
        ours, theirs = Pipe()
        ends.append(theirs)
        return pools._Process(ours)

    monkeypatch.setattr(pools.subprocess, "Popen", Mock())
    monkeypatch.setattr(pools.os, "killpg", Mock())
    monkeypatch.setattr(pools.Pool, "_start", start)
    with pools.Pool(3, True) as pool:
        yield pool


def submit(pool, *jobs):
    for slot, job in zip(idle(pool), jobs):
        pool.submit(slot, job)


def test_after_a_worker_dies_a_running_one_gets_the_next_job(pool, ends):
    submit(pool, "a", "b")
    ends[0].close()
    ends[1].send("done")
    replies = dict(pool.replies())
    assert "died" in replies["a"].message and replies["b"] == "done"
    submit(pool, "c")
    assert (len(pool.slots), len(ends), ends[1].recv(), ends[1].recv()) == (3, 2, "b", "c")


def test_a_job_that_finds_the_device_full_waits_for_another_worker(pool, ends):
    submit(pool, "a", "b")
    ends[1].send(DeviceFull("full"))
    assert pool.replies() == [] and len(pool.slots) == 1
    ends[0].send("done")
    assert pool.replies() == [("a", "done")] and pool.slots[0].job == "b"
    ends[0].send(DeviceFull("full"))
    assert pool.replies() == [("b", DeviceFull("full"))]


def test_workers_take_the_devices_in_turn(pool, ends):
    def describe_as_worker():
        ends[0].send({"device": "cuda:0", "devices": "2"})

    pool.first_device = 1
    pool.describe("cuda", describe_as_worker)
    assert ends[0].recv() == Describe("cuda")
    submit(pool, "a", "b", "c")
    assert [end.recv() for end in ends] == [DeviceIndex("cuda", index) for index in (1, 0, 1)]


def test_a_resized_pool_keeps_its_workers_unless_they_are_too_many(pool, ends):
    submit(pool, "a", "b")
    running = pool.slots[:2]
    pool.resize(4)
    assert pool.slots[:2] == running and len(pool.slots) == 4
    pool.resize(1)
    assert len(idle(pool)) == len(pool.slots) == 1


def test_a_worker_that_cannot_fork_to_query_the_device_says_why(monkeypatch):
    monkeypatch.setattr(worker, "fork", Mock(side_effect=OSError("no memory")))
    reply = worker.Worker(LocalHost()).do(Describe("cpu"))
    assert isinstance(reply, Problem) and "no memory" in reply.message
