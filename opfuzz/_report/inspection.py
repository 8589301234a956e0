"""What `list`, `check` and `audit` print."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from opfuzz._core.results import Audited, Surveyed
from opfuzz._report.screen import Screen, error
from opfuzz._report.text import plural
from opfuzz._spec.document import leading_comment
from opfuzz._spec.expression import Expression
from opfuzz._spec.model import Choices, Range, Spec, TensorSpec


def show_specs(screen: Screen, entries: Mapping[Path, Sequence[str]]) -> None:
    """Each entry is a spec's signature, and then any details."""
    for folder, family in itertools.groupby(entries, lambda path: path.resolve().parent):
        screen.line(f"{folder.name}/")
        for path in family:
            screen.line(f"  {entries[path][0]}")
            for line in entries[path][1:]:
                screen.line(f"      {line}")


def details(spec: Spec) -> Iterator[str]:
    yield from leading_comment(spec.path)
    yield f"op: {' '.join(spec.op.text.split())}"
    for name, given in spec.inputs.items():
        yield f"{name}: {_tensor(given) if isinstance(given, TensorSpec) else _domain(given)}"
    if spec.dims:
        yield f"dims: {'; '.join(f'{name} {_domain(dim)}' for name, dim in spec.dims.items())}"
    yield f"dtypes: {', '.join(spec.dtypes)}"


def _tensor(tensor: TensorSpec) -> str:
    shape = ", ".join(entry.text if entry else "..." for entry in tensor.shape)
    traits = [f"tensor [{shape}]", tensor.dtype, tensor.values]
    if tensor.range:
        traits.append(_domain(tensor.range))
    traits += [f"or {value.text}" for value in tensor.also]
    if tensor.optional:
        traits.append("or None")
    if tensor.broadcast:
        traits.append("may broadcast")
    if tensor.mutated:
        traits.append("written to")
    return ", ".join(filter(None, traits))


def _domain(domain: Range | Choices) -> str:
    if isinstance(domain, Range):
        return f"{domain.low.text}..{domain.high.text}"
    return " | ".join(o.text if isinstance(o, Expression) else repr(o) for o in domain.options)


def show_surveyed(screen: Screen, result: Surveyed, is_brief: bool) -> None:
    screen.line(f"valid  {result.target.path.stem}", "passed")
    screen.line(f"  read as   {result.domains}")
    tables = [] if is_brief else [result.summary, *result.examples]
    for lines in tables:
        width = max(map(len, lines), default=0)
        for name, line in lines.items():
            screen.line(f"  {name:<{width}}  {line}")
        screen.line()
    for note in result.notes.values():
        screen.line(f"  {note}")


def show_audited(screen: Screen, result: Audited, is_brief: bool) -> None:
    count = len(result.killed) + len(result.survived)
    detail = f"{len(result.killed)} of {plural(count, 'mutant')} killed"
    if result.status == "inconclusive":
        detail = "no mutant could be tried: the op itself must first pass some cases."
    name = result.target.path.stem
    screen.line(f"{result.status:<12} {name}  {'' if result.error else detail}", result.status)
    if result.error:
        error(result.error)
    for name, cases in result.survived.items():
        screen.line(f"  survived   {name}: wrong in {plural(cases, 'case')}, and never caught")
    if not is_brief:
        for name, check in result.killed.items():
            screen.line(f"  killed     {name}, by {check}")
        if result.idle and count:
            screen.line(f"  no effect  {', '.join(result.idle)}")
