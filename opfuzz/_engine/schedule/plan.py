"""Turns the command line's specs into units of work."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from opfuzz._config.settings import Settings
from opfuzz._core.errors import CaseError, SpecError
from opfuzz._core.results import Report, Result, Target
from opfuzz._corpus.record import Record, cases_under, read_json, read_record
from opfuzz._engine.messages import Replay
from opfuzz._engine.schedule.unit import Unit
from opfuzz._load.load import load_spec
from opfuzz._spec.limits import Limits, check_names
from opfuzz._spec.model import Spec
from opfuzz._spec.readback import domains_line

# By default, a run's specs and dtypes share so many cases, and each gets at least so many.
_RUN_CASES, _LEAST_CASES = 48_000, 120


def load_all(targets: Sequence[Target], limits: Limits) -> dict[Target, Spec | SpecError]:
    specs: dict[Target, Spec | SpecError] = {}
    for target in targets:
        try:
            specs[target] = load_spec(target.path, target.op, limits, target.given)
        except SpecError as error:
            specs[target] = error
    if not any(isinstance(spec, SpecError) for spec in specs.values()):
        check_names(limits, [spec for spec in specs.values() if isinstance(spec, Spec)])
    return specs


def plan(targets: Sequence[Target], settings: Settings, report: Report) -> list[Unit]:
    """Adds a result to the report for each unit, and for each spec that cannot be run."""
    work: list[tuple[Result, Spec]] = []
    results: list[Result] = []
    for target, spec in load_all(targets, settings.limits).items():
        if isinstance(spec, SpecError):
            results.append(Result(target, None, "error", str(spec)))
            continue
        report.domains[target.path] = domains_line(spec)
        report.notes += spec.warnings
        for dtype in (dtype for dtype in settings.dtypes if dtype not in spec.dtypes):
            reason = f"the spec's dtypes are {', '.join(spec.dtypes)}."
            results.append(Result(target, dtype, "skipped", reason))
        for dtype in settings.chosen(spec.dtypes):
            results.append(Result(target, dtype))
            work.append((results[-1], spec))
    settings = with_shared_budget(settings, len(work), report)
    units, saved = [], dict[Target, list[tuple[Path, Record]]]()
    for position, (result, spec) in enumerate(work):
        sample, target = spec.checks.get("sample"), result.target
        # Shards cannot split a sampler whose number of cases depends on how much it has drawn.
        is_whole = (
            sample is not None
            and not settings.time
            and bool(settings.has_default_cases or settings.draws)
        )
        if part := _part(position, len(work), settings.shard, is_whole):
            if target not in saved:
                saved[target] = list(_saved_cases(spec, settings, report))
            # Only the first of a unit's shards replays its saved cases.
            own = [case for case in saved[target] if case[1].dtype == result.dtype and not part[0]]
            replays = [_replay(target, settings, *case) for case in own]
            cases = spec.cases if settings.has_default_cases else None
            budgeted = replace(settings, cases=cases or settings.cases)
            units.append(Unit(result, budgeted, replays, spec, part))
    kept = {id(unit.result) for unit in units}
    report.results += [result for result in results if result.status or id(result) in kept]
    return units


def with_shared_budget(settings: Settings, units: int, report: Report) -> Settings:
    """Lowers the default number of cases, if the run has so many units that it would be long."""
    share = max(_RUN_CASES // max(units, 1), _LEAST_CASES)
    if not settings.has_default_cases or settings.time or share >= settings.cases:
        return settings
    report.notes.append(
        f"In a run this large, each spec and dtype gets {share} cases, and {settings.cases} in a "
        "small one. --cases sets the number."
    )
    return replace(settings, cases=share, is_budget_shared=True)


def _part(
    position: int, units: int, shard: tuple[int, int], is_whole: bool
) -> tuple[int, int] | None:
    """This shard's index among the shards that work on a unit, and their count. None if not one.

    Whole units go to the shards in turn. Only the remainder is split between shards.
    """
    index, shards = shard[0] - 1, shard[1]
    dealt = units - units % shards
    if position < dealt or is_whole:
        return (0, 1) if position % shards == index else None
    sharers = range(position - dealt, shards, units - dealt)
    return (sharers.index(index), len(sharers)) if index in sharers else None


def _saved_cases(spec: Spec, settings: Settings, report: Report) -> Iterator[tuple[Path, Record]]:
    corpus = settings.corpus
    for folder in cases_under(corpus / spec.name) if (corpus / spec.name).is_dir() else ():
        try:
            record = read_record(folder)
            if not _is_within(folder, settings.limits):
                continue
        except CaseError as error:
            report.errors.append(f"{folder}: {error}")
            continue
        if (record.spec, record.bundled, record.op) == (spec.name, spec.bundled, spec.op_override):
            yield folder, record


def _is_within(folder: Path, limits: Limits) -> bool:
    dims = read_json(folder).part("case").part("dims") if limits else None
    return not dims or all(dims.get(n, int) in sizes for n, sizes in limits if n in dims.data)


def _replay(target: Target, settings: Settings, folder: Path, record: Record) -> Replay:
    return Replay(
        target,
        folder,
        record,
        settings.judging,
        thorough=False,
        report_known=settings.report_known,
        allow=settings.allow,
    )
