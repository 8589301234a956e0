"""Runs one shard on each worker of a Dask cluster. Dask runs a lost worker's shard again."""

import contextlib
import logging
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opfuzz._cluster.files import files_of_pair, files_to_ship
from opfuzz._cluster.merge import add_to_corpus, merge_reports
from opfuzz._cluster.shard import ShardInput, ShardOutput, run_shard
from opfuzz._config.settings import Settings
from opfuzz._config.values import MOST_DEFAULT_WORKERS
from opfuzz._core.errors import OpfuzzError, describe
from opfuzz._core.pairs import Pair
from opfuzz._core.results import Report, Target
from opfuzz._core.version import VERSION
from opfuzz._corpus.transfer import pack_all
from opfuzz._spec.find import BUNDLED, is_bundled
from opfuzz._spec.writing import write_spec

_CONNECT_SECONDS, _POLL_SECONDS = 15, 0.25
# How long to wait for a worker, or for a finished shard's result.
_WAIT_SECONDS = 60.0
_LOST = "the cluster has lost its scheduler, or all of its workers."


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
        began = time.monotonic()
        errors: list[str] = []
        shipped = _shard_input(targets, settings.corpus, ship, errors)
        addresses = self._checked_workers()
        count = len(addresses)
        # Dask recomputes a task's result if its worker is lost, which it cannot for scattered data.
        shared = self._client.submit(_identity, shipped, pure=False)
        pending = {}
        for index, address in enumerate(addresses, 1):
            pending[index] = self._client.submit(
                _task,
                shared,
                replace(settings, shard=(index, count)),
                workers,
                self._stop.name,
                pure=False,
                workers=[address],
                allow_other_workers=True,
            )
        reports, last_seen = [], time.monotonic()
        while pending:
            show(1 - len(pending) / count, f"{len(pending)} of {count} shards running")
            for index in [index for index, future in pending.items() if future.done()]:
                reports.append(self._collect(pending.pop(index), (index, count), settings))
            if pending:
                time.sleep(_POLL_SECONDS)
            if self._poll():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > _WAIT_SECONDS:
                errors.append(_LOST)
                break
        report = merge_reports(reports) if reports else Report(settings.seed)
        report.errors += errors
        report.interrupted, report.seconds = self._is_interrupted(), time.monotonic() - began
        return report

    def compare(
        self, pairs: Mapping[str, Pair], settings: Settings, ship: Sequence[Path]
    ) -> Iterator[tuple[str, Report]]:
        """Each pair is a task of its own. They come in the order in which they end."""
        self._checked_workers()
        # The first failure ends a pair's own search, and no other pair.
        collecting, pending = replace(settings, fail_fast=False), {}
        for name, pair in pairs.items():
            shipped = ShardInput(Path.cwd(), BUNDLED, [], files_of_pair(pair, ship), [], pair)
            task = _task, shipped, settings, 1, self._stop.name
            pending[name] = self._client.submit(*task, pure=False)
        last_seen = time.monotonic()
        while pending:
            for name in [name for name, future in pending.items() if future.done()]:
                yield name, self._collect(pending.pop(name), (1, 1), collecting)
            time.sleep(_POLL_SECONDS * bool(pending))
            if self._is_interrupted():
                self._stop.set()
                yield from ((name, Report(settings.seed, interrupted=True)) for name in pending)
                return
            if self._poll():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > _WAIT_SECONDS:
                raise OpfuzzError(_LOST)

    def _collect(self, future: Any, shard: tuple[int, int], settings: Settings) -> Report:
        try:
            output: ShardOutput = future.result(_WAIT_SECONDS)
        except Exception as error:
            why = str(error) if isinstance(error, OpfuzzError) else describe(error)
            return Report(settings.seed, shard, errors=[f"shard {shard[0]} did not run: {why}"])
        add_to_corpus(output.cases, output.report, settings.corpus)
        for path, text in output.specs.items():
            write_spec(path, text)
        if settings.fail_fast and any(result.rank == 0 for result in output.report.results):
            # Only the worst severity stops the other shards, which might yet find such a failure.
            self._stop.set()
        return output.report

    def _poll(self) -> bool:
        """Forwards an interrupt to the shards, and says whether the cluster has workers."""
        with contextlib.suppress(Exception):
            if self._is_interrupted():
                self._stop.set()
            return bool(self._client.nthreads())
        return False

    def _checked_workers(self) -> list[str]:
        deadline = time.monotonic() + _WAIT_SECONDS
        while not self._poll():
            if time.monotonic() > deadline or self._is_interrupted():
                raise OpfuzzError("--scheduler: the cluster has no workers.")
            time.sleep(_POLL_SECONDS)
        # A lambda is pickled by value, so it runs even where opfuzz is not installed.
        versions = self._client.run(lambda: __import__("opfuzz").__version__, on_error="return")
        for address, version in versions.items():
            if isinstance(version, str | ImportError) and version != VERSION:
                has = f"has opfuzz {version}" if isinstance(version, str) else "has no opfuzz"
                raise OpfuzzError(f"the worker at {address} {has}. Install {VERSION} there.")
        return sorted(versions)


def _shard_input(
    targets: Sequence[Target], corpus: Path, ship: Sequence[Path], errors: list[str]
) -> ShardInput:
    targets = [replace(t, path=t.path.resolve()) if is_bundled(t.path) else t for t in targets]
    folders = filter(Path.is_dir, {corpus / target.path.stem for target in targets})
    cases = list(pack_all(folders, errors))
    return ShardInput(Path.cwd(), BUNDLED, targets, files_to_ship(targets, ship), cases)


def _identity(shipped: ShardInput) -> ShardInput:
    return shipped


def _task(shipped: ShardInput, settings: Settings, workers: int | None, stop: str) -> ShardOutput:
    import distributed

    worker, event = distributed.get_worker(), distributed.Event(stop)
    key = worker.get_current_task()

    def is_stopped() -> bool:
        # A task is cancelled when its client is gone.
        task = worker.state.tasks.get(key)
        return task is None or task.state == "cancelled" or event.is_set()

    workers = workers or min(worker.state.nthreads, MOST_DEFAULT_WORKERS)
    return run_shard(
        shipped, replace(settings, workers=workers), worker.local_directory, is_stopped
    )
