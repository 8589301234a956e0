"""Runs one shard on each worker of a Dask cluster. Dask runs a lost worker's shard again."""

import contextlib
import logging
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opfuzz._cluster.files import gather
from opfuzz._cluster.merge import bring_home, merge_reports
from opfuzz._cluster.shard import Cargo, Haul, run_shard
from opfuzz._config.settings import Settings
from opfuzz._config.values import MOST_DEFAULT_WORKERS
from opfuzz._core.errors import CaseError, OpfuzzError, describe
from opfuzz._core.results import Report, Target
from opfuzz._core.version import VERSION
from opfuzz._corpus.record import cases_under
from opfuzz._corpus.transfer import pack
from opfuzz._spec.find import BUNDLED, is_bundled

_CONNECT_SECONDS, _PATIENCE_SECONDS, _POLL_SECONDS = 15, 60.0, 0.25


class Cluster:
    def __init__(self, address: str, is_interrupted: Callable[[], bool]) -> None:
        try:
            import distributed
        except ImportError:
            raise OpfuzzError("--scheduler needs Dask: pip install 'opfuzz[dask]'") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError, TypeError) as error:
            raise OpfuzzError(
                f"--scheduler {address}: cannot connect ({describe(error)})."
            ) from None
        self._stop = distributed.Event(f"opfuzz-{secrets.token_hex(8)}", self._client)
        self._is_interrupted = is_interrupted

    def close(self) -> None:
        self._client.close()

    def run(
        self,
        targets: Sequence[Target],
        settings: Settings,
        ship: Sequence[Path],
        workers: int | None,
        show: Callable[[float, str], None],
    ) -> Report:
        """Each of Dask's workers starts `workers` processes, or else one for each thread."""
        began, errors = time.monotonic(), list[str]()
        cargo, addresses = _cargo(targets, settings.corpus, ship, errors), self._checked_workers()
        # As a task's result, it is made anew if the worker that holds it is lost.
        shared, count = self._client.submit(_same, cargo, pure=False), len(addresses)
        pending = {}
        for index, address in enumerate(addresses, 1):
            own = replace(settings, shard=(index, count))
            pending[index] = self._client.submit(
                _task,
                *(shared, own, workers, self._stop.name),
                pure=False,
                workers=[address],
                allow_other_workers=True,
            )
        reports, last_seen = [], time.monotonic()
        while pending:
            show(1 - len(pending) / count, f"{len(pending)} of {count} shards running")
            for index in [index for index, future in pending.items() if future.done()]:
                reports.append(self._take(pending.pop(index), (index, count), settings))
            time.sleep(_POLL_SECONDS * bool(pending))
            last_seen = time.monotonic() if self._is_alive() else last_seen
            if time.monotonic() - last_seen > _PATIENCE_SECONDS:
                errors.append("the cluster has lost its scheduler, or all of its workers.")
                break
        report = merge_reports(reports) if reports else Report(settings.seed)
        report.errors += errors
        report.interrupted, report.seconds = self._is_interrupted(), time.monotonic() - began
        return report

    def _take(self, future: Any, shard: tuple[int, int], settings: Settings) -> Report:
        try:
            haul: Haul = future.result(_PATIENCE_SECONDS)
        except Exception as error:
            why = str(error) if isinstance(error, OpfuzzError) else describe(error)
            return Report(settings.seed, shard, errors=[f"shard {shard[0]} did not run: {why}"])
        bring_home(haul.cases, haul.report, settings.corpus)
        if settings.fail_fast and any(result.rank == 0 for result in haul.report.results):
            # A milder failure does not stop the others, as they may find a wrong one.
            self._stop.set()
        return haul.report

    def _is_alive(self) -> bool:
        """Also passes an interrupt on."""
        with contextlib.suppress(Exception):
            if self._is_interrupted():
                self._stop.set()
            return bool(self._client.nthreads())
        return False

    def _checked_workers(self) -> list[str]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self._is_alive():
            if time.monotonic() > deadline or self._is_interrupted():
                raise OpfuzzError("--scheduler: the cluster has no workers.")
            time.sleep(_POLL_SECONDS)
        # A lambda travels whole, and so runs where opfuzz is missing.
        versions = self._client.run(lambda: __import__("opfuzz").__version__, on_error="return")
        for address, version in versions.items():
            if isinstance(version, str | ImportError) and version != VERSION:
                has = f"has opfuzz {version}" if isinstance(version, str) else "has no opfuzz"
                raise OpfuzzError(f"the worker at {address} {has}. Install {VERSION} there.")
        return sorted(versions)


def _cargo(
    targets: Sequence[Target], corpus: Path, ship: Sequence[Path], errors: list[str]
) -> Cargo:
    targets = [replace(t, path=t.path.resolve()) if is_bundled(t.path) else t for t in targets]
    cases = []
    for folder in filter(Path.is_dir, {corpus / target.path.stem for target in targets}):
        for case in cases_under(folder):
            try:
                cases.append(pack(case))
            except CaseError as error:
                errors.append(f"{case}: {error}")
    return Cargo(Path.cwd(), BUNDLED, targets, gather(targets, ship), cases)


def _same(cargo: Cargo) -> Cargo:
    return cargo


def _task(cargo: Cargo, settings: Settings, workers: int | None, stop: str) -> Haul:
    import distributed

    worker, event = distributed.get_worker(), distributed.Event(stop)
    key = worker.get_current_task()

    def is_stopped() -> bool:
        # A task is cancelled when its client is gone.
        task = worker.state.tasks.get(key)
        return task is None or task.state == "cancelled" or event.is_set()

    workers = workers or min(worker.state.nthreads, MOST_DEFAULT_WORKERS)
    return run_shard(cargo, replace(settings, workers=workers), worker.local_directory, is_stopped)
