"""Supervises a comparison: has a worker infer the spec, and then runs that like any other."""

import contextlib
import hashlib
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from opfuzz._config.settings import Settings
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.pairs import Inferred, Pair
from opfuzz._core.results import Event, Report, Target
from opfuzz._corpus.record import cases_under
from opfuzz._engine.messages import Infer, Problem
from opfuzz._engine.process.pool import Pool
from opfuzz._engine.process.workers import Pools
from opfuzz._engine.schedule import batch
from opfuzz._engine.schedule.run import run
from opfuzz._spec.writing import write_spec, yaml_text

# Pairs that run at once share the corpus, and may even have the same spec.
_FOLDERS, _USERS = threading.Lock(), Counter[Path]()


def compare(
    pair: Pair,
    settings: Settings,
    report: Report,
    spec_file: Path | None = None,
    is_interrupted: Callable[[], bool] = lambda: False,
    pools: Pools = Pool,
) -> Iterator[Event]:
    """Fills in `report`. Raises OpfuzzError if the device is missing, or the spec cannot be saved.

    Without `spec_file`, the spec is kept only beside saved cases, whose replay needs it.
    """
    began = time.monotonic()
    with pools(settings.workers, True) as pool:
        pool.describe(settings.judging.device, is_interrupted)
        folder = spec_file.parent if spec_file else settings.corpus / "spec"
        (inferred,) = batch.replies(pool, [Infer(pair, settings, folder)], is_interrupted)
        if isinstance(inferred, Problem):
            report.errors.append(inferred.message)
            return
        if not inferred:
            report.interrupted = True
            return
        report.notes += inferred.notes
        with _written(inferred, spec_file, settings.corpus) as path:
            # The spec already has the dtypes that were asked for.
            settings = replace(settings, dtypes=())
            same = contextlib.nullcontext(pool)
            yield from run([Target(path)], settings, report, is_interrupted, lambda *_: same)
        for result in report.results if not spec_file else ():
            # The file may be gone by now, and its reader never saw it.
            place = rf"^{re.escape(str(path))}:\d+: \w+: "
            result.reason = result.reason and re.sub(place, "", result.reason)
    report.seconds = time.monotonic() - began


def report_of(
    pair: Pair, settings: Settings, is_interrupted: Callable[[], bool], pools: Pools = Pool
) -> Report:
    """For one pair among many, whose mistakes are its own result."""
    report = Report(settings.seed)
    try:
        for _ in compare(pair, settings, report, None, is_interrupted, pools):
            pass
    except OpfuzzError as error:
        report.errors.append(str(error))
    report.interrupted = is_interrupted()
    return report


def name_of(inferred: Inferred) -> str:
    """Saved cases are found by their spec's name, and must not be tried on another spec."""
    digest = hashlib.sha256(ascii(inferred.keys).encode()).hexdigest()[:6]
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', inferred.name)[:40]}-{digest}"


@contextlib.contextmanager
def _written(inferred: Inferred, spec_file: Path | None, corpus: Path) -> Iterator[Path]:
    name, text = name_of(inferred), yaml_text(inferred.keys, inferred.notes)
    path = spec_file or corpus / name / f"{name}.yaml"
    with _FOLDERS:
        made = [folder for folder in (path.parent, corpus) if not folder.exists()]
        if not _USERS[path]:
            write_spec(path, text)
        _USERS[path] += 1
    try:
        yield path
    finally:
        with _FOLDERS, contextlib.suppress(OSError):
            _USERS.subtract([path])
            if not (spec_file or _USERS[path] or any(cases_under(path.parent))):
                del _USERS[path]
                path.unlink()
                for folder in dict.fromkeys([path.parent, *made]):
                    folder.rmdir()
