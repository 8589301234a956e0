"""Writes the reports that were asked for."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from opfuzz._config.settings import Settings
from opfuzz._core.json_text import json_text
from opfuzz._core.results import Replayed, Report
from opfuzz._report import as_json, junit


def write_run(report: Report, settings: Settings) -> list[str]:
    """Gives what went wrong. One file that cannot be written does not cost the others."""
    device = settings.judging.device

    def page() -> str:
        # Imported here, as Jinja takes longer to import than most commands take to run.
        from opfuzz._report.page import page

        return page(report, device)

    makers = {
        "json": lambda: json_text(as_json.run_json(report, device)),
        "junit": lambda: junit.of_run(report, settings.failing, device),
        "html": page,
    }
    return list(write(vars(settings), makers))


def write_replay(
    verdicts: Sequence[Replayed], options: Mapping[str, Any], failing: Collection[str]
) -> list[str]:
    makers = {
        "json": lambda: json_text(as_json.replay_json(verdicts)),
        "junit": lambda: junit.of_replay(verdicts, failing),
    }
    return list(write(options, makers))


def write(options: Mapping[str, Any], makers: Mapping[str, Callable[[], str]]) -> Iterator[str]:
    for name, make in makers.items():
        path: Path | None = options.get(name)
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(make(), "utf-8")
        except OSError as error:
            yield f"--{name}: {path} cannot be written: {error.strerror}."
