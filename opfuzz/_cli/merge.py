"""`opfuzz merge`"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

from opfuzz._cli.common import (
    finish_run,
    with_config,
    with_options,
)
from opfuzz._cluster.merge import bring_home, merge_reports
from opfuzz._config.configure import settings_of
from opfuzz._core.errors import CaseError, OpfuzzError
from opfuzz._core.results import Report
from opfuzz._corpus.record import cases_under
from opfuzz._corpus.transfer import Packed, pack
from opfuzz._report.from_json import read_report
from opfuzz._report.screen import Screen, error
from opfuzz._report.terminal import RunPrinter
from opfuzz._report.text import plural

_OUTPUTS, _INHERITED = ("json", "junit", "html"), ("corpus", "fail_on", "verbose")


@with_options(*_OUTPUTS, *_INHERITED)
def merge(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="JSON reports, and folders that hold cases.")
    ],
    **given: Any,
) -> None:
    """Join the reports and the corpora of a run's shards."""
    settings = settings_of(with_config(given, _INHERITED))
    corpus = settings.corpus
    reports = [read_report(path) for path in paths if path.is_file() or path.suffix == ".json"]
    for name in (name for name in _OUTPUTS if given[name] and not reports):
        raise OpfuzzError(f"--{name}: there is no report among the paths.")
    report = merge_reports(reports) if reports else Report(seed=0)
    count = bring_home(_cases([path for path in paths if path.is_dir()], report), report, corpus)
    with Screen() as screen:
        for path in (path for path in paths if not path.exists()):
            screen.line(f"There is no {path}, as is usual for a shard that saved no case.")
        if count or not reports:
            screen.line(f"Merged {plural(count, 'saved case')} into {corpus}")
        printer = RunPrinter(screen, settings, report)
        printer.show_all()
    if reports:
        printer.finish()
        finish_run(report, settings)
    for message in report.errors:
        error(message)
    raise typer.Exit(2 if report.errors else 0)


def _cases(folders: Sequence[Path], report: Report) -> Iterator[Packed]:
    for case in [case for folder in folders for case in cases_under(folder)]:
        try:
            yield pack(case)
        except CaseError as problem:
            report.errors.append(f"{case}: {problem}")
