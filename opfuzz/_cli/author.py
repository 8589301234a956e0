"""`opfuzz list`, `opfuzz new` and `opfuzz schema`"""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from opfuzz._core.errors import OpfuzzError, SpecError, suggest
from opfuzz._load import starter
from opfuzz._load.load import input_names, load_spec
from opfuzz._load.schema import json_schema
from opfuzz._report import inspection
from opfuzz._report.screen import Screen, error
from opfuzz._spec.find import bundled_specs, is_bundled, specs_under
from opfuzz._spec.model import signature

# With more matches than this, `list` prints only signatures.
_MAX_DETAILED = 4


def list_specs(
    words: Annotated[
        list[str] | None,
        Argument(metavar="WORD", help="Part of a bundled spec's name or family, or a path."),
    ] = None,
) -> None:
    """List the bundled specs, and how each calls an op."""
    paths = dict.fromkeys(path for word in words or [""] for path in _matching(word))
    entries = {}
    for path in paths:
        try:
            entries[path] = _entry(path, is_brief=len(paths) > _MAX_DETAILED)
        except SpecError as problem:
            error(str(problem))
    with Screen() as screen:
        inspection.show_specs(screen, entries)
    raise typer.Exit(0 if len(entries) == len(paths) else 2)


def _entry(path: Path, is_brief: bool) -> list[str]:
    if is_brief and is_bundled(path):
        return [signature(path.stem, input_names(path))]
    spec = load_spec(path)
    return [spec.signature, *(() if is_brief else inspection.details(spec))]


def _matching(word: str) -> list[Path]:
    bundled = bundled_specs()
    if word and (own := list(specs_under(Path(word)))):
        return own
    if word in bundled:
        return [bundled[word]]
    if found := [p for p in bundled.values() if word.lower() in f"{p.parent.name}/{p.stem}"]:
        return found
    raise OpfuzzError(f"no spec matches '{word}'.{suggest(word, bundled)}")


def new(
    op: Annotated[str, Argument(metavar="OP", help="A callable, as in kernels.py:softmax.")],
    extends: Annotated[
        str | None,
        Option(metavar="NAME", help="Bundled spec to extend, or none. [default: by OP's name]"),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Where to write. [default: specs/NAME.yaml]"),
    ] = None,
) -> None:
    """Write a starting spec for an op."""
    path = output or Path("specs", f"{starter.name_of(op)}.yaml")
    if path.exists():
        raise OpfuzzError(f"{path} exists already. Name another file with --output.")
    text, schema_file = starter.spec_for(op, extends, path.parent), path.with_name(starter.SCHEMA)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if not schema_file.exists():
            schema_file.write_text(_schema_text())
    except OSError as problem:
        raise OpfuzzError(f"{path} cannot be written: {problem.strerror}.") from None
    with Screen() as screen:
        screen.line(f"Wrote {path}. {starter.SCHEMA} beside it is for your editor.")
        screen.line(f"Edit it, and then: opfuzz check {shlex.quote(str(path))}")


def schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    print(_schema_text(), end="")


def _schema_text() -> str:
    return json.dumps(json_schema(), indent=2) + "\n"
