"""The hooks that are on when pytest was asked to fuzz."""

import contextlib
import json
import re
import time
from collections.abc import Generator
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
from opfuzz._engine.schedule.plan import shared_out
from opfuzz._engine.schedule.replay import ReplaySettings, prepare
from opfuzz._plugin.items import CaseFile, Item, Plan, SearchItem, SpecFile
from opfuzz._report import as_json, blocks, files, summary
from opfuzz._report.commands import DEFAULT_SPECS
from opfuzz._report.escape import visible
from opfuzz._report.from_json import parse_report
from opfuzz._spec.document import MAX_BYTES
from opfuzz._spec.find import SUFFIXES, bundled_specs
from opfuzz._spec.limits import check_names

# Outside the folders of specs, these tell a spec from a project's other YAML.
_SPEC_KEY = re.compile(rb"^(op|extends|dims|dtypes|reference|numpy_reference)\s*:", re.MULTILINE)


class Fuzzing:
    def __init__(self, config: pytest.Config, options: dict[str, Any]) -> None:
        self._config, self._began = config, time.monotonic()
        shared = getattr(config, "workerinput", {})
        self._is_worker, self._sharers = bool(shared), shared.get("workercount", 1)
        statuses = options.get("fail_on", ())
        failing = read_statuses(statuses, list(dict.fromkeys(RUN_STATUSES + REPLAY_STATUSES)))
        options = options | {"fail_on": sorted(failing & set(RUN_STATUSES))}
        options |= {"seed": shared["opfuzz_seed"], "workers": self._sharers} if shared else {}
        settings = replace(settings_of(options), junit=None)
        settings = replace(settings, workers=1) if shared else settings
        self._places = [_place(text) for text in options.get("specs", [str(DEFAULT_SPECS)])]
        replays = ReplaySettings(
            tuple(self._places),
            options.get("op"),
            settings.judging.device,
            workers=settings.workers,
            allow=settings.allow,
        )
        folder = config.invocation_params.dir
        self._plan = Plan(settings, replays, failing | {"failed", "failing", "flaky"}, folder)
        self._report = Report(settings.seed)
        self._has_skipped = self._has_judged = False
        if config.args_source != config.ArgsSource.ARGS and folder == config.rootpath:
            self._add_usual_paths()

    def _add_usual_paths(self) -> None:
        """`testpaths` would leave them out."""
        given = [(self._plan.folder / text).resolve() for text in self._config.args]
        for place in (*self._places, self._plan.settings.corpus):
            if place.exists() and not any(place.resolve().is_relative_to(path) for path in given):
                self._config.args.append(str(place))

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
            return SpecFile.from_parent(parent, path=file_path, plan=self._plan, **named)
        is_case = file_path.name == RECORD_FILE and file_path.with_name(TENSOR_FILE).exists()
        if is_case and self._is_own_item(file_path.parent.resolve()):
            return CaseFile.from_parent(parent, path=file_path, plan=self._plan)
        return None

    def _is_spec(self, path: Path, session: pytest.Session) -> bool:
        if session.isinitpath(path):
            return True
        if path.name.startswith("."):
            return False
        if any(
            path.resolve().is_relative_to((self._plan.folder / p).resolve()) for p in self._places
        ):
            return True
        with contextlib.suppress(OSError), path.open("rb") as file:
            return bool(_SPEC_KEY.search(file.read(MAX_BYTES)))
        return False

    def _is_own_item(self, case: Path) -> bool:
        """Not if it comes with its spec, or if it merely lies somewhere in the project."""
        plan, root = self._plan, self._config.rootpath.resolve()
        given = [(plan.folder / text).resolve() for text in self._config.args]
        if case.parent.parent != (plan.folder / plan.settings.corpus).resolve():
            named = [path.parent if path.name.startswith(RECORD_FILE) else path for path in given]
            return any(case.is_relative_to(p) and not root.is_relative_to(p) for p in named)
        spec = self._spec_of(case)
        return not (spec and any(spec.is_relative_to(path) for path in given))

    def _spec_of(self, case: Path) -> Path | None:
        with (
            contextlib.chdir(self._plan.folder),
            contextlib.suppress(CaseError, OSError, ValueError),
        ):
            (step,) = prepare([case], replace(self._plan.replays, op="any"))
            if isinstance(step, Replay):
                return step.target.path.resolve()
            # Outside the usual folders. The path is only compared with those that pytest collects.
            record = read_record(case)
            path = Path(record.spec_path or "")
            return path.resolve() if path.stem == record.spec and path.is_file() else None
        return None

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        specs = [item.parent.spec for item in items if isinstance(item.parent, SpecFile)]
        try:
            check_names(self._plan.settings.limits, list(filter(None, specs)) if all(specs) else [])
        except OpfuzzError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """The items that are left share the budget, as they would in one run."""
        count = sum(isinstance(item, SearchItem) for item in session.items)
        settings = shared_out(self._plan.settings, count, self._report)
        if settings.time and count:
            settings = replace(settings, time=settings.time * min(self._sharers / count, 1))
        self._plan.settings = settings

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(item, Item) and report.skipped and isinstance(report.longrepr, tuple):
            report.longrepr, report.is_opfuzz = (str(item.path), 1, report.longrepr[2]), True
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
        with contextlib.chdir(self._plan.folder):
            report.errors += files.write_run(report, self._plan.settings)
        if report.errors and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        report, asked = self._report, self._plan.settings.judging.device
        is_verbose = self._plan.settings.verbose
        lines = list(
            blocks.notes(report) if is_verbose else summary.notes(report, "--opfuzz-verbose")
        )
        if allowed := summary.allowed(report):
            lines.append(f"Of all cases, {allowed}.")
        lines += [f"error: {error}" for error in report.errors]
        lines += blocks.closing(report, asked, "--opfuzz-seed ") if report.environment else ()
        if lines:
            terminalreporter.section("opfuzz")
        for line in lines:
            terminalreporter.line(visible(line))


def _place(text: str) -> Path:
    return Path(text) if Path(text).exists() else bundled_specs().get(text, Path(text))
