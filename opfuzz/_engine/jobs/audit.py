"""Judges a spec's mutants on its cases, until each is caught or the cases run out."""

import math
from collections.abc import Iterator

from opfuzz._audit.auditor import try_mutants
from opfuzz._audit.mutants import mutants_of
from opfuzz._config.settings import CHUNK
from opfuzz._core.errors import Unsupported
from opfuzz._core.findings import Finding
from opfuzz._core.results import Audited
from opfuzz._engine.messages import Audit
from opfuzz._engine.sandbox.host import Died
from opfuzz._engine.sandbox.requests import Session
from opfuzz._engine.sandbox.sandbox import Sandbox
from opfuzz._generate.build import build_case, elements_of
from opfuzz._generate.draw import Chunk
from opfuzz._generate.recipe import Recipe

# A mutant that changed nothing in so many cases does not apply.
_IDLE_CASES = 32
# Cases near this size come first: they are cheap to judge, and large enough to show a fault.
_PREFERRED_ELEMENTS = 128


def run(sandbox: Sandbox, job: Audit) -> Audited:
    result, pending = Audited(job.target), list(mutants_of(sandbox.spec))
    for recipe in _recipes(sandbox, job):
        if not pending:
            break
        try:
            found = sandbox.call(_try_mutants, recipe, pending)
        except Died:
            continue
        if found is None:
            continue
        result.cases += 1
        for name, finding in found.items():
            result.survived[name] += 1
            if finding:
                result.killed[name] = finding.check
                del result.survived[name]
        if result.cases == _IDLE_CASES:
            result.idle = [
                n for n in pending if n not in result.survived and n not in result.killed
            ]
        pending = [n for n in pending if n not in result.killed and n not in result.idle]
    result.idle += [name for name in pending if name not in result.survived]
    return result


def _try_mutants(
    session: Session, recipe: Recipe, names: list[str]
) -> dict[str, Finding | None] | None:
    return try_mutants(session.judge, build_case(session.judge.spec, recipe, alone=True), names)


def _recipes(sandbox: Sandbox, job: Audit) -> Iterator[Recipe]:
    spec, settings = sandbox.spec, job.settings

    def distance_from_preferred(recipe: Recipe) -> float:
        return abs(math.log(max(elements_of(spec, recipe), 1) / _PREFERRED_ELEMENTS))

    for number, start in enumerate(range(0, settings.cases, CHUNK)):
        for dtype in settings.chosen(spec.dtypes):
            chunk = Chunk(spec, dtype, settings.seed, number, min(settings.cases - start, CHUNK))
            try:
                yield from sorted(chunk.recipes(), key=distance_from_preferred)
            except Unsupported:
                continue
