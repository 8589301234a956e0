"""`opfuzz check` and `opfuzz audit`, which test specs and not ops."""

from collections.abc import Callable, Iterator
from typing import Annotated

from typer import Option

from opfuzz._cli.common import (
    Device,
    Dims,
    Dtypes,
    Json,
    Op,
    Specs,
    Workers,
    exit_code,
    finish,
    interruptible,
    read_targets,
    with_config,
)
from opfuzz._engine import batch
from opfuzz._engine.jobs import Audit, Job, Problem, Survey
from opfuzz._engine.plan import load_all
from opfuzz._engine.pool import Pool
from opfuzz._errors import SpecError
from opfuzz._json import json_text
from opfuzz._options import default_workers, read_dtypes
from opfuzz._report import as_json, files, inspection, text
from opfuzz._report.screen import Screen, error
from opfuzz._results import AUDIT_STATUSES, Audited, Surveyed, Target
from opfuzz._settings import Judging, Settings
from opfuzz._spec.limits import read_limits

Seed = Annotated[int, Option(metavar="N", help="Other cases.")]

_SURVEYED_CASES, _EXAMPLES = 64, 3


def check(
    specs: Specs,
    op: Op = None,
    dim: Dims = None,
    dtype: Dtypes = None,
    show: Annotated[
        int | None,
        Option(min=0, max=30, metavar="N", help="Cases to print. [default: 3 for a single spec]"),
    ] = None,
    seed: Seed = 0,
    device: Device = None,
    workers: Workers = None,
) -> None:
    """Validate specs, and preview the cases that they generate."""
    targets = read_targets(specs, op)
    settings = _settings(device, seed, workers, dtype, dim, _SURVEYED_CASES)
    examples = _EXAMPLES * (len(targets) == 1) if show is None else show
    statuses: list[str] = []
    with interruptible() as is_interrupted, Screen() as screen:
        for _, answer in _answers(
            targets, settings, lambda t: Survey(t, settings, examples), screen, is_interrupted
        ):
            statuses.append("valid" if isinstance(answer, Surveyed) else "error")
            if isinstance(answer, Surveyed):
                inspection.show_surveyed(screen, answer, is_brief=not examples and len(targets) > 1)
            elif isinstance(answer, Problem):
                error(answer.message)
    screen.line(f"{text.tally(statuses, ('error', 'valid')) or 'Nothing was checked'}")
    finish(exit_code(statuses, (), bool(statuses), is_interrupted()))


def audit(
    specs: Specs,
    op: Op = None,
    dim: Dims = None,
    dtype: Dtypes = None,
    cases: Annotated[
        int, Option(min=1, metavar="N", help="The most cases per spec and dtype.")
    ] = Settings.cases,
    seed: Seed = 0,
    device: Device = None,
    workers: Workers = None,
    json: Json = None,
) -> None:
    """Show whether specs can fail: run them against faulty forms of their ops."""
    targets = read_targets(specs, op)
    settings = _settings(device, seed, workers, dtype, dim, cases)
    results: list[Audited] = []
    with interruptible() as is_interrupted, Screen() as screen:
        for target, answer in _answers(
            targets, settings, lambda t: Audit(t, settings), screen, is_interrupted
        ):
            problem = answer.message if isinstance(answer, Problem) else None
            results.append(answer if isinstance(answer, Audited) else Audited(target, problem))
            inspection.show_audited(screen, results[-1], is_brief=len(targets) > 1)
    statuses = [result.status for result in results]
    killed = text.plural(sum(len(result.killed) for result in results), "mutant")
    screen.line()
    screen.line(f"{text.tally(statuses, AUDIT_STATUSES) or 'Nothing was audited'}: {killed} killed")
    is_judged = bool(statuses) and "inconclusive" not in statuses
    code = exit_code(statuses, ("failed",), is_judged, is_interrupted())
    makers = {"json": lambda: json_text(as_json.audit_json(results))}
    finish(code, files.write({"json": json}, makers))


def _settings(
    device: Device, seed: int, workers: int | None, dtype: Dtypes, dim: Dims, cases: int
) -> Settings:
    options = with_config({"device": device, "workers": workers}, ("device", "workers"))
    return Settings(
        Judging(options.get("device", "auto")),
        seed,
        options.get("workers") or default_workers(),
        read_dtypes(dtype),
        cases,
        limits=read_limits(dim or ()),
    )


def _answers(
    targets: list[Target],
    settings: Settings,
    job_for: Callable[[Target], Job],
    screen: Screen,
    is_interrupted: Callable[[], bool],
) -> Iterator[tuple[Target, object]]:
    specs = load_all(targets, settings.limits)
    for target, spec in specs.items():
        if isinstance(spec, SpecError):
            yield target, Problem(str(spec))
    valid = [target for target, spec in specs.items() if not isinstance(spec, SpecError)]
    if not valid:
        return
    with Pool(settings.workers, draws=True) as pool:
        pool.describe(settings.judging.device, is_interrupted)
        answers = batch.answers(pool, [job_for(target) for target in valid], is_interrupted)
        for done, (target, answer) in enumerate(zip(valid, answers), 1):
            if answer is not None:
                yield target, answer
                screen.progress(done / len(valid), target.path.stem)
