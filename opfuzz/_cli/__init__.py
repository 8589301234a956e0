"""The `opfuzz` command."""

from typing import Annotated

import typer
from typer import Option

from opfuzz._cli.author import list_specs, new, schema
from opfuzz._cli.cases import replay, show
from opfuzz._cli.compare import compare
from opfuzz._cli.inspect import audit, check
from opfuzz._cli.run import merge, run
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.version import VERSION
from opfuzz._report.screen import error

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        print(f"opfuzz {VERSION}")
        raise typer.Exit


@app.callback()
def _opfuzz(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A property-based fuzzer for GPU ops."""


for command in (run, compare, replay, show, list_specs, new, check, audit, schema, merge):
    app.command(command.__name__.removesuffix("_specs"))(command)


def main() -> None:
    try:
        app(prog_name="opfuzz")
    except OpfuzzError as problem:
        error(str(problem))
        raise SystemExit(2) from None
