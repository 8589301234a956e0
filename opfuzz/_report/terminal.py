"""What `run` and `replay` print."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from opfuzz._config.settings import Settings
from opfuzz._core.results import (
    REPLAY_STATUSES,
    Event,
    Found,
    Progressed,
    Replayed,
    Report,
    Result,
    Settled,
    Started,
    device_line,
)
from opfuzz._report import blocks, summary, text
from opfuzz._report.screen import Screen, error

_STATUS_WIDTH = len("inconclusive")
# A larger run says how its specs were read only with --verbose.
_MOST_DOMAINS = 4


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
        elif isinstance(event, Settled):
            self._row(event.result.status or "", event.result, text.result_detail(event.result))

    def show_all(self) -> None:
        """For a report that was made elsewhere."""
        for result in self._report.results if self._report.environment else ():
            self.show(Settled(result))

    def finish(self) -> None:
        report, line = self._report, self._screen.line
        for shown in blocks.all_failures(report, self._settings.judging.device):
            line(shown, "failed" if shown.startswith("FAILED") else "")
        notes = list(blocks.notes(report) if self._settings.verbose else summary.notes(report))
        for note in [""] * bool(notes) + notes:
            line(note)
        for message in blocks.errors(report):
            error(message)
        if not report.environment:
            self._finish_unstarted()
            return
        line()
        line(summary.totals(report))
        for closing in blocks.closing(report, self._settings.judging.device):
            line(closing)
        for action in summary.actions(report, self._settings.failing):
            line(action)

    def _start(self) -> None:
        report = self._report
        specs = text.plural(len({result.target for result in report.results}), "spec")
        workers = text.plural(self._settings.workers, "worker")
        device = device_line(report.environment)
        specs += " (shard {} of {})".format(*report.shard) if report.shard[1] > 1 else ""
        self._screen.line(f"Testing {specs} on {device}, with {workers} and --seed {report.seed}")
        read = {r.target.path: r for r in report.results if r.target.path in report.domains}
        for path, result in (
            read.items() if self._settings.verbose or len(read) <= _MOST_DOMAINS else ()
        ):
            self._screen.line(f"  {self._name(result)}: {report.domains[path]}")
        for result in report.results:
            if result.status:
                self.show(Settled(result))

    def _finish_unstarted(self) -> None:
        if self._report.interrupted:
            self._screen.line("Interrupted before anything was tested.")
            return
        for result in self._report.results:
            if result.status == "skipped":
                self.show(Settled(result))

    def _name(self, result: Result) -> str:
        self._names = self._names or blocks.spec_names(self._report.results)
        return self._names[result.target.path]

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
    screen.line(f"{'Interrupted. ' * interrupted}{counts}")
