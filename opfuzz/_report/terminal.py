"""What `run` and `replay` print."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from opfuzz._config.settings import Settings
from opfuzz._core.results import (
    REPLAY_STATUSES,
    Event,
    Finished,
    Found,
    Progressed,
    Replayed,
    Report,
    Result,
    Started,
    device_line,
)
from opfuzz._report import blocks, summary, text
from opfuzz._report.screen import Screen, error

_STATUS_WIDTH = len("inconclusive")
# A run of more specs than this prints their dims and inputs only with --verbose.
_MAX_DOMAINS = 4


class RunPrinter:
    def __init__(self, screen: Screen, settings: Settings, report: Report) -> None:
        self._screen, self._settings, self._report = screen, settings, report
        self._names: dict[Path, str] = {}

    def show(self, event: Event) -> None:
        if isinstance(event, Started):
            self._start()
        elif isinstance(event, Progressed):
            results = self._report.results
            counts = text.plural(sum(result.cases for result in results), "case")
            counts += ", " + text.plural(sum(len(result.failures) for result in results), "failure")
            self._screen.progress(event.share, f"{counts}, {event.activity}")
        elif isinstance(event, Found):
            failure = event.failure
            where = f"in {failure.case}" if failure.case else "not saved"
            self._row("found", event.result, f"{failure.finding.check} failure, {where}", "failed")
        elif isinstance(event, Finished):
            self._result_row(event.result)

    def show_all(self) -> None:
        """Prints the results of a merged report, which come without events."""
        if self._report.environment:
            for result in self._report.results:
                self._result_row(result)

    def finish(self) -> None:
        report, settings, show = self._report, self._settings, self._screen.line
        for line in blocks.all_failures(report, settings.judging.device):
            show(line, "failed" if line.startswith("FAILED") else "")
        notes = list(summary.all_notes(report) if settings.verbose else summary.brief_notes(report))
        if notes:
            show()
        for note in notes:
            show(note)
        for message in summary.errors(report):
            error(message)
        if not report.environment:
            self._finish_unstarted()
            return
        show()
        show(summary.totals(report))
        for line in summary.tested_on(report, settings.judging.device):
            show(line)
        for line in summary.actions(report, settings.failing):
            show(line)

    def _start(self) -> None:
        report = self._report
        specs = text.plural(len({result.target for result in report.results}), "spec")
        workers = text.plural(self._settings.workers, "worker")
        device = device_line(report.environment)
        specs += " (shard {} of {})".format(*report.shard) if report.shard[1] > 1 else ""
        self._screen.line(f"Testing {specs} on {device}, with {workers} and --seed {report.seed}")
        read = {r.target.path: r for r in report.results if r.target.path in report.domains}
        if self._settings.verbose or len(read) <= _MAX_DOMAINS:
            for path, result in read.items():
                self._screen.line(f"  {self._name(result)}: {report.domains[path]}")
        for result in report.results:
            if result.status:
                self._result_row(result)

    def _finish_unstarted(self) -> None:
        if self._report.interrupted:
            self._screen.line("Interrupted before anything was tested.")
            return
        for result in self._report.results:
            if result.status == "skipped":
                self._result_row(result)

    def _name(self, result: Result) -> str:
        # The report has no results yet when the printer is made.
        self._names = self._names or text.spec_names(self._report.results)
        return self._names[result.target.path]

    def _result_row(self, result: Result) -> None:
        self._row(result.status or "", result, text.result_detail(result))

    def _row(self, word: str, result: Result, detail: str, status: str = "") -> None:
        name = self._name(result).ljust(max(map(len, self._names.values())))
        row = f"{word:<{_STATUS_WIDTH}} {name}  {result.dtype or '':<9} {detail}"
        self._screen.line(row, status or word)


def show_replayed(screen: Screen, verdict: Replayed, op: str | None) -> None:
    screen.line(blocks.replay_heading(verdict, _STATUS_WIDTH), verdict.status)
    for detail in blocks.replayed(verdict, op):
        screen.line(f"  {detail}")


def show_replay_summary(screen: Screen, verdicts: Sequence[Replayed], interrupted: bool) -> None:
    screen.line()
    counts = text.tally((verdict.status for verdict in verdicts), REPLAY_STATUSES)
    allowed = Counter[str](verdict.allowed.severity for verdict in verdicts if verdict.allowed)
    counts += f", with {text.allowed(allowed)}" if allowed else ""
    screen.line(f"Interrupted. {counts}" if interrupted else counts)
