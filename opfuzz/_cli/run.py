"""`opfuzz run` and `opfuzz merge`, which end in the same report."""

import contextlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NoReturn

from typer import Argument, Option

from opfuzz._cli.common import (
    Op,
    exit_code,
    finish,
    interruptible,
    read_targets,
    with_config,
    with_options,
)
from opfuzz._cluster.merge import add_to_corpus, merge_reports
from opfuzz._config.configure import settings_of
from opfuzz._config.option import FrontEnd
from opfuzz._config.options import Options, offered
from opfuzz._config.settings import Settings
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.results import Report
from opfuzz._corpus.transfer import pack_all
from opfuzz._engine.schedule import run as runs
from opfuzz._report import files
from opfuzz._report.from_json import read_report
from opfuzz._report.screen import Screen
from opfuzz._report.terminal import RunPrinter
from opfuzz._report.text import PASSING, plural

_OUTPUTS, _INHERITED = ("json", "junit", "html"), ("corpus", "fail_on", "verbose")
Shard = Annotated[str | None, Option(metavar="I/N", help="Run only part I of N, such as 2/8.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Ship = Annotated[
    list[Path] | None, Option(metavar="PATH", help="Also send this file or folder to Dask.")
]


@with_options(*offered(FrontEnd.COMMAND))
def run(
    specs: Annotated[
        list[str] | None,
        Argument(metavar="SPEC", help="Spec files, folders, or names of bundled specs."),
    ] = None,
    op: Op = None,
    *,
    shard: Shard = None,
    scheduler: Scheduler = None,
    ship: Ship = None,
    **given: Any,
) -> None:
    """Fuzz ops against their specs, and shrink and save what fails."""
    options = with_config(given)
    settings = spread_settings(options, shard, scheduler, ship)
    if not (specs := specs or options.get("specs")):
        raise OpfuzzError("name a spec: a file, a folder, or one that `opfuzz list` shows.")
    targets = read_targets(specs, op)
    report = Report(settings.seed, settings.shard)
    with interruptible() as is_interrupted:
        with Screen() as screen:
            if scheduler is None:
                printer = RunPrinter(screen, settings, report)
                for event in runs.run(targets, settings, report, is_interrupted):
                    printer.show(event)
            else:
                from opfuzz._cluster.on_dask import Cluster

                with contextlib.closing(Cluster(scheduler, is_interrupted)) as cluster:
                    report = cluster.run(
                        targets, settings, ship or (), given["workers"], screen.progress
                    )
                printer = RunPrinter(screen, settings, report)
                printer.show_all()
        printer.finish()
    finish_run(report, settings)


def spread_settings(
    options: Options, shard: str | None, scheduler: str | None, ship: list[Path] | None
) -> Settings:
    if shard is not None and scheduler is not None:
        raise OpfuzzError("give --shard or --scheduler, not both.")
    if ship and scheduler is None:
        raise OpfuzzError("--ship needs --scheduler.")
    settings = settings_of(options)
    return settings if shard is None else replace(settings, shard=_read_shard(shard))


def _read_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise OpfuzzError(f"--shard {text}: give I/N, with I from 1 to N, such as 2/8.")
    return int(match[1]), int(match[2])


@with_options(*_OUTPUTS, *_INHERITED)
def merge(
    paths: Annotated[
        list[Path], Argument(metavar="PATH", help="JSON reports, and folders that hold cases.")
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
    finish(0, report.errors)


def finish_run(report: Report, settings: Settings) -> NoReturn:
    statuses = [result.status for result in report.results] + ["error"] * len(report.errors)
    is_judged = any(status in PASSING for status in statuses)
    code = exit_code(statuses, settings.failing, is_judged, report.interrupted)
    finish(code, files.write_run(report, settings))
