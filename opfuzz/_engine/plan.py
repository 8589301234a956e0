"""Turns the command line's specs into units of work."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from opfuzz._corpus.record import Record, cases_under, read_record
from opfuzz._engine.jobs import Replay
from opfuzz._engine.unit import Unit
from opfuzz._errors import CaseError, SpecError
from opfuzz._results import Report, Result, Target
from opfuzz._settings import Settings
from opfuzz._spec.load import load_spec
from opfuzz._spec.model import Spec


def plan(targets: Sequence[Target], settings: Settings, report: Report) -> list[Unit]:
    """Adds a result to the report for each unit, and for each spec that cannot be run."""
    units = []
    for target in targets:
        try:
            spec = load_spec(target.path, target.op)
        except SpecError as error:
            report.results.append(Result(target, None, "error", str(error)))
            continue
        dtypes = [d for d in spec.dtypes if d in settings.dtypes or not settings.dtypes]
        for dtype in (dtype for dtype in settings.dtypes if dtype not in spec.dtypes):
            reason = f"the spec's dtypes are {', '.join(spec.dtypes)}."
            report.results.append(Result(target, dtype, "skipped", reason))
        saved = list(_saved_cases(spec, settings.corpus, report))
        for dtype in dtypes:
            replays = [_replay(target, settings, *case) for case in saved if case[1].dtype == dtype]
            report.results.append(Result(target, dtype))
            units.append(Unit(report.results[-1], settings, replays, spec.checks.get("sample")))
    return units


def _saved_cases(spec: Spec, corpus: Path, report: Report) -> Iterator[tuple[Path, Record]]:
    for folder in cases_under(corpus / spec.name) if (corpus / spec.name).is_dir() else ():
        try:
            record = read_record(folder)
        except CaseError as error:
            report.errors.append(f"{folder}: {error}")
            continue
        if (record.spec, record.bundled, record.op) == (spec.name, spec.bundled, spec.op_override):
            yield folder, record


def _replay(target: Target, settings: Settings, folder: Path, record: Record) -> Replay:
    return Replay(target, folder, record, settings.judging, False, settings.report_known)
