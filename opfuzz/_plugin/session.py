"""The hooks that are registered only when pytest is asked to fuzz."""

import contextlib
import json
import re
import time
from collections.abc import Generator, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from opfuzz._config.configure import settings_of
from opfuzz._config.values import read_statuses
from opfuzz._core.errors import CaseError, OpfuzzError
from opfuzz._core.results import REPLAY_STATUSES, RUN_STATUSES, Report
from opfuzz._corpus.record import RECORD_FILE, TENSOR_FILE, read_record
from opfuzz._engine.messages import Replay
from opfuzz._engine.process import reuse
from opfuzz._engine.schedule.plan import with_shared_budget
from opfuzz._engine.schedule.replay import ReplaySettings, prepare
from opfuzz._plugin.items import CONTEXT, CaseFile, Context, Item, SearchItem, SpecFile
from opfuzz._report import as_json, files, summary
from opfuzz._report.commands import DEFAULT_SPECS
from opfuzz._report.escape import visible
from opfuzz._report.from_json import parse_report
from opfuzz._spec.document import MAX_BYTES
from opfuzz._spec.find import SUFFIXES, bundled_specs
from opfuzz._spec.limits import check_names

# Outside the spec folders, these keys tell a spec from a project's other YAML.
_SPEC_KEY = re.compile(rb"^(op|extends|dims|dtypes|reference|numpy_reference)\s*:", re.MULTILINE)


class FuzzPlugin:
    def __init__(self, config: pytest.Config, options: dict[str, Any]) -> None:
        self._config, self._began = config, time.monotonic()
        # xdist sets this in its workers.
        worker = getattr(config, "workerinput", {})
        self._is_worker, self._worker_count = bool(worker), worker.get("workercount", 1)
        statuses = list(dict.fromkeys(RUN_STATUSES + REPLAY_STATUSES))
        failing = read_statuses(options.get("fail_on"), statuses)
        # pytest writes its own JUnit XML.
        options = options | {"fail_on": sorted(failing & set(RUN_STATUSES)), "junit": None}
        if worker:
            # The memory limit is a share of the machine, but each xdist worker runs one process.
            options |= {"seed": worker["opfuzz_seed"], "workers": self._worker_count}
            settings = replace(settings_of(options), workers=1)
        else:
            settings = settings_of(options)
        replays = ReplaySettings(
            tuple(map(_spec_path, options.get("specs", [str(DEFAULT_SPECS)]))),
            options.get("op"),
            settings.judging.device,
            workers=settings.workers,
            allow=settings.allow,
        )
        folder = config.invocation_params.dir
        self._context = Context(settings, replays, failing | {"failed", "failing", "flaky"}, folder)
        config.stash[CONTEXT] = self._context
        self._report = Report(settings.seed)
        self._has_skipped = self._has_judged = False
        if config.args_source != config.ArgsSource.ARGS and folder == config.rootpath:
            self._add_default_paths()

    def _add_default_paths(self) -> None:
        """Collects the specs and the corpus even where `testpaths` leaves them out."""
        given = self._resolved(self._config.args)
        for path in (*self._context.replays.specs, self._context.settings.corpus):
            if path.exists() and not _is_under(path.resolve(), given):
                self._config.args.append(str(path))

    def _resolved(self, paths: Iterable[str | Path]) -> list[Path]:
        return [(self._context.folder / path).resolve() for path in paths]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["opfuzz_seed"] = self._report.seed

    def pytest_report_header(self) -> str:
        return f"opfuzz: --opfuzz-seed {self._report.seed}"

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.File | None:
        if file_path.suffix.lower() in SUFFIXES and self._is_spec(file_path, parent.session):
            # Outside the root, as for a bundled spec, pytest gives every file the same id.
            is_outside = not file_path.is_relative_to(self._config.rootpath)
            named: Any = {"nodeid": "/".join(file_path.parts[-2:])} if is_outside else {}
            return SpecFile.from_parent(parent, path=file_path, **named)
        is_case = file_path.name == RECORD_FILE and file_path.with_name(TENSOR_FILE).exists()
        if is_case and self._needs_own_item(file_path.parent.resolve()):
            return CaseFile.from_parent(parent, path=file_path)
        return None

    def _is_spec(self, path: Path, session: pytest.Session) -> bool:
        if session.isinitpath(path):
            return True
        if path.name.startswith("."):
            return False
        if _is_under(path.resolve(), self._resolved(self._context.replays.specs)):
            return True
        with contextlib.suppress(OSError), path.open("rb") as file:
            return bool(_SPEC_KEY.search(file.read(MAX_BYTES)))
        return False

    def _needs_own_item(self, case: Path) -> bool:
        """False if its spec's file collects it, or if it is a stray that nobody asked for."""
        context, root = self._context, self._config.rootpath.resolve()
        given = self._resolved(self._config.args)
        if case.parent.parent != (context.folder / context.settings.corpus).resolve():
            named = [path.parent if path.name.startswith(RECORD_FILE) else path for path in given]
            return _is_under(case, [path for path in named if not root.is_relative_to(path)])
        spec = self._spec_of(case)
        return not (spec and _is_under(spec, given))

    def _spec_of(self, case: Path) -> Path | None:
        with (
            contextlib.chdir(self._context.folder),
            contextlib.suppress(CaseError, OSError, ValueError),
        ):
            (step,) = prepare([case], replace(self._context.replays, op="any"))
            if isinstance(step, Replay):
                return step.target.path.resolve()
            # The spec is outside the spec folders. Its recorded path is compared, never loaded.
            record = read_record(case)
            path = Path(record.spec_path or "")
            return path.resolve() if path.stem == record.spec and path.is_file() else None
        return None

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        specs = [item.parent.spec for item in items if isinstance(item.parent, SpecFile)]
        # A spec that failed to load might have had any dim, so nothing can be checked then.
        loaded = list(filter(None, specs)) if all(specs) else []
        try:
            check_names(self._context.settings.limits, loaded)
        except OpfuzzError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Splits the budget among the selected items, as `opfuzz run` would."""
        count = sum(isinstance(item, SearchItem) for item in session.items)
        settings = with_shared_budget(self._context.settings, count, self._report)
        if settings.time and count:
            settings = replace(settings, time=settings.time * min(self._worker_count / count, 1))
        self._context.settings = settings

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(item, Item) and report.skipped and isinstance(report.longrepr, tuple):
            # Show the skip at the spec or the case, and not at a line of the plugin.
            report.longrepr = str(item.path), 1, report.longrepr[2]
            report.is_opfuzz = True
        if isinstance(item, SearchItem) and item.report and report.when == "call":
            # xdist carries a report's attributes to the process that prints.
            found = replace(item.report, notes=[*self._report.notes, *item.report.notes])
            report.opfuzz = json.dumps(as_json.run_json(found, "auto"))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_skip = report.skipped and not hasattr(report, "wasxfail")
        self._has_skipped |= is_skip and hasattr(report, "is_opfuzz")
        self._has_judged |= report.when == "call" and not is_skip
        if not self._is_worker and hasattr(report, "opfuzz"):
            whole, part = self._report, parse_report(report.opfuzz)
            whole.environment = whole.environment or part.environment
            whole.results += part.results
            whole.notes += [note for note in part.notes if note not in whole.notes]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        reuse.close()
        report = self._report
        if self._has_skipped and not (self._has_judged or self._is_worker or session.exitstatus):
            report.notes.append("Nothing was judged.")
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
        if not report.results:
            return
        report.results.sort(key=lambda result: str(result.target.path))
        report.seconds = time.monotonic() - self._began
        report.interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
        with contextlib.chdir(self._context.folder):
            report.errors += files.write_run(report, self._context.settings)
        if report.errors and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        report, settings = self._report, self._context.settings
        if settings.verbose:
            lines = list(summary.all_notes(report))
        else:
            lines = list(summary.brief_notes(report, "--opfuzz-verbose"))
        if allowed := summary.allowed(report):
            lines.append(f"Of all cases, {allowed}.")
        lines += [f"error: {error}" for error in report.errors]
        lines += summary.tested_on(report, settings.judging.device, "--opfuzz-seed ")
        if lines:
            terminalreporter.section("opfuzz")
        for line in lines:
            terminalreporter.line(visible(line))


def _is_under(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _spec_path(text: str) -> Path:
    return Path(text) if Path(text).exists() else bundled_specs().get(text, Path(text))
