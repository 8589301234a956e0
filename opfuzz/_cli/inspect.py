"""`opfuzz check` and `opfuzz audit`, which test specs and not ops."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from opfuzz._cli.common import (
    Op,
    Specs,
    exit_code,
    finish,
    interruptible,
    read_targets,
    with_config,
    with_options,
)
from opfuzz._config.configure import settings_of
from opfuzz._config.options import Options
from opfuzz._config.settings import Judging, Settings
from opfuzz._core.errors import SpecError
from opfuzz._core.json_text import json_text
from opfuzz._core.results import AUDIT_STATUSES, Audited, Surveyed, Target
from opfuzz._engine.messages import Audit, Job, Problem, Reply, Survey
from opfuzz._engine.process.pool import Pool
from opfuzz._engine.schedule import batch
from opfuzz._engine.schedule.plan import load_all
from opfuzz._report import as_json, files, inspection, text
from opfuzz._report.screen import Screen, error

Seed = Annotated[int, Option(metavar="N", help="Change it to get other cases.")]

_SURVEYED_CASES, _EXAMPLES = 64, 3


@with_options("dim", "dtype", "device", "workers")
def check(
    specs: Specs,
    op: Op = None,
    show: Annotated[
        int | None,
        Option(min=0, max=30, metavar="N", help="Cases to print. [default: 3 for a single spec]"),
    ] = None,
    seed: Seed = 0,
    **given: Any,
) -> None:
    """Validate specs, and preview the cases that they generate."""
    targets = read_targets(specs, op)
    settings = _settings(given, seed, _SURVEYED_CASES)
    if show is None:
        show = _EXAMPLES if len(targets) == 1 else 0
    jobs = {target: Survey(target, settings, show) for target in targets}
    statuses: list[str] = []
    failing: list[str] = []
    with interruptible() as is_interrupted, Screen() as screen:
        for target, answer in _answers(jobs, settings, screen, is_interrupted):
            statuses.append("valid" if isinstance(answer, Surveyed) else "error")
            if isinstance(answer, Surveyed):
                inspection.show_surveyed(screen, answer, is_brief=not show and len(targets) > 1)
                failing += [target.path.stem] * ("fails" in answer.notes)
            elif isinstance(answer, Problem):
                error(answer.message)
    screen.line(text.tally(statuses, ("error", "valid")) or "Nothing was checked")
    if failing:
        screen.line(f"The op fails a case in: {', '.join(failing)}. `opfuzz run` shrinks failures.")
    finish(exit_code(statuses, (), bool(statuses), is_interrupted()))


@with_options("dim", "dtype", "device", "workers", "json")
def audit(
    specs: Specs,
    op: Op = None,
    cases: Annotated[
        int, Option(min=1, metavar="N", help="The most cases per spec and dtype.")
    ] = Settings.cases,
    seed: Seed = 0,
    **given: Any,
) -> None:
    """Test that specs catch bugs, using mutants of their ops."""
    targets = read_targets(specs, op)
    settings = _settings(given, seed, cases)
    jobs = {target: Audit(target, settings) for target in targets}
    results: list[Audited] = []
    with interruptible() as is_interrupted, Screen() as screen:
        for target, answer in _answers(jobs, settings, screen, is_interrupted):
            problem = answer.message if isinstance(answer, Problem) else None
            results.append(answer if isinstance(answer, Audited) else Audited(target, problem))
            inspection.show_audited(screen, results[-1], is_brief=len(targets) > 1)
    statuses = [result.status for result in results]
    killed = text.plural(sum(len(result.killed) for result in results), "mutant")
    screen.line()
    screen.line(f"{text.tally(statuses, AUDIT_STATUSES) or 'Nothing was audited'}: {killed} killed")
    is_judged = bool(statuses) and "inconclusive" not in statuses
    code = exit_code(statuses, ("failed",), is_judged, is_interrupted())
    path = given["json"]
    finish(code, files.write("json", path, json_text(as_json.audit_json(results))) if path else ())


def _settings(given: Options, seed: int, cases: int) -> Settings:
    options = with_config({**given, "seed": seed, "cases": cases}, ("device", "workers"))
    # These commands have no --memory to raise the limit, so it is not lowered for many workers.
    return replace(settings_of(options), judging=Judging(options.get("device", "auto")))


def _answers(
    jobs: Mapping[Target, Job[Reply]],
    settings: Settings,
    screen: Screen,
    is_interrupted: Callable[[], bool],
) -> Iterator[tuple[Target, Reply | Problem]]:
    specs = load_all(list(jobs), settings.limits)
    for target, spec in specs.items():
        if isinstance(spec, SpecError):
            yield target, Problem(str(spec))
    valid = [target for target, spec in specs.items() if not isinstance(spec, SpecError)]
    if not valid:
        return
    with Pool(settings.workers, draws=True) as pool:
        pool.describe(settings.judging.device, is_interrupted)
        answers = batch.replies(pool, [jobs[target] for target in valid], is_interrupted)
        for done, (target, answer) in enumerate(zip(valid, answers), 1):
            if answer is not None:
                yield target, answer
                screen.progress(done / len(valid), target.path.stem)
