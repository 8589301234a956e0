"""A failure's lines, which are the same on the terminal, in reports, in pytest and in Python."""

from collections.abc import Iterator
from pathlib import Path

from opfuzz._config.options import SAVED_FLAGS, as_flag
from opfuzz._core.given import FROM_PYTHON, is_object
from opfuzz._core.results import Failure, Replayed, Report, Result, device_line
from opfuzz._corpus.record import NO_FOLDER, Record
from opfuzz._report import text
from opfuzz._report.commands import DEFAULT_SPECS, replay_command, replay_of
from opfuzz._report.faults import by_fault


def failure(
    report: Report, name: str, result: Result, found: Failure, asked_device: str
) -> Iterator[str]:
    """`asked_device` is the text of --device, which the replay command repeats."""
    finding, device = found.finding, report.environment.get("device", asked_device)
    yield f"FAILED {name}  {result.dtype}  {device}  {finding.check}  {finding.severity}"
    yield from (f"  {detail}" for detail in text.failure_lines(found))
    if command := replay_of(found, result.target, asked_device):
        yield f"  Replay: {command}"
    elif found.case:
        yield f"  Saved in {found.case}"


def failures(report: Report, result: Result, asked_device: str) -> Iterator[str]:
    for found in result.failures:
        yield from failure(report, result.spec, result, found, asked_device)
        yield ""


def all_failures(report: Report, asked_device: str, has_inputs: bool = False) -> Iterator[str]:
    """Each fault once in full, and then a line for each other failure that it explains.

    `has_inputs` is for `fuzz()`, whose caller gets the inputs of unsaved cases too.
    """
    names = text.spec_names(report.results)
    for (result, first), *others in by_fault(report.results, has_inputs):
        yield ""
        yield from failure(report, names[result.target.path], result, first, asked_device)
        for result, found in others:
            finding = found.finding
            shapes = ", ".join(f"{name} {shape}" for name, shape in found.shapes.items())
            is_same = finding.graded_identity == first.finding.graded_identity
            how = "" if is_same else f", in {text.subjects([finding])}, {finding.severity}"
            where = f": {found.case}" if found.case else ""
            yield f"  Likewise in {result.dtype}, on {shapes}{how}{where}"


def replay_heading(verdict: Replayed, width: int = 0) -> str:
    finding = verdict.failure.finding if verdict.failure else verdict.allowed
    facts = [str(verdict.case), verdict.dtype, verdict.device]
    if finding:
        facts += [finding.check, finding.severity]
    return f"{verdict.status:<{width}} {'  '.join(filter(None, facts))}"


def replayed(verdict: Replayed, op: str | None) -> Iterator[str]:
    """The lines under the heading. `op` is the --op of this replay."""
    if verdict.reason:
        yield verdict.reason
    yield from text.failure_lines(verdict.failure) if verdict.failure else verdict.remarks
    if verdict.specs:
        command = replay_command(verdict.case, verdict.op, verdict.specs)
        yield f"--op runs code. If you trust this one: {command}"
    elif verdict.device and op != verdict.op:
        yield f"It was found with --op {verdict.op}" if verdict.op else "It was found without --op"
    if verdict.is_pruned:
        yield "Deleted."


def saved(folder: Path, record: Record) -> Iterator[str]:
    """A case as it was saved. Only a replay can tell whether it still fails."""
    found = Failure(record.finding, record.preview, {}, None, record.cause, record.reproduced)
    environment, judging = record.environment, record.judging
    severity = f"  {record.finding.severity}" if record.has_severity else ""
    yield f"{folder}  {record.spec}  {record.dtype}  {record.finding.check}{severity}"
    yield from (f"  {detail}" for detail in text.failure_lines(found))
    flags = "".join(f", with {as_flag(name)}" for name in SAVED_FLAGS if getattr(judging, name))
    where = device_line({"hardware": "unknown", "torch": "unknown"} | environment)
    yield f"  Found on {where}{flags}"
    path = Path(record.spec_path or DEFAULT_SPECS)
    specs = None if path.is_relative_to(DEFAULT_SPECS) else path
    warning = " (this runs the code that the case names)" if record.op or specs else ""
    if is_object(record.op) or record.spec_folder == NO_FOLDER:
        yield f"  {FROM_PYTHON}"
    else:
        yield f"  Replay{warning}: {replay_command(folder, record.op, specs)}"
