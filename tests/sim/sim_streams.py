"""Streams and graphs for the simulated device, with the names that `torch.cuda` has for them.

Work runs at once, unless it is behind a delay. Then it runs only when something waits for it. No
stream waits for another unless it is told to. A capture records work, and runs none.
"""

import collections
import contextlib

import torch


class Streams:
    def __init__(self):
        self.streams, self.capture = [], None
        self.default = self.Stream()
        self.chosen = None
        # Each change of stream, with the number of the next node that autograd will make.
        self.changes = [(0, self.default)]

    def Stream(self, device=None, priority=0):
        self.streams.append(_Stream(self))
        return self.streams[-1]

    def CUDAGraph(self):
        return _Graph(self)

    def default_stream(self, device=None):
        return self.default

    def current_stream(self, device=None):
        if not self.chosen and (node := torch._C._current_autograd_node()):
            # A backward runs on the stream of its forward.
            return next(s for first, s in reversed(self.changes) if first <= node._sequence_nr())
        return self.chosen or self.default

    @contextlib.contextmanager
    def stream(self, stream):
        before = self.chosen
        self._choose(stream)
        try:
            yield
        finally:
            self._choose(before)

    def _choose(self, stream):
        self.chosen = stream
        self.changes.append((torch._C._autograd._get_sequence_nr(), stream or self.default))

    def _sleep(self, cycles):
        if cycles and not self.is_current_stream_capturing():
            self.current_stream().queue.append(lambda: None)

    def is_current_stream_capturing(self):
        return self.current_stream().is_capturing

    def finish_all(self):
        if self.capture:
            self.capture.refuse()
        for stream in self.streams:
            stream.synchronize()


class _Stream:
    def __init__(self, driver):
        self.driver, self.queue, self.done = driver, collections.deque(), 0

    @property
    def device(self):
        return torch.device("sim", 0)

    @property
    def is_capturing(self):
        return bool(self.driver.capture) and self in self.driver.capture.streams

    @property
    def is_idle(self):
        return not (self.queue or self.is_capturing)

    def launch(self, work):
        (self.driver.capture.work if self.is_capturing else self.queue).append(work)

    def wait_stream(self, other):
        capture, end = self.driver.capture, other.done + len(other.queue)
        if other.is_capturing:
            capture.unjoined.discard(other)
            capture.unjoined |= {self} - {capture.streams[0]}
            capture.streams.append(self)
        elif other.queue:
            self.queue.append(lambda: other.run_until(end))

    def run_until(self, end):
        while self.done < end:
            self.done += 1
            self.queue.popleft()()

    def synchronize(self):
        if self.is_capturing:
            self.driver.capture.refuse()
        self.run_until(self.done + len(self.queue))


class _Graph:
    def __init__(self, driver):
        self.driver, self.work, self.unjoined, self.is_broken = driver, [], set(), False

    def capture_begin(self, capture_error_mode="global"):
        assert self.driver.current_stream() is not self.driver.default
        self.streams, self.driver.capture = [self.driver.current_stream()], self

    def refuse(self):
        self.is_broken = True
        raise RuntimeError("SIM error: operation not permitted when stream is capturing")

    def capture_end(self):
        self.driver.capture = None
        if self.is_broken or self.unjoined:
            # As torch's allocator and generator may be.
            self.driver.sticky_error = "SIM error: a capture was left unfinished"
            why = "a previous error" if self.is_broken else "unjoined work"
            raise RuntimeError(f"SIM error: the capture failed due to {why}")

    def replay(self):
        self.driver.current_stream().queue.extend(self.work)
