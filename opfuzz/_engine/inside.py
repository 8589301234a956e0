"""What runs inside a sandbox: the only process that imports the op or touches the device."""

import faulthandler
import mmap
import os
import resource
import signal
import struct
import sys
import time
import traceback
import warnings
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

from opfuzz._audit.auditor import Mutations, try_mutants
from opfuzz._case import Case
from opfuzz._checks.judge import Judge
from opfuzz._engine import wire
from opfuzz._errors import OpfuzzError, describe
from opfuzz._execute import device as devices
from opfuzz._execute.reference import Reference
from opfuzz._export.script import Export, scripts
from opfuzz._finding import Coverage, Finding
from opfuzz._generate.build import build_case
from opfuzz._generate.recipe import Recipe
from opfuzz._pictures import Histogram
from opfuzz._settings import Judging
from opfuzz._spec.model import Spec

OP_PHASES = ("forward", "backward", "rejection")
_PHASES = ("import", "judge", "reference", *OP_PHASES)
_CHART_SECONDS = 2.0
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


Work = Recipe | Case | ReferenceOnly | Mutations | Chart | Export


def serve(connection: Connection, spec: Spec, judging: Judging, phase: Phase, log: int) -> None:
    _isolate(log)
    work: Work | None = None

    def watch(name: str, case: Case | None) -> None:
        if case and isinstance(work, Case):
            wire.send(connection, case)
        phase.enter(name)

    try:
        judge = Judge(spec, judging, watch)
        wire.send(connection, devices.environment(judge.device))
        while True:
            work, is_quick = wire.receive(connection)
            assert work is not None
            phase.enter("judge")
            wire.send(connection, answer(judge, work, is_quick))
    except EOFError:
        return
    except OpfuzzError as error:
        wire.send(connection, error)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        problem = f"{spec.path}: opfuzz could not judge a case: {describe(error)} (at {where})."
        wire.send(connection, OpfuzzError(problem))


def answer(judge: Judge, work: Work, is_quick: bool) -> Answer:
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
    verdict = judge(case, is_quick)
    is_random_failure = verdict.findings and "sample" in judge.spec.checks
    ran = verdict.case if case is work or is_random_failure else None
    return Answer(
        verdict.findings,
        verdict.coverage,
        case.fingerprint(),
        ran,
        verdict.is_out_of_memory,
        layouts={name: operand.layout for name, operand in case.tensors.items()},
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
