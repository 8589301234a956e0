"""Reproduces a hit in a new process, shrinks it, confirms the result, and looks for its cause."""

import bisect
import contextlib
import math
import pickle
import time
from collections.abc import Iterator
from dataclasses import replace

from opfuzz._config.settings import Judging
from opfuzz._core.case import Case
from opfuzz._core.charts import Histogram
from opfuzz._core.errors import JudgeError, OpfuzzError
from opfuzz._core.findings import Finding
from opfuzz._core.preview import preview
from opfuzz._core.results import Failure
from opfuzz._engine.jobs import rates
from opfuzz._engine.messages import Shrink
from opfuzz._engine.sandbox.host import PastDeadline
from opfuzz._engine.sandbox.sandbox import Sandbox
from opfuzz._generate.build import build_case
from opfuzz._generate.draw import Chunk
from opfuzz._generate.recipe import Recipe
from opfuzz._judge.verdict import Pace
from opfuzz._shrink.describe import describe
from opfuzz._shrink.diagnose import diagnose, needs_its_values
from opfuzz._shrink.launch_hints import launch_hints
from opfuzz._shrink.other_dtypes import in_other_dtypes
from opfuzz._shrink.retest import RetestResult, retest_result
from opfuzz._shrink.shrinker import OutOfTime, Shrinker
from opfuzz._shrink.stages import shrink_case, shrink_recipe, shrink_within_graph

# Tighter limits while a hang or a memory blow-up is shrunk. The result must break the real ones.
_SHORT_TIMEOUT, _LITTLE_MEMORY = 0.25, 2**28
# Of --shrink-time, what is kept for finding out what the failure depends on.
_DIAGNOSIS_SHARE = 0.25
# A shrunk case is run in so many new processes, and in more if it does not always fail.
_CONFIRMATIONS, _ATTEMPTS_WHEN_FLAKY = 3, 10
# If a random op fails more rarely, a variant that passes says nothing about the cause.
_LEAST_RATE_TO_DIAGNOSE = 0.05
# For an op with state: how many earlier calls are tried first, and the most elements in all.
_RECENT_CALLS, _HISTORY_ELEMENTS = 8, 2**24

# A case as it was run, and its finding.
_Failing = tuple[Case, Finding]


class Minimizer:
    def __init__(self, sandbox: Sandbox, job: Shrink) -> None:
        self.sandbox, self.job, self.spec = sandbox, job, sandbox.spec
        self.recipes: list[Recipe] = pickle.loads(job.hit.recipes)
        self.found: Case = pickle.loads(job.hit.case) or build_case(self.spec, self.recipes[-1])
        self.shrinker = Shrinker(self.spec, self.found, job.hit.finding, self._test)
        # None unless aiming moved the case's values.
        self.aimed = aimed if (aimed := self.recipes[-1].aimed) and aimed.inputs else None
        self.allow = job.settings.allow + self.spec.allow
        self.is_over_limit = job.hit.finding.is_over_limit
        self.limits = limits = sandbox.judging
        if job.hit.finding.is_timeout:
            self.limits = replace(limits, timeout=min(limits.timeout, _SHORT_TIMEOUT))
        elif self.is_over_limit:
            self.limits = replace(limits, memory=min(limits.memory, _LITTLE_MEMORY))
        # At the quick pace a mismatch gets fewer probes of rounding, and so may be a false alarm.
        self.is_mismatch = job.hit.finding.is_mismatch
        self.pace: Pace = "quick"
        self.is_finished = False
        # When --shrink-time runs out.
        self.deadline = math.inf
        # Whether the op compiles Triton kernels.
        self.compiles = False
        self.reproduced = (0, 0)
        self.cause: list[str] = []
        self.description: list[str] = []
        self.remarks: list[str] = []
        # What else the shrunk case fails.
        self.other_findings: list[Finding] = []
        self.histogram: Histogram | None = None

    def run(self) -> None:
        start = (self.found, self.job.hit.finding) if self.is_over_limit else self._reproduce()
        if not start:
            self.reproduced = (1, _ATTEMPTS_WHEN_FLAKY + 1)
            self.is_finished = True
            self.remarks.append("Not shrunk, as it did not fail again.")
            return
        seconds = self.job.settings.shrink_time
        self.deadline = time.monotonic() + seconds
        shrink_until = self.deadline - _DIAGNOSIS_SHARE * seconds
        self._shrink(*start, shrink_until)
        if self.is_over_limit:
            self._confirm_over_limit()
        elif not self._confirm():
            # Quick verdicts, or state that the op kept between candidates, misled the shrinker.
            self.pace = "full"
            self._shrink(
                *(self._last_failing_step(start) if self.is_mismatch else start), self.deadline
            )
            self._confirm()
        self.histogram = self.sandbox.chart(self.shrinker.best, self.shrinker.finding)
        fails_often = not self.spec.is_random or self._measure_rate() > _LEAST_RATE_TO_DIAGNOSE
        if self.sandbox.judging.compile:
            self._try_eagerly()
        elif fails_often and self.reproduced[0] == self.reproduced[1] > 0:
            self._diagnose()

    def _diagnose(self) -> None:
        shrinker = self.shrinker
        shrinker.deadline = self.deadline
        with contextlib.suppress(OutOfTime):
            self.cause += launch_hints(shrinker.best, self._outcome)
            if self.is_finished and not shrinker.finding.is_about_grid:
                # Further cases are not aimed, so they would pass at smaller sizes for that alone.
                aimed = (
                    self.aimed if self.aimed and needs_its_values(shrinker, self._outcome) else None
                )
                self.cause += diagnose(shrinker, self._outcome, with_sizes=not aimed)
                met = (
                    [condition for condition, is_met in aimed.conditions if is_met] if aimed else []
                )
                self.description += [f"Found by aiming at: {kind} ({step})." for kind, step in met]
                self.description += describe(shrinker)
                self.description += in_other_dtypes(shrinker, self._outcome)

    def failure(self) -> Failure:
        best, finding, remarks = self.shrinker.best, self.shrinker.finding, self.remarks
        if not self.is_finished and not remarks:
            why = "--shrink-time ran out" if self.reproduced[1] else "the run was stopped"
            remarks = [f"Not fully shrunk: {why}."]
        finding = replace(finding, notes=(*finding.notes, *self.description))
        # The shrunk case may show something worse, which is then reported first.
        first, *related = sorted([finding, *self.other_findings], key=lambda finding: finding.rank)
        return Failure(
            finding=first,
            preview=preview(best, first.may_need_backward),
            shapes=best.shapes,
            original=self.found.shapes,
            cause=tuple(self.cause) if first is finding else (),
            reproduced=self.reproduced,
            remarks=tuple(remarks),
            related=related,
            original_heat=self.job.hit.finding.heat,
            histogram=self.histogram,
        )

    def _reproduce(self) -> _Failing | None:
        """Tries the case alone, then after the calls that came before it, then many times."""
        found = self.found
        # A crash may have come from one of the case's other calls.
        simpler = [replace(found, earlier=()), *found.earlier] if found.earlier else []
        others = found.between if self.job.hit.finding.is_crash else ()
        if failed := self._first_failing([*simpler, *others, found]):
            return failed
        *before, last = self.recipes
        alike = [recipe for recipe in before if recipe.sizes == last.sizes][-_RECENT_CALLS:]
        for recipes in (alike, before[-_RECENT_CALLS:], before):
            case = replace(self.found, earlier=self._as_earlier_calls(recipes) + found.earlier)
            if recipes and (failed := self._fails_in_new_process(case)):
                return failed
        return self._first_failing([found] * _ATTEMPTS_WHEN_FLAKY)

    def _first_failing(self, cases: list[Case]) -> _Failing | None:
        return next(filter(None, map(self._fails_in_new_process, cases)), None)

    def _as_earlier_calls(self, recipes: list[Recipe]) -> tuple[Case, ...]:
        calls: list[Case] = []
        elements = 0
        for recipe in reversed(recipes):
            case = build_case(self.spec, recipe)
            calls += [*case.between, replace(case, earlier=(), between=()), *case.earlier]
            if (elements := elements + case.elements) > _HISTORY_ELEMENTS:
                break
        return tuple(reversed(calls))

    def _last_failing_step(self, start: _Failing) -> _Failing:
        """Bisects the shrinker's steps for the last that still fails at the present pace."""

        def passes(step: _Failing) -> bool:
            return self._is_late() or not self._fails_in_new_process(step[0], self.pace)

        trail = [start, *self.shrinker.trail]
        return trail[bisect.bisect_left(trail, True, lo=1, key=passes) - 1]

    def _shrink(self, case: Case, finding: Finding, deadline: float) -> None:
        settings, hit = self.job.settings, self.job.hit
        self.shrinker = Shrinker(self.spec, case, finding, self._test, hit.blocks)
        self.is_finished = False
        # Other recipes would each cost a compilation, or a new start of the device's driver.
        is_on_gpu = self.job.environment["device"] != "cpu"
        is_slow = settings.judging.compile or self.compiles or (finding.is_crash and is_on_gpu)
        if not (case.earlier or self.is_over_limit or is_slow or finding.is_about_grid):
            where = self.job.dtype, settings.seed, hit.number, hit.count
            chunk = Chunk(self.spec, *where, huge=settings.huge, blocks=hit.blocks)
            shrink_recipe(self.shrinker, chunk, hit.index, (deadline - time.monotonic()) / 3)
            # Hypothesis's smaller recipes are not aimed.
            self.aimed = self.aimed if self.shrinker.best is case else None
        if settings.judging.compile:
            shrink_within_graph(self.shrinker, deadline, settings.judging.static_shapes)
        self.is_finished = shrink_case(self.shrinker, deadline)

    def _confirm(self) -> bool:
        """Counts how often the shrunk case fails in new processes. False if it never does."""
        best = self.shrinker.best
        if self.shrinker.finding.is_statistical:
            # One attempt: it may take millions of draws, and a second would repeat them exactly.
            self.reproduced = (int(bool(self._fails_in_new_process(best))), 1)
            return self.reproduced[0] > 0
        first = self._fails_in_new_process(best)
        # Only the full pace explains a failure.
        is_explained = self.is_mismatch or best.launch.has_programs
        if first and (is_explained or first[1].severity != self.shrinker.finding.severity):
            self.shrinker.trail[-1] = best, first[1]
        elif (
            self.is_mismatch and self.pace != "full" and self._fails_in_new_process(best, self.pace)
        ):
            # It fails only at the quick pace, so that verdict was wrong and the op is not flaky.
            return False
        # After one full verdict, quick ones are enough to see whether it fails every time.
        pace: Pace = "quick" if first and self.is_mismatch else "full"
        failures, attempts = int(bool(first)), 1
        while attempts < (_CONFIRMATIONS if failures == attempts else _ATTEMPTS_WHEN_FLAKY):
            if failures and self._is_late():
                break
            pace = pace if attempts < _CONFIRMATIONS else "full"
            failures, attempts = (
                failures + bool(self._fails_in_new_process(best, pace)),
                attempts + 1,
            )
        self.reproduced = failures, attempts
        return failures > 0

    def _is_late(self) -> bool:
        return time.monotonic() > self.deadline

    @contextlib.contextmanager
    def _in_time(self) -> Iterator[None]:
        """Stops a slow case in the middle, once the shrinker's time has run out."""
        self.sandbox.deadline = self.shrinker.deadline
        try:
            yield
        except PastDeadline:
            raise OutOfTime from None
        finally:
            self.sandbox.deadline = math.inf

    def _try_eagerly(self) -> None:
        """With --compile, diagnosing would recompile for each variant, so only this is tried."""
        with self.sandbox.replaced(replace(self.sandbox.judging, compile=False)) as eager:
            answer = eager.judge(self.shrinker.best)
        if (
            retest_result(answer.findings, answer.coverage, self.shrinker.finding)
            is RetestResult.PASSES
        ):
            self.description.append("The same case passes without --compile.")

    def _measure_rate(self) -> float:
        """Records how often a random op fails, so that a replay can tell a fix from chance."""
        best, finding = self.shrinker.trail[-1]
        if finding.is_statistical or self.is_over_limit:
            return 0.0
        if rate := rates.measure(self.sandbox, best, finding):
            self.shrinker.trail[-1] = best, replace(finding, rate=rate)
        return rate or 0.0

    def _confirm_over_limit(self) -> None:
        """Goes back to the smallest case that breaks the real limit."""
        trail = self.shrinker.trail
        while not (failed := self._fails_in_new_process(trail[-1][0])) and len(trail) > 1:
            trail.pop()
        trail[-1] = failed or trail[-1]
        self.reproduced = (1, 1) if failed else (1, 2)

    def _test(self, case: Case) -> _Failing | None:
        """Judges one of the shrinker's candidates."""
        self._restart_if_state_matters()
        try:
            with self._in_time():
                return self._judge(case, self.limits, self.pace)[0]
        except JudgeError:
            raise
        except OpfuzzError:
            # The reference may reject a candidate that the search would never have drawn.
            return None

    def _outcome(self, case: Case) -> RetestResult:
        """Judges a variant for the diagnosis, at the search's pace: a quick verdict may be wrong.

        A random op stays at the shrinking pace, as all its draws would take too long.
        """
        self.shrinker.check_time()
        self._restart_if_state_matters()
        pace: Pace = self.pace if self.spec.is_random else "search"
        try:
            with self._in_time():
                answer = self.sandbox.judge(case, self.limits, pace)
        except JudgeError:
            raise
        except OpfuzzError:
            return RetestResult.UNJUDGED
        return retest_result(answer.findings, answer.coverage, self.shrinker.finding, self.allow)

    def _restart_if_state_matters(self) -> None:
        if self.pace == "full" or self.shrinker.trail[0][0].earlier:
            self.sandbox.close()

    def _fails_in_new_process(self, case: Case, pace: Pace = "full") -> _Failing | None:
        """None unless it fails in the same way as the hit, and at least as severely."""
        self.sandbox.close()
        failed, others = self._judge(case, pace=pace)
        if failed and failed[1].rank > self.job.hit.finding.rank:
            failed = None
        if pace == "full":
            self.other_findings = others if failed and case is self.shrinker.best else []
        return failed

    def _judge(
        self, case: Case, limits: Judging | None = None, pace: Pace = "full"
    ) -> tuple[_Failing | None, list[Finding]]:
        """The case if it fails in the same way as the hit, and its other findings."""
        answer, wanted = self.sandbox.judge(case, limits, pace), self.job.hit.finding
        self.compiles |= bool(answer.coverage.triton["compiled"])
        findings = [f for f in answer.findings if bool(f.known) == bool(wanted.known)]
        findings = [finding for finding in findings if finding.severity not in self.allow]
        same = next((f for f in findings if f.identity == wanted.identity), None)
        failed = (answer.case, same) if same and answer.case else None
        return failed, [finding for finding in findings if finding is not same]
