"""Judges one chunk of generated cases."""

import math
import pickle
import time
from collections import defaultdict, deque
from dataclasses import replace

from opfuzz._config.settings import CHUNK
from opfuzz._core.case import Launch
from opfuzz._core.coverage import Coverage, Fit
from opfuzz._core.errors import DeviceFullError, OpfuzzError, Unsupported
from opfuzz._core.findings import (
    LOST_GRADIENT,
    Finding,
    GradedIdentity,
    Kind,
    Severity,
    failing_and_allowed,
)
from opfuzz._engine.messages import AFFORDABLE_HANG, Hit, Search, Searched
from opfuzz._engine.sandbox.forking import long_time_slices
from opfuzz._engine.sandbox.host import Stopped
from opfuzz._engine.sandbox.requests import Answer
from opfuzz._engine.sandbox.sandbox import Sandbox
from opfuzz._generate.build import build_case, elements_of
from opfuzz._generate.census import count_case, count_conditions
from opfuzz._generate.dims import MOST_BLOCKS
from opfuzz._generate.draw import Chunk
from opfuzz._generate.recipe import Recipe
from opfuzz._shrink.widest import widest_cases
from opfuzz._triton import grid

# An op that fails this often has little more to show, and a failing case is slow to judge.
_FAILING_CASES = 8
# Failures less severe than `wrong` end a chunk only after so long, as a worse one may follow.
_MILD_SECONDS = 30.0
_TRIED_FOR_TRITON = 3
# Of the time that --time leaves, the most that aiming a chunk may take.
_AIMING_SHARE = 1 / 3
_NO_HUGE = "the spec's layouts allow no such stride, or there was no memory for one"


def run(sandbox: Sandbox, job: Search) -> Searched:
    sandbox.start()
    sandbox.on_search()
    searched = Searched()
    try:
        with long_time_slices(sandbox.judging.timeout):
            _search(sandbox, job, searched)
    except Stopped:
        pass
    except (Unsupported, DeviceFullError):
        raise
    except OpfuzzError as error:
        searched.error = str(error)
    return searched


def _search(sandbox: Sandbox, job: Search, searched: Searched) -> None:
    settings, seen, began = job.settings, set(job.seen), time.monotonic()
    failing = wrong = 0
    deadline = began + (math.inf if job.seconds is None else job.seconds)
    compiles, blocks = _kernels(sandbox, job)
    graphs = settings.judging.graphs or ("triton" if compiles else None)
    where = job.dtype, settings.seed, job.number, job.count
    chunk = Chunk(sandbox.spec, *where, graphs, settings.huge, blocks)
    own, parts = job.part
    recipes: dict[int, Recipe] = {}
    others: deque[tuple[int, bytes]] = deque()
    for index, recipe in enumerate(chunk.recipes()):
        if (job.number * CHUNK + index) // chunk.fills % parts == own:
            recipes[index] = recipe
        elif job.seconds is None:
            # All shards must count the same duplicates, to add the same cases in their place.
            others.append((index, build_case(sandbox.spec, recipe).fingerprint()))
    seconds = (deadline - time.monotonic()) * _AIMING_SHARE
    recipes = dict(zip(recipes, sandbox.aimed(list(recipes.values()), seconds)))
    answers = sandbox.judge_each(list(recipes.values()), deadline)
    # The indices of the cases, by whether the op had a backward on them.
    backwards: dict[bool | None, list[int]] = defaultdict(list)
    seeks_grid = job.number == own == 0
    for (index, recipe), answer in zip(recipes.items(), answers):
        if recipe.aimed:
            answer = replace(answer, fingerprint=recipe.aimed.fingerprint)
        backwards[answer.has_backward].append(index)
        while others and others[0][0] < index:
            searched.fingerprints.append((others.popleft()[1], False))
        searched.fingerprints.append((answer.fingerprint, True))
        searched.coverage.add(answer.coverage)
        is_judged = bool(answer.findings) or not answer.coverage.mostly_unjudged
        count_case(searched.coverage.census, sandbox.spec, recipe, answer.layouts, is_judged)
        count_conditions(searched.coverage.census, sandbox.spec, recipe, blocks, is_judged)
        if settings.huge:
            _count_huge(searched.coverage, answer, is_judged)
        findings, allowed = _take(sandbox, job, index, answer, seen, searched)
        if sandbox.spec.example is not None or sandbox.spec.is_scaled_down:
            _count_fit(searched.coverage, answer, findings)
        launches = answer.coverage.triton
        if seeks_grid and (launches["interpreted"] or launches["compiled"]):
            seeks_grid = False
            if _find_large_grid(sandbox, job, recipe, seen, searched):
                # Such a kernel has many programs, so the rest of the chunk would be slow.
                searched.is_cut_short = True
                _try_example(sandbox, job, [r for i, r in recipes.items() if i > index], searched)
                return
        failing += bool(findings)
        wrong += any(finding.is_wrong for finding in findings)
        # Confirming a wrong frequency can take as long as a hang.
        is_slow = any(f.is_timeout or f.kind == Kind.FREQUENCY for f in findings if f.is_wrong)
        if settings.judging.timeout > AFFORDABLE_HANG:
            is_slow |= any(finding.is_timeout for finding in findings + allowed)
        is_slow |= failing >= _FAILING_CASES and time.monotonic() - began > _MILD_SECONDS
        if is_slow or wrong >= (1 if settings.fail_fast else _FAILING_CASES):
            searched.is_cut_short = True
            if job.number == 0 and not is_slow:
                _try_example(sandbox, job, [r for i, r in recipes.items() if i > index], searched)
            return
    searched.fingerprints += [(fingerprint, False) for _, fingerprint in others]
    if backwards[True] and backwards[False] and (LOST_GRADIENT, Severity.WRONG) not in seen:
        _find_lost_gradient(sandbox, job, {i: recipes[i] for i in backwards[False]}, seen, searched)


def _kernels(sandbox: Sandbox, job: Search) -> tuple[bool, tuple[int, ...]]:
    """Whether the op compiles Triton kernels, and the block sizes that its launches show."""
    environment = sandbox.environment
    if sandbox.judging.compile or (environment["device"] == "cpu" and "triton" not in environment):
        return False, ()
    if job.dtype not in sandbox.kernels:
        # The same cases for every chunk and worker, so that a seed still fixes the run.
        recipes = Chunk(sandbox.spec, job.dtype, 0, 1, 4 * _TRIED_FOR_TRITON).recipes()
        recipes.sort(key=lambda recipe: elements_of(sandbox.spec, recipe))
        answers = []
        for recipe in recipes[: 2 * _TRIED_FOR_TRITON : 2]:
            answers.append(sandbox.judge(recipe, pace="quick"))
            if any(finding.is_over_limit for finding in answers[-1].findings):
                break
        blocks = sorted({block for answer in answers for block in answer.blocks})
        compiles = any(answer.coverage.triton["compiled"] for answer in answers)
        sandbox.kernels[job.dtype] = compiles, tuple(blocks[:MOST_BLOCKS])
    return sandbox.kernels[job.dtype]


def _try_example(sandbox: Sandbox, job: Search, recipes: list[Recipe], into: Searched) -> None:
    """A search that ends at a failure must still tell whether the example's dims fail too."""
    example, allow = sandbox.spec.example, job.settings.allow + sandbox.spec.allow
    for recipe in recipes:
        if example is None or into.coverage.fit[Fit.WRONG_AT_EXAMPLE]:
            return
        if example.items() <= dict(recipe.sizes).items():
            answer = sandbox.judge(recipe, pace="search")
            _count_fit(into.coverage, answer, failing_and_allowed(answer.findings, allow)[0])


def _count_fit(coverage: Coverage, answer: Answer, failing: list[Finding]) -> None:
    if answer.findings or (answer.coverage.checks and not answer.coverage.mostly_unjudged):
        coverage.fit[Fit.AT_EXAMPLE if answer.is_example else Fit.ELSEWHERE] += 1
    if answer.is_example and failing:
        coverage.fit[Fit.failing_at_example(failing[0].severity)] += 1


def _count_huge(coverage: Coverage, answer: Answer, is_judged: bool) -> None:
    if answer.is_huge and is_judged:
        coverage.count("huge", 0)
    coverage.not_run["huge"] = _NO_HUGE


def _find_large_grid(
    sandbox: Sandbox, job: Search, recipe: Recipe, seen: set[GradedIdentity], into: Searched
) -> bool:
    """Few random cases are long enough, as it may take several dims at their maximum."""
    for case in widest_cases(sandbox.spec, build_case(sandbox.spec, recipe), min(grid.LIMITS)):
        answer = sandbox.judge(case)
        findings = tuple(finding for finding in answer.findings if finding.is_about_grid)
        if _take(sandbox, job, 0, replace(answer, findings=findings), seen, into)[0]:
            return True
    return False


def _take(
    sandbox: Sandbox,
    job: Search,
    index: int,
    answer: Answer,
    seen: set[GradedIdentity],
    into: Searched,
) -> tuple[list[Finding], list[Finding]]:
    """Records a hit for each new finding. Gives the failing findings and the allowed ones."""
    allow = job.settings.allow + sandbox.spec.allow
    into.known.update({finding.known for finding in answer.findings if finding.known})
    findings, allowed = failing_and_allowed(answer.findings, allow, job.settings.report_known)
    if allowed and not findings:
        into.allowed[answer.fingerprint] = allowed[0]
    for finding in (finding for finding in findings if finding.graded_identity not in seen):
        seen |= finding.covers
        history = pickle.dumps(list(sandbox.history))
        launch = answer.case.launch if answer.case else Launch()
        is_own = answer.coverage.draw_counts.calls or launch.is_dry or launch.configs
        case = pickle.dumps(answer.case if is_own else None)
        blocks = _kernels(sandbox, job)[1]
        into.hits.append(Hit(finding, job.number, job.count, index, history, case, blocks))
    return findings, allowed


def _find_lost_gradient(
    sandbox: Sandbox,
    job: Search,
    recipes: dict[int, Recipe],
    seen: set[GradedIdentity],
    into: Searched,
) -> None:
    """Judges the cases that had no backward again, and now demands one.

    One case cannot show a lost gradient, as the op may never have any. A chunk with both kinds can.
    """
    judging = replace(sandbox.judging, earlier_failure=Finding(*LOST_GRADIENT, ""))
    with sandbox.replaced(judging) as demanding:
        for index, recipe in recipes.items():
            answer = demanding.judge(recipe)
            lost = tuple(f for f in answer.findings if f.identity == LOST_GRADIENT)
            _take(demanding, job, index, replace(answer, findings=lost), seen, into)
            if (LOST_GRADIENT, Severity.WRONG) in seen:
                return
