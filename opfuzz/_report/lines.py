"""The results of a bulk comparison: a line of JSON for each pair, from which a run can resume."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from opfuzz._core.errors import OpfuzzError
from opfuzz._core.pairs import Pair
from opfuzz._core.results import RUN_STATUSES, Report
from opfuzz._report import as_json, summary, text
from opfuzz._report.commands import replay_of

Line = dict[str, Any]


def line_of(name: str, pair: Pair, digest: str, report: Report, asked_device: str) -> Line:
    statuses = [r.status or "error" for r in report.results] + ["error"] * bool(report.errors)
    worst = min(report.results, key=lambda result: result.rank, default=None)
    failure = worst.failures[0] if worst and worst.failures else None
    return {
        "id": name,
        "status": min(statuses, key=RUN_STATUSES.index, default="error"),
        "severity": failure and failure.finding.severity,
        "fails_at": worst and worst.fails_at,
        "message": "\n".join(_message(report)),
        "replay": replay_of(failure, worst.target, asked_device) if worst and failure else None,
        "reference": pair.reference,
        "op": pair.op,
        "digest": digest,
        "report": as_json.run_json(report, asked_device),
    }


def _message(report: Report) -> Iterator[str]:
    """Short, and with no path of a saved case: it is for whoever wrote the kernel."""
    yield from summary.errors(report)
    results = sorted(report.results, key=lambda result: result.rank)
    if not (results and results[0].failures):
        yield from (text.result_detail(r) for r in results if r.status != "error")
        yield from sorted({note for result in results for note in result.coverage.notes})
        return
    failure = results[0].failures[0]
    heading = f"Failed in {results[0].dtype} ({failure.finding.check}, {failure.finding.severity})"
    yield ", ".join(filter(None, (heading, text.where_it_fails(results[0])))) + ". Inputs:"
    yield from text.failure_lines(failure)


class Journal:
    """The file of --json. A pair whose line has its present digest is not run again."""

    def __init__(self, path: Path, digests: Mapping[str, str]) -> None:
        self._path = path
        lines = [
            own for own in self._read() if digests.get(own["id"], own["digest"]) == own["digest"]
        ]
        self.done = {line["id"]: line for line in lines if line["id"] in digests}
        # Replaced in one step, so that no interruption loses what was there.
        draft = path.with_name(f".{path.name}.new")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text("".join(f"{json.dumps(line)}\n" for line in lines), "utf-8")
            draft.replace(path)
        except OSError as error:
            raise OpfuzzError(f"--json: {path} cannot be written: {error.strerror}.") from None

    def add(self, line: Line) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"{json.dumps(line)}\n")

    def _read(self) -> Iterator[Line]:
        if not self._path.is_file():
            return
        *whole, last = self._path.read_bytes().split(b"\n")
        for number, data in enumerate([*whole, last]):
            try:
                line = json.loads(data)
                is_ours = all(isinstance(line[key], str) for key in ("id", "digest", "status"))
            except (ValueError, KeyError, TypeError):
                is_ours = False
            # An interruption may have cut the last line short.
            is_cut = number == len(whole) and b'{"id": '.startswith(data[:7])
            if is_ours:
                yield line
            elif data.strip() and not is_cut:
                raise OpfuzzError(
                    f"--json: {self._path} exists, and is not the result of a bulk run."
                )
