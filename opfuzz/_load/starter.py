"""Writes the text of a first spec, from an op's signature."""

import inspect
import json
import os
import re
from collections.abc import Iterator, Sequence
from inspect import Parameter
from pathlib import Path

from opfuzz._core.environment import is_interpreting
from opfuzz._core.errors import OpfuzzError, suggest
from opfuzz._load.load import load_spec
from opfuzz._spec import imports, sizes
from opfuzz._spec.expression import RESERVED
from opfuzz._spec.find import bundled_specs
from opfuzz._spec.model import Spec

SCHEMA = "opfuzz.schema.json"

_CALLABLE = re.compile(r"(?:(.+):)?([A-Za-z_][\w.]*)")
_DOMAIN_BY_TYPE = {"bool": "[false, true]", "int": "1..8", "float": "0.0..1.0"}
_DOMAIN_BY_NAME = {
    r"eps(ilon)?": "[1e-6, 1e-5, 1e-3]",
    r"alpha|beta|scale|p|lr|temperature": "0.0..1.0",
    r"is_\w+|causal|keepdim|training": "[false, true]",
    r"k|n": "1..N",
    r"weight|w|bias|gamma": "{shape: [N]}",
    r"targets?|labels?": "{shape: [B], dtype: int64, range: 0..N-1}",
    r"index|indices|idx": "{shape: [B, N], dtype: int64, range: 0..N-1}",
    r"(\w+_)?mask": "{shape: [B, N], values: mask}",
}
_LAYOUT_HINT = "# layout: contiguous    # or last_contiguous, if the op cannot take every stride"
_INTERPRETER_HINT = (
    "# Small, as Triton's interpreter runs one program at a time. Widen these on a GPU."
)
# Each is past a usual block size, so that a second block and a tail still occur.
_FEW_PROGRAMS, _FEW_TILES, _FEW_BLOCKS = 8, 160, 2100


def name_of(op: str) -> str:
    return _split_op(op)[1][-1]


def spec_for(op: str, extends: str | None, folder: Path) -> str:
    """`folder` is where the spec will be."""
    module, attributes = _split_op(op)
    parameters = _parameters(module, attributes)
    if module.endswith(".py") and not Path(module).is_absolute():
        op = f"{os.path.relpath(module, folder)}:{'.'.join(attributes)}"
    parent = None if extends == "none" else _parent(attributes[-1], parameters, extends)
    if parent:
        lines = _extending_lines(op, parent, parameters)
    elif parameters:
        lines = _standalone_lines(op, parameters)
    else:
        raise OpfuzzError(f"{op} shows no parameters. Name a bundled spec with --extends.")
    return "\n".join([f"# yaml-language-server: $schema={SCHEMA}", *lines, ""])


def _split_op(op: str) -> tuple[str, list[str]]:
    """The file or module, and the attributes that lead from it to the callable."""
    match = _CALLABLE.fullmatch(op.strip())
    names = match[2].split(".") if match else []
    if not match or not (match[1] or (names[1:] and names[-1] != "py")):
        raise OpfuzzError(f"'{op}' names no callable. Write file.py:name or module:name.")
    return (match[1], names) if match[1] else (names[0], names[1:])


def _parameters(module: str, attributes: Sequence[str]) -> list[Parameter]:
    found = imports.resolve(module, attributes, Path.cwd(), ())
    if not callable(found):
        raise OpfuzzError(f"{attributes[-1]} is not callable.")
    # An autograd Function, its `apply` and a module all show their inputs on `forward`.
    owner = found.__self__ if getattr(found, "__name__", "") == "apply" else found
    try:
        signature = inspect.signature(getattr(owner, "forward", found))
    except (TypeError, ValueError):
        return []
    named = [p for p in signature.parameters.values() if p.name not in ("self", "ctx")]
    return [p for p in named if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _parent(name: str, parameters: Sequence[Parameter], wanted: str | None) -> Spec | None:
    """The bundled spec to extend: `wanted`, or else one that fits the op's name and parameters."""
    bundled = bundled_specs()
    if wanted and wanted not in bundled:
        raise OpfuzzError(
            f"--extends: there is no bundled spec '{wanted}'.{suggest(wanted, bundled)}"
        )
    if wanted:
        return load_spec(bundled[wanted])
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().split("_")
    phrases = {"".join(words[i:j]) for j in range(len(words) + 1) for i in range(j)}
    matches = sorted((other for other in bundled if other.replace("_", "") in phrases), key=len)
    if not matches:
        return None
    spec = load_spec(bundled[matches[-1]])
    return spec if not parameters or _fits(parameters, spec) else None


def _fits(parameters: Sequence[Parameter], spec: Spec) -> bool:
    needed = sum(parameter.default is Parameter.empty for parameter in parameters)
    return needed <= len(spec.inputs) <= len(parameters)


def _extending_lines(op: str, parent: Spec, parameters: Sequence[Parameter]) -> Iterator[str]:
    own, given = [parameter.name for parameter in parameters], list(parent.inputs)
    yield f"# `opfuzz list {parent.name}` shows what this inherits: {parent.signature}"
    yield f"extends: {parent.name}"
    by_keyword = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name in given]
    is_mismatch = bool(own) and not _fits(parameters, parent)
    if is_mismatch:
        yield f"# Fix this call: the op takes ({', '.join(own)})."
    if is_mismatch or by_keyword:
        arguments = [name for name in given if name not in by_keyword][: len(own) - len(by_keyword)]
        op += f"({', '.join([*arguments, *(f'{name}={name}' for name in by_keyword)])})"
    elif own[: len(given)] != given and set(own) >= set(given):
        # The op takes the same inputs in another order.
        op += f"({', '.join(f'{name}={name}' for name in given)})"
    yield f"op: {_quoted(op)}"
    yield _LAYOUT_HINT
    yield "# dtypes: [float16, bfloat16]"
    if is_interpreting() and (smaller := _smaller_dims(parent)):
        yield _INTERPRETER_HINT
        yield f"dims: {{{', '.join(smaller)}}}"
        return
    for dim in list(parent.dims)[-1:]:
        yield f"# dims: {{{dim}: [64, 128]}}    # only if the op does not support other sizes"


def _smaller_dims(parent: Spec) -> list[str]:
    """The last dim of a tensor mostly lies within a program, and the others count programs."""
    inner = {last.text for t in parent.tensors.values() for last in t.shape[-1:] if last}
    most = {True: _FEW_BLOCKS if len(inner) == 1 else _FEW_TILES, False: _FEW_PROGRAMS}
    smaller = []
    for name, dim in parent.dims.items():
        if not any(part.names for part in dim.expressions):
            options, limit = sizes.dim_options(dim, {}), most[name in inner]
            # A sequence or a matrix's rows are cut into tiles too.
            limit = max(limit, _FEW_TILES) if name in ("M", "T", "S", "L") else limit
            if isinstance(options, range) and options[0] < limit < options[-1]:
                smaller.append(f"{name}: {options[0]}..{limit}")
    return smaller


def _standalone_lines(op: str, parameters: Sequence[Parameter]) -> Iterator[str]:
    inputs, arguments, is_positional = dict[str, str](), [], True
    for parameter in parameters:
        name = parameter.name + "_" * (parameter.name in {*RESERVED, "B", "N"})
        if domain := _guess_domain(parameter, next(iter(inputs), None)):
            is_positional &= parameter.kind is not parameter.KEYWORD_ONLY
            inputs[name] = domain
            arguments.append(name if is_positional else f"{parameter.name}={name}")
        else:
            is_positional = False
    if any("=" in argument for argument in arguments):
        op += f"({', '.join(arguments)})"
    yield f"op: {_quoted(op)}"
    yield "# The same op in plain PyTorch. Without this, the op must run in float64 on the CPU."
    yield f"# reference: {next(iter(inputs), 'x')}.softmax(-1)"
    yield "dtypes: [float32, float16, bfloat16]"
    if is_interpreting():
        yield _INTERPRETER_HINT
        yield f"dims: {{B: 1..{_FEW_PROGRAMS}, N: 1..{_FEW_BLOCKS}}}"
    else:
        yield "# Give every size that the op is meant to support."
        yield "dims: {B: 1..64, N: 1..4096}"
    yield "# These are guesses from the signature. Values span the dtype unless there is a range."
    yield "inputs:"
    yield from (f"  {name}: {domain}" for name, domain in inputs.items())
    yield _LAYOUT_HINT
    yield "# invariants:"
    yield "#   - (out >= 0).all()"


def _guess_domain(parameter: Parameter, first: str | None) -> str | None:
    """None leaves the parameter at its default. `first` is the name of the first input, if any."""
    name, default = parameter.name, parameter.default
    hint = getattr(parameter.annotation, "__name__", str(parameter.annotation))
    if name in ("dim", "axis") and first:
        return f"axis({first})"
    if isinstance(default, bool) or hint == "bool":
        return _DOMAIN_BY_TYPE["bool"]
    guess = next((d for pattern, d in _DOMAIN_BY_NAME.items() if re.fullmatch(pattern, name)), "")
    if isinstance(default, int | float | str):
        return (guess or None) if name.startswith("eps") else f"[{json.dumps(default)}]"
    if hint in _DOMAIN_BY_TYPE:
        return guess if guess and "shape" not in guess else _DOMAIN_BY_TYPE[hint]
    if "Tensor" in str(parameter.annotation) and "shape" not in guess:
        guess = "{shape: [B, N]}"
    if name == "out":
        return "{shape: [B, N], mutated: output}" if default is Parameter.empty else None
    if default is Parameter.empty:
        return guess if guess and (first or "shape" in guess) else "{shape: [B, N]}"
    return f"{guess[:-1]}, optional: true}}" if "shape" in guess else None


def _quoted(text: str) -> str:
    return json.dumps(text) if re.search(r": | #|^[^\w./]", text) else text
