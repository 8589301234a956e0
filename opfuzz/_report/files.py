"""Writes the reports that were asked for."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from opfuzz._json import json_text
from opfuzz._report import as_json, junit
from opfuzz._results import Replayed, Report


def write_run(report: Report, options: Mapping[str, Any], failing: Collection[str]) -> list[str]:
    """Gives what went wrong. One file that cannot be written does not cost the others."""
    device = options.get("device", "auto")

    def page() -> str:
        # Imported here, as Jinja takes longer to import than most commands take to run.
        from opfuzz._report.page import page

        return page(report, device)

    makers = {
        "json": lambda: json_text(as_json.run_json(report, device)),
        "junit": lambda: junit.of_run(report, failing, device),
        "html": page,
    }
    return list(write(options, makers))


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
