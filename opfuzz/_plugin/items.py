"""pytest's items. Each is a small run of the command line's own engine."""

import contextlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from opfuzz._config.settings import Settings
from opfuzz._core.errors import CaseError, OpfuzzError, SpecError
from opfuzz._core.results import Report, Target
from opfuzz._corpus.record import cases_under, read_record
from opfuzz._engine.messages import Replay
from opfuzz._engine.process import reuse
from opfuzz._engine.schedule.replay import ReplaySettings, prepare, replay
from opfuzz._engine.schedule.run import run
from opfuzz._load.load import load_spec
from opfuzz._report import blocks, text
from opfuzz._report.escape import visible
from opfuzz._spec.model import Spec


@dataclass
class Plan:
    """What all items share."""

    settings: Settings
    replays: ReplaySettings
    failing: Collection[str]
    # Every path is relative to it.
    folder: Path


class Item(pytest.Item):
    def __init__(self, *, plan: Plan, dtype: str | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.plan, self.dtype = plan, dtype
        self.add_marker("opfuzz")
        self.extra_keyword_matches.add(dtype or "")

    def runtest(self) -> None:
        try:
            with contextlib.chdir(self.plan.folder):
                status, reason, lines = self.verdict()
        except OpfuzzError as error:
            status, reason, lines = "error", str(error), []
        if status in self.plan.failing or status == "error":
            shown = lines or [f"{status}: {reason}"]
            raise pytest.fail.Exception("\n".join(map(visible, shown)).rstrip(), pytrace=False)
        if status == "known":
            pytest.xfail(visible(reason))
        if status not in ("passed", "fixed"):
            pytest.skip(visible(f"{self.name}: {status}: {reason}"))

    def verdict(self) -> tuple[str, str, list[str]]:
        """The status, the reason for it, and the text of its failures."""
        raise NotImplementedError

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, visible(f"{self.path.stem} {self.name}")


class SearchItem(Item):
    def __init__(self, *, target: Target, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target = target
        self.report: Report | None = None

    def verdict(self) -> tuple[str, str, list[str]]:
        assert isinstance(self.parent, SpecFile)
        settings, spec = self.plan.settings, self.parent.spec
        # The other dims are those of other specs.
        limits = tuple(limit for limit in settings.limits if not spec or limit[0] in spec.dims)
        settings = replace(settings, dtypes=(self.dtype,) if self.dtype else (), limits=limits)
        report = Report(settings.seed)
        deque(run([self.target], settings, report, pools=reuse.with_workers), maxlen=0)
        # A case that cannot be read fails as an item of its own.
        self.report, result = replace(report, errors=[]), report.results[0]
        lines = list(blocks.failures(report, result, settings.judging.device))
        lines += [f"error: {result.reason}"] if lines and result.reason else []
        reason = result.reason or "; ".join(result.known) or text.result_detail(result)
        return result.status or "error", reason, lines


class CaseItem(Item):
    def __init__(self, *, case: Path, replays: ReplaySettings, **kwargs: Any) -> None:
        dtype = None
        with contextlib.suppress(CaseError):
            dtype = read_record(case).dtype
        super().__init__(name=case.name, dtype=dtype, **kwargs)
        self.case, self._replays = case, replays

    @property
    def is_wanted(self) -> bool:
        return self.dtype in (None, *self.plan.settings.dtypes) or not self.plan.settings.dtypes

    def verdict(self) -> tuple[str, str, list[str]]:
        (verdict,) = replay([self.case], self._replays, pools=reuse.with_workers)
        details = blocks.replayed(verdict, self._replays.op)
        lines = [blocks.replay_heading(verdict), *(f"  {detail}" for detail in details)]
        return verdict.status, " ".join(details), lines


class SpecFile(pytest.File):
    def __init__(self, *, plan: Plan, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.plan = plan
        self.spec: Spec | None = None

    def collect(self) -> Iterable[pytest.Item]:
        plan, asked = self.plan, self.plan.settings.dtypes
        target = Target(relative(self.path, plan.folder), plan.replays.op)
        with contextlib.chdir(plan.folder):
            # An item reports the mistake, as an error here would keep every other from running.
            with contextlib.suppress(SpecError):
                self.spec = load_spec(target.path, target.op, plan.settings.limits)
            cases = [item for item in self._cases(target) if item.is_wanted]
        dtypes: Iterable[str | None] = (asked or self.spec.dtypes) if self.spec else [None]
        return cases + [
            SearchItem.from_parent(
                self, name=dtype or "spec", plan=plan, dtype=dtype, target=target
            )
            for dtype in dtypes
        ]

    def _cases(self, target: Target) -> Iterator[CaseItem]:
        home = self.plan.settings.corpus / target.path.stem
        folders = list(cases_under(home)) if home.is_dir() else []
        replays = replace(self.plan.replays, specs=(*self.plan.replays.specs, target.path))
        for folder, step in zip(folders, prepare(folders, replays) if folders else ()):
            # Another spec may have this name too.
            if not isinstance(step, Replay) or step.target.path.resolve() == self.path.resolve():
                yield CaseItem.from_parent(self, plan=self.plan, case=folder, replays=replays)


class CaseFile(pytest.File):
    def __init__(self, *, plan: Plan, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.plan = plan

    def collect(self) -> Iterable[pytest.Item]:
        plan = self.plan
        with contextlib.chdir(plan.folder):
            case = relative(self.path.parent, plan.folder)
            item = CaseItem.from_parent(self, plan=plan, case=case, replays=plan.replays)
        return [item] if item.is_wanted else []


def relative(path: Path, folder: Path) -> Path:
    return path.relative_to(folder) if path.is_relative_to(folder) else path
