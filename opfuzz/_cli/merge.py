"""`opfuzz merge`"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

from opfuzz._cli.common import finish_run, with_config, with_options
from opfuzz._cluster.merge import add_to_corpus, merge_reports
from opfuzz._config.configure import settings_of
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.results import Report
from opfuzz._corpus.transfer import pack_all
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
    """Merge the reports and the saved cases of a run's shards."""
    settings = settings_of(with_config(given, _INHERITED))
    corpus = settings.corpus
    reports = [read_report(path) for path in paths if path.is_file() or path.suffix == ".json"]
    for name in _OUTPUTS:
        if given[name] and not reports:
            raise OpfuzzError(f"--{name}: there is no report among the paths.")
    report = merge_reports(reports) if reports else Report(seed=0)
    count = add_to_corpus(pack_all(filter(Path.is_dir, paths), report.errors), report, corpus)
    with Screen() as screen:
        for path in paths:
            if not path.exists():
                screen.line(f"There is no {path}, which is normal for a shard that saved no case.")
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
