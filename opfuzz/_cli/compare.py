"""`opfuzz compare`, for one pair or for many."""

import contextlib
import hashlib
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NoReturn

from typer import Argument, Option

from opfuzz._cli.common import exit_code, finish, interruptible, with_config, with_options
from opfuzz._cli.run import Scheduler, Shard, Ship, finish_run, spread_settings
from opfuzz._cluster.bulk import compare_all
from opfuzz._cluster.files import files_of_pair
from opfuzz._config.option import FrontEnd
from opfuzz._config.options import Options, offered
from opfuzz._config.settings import Settings
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.pairs import Pair, Scope
from opfuzz._core.results import RUN_STATUSES, Report
from opfuzz._core.version import VERSION
from opfuzz._engine.schedule import compare as comparisons
from opfuzz._load.pairs import read_pairs
from opfuzz._report import lines, text
from opfuzz._report.screen import Screen
from opfuzz._report.terminal import RunPrinter
from opfuzz._spec.imports import FILE_SUFFIXES

# No verdict depends on these options.
_INCIDENTAL = ("workers", "json", "verbose", "fail_on", "specs")


@with_options(*offered(FrontEnd.COMMAND))
def compare(
    reference: Annotated[
        str,
        Argument(
            metavar="REFERENCE",
            help="FILE.py:NAME, a KernelBench problem, a definition, or a folder of pairs.",
        ),
    ],
    op: Annotated[
        str | None, Argument(metavar="OP", help="FILE.py:NAME, or a KernelBench solution.")
    ] = None,
    *,
    inputs: Annotated[
        str | None,
        Option(metavar="FILE.py:NAME", help="A function that returns example inputs."),
    ] = None,
    write_spec: Annotated[
        Path | None, Option(metavar="FILE", help="Write the spec that was inferred.")
    ] = None,
    fixed_shapes: Annotated[
        bool, Option("--fixed-shapes", help="Test only the examples' shapes, unscaled.")
    ] = False,
    contiguous: Annotated[
        bool, Option("--contiguous", help="Give the kernel only contiguous inputs.")
    ] = False,
    shard: Shard = None,
    scheduler: Scheduler = None,
    ship: Ship = None,
    **given: Any,
) -> None:
    """Compare a kernel with its reference, with no spec."""
    options = with_config(given)
    if not given["dtype"]:
        # In pyproject.toml it selects among a spec's dtypes, and is not meant to replace any.
        options.pop("dtype", None)
    settings = spread_settings(options, shard, scheduler, ship)
    scope = Scope(fixed_shapes, contiguous)
    is_bulk = op is None or (Path(reference).is_dir() and Path(op).is_dir())
    if op is not None and not is_bulk:
        pair = Pair(reference, op, inputs, scope)
        _compare_one(pair, settings, write_spec, scheduler, ship or ())
    if op is None and (reference.endswith(FILE_SUFFIXES) or not Path(reference).exists()):
        raise OpfuzzError(
            f"{reference} is no folder or JSONL file of pairs. For one pair, name the reference "
            "and then the kernel."
        )
    for flag, value in (
        *(("inputs", inputs), ("write-spec", write_spec)),
        *((name, given[name]) for name in ("junit", "html")),
    ):
        if value:
            raise OpfuzzError(f"--{flag} is for one pair, and not for many.")
    pairs = read_pairs(Path(reference), Path(op) if op else None, scope)
    _compare_many(pairs, settings, options, scheduler, ship or ())


def _compare_one(
    pair: Pair,
    settings: Settings,
    spec_file: Path | None,
    scheduler: str | None,
    ship: Sequence[Path],
) -> NoReturn:
    if scheduler and spec_file:
        raise OpfuzzError("give --write-spec or --scheduler, not both.")
    report = Report(settings.seed, settings.shard)
    with interruptible() as is_interrupted:
        with Screen() as screen:
            if scheduler:
                ((_, report),) = _on_dask({"": pair}, settings, scheduler, ship, is_interrupted)
            printer = RunPrinter(screen, settings, report)
            if scheduler:
                printer.show_all()
            else:
                for event in comparisons.compare(pair, settings, report, spec_file, is_interrupted):
                    printer.show(event)
        printer.finish()
    finish_run(report, settings)


def _compare_many(
    pairs: Mapping[str, Pair],
    settings: Settings,
    options: Options,
    scheduler: str | None,
    ship: Sequence[Path],
) -> NoReturn:
    """Standard output gets only the lines of JSON."""
    index, count = settings.shard
    pairs, settings = dict([*pairs.items()][index - 1 :: count]), settings.whole()
    digests = {name: _digest(pair, options) for name, pair in pairs.items()}
    journal = lines.Journal(settings.json, digests) if settings.json else None
    statuses = []

    def show(line: lines.Line) -> None:
        statuses.append(line["status"])
        print(json.dumps(line), flush=True)

    for line in journal.done.values() if journal else ():
        show(line)
    left = {name: pair for name, pair in pairs.items() if not (journal and name in journal.done)}
    with interruptible() as is_interrupted:
        if scheduler:
            reports = _on_dask(left, settings, scheduler, ship, is_interrupted)
        else:
            reports = compare_all(left, settings, is_interrupted)
        for name, report in reports if left else ():
            if not report.interrupted:
                line = lines.line_of(
                    name, pairs[name], digests[name], report, settings.judging.device
                )
                if journal:
                    journal.add(line)
                show(line)
    summary = (
        f"{text.plural(len(pairs), 'pair')}: {text.tally(statuses, RUN_STATUSES) or 'none done'}."
    )
    if len(left) < len(pairs):
        summary += f" Of these, {len(pairs) - len(left)} were in {settings.json} already."
    if is_interrupted():
        how = "Run it again to resume." if journal else "With --json FILE, it could resume."
        summary = f"Interrupted. {summary} {how}"
    print(summary, file=sys.stderr)
    is_judged = not pairs or any(status in text.PASSING for status in statuses)
    finish(exit_code(statuses, settings.failing, is_judged, is_interrupted()))


def _on_dask(
    pairs: Mapping[str, Pair],
    settings: Settings,
    scheduler: str,
    ship: Sequence[Path],
    is_interrupted: Callable[[], bool],
) -> Iterator[tuple[str, Report]]:
    from opfuzz._cluster.on_dask import Cluster

    with contextlib.closing(Cluster(scheduler, is_interrupted)) as cluster:
        yield from cluster.compare(pairs, settings, ship)


def _digest(pair: Pair, options: Options) -> str:
    """Of all that its verdict depends on: its files and those that they import, and the options."""
    decisive = sorted(item for item in options.items() if item[0] not in _INCIDENTAL)
    digest = hashlib.sha256(repr((VERSION, pair, decisive)).encode())
    # The pair's own run reports what is wrong with its files.
    with contextlib.suppress(OpfuzzError):
        for _, data in sorted(files_of_pair(pair, ()).items()):
            digest.update(hashlib.sha256(data).digest())
    return digest.hexdigest()[:16]
