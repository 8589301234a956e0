"""What runs inside a sandbox: the only process that imports the op or touches the device."""

import faulthandler
import mmap
import os
import resource
import signal
import struct
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

from opfuzz._audit.auditor import Mutations, try_mutants
from opfuzz._case import Case
from opfuzz._checks.judge import Judge, Pace
from opfuzz._engine import wire
from opfuzz._engine.journal import Journal
from opfuzz._engine.processes import Heap, long_turns
from opfuzz._errors import OpfuzzError, describe_with_line, users_frame
from opfuzz._execute import device as devices
from opfuzz._export.script import Export, scripts
from opfuzz._finding import Coverage, Finding
from opfuzz._generate.build import build_case
from opfuzz._generate.recipe import Recipe
from opfuzz._oracle.reference import Reference
from opfuzz._oracle.shortcut import Shortcut
from opfuzz._pictures import Histogram
from opfuzz._settings import Judging
from opfuzz._spec.model import Spec

OP_PHASES = ("forward", "backward", "rejection")
_PHASES = ("import", "judge", "reference", *OP_PHASES)
_CHART_SECONDS = 2.0
_CASES_AHEAD, _ELEMENTS_AHEAD = 10, 4096
_LAYOUT = struct.Struct("dB")


class Phase:
    """What the sandbox is doing and since when, in memory that outlasts it."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _LAYOUT.size)
        self.enter("import")

    def enter(self, name: str) -> None:
        self._memory[:] = _LAYOUT.pack(time.monotonic(), _PHASES.index(name))

    def read(self) -> tuple[str, float]:
        since, index = _LAYOUT.unpack(self._memory[:])
        return _PHASES[index % len(_PHASES)], since


@dataclass(frozen=True)
class ReferenceOnly:
    case: Case


@dataclass(frozen=True)
class Chart:
    """Asks for a histogram of a random op's draws."""

    case: Case


@dataclass(frozen=True)
class Series:
    """Recipes to judge in turn, until one needs the worker's attention or the time is up."""

    recipes: Sequence[Recipe]
    seconds: float
    starts_chunk: bool


@dataclass(frozen=True)
class Answer:
    findings: tuple[Finding, ...]
    coverage: Coverage
    fingerprint: bytes
    # As it was run. Left out where a recipe gives it, as that is cheaper than sending it.
    case: Case | None
    is_out_of_memory: bool = False
    mutants: dict[str, Finding | None] | None = None
    histogram: Histogram | None = None
    scripts: tuple[str, ...] = ()
    # Of each tensor that the op was given.
    layouts: dict[str, str] = field(default_factory=dict)
    # None where no gradient was asked for, or where it says nothing about the op.
    has_backward: bool | None = None
    doubt: str | None = None


Work = Series | Recipe | Case | ReferenceOnly | Mutations | Chart | Export


def serve(
    connection: Connection, spec: Spec, judging: Judging, phase: Phase, log: int, journal: Journal
) -> None:
    _isolate(log)
    work: Work | None = None

    def watch(name: str, case: Case | None) -> None:
        if case and isinstance(work, Case):
            wire.send(connection, case)
        phase.enter(name)

    def note(entry: Answer) -> None:
        phase.enter("judge")
        journal.write(entry)
        if os.lseek(log, 0, os.SEEK_END):
            os.ftruncate(log, 0)

    try:
        judge, heap = Judge(spec, judging, watch), Heap()
        wire.send(connection, (devices.environment(judge.device), judge.terms))
        while True:
            work, pace = wire.receive(connection)
            assert work is not None
            phase.enter("judge")
            if isinstance(work, Series):
                with long_turns(judging.timeout):
                    reply = answer(judge, work, pace, note)
                heap.give_back_spare()
            else:
                reply = answer(judge, work, pace, note)
            wire.send(connection, reply)
    except EOFError:
        return
    except OpfuzzError as error:
        wire.send(connection, error)
    except BaseException as error:
        problem = f"{spec.path}: a case could not be judged: {describe_with_line(error)}."
        ours = "" if users_frame(error) else " This is a bug in opfuzz, and not in the op."
        wire.send(connection, OpfuzzError(problem + ours))


def answer(judge: Judge, work: Work, pace: Pace, note: Callable[[Answer], None]) -> Answer:
    """Of a series, the last answer is returned, and those before it are noted."""
    if isinstance(work, Series):
        return _answer_series(judge, work, note)
    if isinstance(work, Mutations):
        found = try_mutants(judge, build_case(judge.spec, work.recipe, alone=True), work.names)
        return Answer((), Coverage(), b"", None, mutants=found)
    if isinstance(work, Chart):
        law, draws = judge.draws(work.case, _CHART_SECONDS)
        histogram = None if draws is None else law.histogram(draws)
        return Answer((), Coverage(), b"", None, histogram=histogram)
    if isinstance(work, Export):
        return Answer((), Coverage(), b"", None, scripts=scripts(judge, work))
    if isinstance(work, ReferenceOnly):
        judge.watch("reference", None)
        reference = Reference(judge.spec, work.case)
        _ = reference.numpy_values() if judge.spec.numpy_reference else reference.values()
        return Answer((), Coverage(), b"", None)
    case = build_case(judge.spec, work) if isinstance(work, Recipe) else work
    return _answer_case(judge, case, pace, is_given=case is work)


def _answer_series(judge: Judge, series: Series, note: Callable[[Answer], None]) -> Answer:
    deadline = time.monotonic() + series.seconds
    if series.starts_chunk:
        # What it has learnt must not depend on which chunks this worker had before.
        judge.shortcut = Shortcut()
    for count, case in enumerate(_built(judge.spec, series.recipes), 1):
        last = _answer_case(judge, case, "search", is_given=False)
        is_over = count == len(series.recipes) or time.monotonic() > deadline
        if is_over or last.findings or last.is_out_of_memory:
            break
        note(last)
    return last


def _built(spec: Spec, recipes: Sequence[Recipe]) -> Iterator[Case]:
    """Small cases are made several at a time, while the code for that is in the cache."""
    # A spec's own code may hang or crash, which must be put down to the right case.
    most = 1 if any(tensor.shaper for tensor in spec.tensors.values()) else _CASES_AHEAD
    ahead: list[Case] = []
    for recipe in recipes:
        ahead.append(build_case(spec, recipe))
        if len(ahead) == most or ahead[-1].elements > _ELEMENTS_AHEAD:
            yield from ahead
            ahead = []
    yield from ahead


def _answer_case(judge: Judge, case: Case, pace: Pace, is_given: bool) -> Answer:
    verdict = judge(case, pace)
    is_random_failure = verdict.findings and "sample" in judge.spec.checks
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


def _isolate(log: int) -> None:
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.stdout = sys.stderr
    faulthandler.enable(log, all_threads=True)
    faulthandler.register(signal.SIGUSR1, log, all_threads=True)
    # Shrinking a crash would otherwise dump a core at every step.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    # Bytecode is taken for fresh if an edit kept the file's size within the same second.
    sys.dont_write_bytecode = True
