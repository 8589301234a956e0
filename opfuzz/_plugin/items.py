"""pytest's collectors and items. Each item is a small run of the command's own engine."""

import contextlib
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
class Context:
    """What all items share."""

    settings: Settings
    replays: ReplaySettings
    # The statuses that fail an item.
    failing: Collection[str]
    # Where pytest was started. Every path is relative to it, even if a test changes directory.
    folder: Path


CONTEXT = pytest.StashKey[Context]()


class Item(pytest.Item):
    def __init__(self, *, dtype: str | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.context, self.dtype = self.config.stash[CONTEXT], dtype
        self.add_marker("opfuzz")
        self.extra_keyword_matches.add(dtype or "")

    def runtest(self) -> None:
        try:
            with contextlib.chdir(self.context.folder):
                status, reason, lines = self.verdict()
        except OpfuzzError as error:
            status, reason, lines = "error", str(error), []
        if status in self.context.failing or status == "error":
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
    """Fuzzes one spec in one dtype."""

    def __init__(self, *, target: Target, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target = target
        self.report: Report | None = None

    def verdict(self) -> tuple[str, str, list[str]]:
        assert isinstance(self.parent, SpecFile)
        settings, spec = self.context.settings, self.parent.spec
        # --opfuzz-dim may also name dims that only other specs have.
        limits = tuple(limit for limit in settings.limits if not spec or limit[0] in spec.dims)
        settings = replace(settings, dtypes=(self.dtype,) if self.dtype else (), limits=limits)
        report = Report(settings.seed)
        for _ in run([self.target], settings, report, pools=reuse.with_workers):
            pass
        # The report's errors are unreadable saved cases, which fail as items of their own.
        self.report = replace(report, errors=[])
        result = report.results[0]
        lines = list(blocks.failures(report, result, settings.judging.device))
        if lines and result.reason:
            lines.append(f"error: {result.reason}")
        return result.status or "error", text.result_reason(result), lines


class CaseItem(Item):
    """Replays one saved case."""

    def __init__(self, *, case: Path, replays: ReplaySettings, **kwargs: Any) -> None:
        dtype = None
        with contextlib.suppress(CaseError):
            dtype = read_record(case).dtype
        super().__init__(name=case.name, dtype=dtype, **kwargs)
        self.case, self._replays = case, replays

    @property
    def is_wanted(self) -> bool:
        asked = self.context.settings.dtypes
        return not asked or self.dtype in (None, *asked)

    def verdict(self) -> tuple[str, str, list[str]]:
        (verdict,) = replay([self.case], self._replays, pools=reuse.with_workers)
        details = list(blocks.replayed(verdict, self._replays.op))
        lines = [blocks.replay_heading(verdict), *(f"  {detail}" for detail in details)]
        return verdict.status, " ".join(details), lines


class SpecFile(pytest.File):
    # None if it cannot be loaded.
    spec: Spec | None = None

    def collect(self) -> Iterable[pytest.Item]:
        context = self.config.stash[CONTEXT]
        target = Target(_relative(self.path, context.folder), context.replays.op)
        with contextlib.chdir(context.folder):
            # Left for an item to report, because a collection error would stop the whole session.
            with contextlib.suppress(SpecError):
                self.spec = load_spec(target.path, target.op, context.settings.limits)
            cases = [item for item in self._cases(target, context) if item.is_wanted]
        yield from cases
        if not self.spec:
            yield SearchItem.from_parent(self, name="spec", dtype=None, target=target)
            return
        for dtype in context.settings.dtypes or self.spec.dtypes:
            yield SearchItem.from_parent(self, name=dtype, dtype=dtype, target=target)

    def _cases(self, target: Target, context: Context) -> Iterator[CaseItem]:
        parent = context.settings.corpus / target.path.stem
        if not parent.is_dir() or not (folders := list(cases_under(parent))):
            return
        replays = replace(context.replays, specs=(*context.replays.specs, target.path))
        for folder, step in zip(folders, prepare(folders, replays)):
            # The case may belong to another spec with the same name.
            if not isinstance(step, Replay) or step.target.path.resolve() == self.path.resolve():
                yield CaseItem.from_parent(self, case=folder, replays=replays)


class CaseFile(pytest.File):
    def collect(self) -> Iterable[pytest.Item]:
        context = self.config.stash[CONTEXT]
        with contextlib.chdir(context.folder):
            case = _relative(self.path.parent, context.folder)
            item = CaseItem.from_parent(self, case=case, replays=context.replays)
        return [item] if item.is_wanted else []


def _relative(path: Path, folder: Path) -> Path:
    return path.relative_to(folder) if path.is_relative_to(folder) else path
