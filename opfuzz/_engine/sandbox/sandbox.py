"""Has cases judged in the process where the op runs, and turns a crash or hang into a finding."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar, TypeVarTuple

from opfuzz._config.settings import Judging
from opfuzz._core.case import Case
from opfuzz._core.charts import Histogram
from opfuzz._core.coverage import Coverage
from opfuzz._core.errors import OpfuzzError, SpecError
from opfuzz._core.findings import CRASH, TIMEOUT, Finding, Kind
from opfuzz._core.preview import launch_notes
from opfuzz._engine.sandbox import crash_log, requests
from opfuzz._engine.sandbox.child import OP_PHASES
from opfuzz._engine.sandbox.host import Died, Host, Stopped
from opfuzz._engine.sandbox.journal import Journal
from opfuzz._engine.sandbox.requests import Answer, Session, as_case
from opfuzz._generate.build import build_case
from opfuzz._generate.example import is_example
from opfuzz._generate.recipe import Recipe
from opfuzz._judge.known import has_condition, known_reason
from opfuzz._judge.severity import graded
from opfuzz._judge.verdict import Pace
from opfuzz._spec.model import Spec
from opfuzz._triton import hooks

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")

_HISTORY = 512
# A series of cases returns to the worker after so long, which then checks for leaks.
_SERIES_SECONDS = 0.2
_BACK_OFF_SECONDS = 0.5
# A first call on a GPU starts libraries such as cuBLAS, which a tightened timeout must allow for.
_START_SECONDS = 3.0
_BACKED_OFF = "The device ran out of memory, so a worker freed all of its own and tried again."
_WHO = {"backward": "The backward", "rejection": "Given what it must reject, the op"}


class Sandbox:
    def __init__(
        self, spec: Spec, judging: Judging, host: Host, on_search: Callable[[], None] = lambda: None
    ) -> None:
        """`on_search` tells the supervisor that a search has begun."""
        self.spec, self.judging, self._host, self.on_search = spec, judging, host, on_search
        self.environment: dict[str, str] = {}
        self.terms: dict[str, str] = {}
        # The recipes that the present child has run. An op with state may need them to fail again.
        self.history: deque[Recipe] = deque(maxlen=_HISTORY)
        # By dtype: whether the op compiles Triton kernels, and their block sizes.
        self.kernels: dict[str, tuple[bool, tuple[int, ...]]] = {}
        self._journal = Journal()
        # The fewest elements for which even a fresh process found no memory on the device.
        self._least_out_of_memory = math.inf
        # Whether the present child has yet to be asked anything.
        self._is_fresh = True
        # A request that runs past this raises PastDeadline.
        self.deadline = math.inf

    @contextlib.contextmanager
    def replaced(self, judging: Judging) -> Iterator["Sandbox"]:
        """Closes this sandbox, and gives a temporary one with other settings."""
        self.close()
        try:
            yield Sandbox(self.spec, judging, self._host)
        finally:
            self.close()

    def start(self) -> None:
        if self._host.is_running:
            return
        self.history.clear()
        if self.environment.get("device", "cpu") != "cpu":
            hooks.warm_up()
        self._is_fresh = True
        try:
            self.environment, self.terms = self._host.start(self.spec, self.judging, self._journal)
        except Died as died:
            how = "did not end" if died.why == "time" else f"ended the process ({died.exit_text})"
            notes = "".join(f" {line}" for line in crash_log.crash_notes(died.log))
            raise self.spec.op.place.error(f"importing the spec's code {how}.{notes}") from None

    def close(self) -> None:
        """The next request gets a fresh process."""
        self._host.close()

    def call(
        self,
        function: Callable[[Session, *Arguments], T],
        *arguments: *Arguments,
        limits: Judging | None = None,
    ) -> T:
        """Calls the function in the sandbox. Raises Died or Stopped."""
        self.start()
        limits = limits or self.judging
        if self._is_fresh and self.environment["device"] != "cpu":
            limits = replace(
                limits, timeout=min(limits.timeout + _START_SECONDS, self.judging.timeout)
            )
        self._is_fresh = False
        returned: T = self._host.ask((function, arguments), limits, self.deadline)
        return returned

    def judge(
        self, work: Recipe | Case, limits: Judging | None = None, pace: Pace = "full"
    ) -> Answer:
        """`limits` can tighten the timeout and the memory for this case."""
        limits = limits or self.judging
        return self._retried_if_full(self._judge(work, limits, pace), work, limits, pace)

    def aimed(self, recipes: Sequence[Recipe], seconds: float) -> Sequence[Recipe]:
        """If the reference hangs or crashes, they stay as they are, and judging will show that."""
        with contextlib.suppress(Died):
            if any(recipe.aim for recipe in recipes):
                return self.call(requests.aim, recipes, seconds)
        return recipes

    def judge_each(self, recipes: Sequence[Recipe], deadline: float) -> Iterator[Answer]:
        """As `judge` on each, without a round trip for each. None starts after the deadline."""
        done = 0
        while done < len(recipes) and (not done or time.monotonic() < deadline):
            self._restart_if_leaking()
            seconds = min(deadline - time.monotonic(), _SERIES_SECONDS)
            try:
                last: Answer | Exception = self.call(
                    requests.judge_series, recipes[done:], seconds, not done
                )
            except (Died, Stopped, OpfuzzError) as problem:
                last = problem
            for answer in (earlier := self._journal.take()):
                self.history.append(recipes[done])
                done += 1
                yield answer
            self.history.append(recipe := recipes[done])
            done += 1
            if isinstance(last, Died) and last.why == "memory" and earlier:
                # The limit is for one case, and those before it may have leaked.
                yield self.judge(recipe)
            elif isinstance(last, Died):
                died = self._explain(last, build_case(self.spec, recipe), self.judging)
                yield self._graded(died, self.judging)
            elif isinstance(last, Exception):
                raise last
            else:
                yield self._retried_if_full(self._after_answer(last), recipe, self.judging, "full")

    def chart(self, case: Case, finding: Finding) -> Histogram | None:
        """A histogram of a failing sampler's draws. None for other ops, or if drawing fails."""
        with contextlib.suppress(Died, OpfuzzError):
            if finding.is_about_draws:
                return self.call(requests.histogram, case)
        return None

    def _retried_if_full(
        self, answer: Answer, work: Recipe | Case, limits: Judging, pace: Pace
    ) -> Answer:
        """Judges the case once more, in a new process, if the device ran out of memory."""
        if not answer.is_out_of_memory:
            return answer
        elements = as_case(self.spec, work).elements
        if 2 * elements < self._least_out_of_memory:
            # Closing frees our device memory, and the pause lets other workers free theirs.
            self.close()
            time.sleep(_BACK_OFF_SECONDS)
            answer = self._judge(work, limits, pace)
            if answer.is_out_of_memory:
                self._least_out_of_memory = elements
            answer.coverage.notes.add(_BACKED_OFF)
        return answer

    def _restart_if_leaking(self) -> None:
        # A slow leak is not the fault of the case that happens to cross the limit.
        if self._host.leaked() > self.judging.memory / 2:
            self.close()
        self.start()

    def _judge(self, work: Recipe | Case, limits: Judging, pace: Pace) -> Answer:
        self._restart_if_leaking()
        if isinstance(work, Recipe):
            self.history.append(work)
        try:
            answer = self.call(requests.judge_one, work, pace, limits=limits)
        except Died as died:
            case = died.case or as_case(self.spec, work)
            return self._graded(self._explain(died, case, limits), limits)
        return self._after_answer(answer)

    def _graded(self, answer: Answer, limits: Judging) -> Answer:
        """Gives a crash or a hang its severity, which the judge in the dead child could not."""

        def judge_in_new_process(case: Case) -> tuple[Finding, ...]:
            try:
                return self.call(requests.judge_one, case, "quick", limits=limits).findings
            except Died as died:
                return self._explain(died, case, limits).findings
            finally:
                self.close()

        assert answer.case
        history = list(self.history)
        findings = graded(self.spec, answer.case, answer.findings, judge_in_new_process)
        # Grading restarted the child, but a search still needs the calls that led to the crash.
        self.history.clear()
        self.history.extend(history)
        return replace(answer, findings=findings)

    def _after_answer(self, answer: Answer) -> Answer:
        """Adds what the op printed to its findings, and ends a child that may be damaged."""
        if answer.case and answer.findings and (printed := crash_log.printed(self._host.printed())):
            findings = (replace(f, notes=f.notes + printed) for f in answer.findings)
            answer = replace(answer, findings=tuple(findings))
        if answer.coverage.triton["compilations"]:
            hooks.warm_up()
        if any(finding.corrupts_process for finding in answer.findings):
            self.close()
        return answer

    def _explain(self, died: Died, case: Case, limits: Judging) -> Answer:
        who = _WHO.get(died.phase, "The op")
        # An op may fairly copy all that a huge stride spans.
        is_ours = died.phase not in OP_PHASES or case.is_huge
        if (died.why == "memory" and is_ours) or (died.why, died.phase) == ("time", "judge"):
            note = f"Cases that need too much {died.why} to judge are unjudged."
            coverage = Coverage.of_unjudged_case(case.elements, note, f"too much {died.why}")
            why = f"nothing was judged. {note}"
            return Answer((), coverage, case.fingerprint(), case, why_inconclusive=why)
        if died.phase not in OP_PHASES:
            self._raise_if_reference_died(died, case)
            who = "The op returned, but may have damaged memory, as something later"
        limit = f"{limits.memory / 2**30:.3g} GiB"
        check, kind, message = {
            "death": (
                CRASH,
                Kind(died.exit_text),
                f"{who} ended the process with {died.exit_text}.",
            ),
            "memory": (CRASH, Kind.MEMORY, f"{who} took more than {limit} of host memory."),
            "time": (TIMEOUT, Kind.TIME, f"{who} did not return within {limits.timeout:g} s."),
        }[died.why]
        subject = died.phase if died.phase in OP_PHASES else "forward"
        notes = crash_log.crash_notes(died.log) + launch_notes(case.launch)
        finding = Finding(check, subject, kind, message, notes=notes)
        findings = (replace(finding, known=self._known(case, finding), terms=self.terms),)
        answer = Answer(findings, Coverage(), case.fingerprint(), case, layouts=case.layouts)
        return replace(answer, is_example=is_example(self.spec, case))

    def _known(self, case: Case, finding: Finding) -> str | None:
        """A condition is evaluated in a child, as its imports may start the device's driver."""
        device, history = self.environment["device"], list(self.history)
        if not has_condition(self.spec, case, device, finding):
            return known_reason(self.spec, case, device, finding)
        try:
            return self.call(requests.known, case, finding)
        except Died:
            return None
        finally:
            self.close()
            self.history.extend(history)

    def _raise_if_reference_died(self, died: Died, case: Case) -> None:
        """A hang outside the op is the reference's. After a crash, it is run alone to find out."""
        history = list(self.history)
        with contextlib.suppress(Died):
            if died.why != "time":
                self.start()
                with contextlib.suppress(OpfuzzError):
                    self.call(requests.run_reference, case)
                self.close()
                self.history.extend(history)
                return
        reference = self.spec.numpy_reference or self.spec.reference or self.spec.op
        how = "did not return" if died.why == "time" else f"ended the process with {died.exit_text}"
        shapes = ", ".join(f"{name} {list(o.shape)}" for name, o in case.tensors.items())
        raise SpecError(
            str(reference.place.error(f"as the reference, in float64, this {how} (on {shapes})."))
        )
