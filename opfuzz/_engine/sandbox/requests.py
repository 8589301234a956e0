"""Functions that a worker calls inside its sandbox. Each takes the `Session` first."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from opfuzz._aim.aim import aimed
from opfuzz._core.case import Case
from opfuzz._core.charts import Histogram
from opfuzz._core.coverage import Coverage
from opfuzz._core.findings import Finding
from opfuzz._engine.sandbox.forking import Heap, long_time_slices
from opfuzz._generate.build import build_case
from opfuzz._generate.example import is_example
from opfuzz._generate.recipe import Recipe
from opfuzz._judge.judge import Judge
from opfuzz._judge.known import known_reason
from opfuzz._judge.verdict import Pace
from opfuzz._oracle.reference import Reference
from opfuzz._spec.model import Spec

_CHART_SECONDS = 2.0


@dataclass(frozen=True)
class Answer:
    """What a sandbox says about one case: the part of the verdict that the worker needs."""

    findings: tuple[Finding, ...]
    coverage: Coverage
    fingerprint: bytes
    # The case as it was run. None if the worker can build it from its recipe, which is cheaper.
    case: Case | None
    is_out_of_memory: bool = False
    # Of each tensor that the op was given.
    layouts: dict[str, str] = field(default_factory=dict)
    # Whether the op gave gradients. None if none was asked for, or the case cannot tell.
    has_backward: bool | None = None
    # For a saved case that now passes: why that does not prove a fix.
    why_inconclusive: str | None = None
    is_huge: bool = False
    # The block sizes of the Triton kernels that the op launched.
    blocks: tuple[int, ...] = ()
    # Whether it had the dims of the spec's example, and contiguous inputs.
    is_example: bool = False


@dataclass
class Session:
    """What lives in a sandbox from one request to the next."""

    judge: Judge
    write_journal: Callable[[Answer], None]
    # None in the caller's own process, whose memory opfuzz leaves alone.
    heap: Heap | None = None
    # Whether the worker is sent the case before its backward, in case the process dies there.
    sends_case: bool = False


def judge_one(session: Session, work: Recipe | Case, pace: Pace) -> Answer:
    judge, session.sends_case = session.judge, isinstance(work, Case)
    try:
        return _answer(judge, as_case(judge.spec, work), pace, is_given=session.sends_case)
    finally:
        session.sends_case = False


def judge_series(
    session: Session, recipes: Sequence[Recipe], seconds: float, is_first: bool
) -> Answer:
    """Judges recipes until one fails, the device is out of memory, or the time is up.

    Returns the last answer. Those before it go to the journal.
    """
    judge, deadline = session.judge, time.monotonic() + seconds
    if is_first:
        # A verdict must not depend on the worker's earlier chunks.
        judge.forget_shortcuts()
    with long_time_slices(judge.judging.timeout):
        for count, recipe in enumerate(recipes, 1):
            last = _answer(judge, build_case(judge.spec, recipe), "search", is_given=False)
            is_over = count == len(recipes) or time.monotonic() > deadline
            if is_over or last.findings or last.is_out_of_memory:
                break
            session.write_journal(last)
    # A next case of the same sizes would only fault the same pages in again.
    is_next_alike = count < len(recipes) and recipes[count].sizes == recipe.sizes
    if session.heap and not is_next_alike:
        session.heap.trim()
    return last


def aim(session: Session, recipes: Sequence[Recipe], seconds: float) -> list[Recipe]:
    """Those that are left when the time is up stay as they are."""
    judge, deadline = session.judge, time.monotonic() + seconds
    return [
        aimed(judge.spec, recipe, judge.tape_of) if time.monotonic() < deadline else recipe
        for recipe in recipes
    ]


def run_reference(session: Session, case: Case) -> None:
    spec = session.judge.spec
    session.judge.watch("reference", None)
    reference = Reference(spec, case)
    _ = reference.numpy_values() if spec.numpy_reference else reference.values()


def known(session: Session, case: Case, finding: Finding) -> str | None:
    return known_reason(session.judge.spec, case, session.judge.device.type, finding)


def histogram(session: Session, case: Case) -> Histogram | None:
    distribution, draws = session.judge.further_draws(case, _CHART_SECONDS)
    return None if draws is None else distribution.histogram(draws)


def as_case(spec: Spec, work: Recipe | Case) -> Case:
    return build_case(spec, work) if isinstance(work, Recipe) else work


def _answer(judge: Judge, case: Case, pace: Pace, is_given: bool) -> Answer:
    verdict = judge(case, pace)
    # Its recipe does not tell the draws, nor which configs there were to pick from.
    needs_case = verdict.findings and (judge.spec.is_random or verdict.case.launch.configs)
    ran = verdict.case if is_given or needs_case else None
    return Answer(
        verdict.findings,
        verdict.coverage,
        case.fingerprint(),
        ran,
        verdict.is_out_of_memory,
        layouts=case.layouts,
        has_backward=verdict.trial.outcome.has_backward if verdict.trial else None,
        why_inconclusive=verdict.why_unproven,
        is_huge=verdict.case.is_huge,
        blocks=tuple(verdict.trial.outcome.launches.blocks) if verdict.trial else (),
        is_example=is_example(judge.spec, verdict.case),
    )
