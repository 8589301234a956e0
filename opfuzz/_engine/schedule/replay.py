"""Supervises a replay: finds each case's spec, and has a worker judge the case again."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opfuzz._core.errors import CaseError, OpfuzzError
from opfuzz._core.given import FROM_PYTHON, is_object
from opfuzz._core.results import Replayed, Target
from opfuzz._corpus.record import NO_FOLDER, RECORD_FILE, TENSOR_FILE, Record, read_record
from opfuzz._engine.messages import Problem, Replay
from opfuzz._engine.process.pool import Pool
from opfuzz._engine.process.workers import Pools
from opfuzz._engine.schedule import batch
from opfuzz._spec.find import bundled_specs, is_bundled, specs_under


@dataclass(frozen=True)
class ReplaySettings:
    specs: tuple[Path, ...] = (Path("specs"),)
    op: str | None = None
    device: str = "auto"
    # None stands for the limit that each case records.
    timeout: float | None = None
    workers: int = 1
    sanitizers: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    # In bytes. None stands for the limit that each case records.
    memory: int | None = None


def replay(
    folders: Sequence[Path],
    settings: ReplaySettings,
    is_interrupted: Callable[[], bool] = lambda: False,
    pools: Pools = Pool,
) -> Iterator[Replayed]:
    """A verdict for each folder, in their order. Raises OpfuzzError if the device is missing."""
    steps = list(prepare(folders, settings))
    jobs = [step for step in steps if isinstance(step, Replay)]
    if not jobs and settings.device == "auto":
        yield from (step for step in steps if isinstance(step, Replayed))
        return
    with pools(settings.workers, False) as pool:
        pool.describe(settings.device, is_interrupted)
        replies = batch.replies(pool, jobs, is_interrupted)
        for step in steps:
            yield step if isinstance(step, Replayed) else _verdict(step, next(replies))


def prepare(folders: Sequence[Path], settings: ReplaySettings) -> Iterator[Replay | Replayed]:
    """For each case its job, or the verdict if it cannot be run."""
    own: dict[str, list[Path]] = {}
    paths = {path.resolve(): path for place in settings.specs for path in specs_under(place)}
    for path in paths.values():
        own.setdefault(path.stem, []).append(path)
    bundled = bundled_specs()
    return (_prepare(folder, settings, own, bundled) for folder in folders)


def pruned(verdict: Replayed, op: str | None) -> Replayed:
    """Deletes a fixed case, but only if it was replayed with the op that had failed it."""
    if verdict.status != "fixed":
        return verdict
    if op != verdict.op:
        return replace(
            verdict, remarks=(*verdict.remarks, "Kept, as it was found with another op.")
        )
    try:
        # Only opfuzz's own files: whatever else is in the folder stays.
        for name in (TENSOR_FILE, RECORD_FILE):
            (verdict.case / name).unlink()
    except OSError as error:
        return replace(verdict, remarks=(*verdict.remarks, f"Not deleted: {error.strerror}."))
    with contextlib.suppress(OSError):
        verdict.case.rmdir()
        if verdict.case.parent.name == verdict.spec:
            verdict.case.parent.rmdir()
    return replace(verdict, is_pruned=True)


def _prepare(
    folder: Path, settings: ReplaySettings, own: dict[str, list[Path]], bundled: Mapping[str, Path]
) -> Replay | Replayed:
    try:
        record = read_record(folder)
    except CaseError as error:
        return Replayed(folder, "error", str(error))
    base = Replayed(folder, "error", spec=record.spec, dtype=record.dtype, op=record.op)
    if record.spec_folder == NO_FOLDER and record.spec not in own:
        reason = f"its spec was a dict, and there is no {record.spec}.yaml. {FROM_PYTHON}"
        return replace(base, status="skipped", reason=reason)
    if is_object(record.op) and settings.op is None:
        reason = f"its op was a function without a file, so it needs an --op. {FROM_PYTHON}"
        return replace(base, status="skipped", reason=reason)
    if record.op is not None and settings.op is None:
        is_found = record.bundled or record.spec in own or not record.spec_path
        specs = _place_of(record, settings.specs, own) if is_found else Path(record.spec_path or "")
        reason = "it was found with --op, so it needs one."
        return replace(base, status="skipped", reason=reason, specs=specs)
    try:
        is_there = record.bundled and record.spec in bundled
        path = bundled[record.spec] if is_there else _own_spec(record, settings.specs, own)
    except OpfuzzError as error:
        return replace(base, reason=str(error))
    judging = replace(
        record.judging,
        device=settings.device,
        timeout=settings.timeout or record.judging.timeout,
        memory=settings.memory or record.judging.memory,
    )
    return Replay(
        Target(path, settings.op),
        folder,
        record,
        judging,
        sanitizers=settings.sanitizers,
        allow=settings.allow,
    )


def _place_of(record: Record, specs: Sequence[Path], own: dict[str, list[Path]]) -> Path:
    """The entry of --specs that holds the case's spec, or else the last."""
    paths = own.get(record.spec, ())
    return next((s for s in specs if any(path.is_relative_to(s) for path in paths)), specs[-1])


def _own_spec(record: Record, specs: Sequence[Path], own: dict[str, list[Path]]) -> Path:
    paths = [path for path in own.get(record.spec, ()) if not is_bundled(path)]
    if not paths:
        places = " or ".join(map(str, specs))
        was = f", which was {record.spec_path}" if record.spec_path else ""
        raise CaseError(
            f"there is no spec of yours named '{record.spec}' under {places}. "
            f"Use --specs to give its path{was}."
        )
    if len(paths) > 1:
        near = [path for path in paths if path.resolve().parent.name == record.spec_folder]
        if len(near) != 1:
            shown = " or ".join(map(str, paths))
            raise CaseError(f"its spec could be {shown}. Choose one with --specs.")
        return near[0]
    return paths[0]


def _verdict(job: Replay, reply: Replayed | Problem | None) -> Replayed:
    if isinstance(reply, Replayed):
        return reply
    if reply is None:
        return Replayed(job.folder, "skipped", "the replay was interrupted.")
    record = job.record
    return Replayed(job.folder, reply.status, reply.message, record.spec, record.dtype)
