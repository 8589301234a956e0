"""Turns a hit into a failure: confirms it in a fresh process, shrinks it, and saves it."""

import bisect
import contextlib
import pickle
import time
from dataclasses import replace
from pathlib import Path

from opfuzz._config.settings import Judging
from opfuzz._core import causes
from opfuzz._core.case import Case
from opfuzz._core.charts import Histogram
from opfuzz._core.errors import JudgeError, OpfuzzError
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.preview import preview
from opfuzz._core.results import Failure
from opfuzz._core.version import VERSION
from opfuzz._corpus import store
from opfuzz._corpus.record import NO_FOLDER, Record
from opfuzz._engine.jobs import rates
from opfuzz._engine.messages import SameCause, Shrink
from opfuzz._engine.sandbox.host import Stopped
from opfuzz._engine.sandbox.sandbox import Sandbox
from opfuzz._generate.build import build_case
from opfuzz._generate.draw import Chunk
from opfuzz._generate.recipe import Recipe
from opfuzz._judge.judge import Pace
from opfuzz._shrink.describe import describe
from opfuzz._shrink.diagnose import diagnose
from opfuzz._shrink.other_dtypes import in_other_dtypes
from opfuzz._shrink.outcome import Outcome, outcome_of
from opfuzz._shrink.shrinker import OutOfTime, Shrinker
from opfuzz._shrink.stages import shrink_case, shrink_recipe, shrink_within_graph

# Tighter limits while a hang or a memory blow-up is shrunk. The result must break the real ones.
_SHORT_TIMEOUT, _LITTLE_MEMORY = 0.25, 2**28
_CONFIRMATIONS, _ATTEMPTS_WHEN_FLAKY = 3, 10
_TELLING_RATE = 0.05
_RECENT_CALLS, _HISTORY_ELEMENTS = 8, 2**24


def run(sandbox: Sandbox, job: Shrink) -> Failure | SameCause:
    work = _Minimizer(sandbox, job)
    try:
        if job.has_time:
            work.run()
    except Stopped:
        pass
    except OpfuzzError as error:
        work.remarks.append(f"Shrinking stopped: {error}")
    finally:
        sandbox.close()
    failure = work.failure()
    for position, (earlier, is_same_case) in enumerate(job.earlier):
        if _has_same_cause(earlier, failure, is_same_case):
            return SameCause(position, failure.finding)
    return _saved(sandbox, job, failure, work.shrinker.best)


class _Minimizer:
    def __init__(self, sandbox: Sandbox, job: Shrink) -> None:
        self.sandbox, self.job, self.spec = sandbox, job, sandbox.spec
        self.recipes: list[Recipe] = pickle.loads(job.hit.recipes)
        self.found: Case = pickle.loads(job.hit.case) or build_case(self.spec, self.recipes[-1])
        self.shrinker = Shrinker(self.spec, self.found, job.hit.finding, self._test)
        self.allow = job.settings.allow + self.spec.allow
        self.is_runaway = job.hit.finding.is_over_limit
        self.limits = limits = sandbox.judging
        if job.hit.finding.is_timeout:
            self.limits = replace(limits, timeout=min(limits.timeout, _SHORT_TIMEOUT))
        elif self.is_runaway:
            self.limits = replace(limits, memory=min(limits.memory, _LITTLE_MEMORY))
        # Such verdicts differ from pace to pace only in how many probes they get.
        self.is_probed = job.hit.finding.is_mismatch
        self.pace: Pace = "quick"
        self.is_finished = False
        self.reproduced = (0, 0)
        self.cause: list[str] = []
        self.description: list[str] = []
        self.remarks: list[str] = []
        self.beside: list[Finding] = []
        self.histogram: Histogram | None = None

    def run(self) -> None:
        start = (self.found, self.job.hit.finding) if self.is_runaway else self._reproduce()
        if not start:
            self.reproduced = (1, _ATTEMPTS_WHEN_FLAKY + 1)
            self.is_finished = True
            self.remarks.append("Not shrunk, as it did not fail again.")
            return
        seconds = self.job.settings.shrink_time
        self._shrink(*start, seconds)
        if self.is_runaway:
            self._confirm_runaway()
        elif not self._confirm():
            # Quick verdicts, or state that the op kept between candidates, misled the shrinker.
            self.pace = "full"
            self._shrink(*(self._last_sound_step(start) if self.is_probed else start), seconds)
            self._confirm()
        self.histogram = self.sandbox.chart(self.shrinker.best, self.shrinker.finding)
        # Where failures are rare, a case that passes says nothing about their cause.
        is_telling = not self.spec.is_random or self._measure_rate() > _TELLING_RATE
        if self.sandbox.judging.compile:
            self._try_eagerly()
        elif is_telling and self.is_finished and self.reproduced[0] == self.reproduced[1] > 0:
            self.shrinker.deadline = time.monotonic() + self.job.settings.shrink_time / 2
            with contextlib.suppress(OutOfTime):
                self.cause += diagnose(self.shrinker, self._outcome)
                self.description += describe(self.shrinker)
                self.description += in_other_dtypes(self.shrinker, self._outcome)

    def failure(self) -> Failure:
        best, finding, remarks = self.shrinker.best, self.shrinker.finding, self.remarks
        if not self.is_finished and not remarks:
            why = "--shrink-time ran out" if self.reproduced[1] else "the run was stopped"
            remarks = [f"Not fully shrunk: {why}."]
        finding = replace(finding, notes=(*finding.notes, *self.description))
        # The shrunk case may show something worse, which then heads the failure.
        first, *related = sorted([finding, *self.beside], key=lambda finding: finding.rank)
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

    def _reproduce(self) -> tuple[Case, Finding] | None:
        """Alone, after the calls that came before it, or by trying again."""
        found = self.found
        # A crash may have come from one of the case's other calls.
        simpler = [replace(found, earlier=()), *found.earlier] if found.earlier else []
        others = found.between if self.job.hit.finding.is_crash else ()
        if failed := next(filter(None, map(self._afresh, [*simpler, *others, found])), None):
            return failed
        *before, last = self.recipes
        alike = [recipe for recipe in before if recipe.sizes == last.sizes][-_RECENT_CALLS:]
        for recipes in (alike, before[-_RECENT_CALLS:], before):
            case = replace(self.found, earlier=self._calls(recipes) + found.earlier)
            if recipes and (failed := self._afresh(case)):
                return failed
        return next(
            filter(None, (self._afresh(self.found) for _ in range(_ATTEMPTS_WHEN_FLAKY))), None
        )

    def _calls(self, recipes: list[Recipe]) -> tuple[Case, ...]:
        calls: list[Case] = []
        elements = 0
        for recipe in reversed(recipes):
            case = build_case(self.spec, recipe)
            calls += [*case.between, replace(case, earlier=(), between=()), *case.earlier]
            if (elements := elements + case.elements) > _HISTORY_ELEMENTS:
                break
        return tuple(reversed(calls))

    def _last_sound_step(self, start: tuple[Case, Finding]) -> tuple[Case, Finding]:
        """On the way so far, a late case that still fails at the present pace."""

        def passes(step: tuple[Case, Finding]) -> bool:
            return not self._afresh(step[0], self.pace)

        trail = [start, *self.shrinker.trail]
        return trail[bisect.bisect_left(trail, True, lo=1, key=passes) - 1]

    def _shrink(self, case: Case, finding: Finding, seconds: float) -> None:
        settings, hit = self.job.settings, self.job.hit
        deadline = time.monotonic() + seconds
        self.shrinker = Shrinker(self.spec, case, finding, self._test)
        self.is_finished = False
        # Other recipes would each cost a compilation, or a new start of the device's driver.
        is_slow = settings.judging.compile or (
            finding.is_crash and self.job.environment["device"] != "cpu"
        )
        if not case.earlier and not self.is_runaway and not is_slow:
            chunk = Chunk(self.spec, self.job.dtype, settings.seed, hit.number, hit.count)
            shrink_recipe(self.shrinker, chunk, hit.index, seconds / 4)
        if settings.judging.compile:
            shrink_within_graph(self.shrinker, deadline, settings.judging.static_shapes)
        self.is_finished = shrink_case(self.shrinker, deadline)

    def _confirm(self) -> bool:
        if self.shrinker.finding.is_statistical:
            # It may take millions of draws, and a second attempt would make the very same ones.
            self.reproduced = (int(bool(self._afresh(self.shrinker.best))), 1)
            return self.reproduced[0] > 0
        first = self._afresh(self.shrinker.best)
        if first and (self.is_probed or first[1].severity != self.shrinker.finding.severity):
            self.shrinker.trail[-1] = self.shrinker.best, first[1]
        elif self.is_probed and self.pace != "full" and self._afresh(self.shrinker.best, self.pace):
            # The op does the same again, and it was the quick verdict that erred.
            return False
        # Once the rule has had its say, the question is only whether the op does it every time.
        pace: Pace = "quick" if first and self.is_probed else "full"
        further = (self._afresh(self.shrinker.best, pace) for _ in range(_CONFIRMATIONS - 1))
        failures = sum(map(bool, (first, *further)))
        self.reproduced = (failures, _CONFIRMATIONS)
        if failures < _CONFIRMATIONS:
            more = _ATTEMPTS_WHEN_FLAKY - _CONFIRMATIONS
            failures += sum(bool(self._afresh(self.shrinker.best)) for _ in range(more))
            self.reproduced = (failures, _ATTEMPTS_WHEN_FLAKY)
        return failures > 0

    def _try_eagerly(self) -> None:
        """The one further case that needs no compiling, and the most telling."""
        with self.sandbox.under(replace(self.sandbox.judging, compile=False)) as eager:
            answer = eager.judge(self.shrinker.best)
        if outcome_of(answer.findings, answer.coverage, self.shrinker.finding) is Outcome.PASSES:
            self.description.append("The same case passes without --compile.")

    def _measure_rate(self) -> float:
        """Replay needs it, to tell a fix from a lucky pass."""
        best, finding = self.shrinker.trail[-1]
        if finding.is_statistical or self.is_runaway:
            return 0.0
        if rate := rates.measure(self.sandbox, best, finding):
            self.shrinker.trail[-1] = best, replace(finding, rate=rate)
        return rate or 0.0

    def _confirm_runaway(self) -> None:
        """Goes back to the smallest case that breaks the real limit."""
        trail = self.shrinker.trail
        while not (failed := self._afresh(trail[-1][0])) and len(trail) > 1:
            trail.pop()
        trail[-1] = failed or trail[-1]
        self.reproduced = (1, 1) if failed else (1, 2)

    def _test(self, case: Case) -> tuple[Case, Finding] | None:
        self._forget_state()
        try:
            return self._judge(case, self.limits, self.pace)[0]
        except JudgeError:
            raise
        except OpfuzzError:
            # The reference may reject a candidate that the search would never have drawn.
            return None

    def _outcome(self, case: Case) -> Outcome:
        """By the search's verdict, as a quick one may fail a right case. Draws are too dear."""
        self.shrinker.check_time()
        self._forget_state()
        pace: Pace = self.pace if self.spec.is_random else "search"
        try:
            answer = self.sandbox.judge(case, self.limits, pace)
        except JudgeError:
            raise
        except OpfuzzError:
            return Outcome.UNJUDGED
        return outcome_of(answer.findings, answer.coverage, self.shrinker.finding, self.allow)

    def _forget_state(self) -> None:
        if self.pace == "full" or self.shrinker.trail[0][0].earlier:
            self.sandbox.close()

    def _afresh(self, case: Case, pace: Pace = "full") -> tuple[Case, Finding] | None:
        self.sandbox.close()
        failed, others = self._judge(case, pace=pace)
        if failed and failed[1].rank > self.job.hit.finding.rank:
            failed = None
        if pace == "full":
            self.beside = others if failed and case is self.shrinker.best else []
        return failed

    def _judge(
        self, case: Case, limits: Judging | None = None, pace: Pace = "full"
    ) -> tuple[tuple[Case, Finding] | None, list[Finding]]:
        answer, wanted = self.sandbox.judge(case, limits, pace), self.job.hit.finding
        findings = [f for f in answer.findings if bool(f.known) == bool(wanted.known)]
        findings = [finding for finding in findings if finding.severity not in self.allow]
        same = next((f for f in findings if f.identity == wanted.identity), None)
        failed = (answer.case, same) if same and answer.case else None
        return failed, [finding for finding in findings if finding is not same]


def _has_same_cause(earlier: Failure, later: Failure, is_same_case: bool) -> bool:
    """One fault often shows in the values, in several gradients, and as a NaN."""
    first, second = earlier.finding, later.finding
    if second.rank < first.rank:
        return False
    if first.kind == Kind.POISON and second.is_numerical and later.is_flaky:
        # Memory that is not poisoned holds something else each time.
        return True
    cause = causes.shared(earlier.cause, later.cause)
    if not (first.is_numerical and second.is_numerical) or cause is None:
        return False
    if is_same_case and first.is_about_gradient and second.is_about_gradient:
        return True
    return bool(cause) and (not first.is_about_gradient or not second.is_about_reference)


def _relative(path: Path) -> str | None:
    """A case gets shared, so it holds no path that leads out of the project."""
    path, project = path.resolve(), Path.cwd().resolve()
    return path.relative_to(project).as_posix() if path.is_relative_to(project) else None


def _saved(sandbox: Sandbox, job: Shrink, failure: Failure, case: Case) -> Failure:
    spec, settings = sandbox.spec, job.settings
    accuracy = spec.accuracy.under(settings.judging.tf32, settings.judging.reduced_precision)
    record = Record(
        spec=spec.name,
        bundled=spec.bundled,
        spec_folder=NO_FOLDER if job.target.is_dict else spec.path.resolve().parent.name,
        spec_path=None if spec.bundled or job.target.is_dict else _relative(spec.path),
        op=job.target.op,
        dtype=case.dtype,
        finding=failure.finding,
        cause=failure.cause,
        reproduced=failure.reproduced,
        preview=failure.preview,
        judging=replace(
            settings.judging, tf32=accuracy.tf32, reduced_precision=accuracy.reduced_precision
        ),
        environment=(sandbox.environment or job.environment) | {"opfuzz": VERSION},
    )
    try:
        return replace(failure, case=store.save(settings.corpus, record, case))
    except OSError as error:
        why = f"Not saved: {settings.corpus} cannot be written ({error.strerror})."
        return replace(failure, remarks=(*failure.remarks, why))
