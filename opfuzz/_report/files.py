"""Writes the reports that were asked for.

Errors are returned and not raised, so that one unwritable file does not prevent the others.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from opfuzz._config.options import Options
from opfuzz._config.settings import Settings
from opfuzz._core.json_text import json_text
from opfuzz._core.results import Replayed, Report
from opfuzz._report import as_json, junit


def write_run(report: Report, settings: Settings) -> list[str]:
    device, errors = settings.judging.device, []
    if settings.json:
        errors += write("json", settings.json, json_text(as_json.run_json(report, device)))
    if settings.junit:
        errors += write("junit", settings.junit, junit.of_run(report, settings.failing, device))
    if settings.html:
        # Imported here, as Jinja takes longer to import than most commands take to run.
        from opfuzz._report.page import page

        errors += write("html", settings.html, page(report, device))
    return errors


def write_replay(
    verdicts: Sequence[Replayed], options: Options, failing: Collection[str]
) -> list[str]:
    errors = []
    if path := options.get("json"):
        errors += write("json", path, json_text(as_json.replay_json(verdicts)))
    if path := options.get("junit"):
        errors += write("junit", path, junit.of_replay(verdicts, failing))
    return errors


def write(option: str, path: Path, text: str) -> list[str]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        return [f"--{option}: {path} cannot be written: {error.strerror}."]
    return []
