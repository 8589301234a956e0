"""A worker's hold on the child in which the op runs. However the child ends, that is an answer."""

import contextlib
import fcntl
import math
import os
import signal
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

import psutil

from opfuzz._audit.auditor import Mutations
from opfuzz._case import Case
from opfuzz._checks.judge import Pace
from opfuzz._checks.known import known_reason
from opfuzz._checks.severity import graded
from opfuzz._engine import autopsy, inside, wire
from opfuzz._engine.inside import OP_PHASES, Answer, Chart, Phase, ReferenceOnly, Series, Work
from opfuzz._engine.journal import Journal
from opfuzz._engine.processes import fork
from opfuzz._errors import OpfuzzError, SpecError
from opfuzz._export.script import Export
from opfuzz._finding import Coverage, Finding
from opfuzz._generate.build import build_case
from opfuzz._generate.recipe import Recipe
from opfuzz._pictures import Histogram
from opfuzz._settings import Judging
from opfuzz._spec.model import Spec

_POLL_SECONDS = 0.025
# For importing, compiling and the reference, none of which --timeout covers.
_PATIENCE_SECONDS = 600.0
_HISTORY = 512
# After so long the worker gets its answers, and looks at what the op has leaked.
_SERIES_SECONDS = 0.2
_BACK_OFF_SECONDS, _UNLOCK_SECONDS = 0.5, 2.0
_BACKED_OFF = "The device ran out of memory, so a worker freed all of its own and tried again."
_WHO = {"backward": "The backward", "rejection": "Given what it must reject, the op"}
_LOG_BYTES = 2**16


class Stopped(Exception):
    """The supervisor asked for what there is so far, or is gone."""


@dataclass
class _Lost(Exception):
    """The child died, or was killed for its time or its memory."""

    why: str
    phase: str
    ending: str
    log: str


class Sandbox:
    def __init__(self, spec: Spec, judging: Judging, supervisor: Connection) -> None:
        self.spec, self.judging, self._supervisor = spec, judging, supervisor
        self.environment: dict[str, str] = {}
        self.terms: dict[str, str] = {}
        # The recipes that the present child has run. An op may keep state.
        self.history: deque[Recipe] = deque(maxlen=_HISTORY)
        self._child: psutil.Process | None = None
        self._published: Case | None = None
        self._journal = Journal()
        # The fewest elements for which even a fresh process found no memory on the device.
        self._too_many = math.inf

    def under(self, judging: Judging) -> "Sandbox":
        return type(self)(self.spec, judging, self._supervisor)

    def start(self) -> None:
        if self._child:
            return
        self.history.clear()
        self._connection, theirs = Pipe()
        self._phase = Phase()
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        # The child must write at the end, also after the log was emptied.
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
        self._child = psutil.Process(fork(self._serve, theirs))
        theirs.close()
        try:
            self.environment, self.terms = self._wait(self.judging.timeout, float("inf"))
        except _Lost as lost:
            how = "did not end" if lost.why == "time" else f"ended the process ({lost.ending})"
            words = "".join(f" {line}" for line in autopsy.last_words(lost.log))
            raise self.spec.op.place.error(f"importing the spec's code {how}.{words}") from None
        self._baseline = self._resident()

    def close(self) -> int:
        """Ends the child, and gives its exit code. The next case gets a fresh one."""
        child, self._child = self._child, None
        if not child:
            return 0
        os.kill(child.pid, signal.SIGKILL)
        self._connection.close()
        self._log.close()
        return os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])

    def judge(
        self, work: Recipe | Case, limits: Judging | None = None, pace: Pace = "full"
    ) -> Answer:
        """`limits` can tighten the timeout and the memory for this case."""
        limits = limits or self.judging
        return self._with_room(self._judge(work, limits, pace), work, limits, pace)

    def judge_each(self, recipes: Sequence[Recipe], deadline: float) -> Iterator[Answer]:
        """As `judge` on each, without a round trip for each. None starts after the deadline."""
        done = 0
        while done < len(recipes) and (not done or time.monotonic() < deadline):
            self._start_afresh_if_leaking()
            seconds = min(deadline - time.monotonic(), _SERIES_SECONDS)
            try:
                ending: Answer | Exception = self._ask(
                    Series(recipes[done:], seconds, starts_chunk=not done), self.judging
                )
            except (_Lost, Stopped, OpfuzzError) as problem:
                ending = problem
            for answer in (earlier := self._journal.take()):
                self.history.append(recipes[done])
                done += 1
                yield answer
            self.history.append(recipe := recipes[done])
            done += 1
            if isinstance(ending, _Lost) and ending.why == "memory" and earlier:
                # The limit is for one case, and those before it may have leaked.
                yield self.judge(recipe)
            elif isinstance(ending, _Lost):
                lost = self._explain(ending, build_case(self.spec, recipe), self.judging)
                yield self._graded(lost, self.judging)
            elif isinstance(ending, Exception):
                raise ending
            else:
                yield self._with_room(self._cleared_up(ending), recipe, self.judging, "full")

    def mutate(self, work: Mutations) -> dict[str, Finding | None] | None:
        """None if the case shows nothing, as the op fails on it or the process was lost."""
        self.start()
        try:
            return self._ask(work, self.judging).mutants
        except _Lost:
            return None

    def chart(self, case: Case, finding: Finding) -> Histogram | None:
        """None unless it is a sampler's failure, and the op lasts through further draws."""
        with contextlib.suppress(_Lost, OpfuzzError):
            if finding.check == "sample":
                self.start()
                return self._ask(Chart(case), self.judging).histogram
        return None

    def export(self, work: Export) -> tuple[str, ...]:
        self.start()
        try:
            return self._ask(work, self.judging).scripts
        except _Lost as lost:
            raise OpfuzzError(f"this time it ended the process ({lost.ending}).") from None

    def _with_room(
        self, answer: Answer, work: Recipe | Case, limits: Judging, pace: Pace
    ) -> Answer:
        if not answer.is_out_of_memory:
            return answer
        elements = (build_case(self.spec, work) if isinstance(work, Recipe) else work).elements
        if 2 * elements < self._too_many:
            # A fresh process holds nothing, and meanwhile the other workers get on.
            self.close()
            time.sleep(_BACK_OFF_SECONDS)
            answer = self._judge(work, limits, pace)
            self._too_many = elements if answer.is_out_of_memory else self._too_many
            answer.coverage.notes.add(_BACKED_OFF)
        return answer

    def _start_afresh_if_leaking(self) -> None:
        # A slow leak is not the fault of the case that happens to cross the limit.
        if self._child and self._resident() - self._baseline > self.judging.memory / 2:
            self.close()
        self.start()

    def _judge(self, work: Recipe | Case, limits: Judging, pace: Pace) -> Answer:
        self._start_afresh_if_leaking()
        if isinstance(work, Recipe):
            self.history.append(work)
        try:
            answer = self._ask(work, limits, pace)
        except _Lost as lost:
            case = self._published or (
                build_case(self.spec, work) if isinstance(work, Recipe) else work
            )
            return self._graded(self._explain(lost, case, limits), limits)
        return self._cleared_up(answer)

    def _graded(self, answer: Answer, limits: Judging) -> Answer:
        """For a crash or a hang, which the judge did not live to grade."""

        def afresh(case: Case) -> tuple[Finding, ...]:
            self.start()
            try:
                return self._ask(case, limits, "hasty").findings
            except _Lost as lost:
                return self._explain(lost, case, limits).findings
            finally:
                self.close()

        assert answer.case
        history = list(self.history)
        findings = graded(self.spec, answer.case, answer.findings, afresh)
        # A search asks next for the calls that led to the loss.
        self.history.clear()
        self.history.extend(history)
        return replace(answer, findings=findings)

    def _cleared_up(self, answer: Answer) -> Answer:
        if answer.case and answer.findings and (printed := autopsy.printed(self._read_log())):
            findings = (replace(f, notes=f.notes + printed) for f in answer.findings)
            answer = replace(answer, findings=tuple(findings))
        if any(finding.spoils_process for finding in answer.findings):
            self.close()
        return answer

    def _serve(self, connection: Connection) -> None:
        self._supervisor.close()
        self._connection.close()
        log = self._log.fileno()
        inside.serve(connection, self.spec, self.judging, self._phase, log, self._journal)

    def _ask(self, work: Work, limits: Judging, pace: Pace = "full") -> Answer:
        self._published = None
        self._log.truncate(0)
        self._phase.enter("judge")
        ceiling = self._resident() + limits.memory
        with contextlib.suppress(OSError):
            wire.send(self._connection, (work, pace))
        while isinstance(message := self._wait(limits.timeout, ceiling), Case):
            self._published = message
        assert isinstance(message, Answer)
        return message

    def _wait(self, timeout: float, ceiling: float) -> Any:
        compiled_until = looked = 0.0
        while not (ready := wait([self._connection, self._supervisor], _POLL_SECONDS)):
            (phase, since), now = self._phase.read(), time.monotonic()
            if self._has_died():
                raise self._lose("death")
            if self._resident() > ceiling:
                raise self._lose("memory")
            if phase in OP_PHASES and now - max(since, looked) > timeout / 4:
                looked = now
                if now - since < _PATIENCE_SECONDS and autopsy.is_compiling(self._stacks()):
                    compiled_until = now
            limit = timeout if phase in OP_PHASES else max(_PATIENCE_SECONDS, timeout)
            if now - max(since, compiled_until) > limit:
                raise self._lose("time")
        if self._supervisor in ready:
            self._end_build()
            self.close()
            raise Stopped
        try:
            message = wire.receive(self._connection)
        except (EOFError, OSError):
            raise self._lose("death") from None
        if isinstance(message, OpfuzzError):
            self.close()
            raise message
        return message

    def _end_build(self) -> None:
        """Killed, a build of an extension leaves its lock file, and every later one waits on it."""
        if self._child and not self._has_died() and "cpp_extension" in self._stacks():
            os.kill(self._child.pid, signal.SIGINT)
            wait([self._connection], _UNLOCK_SECONDS)

    def _lose(self, why: str) -> _Lost:
        # A process closes its files a moment before its exit code is settled.
        deadline = time.monotonic() + 1
        while why == "death" and not self._has_died() and time.monotonic() < deadline:
            time.sleep(0.001)
        log = self._read_log()
        log += self._stacks() if why != "death" else ""
        return _Lost(why, self._phase.read()[0], autopsy.how_it_ended(self.close()), log)

    def _explain(self, lost: _Lost, case: Case, limits: Judging) -> Answer:
        who = _WHO.get(lost.phase, "The op")
        if lost.phase not in OP_PHASES:
            if lost.why == "memory" or (lost.why == "time" and lost.phase == "judge"):
                note = f"Cases that need too much {lost.why} to judge are unjudged."
                coverage = Coverage.of_unjudged_case(case.elements, note, f"too much {lost.why}")
                doubt = f"nothing was judged. {note}"
                return Answer((), coverage, case.fingerprint(), case, doubt=doubt)
            self._clear_reference(lost, case)
            who = "The op returned, but may have damaged memory, as something later"
        limit = f"{limits.memory / 2**30:.3g} GiB"
        check, kind, message = {
            "death": ("crash", lost.ending, f"{who} ended the process with {lost.ending}."),
            "memory": ("crash", "memory", f"{who} took more than {limit} of host memory."),
            "time": ("timeout", "time", f"{who} did not return within {limits.timeout:g} s."),
        }[lost.why]
        subject = lost.phase if lost.phase in OP_PHASES else "forward"
        finding = Finding(check, subject, kind, message, notes=autopsy.last_words(lost.log))
        known = known_reason(self.spec, case, self.environment["device"], finding)
        layouts = {name: operand.layout for name, operand in case.tensors.items()}
        findings = (replace(finding, known=known, terms=self.terms),)
        return Answer(findings, Coverage(), case.fingerprint(), case, layouts=layouts)

    def _clear_reference(self, lost: _Lost, case: Case) -> None:
        """Raises if it was the reference, and not the op, that hung or crashed."""
        history = list(self.history)
        with contextlib.suppress(_Lost):
            if lost.why != "time":
                self.start()
                with contextlib.suppress(OpfuzzError):
                    self._ask(ReferenceOnly(case), self.judging)
                self.close()
                self.history.extend(history)
                return
        reference = self.spec.numpy_reference or self.spec.reference or self.spec.op
        how = "did not return" if lost.why == "time" else f"ended the process with {lost.ending}"
        shapes = ", ".join(f"{name} {list(o.shape)}" for name, o in case.tensors.items())
        raise SpecError(
            str(reference.place.error(f"as the reference, in float64, this {how} (on {shapes})."))
        )

    def _has_died(self) -> bool:
        assert self._child
        return self._child.status() == psutil.STATUS_ZOMBIE

    def _resident(self) -> int:
        with contextlib.suppress(psutil.Error):
            return self._child.memory_info().rss if self._child else 0
        return 0

    def _stacks(self) -> str:
        """Has the child write out where each of its threads is."""
        assert self._child
        self._log.truncate(0)
        os.kill(self._child.pid, signal.SIGUSR1)
        for _ in range(50):
            time.sleep(0.004)
            if "in main" in (stacks := self._read_log()):
                break
        self._log.truncate(0)
        return stacks

    def _read_log(self) -> str:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        return self._log.read(_LOG_BYTES).decode(errors="replace")
