"""What a sandbox can be asked: any function of its `Session`. Those that judge are here."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from opfuzz._core.case import Case
from opfuzz._core.charts import Histogram
from opfuzz._core.coverage import Coverage
from opfuzz._core.findings import Finding
from opfuzz._engine.sandbox.forking import Heap, long_turns
from opfuzz._generate.build import build_case
from opfuzz._generate.recipe import Recipe
from opfuzz._judge.judge import Judge, Pace
from opfuzz._oracle.reference import Reference
from opfuzz._oracle.shortcut import Shortcut
from opfuzz._spec.model import Spec

_CHART_SECONDS = 2.0


@dataclass(frozen=True)
class Answer:
    """A verdict, as far as the worker needs it."""

    findings: tuple[Finding, ...]
    coverage: Coverage
    fingerprint: bytes
    # As it was run. Left out where a recipe gives it, as that is cheaper than sending it.
    case: Case | None
    is_out_of_memory: bool = False
    # Of each tensor that the op was given.
    layouts: dict[str, str] = field(default_factory=dict)
    # None where no gradient was asked for, or where it says nothing about the op.
    has_backward: bool | None = None
    doubt: str | None = None


@dataclass
class Session:
    """What lives in a sandbox from one request to the next."""

    judge: Judge
    # Leaves an answer in the journal.
    note: Callable[[Answer], None]
    # None in the caller's own process, whose memory opfuzz leaves alone.
    heap: Heap | None = None
    # Whether the worker is sent the case before its backward, in case the process dies there.
    shares_case: bool = False


def judge_one(session: Session, work: Recipe | Case, pace: Pace) -> Answer:
    judge, session.shares_case = session.judge, isinstance(work, Case)
    try:
        return _answer(judge, as_case(judge.spec, work), pace, is_given=session.shares_case)
    finally:
        session.shares_case = False


def judge_series(
    session: Session, recipes: Sequence[Recipe], seconds: float, is_first: bool
) -> Answer:
    """Goes on until a case needs the worker's attention or the time is up.

    Gives the last answer, and notes those before it.
    """
    judge, deadline = session.judge, time.monotonic() + seconds
    if is_first:
        # What it has learnt must not depend on which chunks this worker had before.
        judge.shortcut = Shortcut()
    with long_turns(judge.judging.timeout):
        for count, recipe in enumerate(recipes, 1):
            last = _answer(judge, build_case(judge.spec, recipe), "search", is_given=False)
            is_over = count == len(recipes) or time.monotonic() > deadline
            if is_over or last.findings or last.is_out_of_memory:
                break
            session.note(last)
    if session.heap:
        session.heap.give_back_spare()
    return last


def run_reference(session: Session, case: Case) -> None:
    spec = session.judge.spec
    session.judge.watch("reference", None)
    reference = Reference(spec, case)
    _ = reference.numpy_values() if spec.numpy_reference else reference.values()


def histogram(session: Session, case: Case) -> Histogram | None:
    law, draws = session.judge.further_draws(case, _CHART_SECONDS)
    return None if draws is None else law.histogram(draws)


def as_case(spec: Spec, work: Recipe | Case) -> Case:
    return build_case(spec, work) if isinstance(work, Recipe) else work


def _answer(judge: Judge, case: Case, pace: Pace, is_given: bool) -> Answer:
    verdict = judge(case, pace)
    is_random_failure = verdict.findings and judge.spec.is_random
    ran = verdict.case if is_given or is_random_failure else None
    return Answer(
        verdict.findings,
        verdict.coverage,
        case.fingerprint(),
        ran,
        verdict.is_out_of_memory,
        layouts={name: operand.layout for name, operand in case.tensors.items()},
        has_backward=verdict.trial.outcome.has_backward if verdict.trial else None,
        doubt=verdict.doubt,
    )
