"""Writes the text of a first spec, from an op's signature."""

import inspect
import json
import os
import re
from collections.abc import Iterator, Sequence
from inspect import Parameter
from pathlib import Path

from opfuzz._core.errors import OpfuzzError, suggest
from opfuzz._load.load import load_spec
from opfuzz._spec import imports
from opfuzz._spec.expression import RESERVED
from opfuzz._spec.find import bundled_specs
from opfuzz._spec.model import Spec

SCHEMA = "opfuzz.schema.json"

_CALLABLE = re.compile(r"(?:(.+):)?([A-Za-z_][\w.]*)")
_BY_TYPE = {"bool": "[false, true]", "int": "1..8", "float": "0.0..1.0"}
_BY_NAME = {
    r"eps(ilon)?": "[1e-6, 1e-5, 1e-3]",
    r"alpha|beta|scale|p|lr|temperature": "0.0..1.0",
    r"is_\w+|causal|keepdim|training": "[false, true]",
    r"k|n": "1..N",
    r"weight|w|bias|gamma": "{shape: [N]}",
    r"targets?|labels?": "{shape: [B], dtype: int64, range: 0..N-1}",
    r"index|indices|idx": "{shape: [B, N], dtype: int64, range: 0..N-1}",
    r"(\w+_)?mask": "{shape: [B, N], values: mask}",
}
_LAYOUT = "# layout: contiguous    # or last_contiguous, if the op does not take any strides"


def name_of(op: str) -> str:
    return _parts(op)[1][-1]


def spec_for(op: str, extends: str | None, folder: Path) -> str:
    """`folder` is where the spec will be."""
    module, attributes = _parts(op)
    parameters = _parameters(module, attributes)
    if module.endswith(".py") and not Path(module).is_absolute():
        op = f"{os.path.relpath(module, folder)}:{'.'.join(attributes)}"
    parent = None if extends == "none" else _parent(attributes[-1], parameters, extends)
    if parent:
        lines = _extension(op, parent, parameters)
    elif parameters:
        lines = _fresh(op, parameters)
    else:
        raise OpfuzzError(f"{op} shows no parameters. Name a bundled spec with --extends.")
    return "\n".join([f"# yaml-language-server: $schema={SCHEMA}", *lines, ""])


def _parts(op: str) -> tuple[str, list[str]]:
    match = _CALLABLE.fullmatch(op.strip())
    names = match[2].split(".") if match else []
    if not match or not (match[1] or (names[1:] and names[-1] != "py")):
        raise OpfuzzError(f"'{op}' names no callable. Write file.py:name or module:name.")
    return (match[1], names) if match[1] else (names[0], names[1:])


def _parameters(module: str, attributes: Sequence[str]) -> list[Parameter]:
    found = imports.resolve(module, attributes, Path.cwd(), ())
    if not callable(found):
        raise OpfuzzError(f"{attributes[-1]} is not callable.")
    # An autograd Function, its `apply`, or a module.
    owner = found.__self__ if getattr(found, "__name__", "") == "apply" else found
    try:
        signature = inspect.signature(getattr(owner, "forward", found))
    except (TypeError, ValueError):
        return []
    named = [p for p in signature.parameters.values() if p.name not in ("self", "ctx")]
    return [p for p in named if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _parent(name: str, parameters: Sequence[Parameter], wanted: str | None) -> Spec | None:
    """The spec that was asked for, or one that the op is named after and whose inputs it takes."""
    bundled = bundled_specs()
    if wanted and wanted not in bundled:
        raise OpfuzzError(
            f"--extends: there is no bundled spec '{wanted}'.{suggest(wanted, bundled)}"
        )
    if wanted:
        return load_spec(bundled[wanted])
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().split("_")
    runs = {"".join(words[i:j]) for j in range(len(words) + 1) for i in range(j)}
    for other in sorted((n for n in bundled if n.replace("_", "") in runs), key=len)[-1:]:
        spec = load_spec(bundled[other])
        if not parameters or _takes(parameters, spec):
            return spec
    return None


def _takes(parameters: Sequence[Parameter], spec: Spec) -> bool:
    needed = sum(parameter.default is Parameter.empty for parameter in parameters)
    return needed <= len(spec.inputs) <= len(parameters)


def _extension(op: str, parent: Spec, parameters: Sequence[Parameter]) -> Iterator[str]:
    own, given = [parameter.name for parameter in parameters], list(parent.inputs)
    yield f"# `opfuzz list {parent.name}` shows what this inherits: {parent.signature}"
    yield f"extends: {parent.name}"
    by_keyword = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name in given]
    if own and (not _takes(parameters, parent) or by_keyword):
        if not _takes(parameters, parent):
            yield f"# Mend this call: the op takes ({', '.join(own)})."
        arguments = [name for name in given if name not in by_keyword][: len(own) - len(by_keyword)]
        op += f"({', '.join([*arguments, *(f'{name}={name}' for name in by_keyword)])})"
    elif own[: len(given)] != given and set(own) >= set(given):
        op += f"({', '.join(f'{name}={name}' for name in given)})"
    yield f"op: {_quoted(op)}"
    yield _LAYOUT
    yield "# dtypes: [float16, bfloat16]"
    for dim in list(parent.dims)[-1:]:
        yield f"# dims: {{{dim}: [64, 128]}}    # only if the op does not support other sizes"


def _fresh(op: str, parameters: Sequence[Parameter]) -> Iterator[str]:
    inputs, arguments, is_plain = dict[str, str](), [], True
    for parameter in parameters:
        name = parameter.name + "_" * (parameter.name in {*RESERVED, "B", "N"})
        if domain := _domain(parameter, next(iter(inputs), None)):
            is_plain &= parameter.kind is not parameter.KEYWORD_ONLY
            inputs[name] = domain
            arguments.append(name if is_plain else f"{parameter.name}={name}")
        else:
            is_plain = False
    is_whole = all("=" not in argument for argument in arguments)
    yield f"op: {_quoted(op if is_whole else op + '(' + ', '.join(arguments) + ')')}"
    yield "# The truth, in plain PyTorch. Without one, the op must run in float64 on the CPU."
    yield f"# reference: {next(iter(inputs), 'x')}.softmax(-1)"
    yield "dtypes: [float32, float16, bfloat16]"
    yield "# Give every size that the op is meant to support."
    yield "dims: {B: 1..64, N: 1..4096}"
    yield "# These are guesses from the signature. Values span the dtype unless there is a range."
    yield "inputs:"
    yield from (f"  {name}: {domain}" for name, domain in inputs.items())
    yield _LAYOUT
    yield "# invariants:"
    yield "#   - (out >= 0).all()"


def _domain(parameter: Parameter, first: str | None) -> str | None:
    """None for a parameter that is best left to its default."""
    name, default = parameter.name, parameter.default
    hint = getattr(parameter.annotation, "__name__", str(parameter.annotation))
    if name in ("dim", "axis") and first:
        return f"axis({first})"
    if isinstance(default, bool) or hint == "bool":
        return _BY_TYPE["bool"]
    guess = next((d for pattern, d in _BY_NAME.items() if re.fullmatch(pattern, name)), None)
    if isinstance(default, int | float | str):
        return guess if name.startswith("eps") else f"[{json.dumps(default)}]"
    if hint in _BY_TYPE:
        return guess if guess and "shape" not in guess else _BY_TYPE[hint]
    is_tensor = "Tensor" in str(parameter.annotation)
    if is_tensor and "shape" not in (guess or ""):
        guess = "{shape: [B, N]}"
    if name == "out":
        return "{shape: [B, N], mutated: output}" if default is Parameter.empty else None
    if default is Parameter.empty:
        return guess if guess and (first or "shape" in guess) else "{shape: [B, N]}"
    return f"{guess[:-1]}, optional: true}}" if guess and "shape" in guess else None


def _quoted(text: str) -> str:
    return json.dumps(text) if re.search(r": | #|^[^\w./]", text) else text
