"""A failure's lines, which are the same on the terminal, in reports, in pytest and in Python."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from opfuzz._config.options import SAVED_FLAGS, as_flag
from opfuzz._core.given import FROM_PYTHON, is_object
from opfuzz._core.results import Failure, Replayed, Report, Result, device_line
from opfuzz._corpus.record import NO_FOLDER, Record
from opfuzz._report import text
from opfuzz._report.commands import DEFAULT_SPECS, replay_command, replay_of
from opfuzz._report.faults import by_fault


def spec_names(results: Sequence[Result]) -> dict[Path, str]:
    """Each spec's name, or its path if another has that name too."""
    paths = {result.target.path for result in results}
    stems = Counter(path.stem for path in paths)
    return {path: path.stem if stems[path.stem] == 1 else str(path) for path in paths}


def failure(name: str, result: Result, found: Failure, device: str, asked: str) -> Iterator[str]:
    """`device` is the one that `asked`, the text of --device, stood for."""
    finding = found.finding
    yield f"FAILED {name}  {result.dtype}  {device}  {finding.check}  {finding.severity}"
    yield from (f"  {detail}" for detail in text.failure_lines(found))
    if command := replay_of(found, result.target, asked):
        yield f"  Replay: {command}"
    elif found.case:
        yield f"  Saved in {found.case}"


def failures(report: Report, result: Result, asked_device: str) -> Iterator[str]:
    device = report.environment.get("device", asked_device)
    for found in result.failures:
        yield from failure(result.spec, result, found, device, asked_device)
        yield ""


def all_failures(report: Report, asked_device: str, has_inputs: bool = False) -> Iterator[str]:
    """One fault is given once in full. `has_inputs` says that unsaved cases reach the reader."""
    names = spec_names(report.results)
    for (result, first), *others in by_fault(report.results, has_inputs):
        name, device = names[result.target.path], report.environment["device"]
        yield ""
        yield from failure(name, result, first, device, asked_device)
        for result, found in others:
            finding, shapes = found.finding, text.shapes_text(found.shapes)
            is_same = finding.graded_identity == first.finding.graded_identity
            how = "" if is_same else f", in {text.subjects([finding])}, {finding.severity}"
            where = f": {found.case}" if found.case else ""
            yield f"  Likewise in {result.dtype}, on {shapes}{how}{where}"


def replay_heading(verdict: Replayed, width: int = 0) -> str:
    finding = verdict.failure.finding if verdict.failure else verdict.allowed
    facts = verdict.dtype, verdict.device, *((finding.check, finding.severity) if finding else ())
    return f"{verdict.status:<{width}} {'  '.join([str(verdict.case), *filter(None, facts)])}"


def replayed(verdict: Replayed, op: str | None) -> list[str]:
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
    return details + ["Deleted."] * verdict.is_pruned


def saved(folder: Path, record: Record) -> Iterator[str]:
    """A case as it was saved. Whether it still fails is for a replay to say."""
    found = Failure(record.finding, record.preview, {}, None, record.cause, record.reproduced)
    environment, judging = record.environment, record.judging
    severity = f"  {record.finding.severity}" * record.is_graded
    yield f"{folder}  {record.spec}  {record.dtype}  {record.finding.check}{severity}"
    yield from (f"  {detail}" for detail in text.failure_lines(found))
    flags = "".join(f", with {as_flag(name)}" for name in SAVED_FLAGS if getattr(judging, name))
    where = device_line({"hardware": "unknown", "torch": "unknown"} | environment)
    yield f"  Found on {where}{flags}"
    path = Path(record.spec_path or DEFAULT_SPECS)
    specs = None if path.is_relative_to(DEFAULT_SPECS) else path
    warning = " (this runs the code that the case names)" * bool(record.op or specs)
    if is_object(record.op) or record.spec_folder == NO_FOLDER:
        yield f"  {FROM_PYTHON}"
    else:
        yield f"  Replay{warning}: {replay_command(folder, record.op, specs)}"


def notes(report: Report) -> Iterator[str]:
    """Each is said once for all the dtypes that it holds for."""
    yield from report.notes
    for (name, note), dtypes in notes_by_spec(report).items():
        yield f"{name} ({', '.join(dtypes)}): {note}"


def notes_by_spec(report: Report, with_known: bool = True) -> dict[tuple[str, str], list[str]]:
    """For a spec's name and a note, the dtypes."""
    names, dtypes = spec_names(report.results), dict[tuple[str, str], list[str]]()
    met = {(result.target, why) for result in report.results for why in result.known}
    for result in report.results:
        unmet = [why for why in result.expected if (result.target, why) not in met]
        for note in text.result_notes(result, unmet, with_known):
            dtypes.setdefault((names[result.target.path], note), []).append(result.dtype or "")
    return dtypes


def errors(report: Report) -> list[str]:
    reasons = [r.reason for r in report.results if r.status in ("error", "failed")]
    return list(filter(None, dict.fromkeys([*reasons, *report.errors])))


def closing(report: Report, asked_device: str, seed: str = "--seed ") -> Iterator[str]:
    yield f"Tested on {device_line(report.environment)}, with {seed}{report.seed}"
    if report.environment["device"] == "cpu" and asked_device == "auto":
        yield "No GPU was found, so nothing here says how the ops behave on one."
