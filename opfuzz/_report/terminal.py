"""What `run` and `replay` print."""

from collections.abc import Sequence
from pathlib import Path

from opfuzz._report import text
from opfuzz._report.commands import replay_command, specs_for
from opfuzz._report.screen import Screen, error
from opfuzz._results import (
    REPLAY_STATUSES,
    RUN_STATUSES,
    Event,
    Failure,
    Found,
    Progressed,
    Replayed,
    Report,
    Result,
    Settled,
    Started,
)
from opfuzz._settings import Settings

_STATUS_WIDTH = len("inconclusive")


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
        self._failures()
        self._notes()
        reasons = [r.reason for r in report.results if r.status in ("error", "failed")]
        for message in filter(None, dict.fromkeys([*reasons, *report.errors])):
            error(message)
        if not report.environment:
            self._finish_unstarted()
            return
        line()
        counts = text.tally((result.status for result in report.results), RUN_STATUSES)
        counts = counts or "Nothing falls to this shard"
        cases = text.plural(sum(result.cases for result in report.results), "case")
        line(f"{'Interrupted. ' * report.interrupted}{counts}: {cases} in {report.seconds:.1f} s")
        line(f"Tested on {text.device_line(report.environment)}, with --seed {report.seed}")
        if report.environment["device"] == "cpu" and self._settings.judging.device == "auto":
            line("No GPU was found, so nothing here says how the ops behave on one.")

    def _start(self) -> None:
        report = self._report
        specs = text.plural(len({result.target for result in report.results}), "spec")
        workers = text.plural(self._settings.workers, "worker")
        device = text.device_line(report.environment)
        specs += " (shard {} of {})".format(*report.shard) if report.shard[1] > 1 else ""
        self._screen.line(f"Testing {specs} on {device}, with {workers} and --seed {report.seed}")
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
        """The spec's name, or its path if another has that name too."""
        if not self._names:
            paths = {other.target.path for other in self._report.results}
            stems = [path.stem for path in paths]
            self._names = {p: p.stem if stems.count(p.stem) == 1 else str(p) for p in paths}
        return self._names[result.target.path]

    def _row(self, word: str, result: Result, detail: str, status: str = "") -> None:
        name = self._name(result).ljust(max(map(len, self._names.values())))
        row = f"{word:<{_STATUS_WIDTH}} {name}  {result.dtype or '':<9} {detail}"
        self._screen.line(row, status or word)

    def _failures(self) -> None:
        groups: dict[object, list[tuple[Result, Failure]]] = {}
        for result in self._report.results:
            for failure in result.failures:
                # One that is not saved is printed in full, as nothing else is left of it.
                alone = None if failure.case else result.dtype
                key = result.target, failure.finding.identity, failure.cause, alone
                groups.setdefault(key, []).append((result, failure))
        for first, *others in groups.values():
            self._failure(*first)
            for result, failure in others:
                shapes = text.shapes_text(failure.shapes)
                self._screen.line(f"  Likewise in {result.dtype}, on {shapes}: {failure.case}")

    def _failure(self, result: Result, failure: Failure) -> None:
        line, target = self._screen.line, result.target
        facts = self._name(result), result.dtype, self._report.environment["device"]
        line()
        line(f"FAILED {'  '.join(map(str, facts))}  {failure.finding.check}", "failed")
        for detail in text.failure_lines(failure):
            line(f"  {detail}")
        if failure.case:
            device = self._settings.judging.device
            line(f"  Replay: {replay_command(failure.case, target.op, specs_for(target), device)}")

    def _notes(self) -> None:
        notes: dict[tuple[str, str], list[str]] = {}
        met = {(result.target, why) for result in self._report.results for why in result.known}
        for result in self._report.results:
            unmet = [why for why in result.expected if (result.target, why) not in met]
            for note in text.result_notes(result, unmet):
                notes.setdefault((self._name(result), note), []).append(result.dtype or "")
        if notes or self._report.notes:
            self._screen.line()
        for note in self._report.notes:
            self._screen.line(note)
        for (name, note), dtypes in notes.items():
            self._screen.line(f"{name} ({', '.join(dtypes)}): {note}")


def show_replayed(screen: Screen, verdict: Replayed, op: str | None) -> None:
    facts = [
        verdict.dtype,
        verdict.device,
        verdict.failure.finding.check if verdict.failure else "",
    ]
    shown = "  ".join([str(verdict.case), *filter(None, facts)])
    screen.line(f"{verdict.status:<{_STATUS_WIDTH}} {shown}", verdict.status)
    details = list(text.failure_lines(verdict.failure) if verdict.failure else verdict.remarks)
    if verdict.reason:
        details.insert(0, verdict.reason)
    if verdict.specs:
        command = replay_command(verdict.case, verdict.op, verdict.specs)
        details.append(f"--op runs code. If you trust this one: {command}")
    elif verdict.device and op != verdict.op:
        details.append(
            "It was found " + (f"with --op {verdict.op}" if verdict.op else "without --op")
        )
    for detail in details:
        screen.line(f"  {detail}")


def show_replay_summary(screen: Screen, verdicts: Sequence[Replayed], interrupted: bool) -> None:
    screen.line()
    counts = text.tally((verdict.status for verdict in verdicts), REPLAY_STATUSES)
    screen.line(f"{'Interrupted. ' * interrupted}{counts}")
