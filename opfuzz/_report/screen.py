"""Standard output: colour and a progress line on a terminal, plain lines anywhere else."""

import os
import sys
import time

from rich.console import Console
from rich.text import Text

from opfuzz._report.escape import visible

_STYLES = {
    **dict.fromkeys(("passed", "fixed"), "green"),
    **dict.fromkeys(("failed", "failing", "flaky", "error"), "bold red"),
}
# CI services end a job that stays silent for long.
_QUIET_SECONDS = 60


def printable(text: str) -> str:
    """Cases and exceptions may hold escape codes, which must not reach the terminal."""
    encoding = sys.stdout.encoding or "utf-8"
    return visible(text).encode(encoding, "backslashreplace").decode(encoding)


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self._console.on_broken_pipe = _discard_output  # type: ignore[method-assign]
        self._last_line = time.monotonic()
        is_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
        self._is_live = self._console.is_interactive and sys.stdout.isatty() and not is_ci

    def __enter__(self) -> "Screen":
        if self._is_live:
            # Slow to import, and only a terminal needs it.
            from rich.progress import (
                BarColumn,
                Progress,
                TaskProgressColumn,
                TextColumn,
                TimeElapsedColumn,
            )
            from rich.table import Column

            activity = Column(no_wrap=True, overflow="ellipsis", ratio=1)
            self._progress = Progress(
                BarColumn(bar_width=20),
                TaskProgressColumn(),
                TimeElapsedColumn(),
                TextColumn("{task.description}", markup=False, table_column=activity),
                console=self._console,
                transient=True,
                expand=True,
            )
            self._task = self._progress.add_task("starting", total=1)
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._progress.stop()

    def line(self, text: str = "", status: str = "") -> None:
        """The text's first word is coloured for `status`."""
        shown = Text(printable(text).rstrip())
        if status:
            shown.stylize(_STYLES.get(status, "yellow"), 0, len(text.partition(" ")[0]))
        self._console.print(shown)
        self._last_line = time.monotonic()

    def progress(self, share: float, activity: str) -> None:
        if self._is_live:
            # Rich stops the clock at 100%, but shrinking may still be going on.
            self._progress.update(
                self._task, completed=min(share, 0.99), description=printable(activity)
            )
        elif time.monotonic() - self._last_line > _QUIET_SECONDS:
            self.line(f"{share:.0%} done, {activity}")


def error(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)


def _discard_output() -> None:
    """After `| head`, the run goes on, so that it saves its cases and gives its exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
