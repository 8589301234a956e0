"""One shard, on a machine of the cluster: a copy of the user's files, and an ordinary run in it.

As a program, this is that run. It stops in good order when its standard input is closed.
"""

import os
import pickle
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from opfuzz._config.settings import Settings
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.results import Report, Target
from opfuzz._corpus.record import cases_under
from opfuzz._corpus.transfer import Packed, pack, unpack
from opfuzz._engine.schedule.run import run
from opfuzz._spec.find import BUNDLED
from opfuzz._spec.imports import MIRROR

_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Cargo:
    """What every shard of a run needs. Paths are those of the user's machine."""

    folder: Path
    bundled: Path
    targets: list[Target]
    files: dict[Path, bytes]
    cases: list[Packed]


@dataclass(frozen=True)
class Haul:
    report: Report
    cases: list[Packed]


def run_shard(
    cargo: Cargo, settings: Settings, scratch: str, is_stopped: Callable[[], bool]
) -> Haul:
    with tempfile.TemporaryDirectory(prefix="opfuzz-", dir=scratch) as name:
        mirror, corpus, job = (Path(name).resolve() / part for part in ("root", "corpus", "job"))

        def mirrored(path: Path) -> Path:
            return mirror / path.relative_to(path.anchor) if path.is_absolute() else path

        def here(target: Target) -> Target:
            if target.path.is_relative_to(cargo.bundled):
                return replace(target, path=BUNDLED / target.path.relative_to(cargo.bundled))
            return replace(target, path=mirrored(target.path))

        mirrored(cargo.folder).mkdir(parents=True)
        for path, data in cargo.files.items():
            mirrored(path).parent.mkdir(parents=True, exist_ok=True)
            mirrored(path).write_bytes(data)
        for case in cargo.cases:
            unpack(case, corpus)
        originals = {here(target): target for target in cargo.targets}
        job.write_bytes(pickle.dumps((list(originals), replace(settings, corpus=corpus))))
        report = _wait(job, mirrored(cargo.folder), mirror, is_stopped)
        for result in report.results:
            result.target = originals[result.target]
            result.reason = result.reason and result.reason.replace(str(mirror), "")
        failures = [failure for result in report.results for failure in result.failures]
        old = {corpus / case.spec / case.name for case in cargo.cases}
        folders = {*cases_under(corpus)} - old if corpus.exists() else set()
        for failure in failures:
            failure.case = failure.case and settings.corpus / failure.case.relative_to(corpus)
        return Haul(report, list(map(pack, sorted(folders))))


def _wait(job: Path, folder: Path, mirror: Path, is_stopped: Callable[[], bool]) -> Report:
    paths = [*map(os.path.abspath, filter(None, sys.path)), str(Path(__file__).parents[2])]
    environment = os.environ | {MIRROR: str(mirror), "PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-P", "-m", __name__, str(job)]
    with subprocess.Popen(command, cwd=folder, env=environment, stdin=subprocess.PIPE) as process:
        while process.poll() is None and not is_stopped():
            time.sleep(_POLL_SECONDS)
    answer = pickle.loads(job.read_bytes())
    if isinstance(answer, Report):
        return answer
    died = OpfuzzError(f"its process ended with exit code {process.returncode}.")
    raise answer if isinstance(answer, OpfuzzError) else died


def _main(job: Path) -> None:
    targets, settings = pickle.loads(job.read_bytes())
    report = Report(settings.seed, settings.shard)
    try:
        for _ in run(targets, settings, report, lambda: bool(select.select([0], [], [], 0)[0])):
            pass
        job.write_bytes(pickle.dumps(report))
    except OpfuzzError as error:
        job.write_bytes(pickle.dumps(error))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
