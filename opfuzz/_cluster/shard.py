"""Runs one shard on a machine of the cluster, in a temporary mirror of the user's files.

The run itself is a subprocess, `python -m` this module, which stops cleanly when its stdin closes.
"""

import os
import pickle
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from opfuzz._config.settings import Settings
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.pairs import Pair
from opfuzz._core.results import Report, Target
from opfuzz._corpus.record import cases_under
from opfuzz._corpus.transfer import PackedCase, pack, unpack
from opfuzz._engine.schedule.compare import report_of
from opfuzz._engine.schedule.run import run
from opfuzz._spec.find import BUNDLED
from opfuzz._spec.imports import MIRROR

_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class ShardInput:
    """What every shard of a run needs. Paths are those of the user's machine."""

    cwd: Path
    # The folder of the bundled specs.
    bundled: Path
    targets: list[Target]
    files: dict[Path, bytes]
    cases: list[PackedCase]
    # To be compared, in place of any targets.
    pair: Pair | None = None


@dataclass(frozen=True)
class ShardOutput:
    report: Report
    # Those that this shard saved.
    cases: list[PackedCase]
    # By path, the inferred spec that their replay needs.
    specs: dict[Path, str] = field(default_factory=dict)


def run_shard(
    shipped: ShardInput, settings: Settings, scratch: str, is_stopped: Callable[[], bool]
) -> ShardOutput:
    with tempfile.TemporaryDirectory(prefix="opfuzz-", dir=scratch) as name:
        mirror, corpus, job = (Path(name).resolve() / part for part in ("root", "corpus", "job"))

        def mirrored(path: Path) -> Path:
            return mirror / path.relative_to(path.anchor) if path.is_absolute() else path

        def local(target: Target) -> Target:
            if target.path.is_relative_to(shipped.bundled):
                return replace(target, path=BUNDLED / target.path.relative_to(shipped.bundled))
            return replace(target, path=mirrored(target.path))

        mirrored(shipped.cwd).mkdir(parents=True)
        if shipped.pair:
            # An inferred spec names the user's files by their paths from the corpus.
            corpus = mirrored(Path(os.path.normpath(shipped.cwd / settings.corpus)))
        for path, data in shipped.files.items():
            mirrored(path).parent.mkdir(parents=True, exist_ok=True)
            mirrored(path).write_bytes(data)
        for case in shipped.cases:
            unpack(case, corpus)
        originals = {local(target): target for target in shipped.targets}
        work = shipped.pair or list(originals)
        job.write_bytes(pickle.dumps((work, replace(settings, corpus=corpus))))
        report = _run_subprocess(job, mirrored(shipped.cwd), mirror, is_stopped)
        # The report must name the user's paths, and not the mirror's.
        specs: dict[Path, str] = {}
        for result in report.results:
            if shipped.pair:
                path = settings.corpus / (own := result.target.path).relative_to(corpus)
                originals[result.target] = Target(path)
                report.domains[path] = report.domains.get(own, "")
                specs |= {path: own.read_text("utf-8")} if own.exists() else {}
            result.target = originals[result.target]
            result.reason = result.reason and result.reason.replace(str(mirror), "")
            for failure in result.failures:
                failure.case = failure.case and settings.corpus / failure.case.relative_to(corpus)
        old = {corpus / case.spec / case.name for case in shipped.cases}
        new = set(cases_under(corpus)) - old if corpus.exists() else set()
        return ShardOutput(report, list(map(pack, sorted(new))), specs)


def _run_subprocess(
    job: Path, folder: Path, mirror: Path, is_stopped: Callable[[], bool]
) -> Report:
    """The subprocess overwrites the file `job` with its report, or with an error."""
    paths = [*map(os.path.abspath, filter(None, sys.path)), str(Path(__file__).parents[2])]
    environment = os.environ | {MIRROR: str(mirror), "PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-P", "-m", __name__, str(job)]
    with subprocess.Popen(command, cwd=folder, env=environment, stdin=subprocess.PIPE) as process:
        while process.poll() is None and not is_stopped():
            time.sleep(_POLL_SECONDS)
    answer = pickle.loads(job.read_bytes())
    if isinstance(answer, Report):
        return answer
    if isinstance(answer, OpfuzzError):
        raise answer
    raise OpfuzzError(f"its process ended with exit code {process.returncode}.")


def _is_stdin_closed() -> bool:
    return bool(select.select([0], [], [], 0)[0])


def _main(job: Path) -> None:
    targets, settings = pickle.loads(job.read_bytes())
    if isinstance(targets, Pair):
        job.write_bytes(pickle.dumps(report_of(targets, settings, _is_stdin_closed)))
        return
    report = Report(settings.seed, settings.shard)
    try:
        for _ in run(targets, settings, report, _is_stdin_closed):
            pass
        job.write_bytes(pickle.dumps(report))
    except OpfuzzError as error:
        job.write_bytes(pickle.dumps(error))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
