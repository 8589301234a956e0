"""Reads `dims` and `inputs`."""

import keyword
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from opfuzz._core import formats
from opfuzz._core.errors import OpfuzzError, suggest
from opfuzz._spec import commas, conflicts, notation
from opfuzz._spec.calling import as_parsed
from opfuzz._spec.document import Node
from opfuzz._spec.expression import RESERVED, Expression, parse_expression
from opfuzz._spec.keys import LAYOUTS, MUTATIONS, TENSOR, VALUE_KINDS
from opfuzz._spec.model import Choices, Range, TensorSpec
from opfuzz._spec.outline import Scope
from opfuzz._spec.scalars import (
    read_dim,
    read_number,
    read_range,
    read_scalar,
    refuse_false_arithmetic,
)

Dims = dict[str, Range | Choices]
Inputs = dict[str, TensorSpec | Range | Choices]

_ARITHMETIC = re.compile(r"-?\.?\d[\d.eE*^+\- ]*")


def read_dtype(node: Node) -> str:
    text = node.text()
    try:
        return formats.canonical(text)
    except OpfuzzError as error:
        raise node.place.error(str(error)) from None


def read_expression(node: Node, scope: Sequence[str]) -> Expression:
    if node.is_flag or _ARITHMETIC.fullmatch(node.text()):
        return _read_value(node, Scope(tuple(scope)))
    return parse_expression(node.text(), node.place, scope)


def read_constant(node: Node) -> object:
    if len(commas.split(node.text())) > 1:
        raise node.place.error(commas.advice(node.text()) + ".")
    return _read_value(node, Scope(())).evaluate({})


def _read_value(node: Node, scope: Scope, is_size: bool = False) -> Expression:
    """Where a single value belongs, so that no spelling of a range would help."""
    text = node.text()
    ends = scope.dashed_range(text, is_size, is_alone=False) or notation.spelt_range(text)
    if ends and re.fullmatch(notation.NUMBER, ends[0].strip()):
        node = replace(node, value="..".join(end.strip() for end in ends))
    refuse_false_arithmetic(node, scope, is_size)
    return read_number(node, scope)


def read_shape(node: Node, scope: Scope) -> tuple[Expression | None, ...]:
    if node.is_null:
        raise node.place.error("write a shape as a list: [B, N], or [] for no dims.")
    if isinstance(node.value, str):
        inner = commas.unwrapped(node.text())
        is_list = len(commas.split(inner)) > 1 and not re.search(r"\bfor\b|^\*|, *\*", inner)
        node = replace(node, value=inner) if is_list else node
    shape = tuple(
        None if notation.plain(n.text()) == "..." else _read_value(n, scope, is_size=True)
        for n in node.entries()
    )
    if shape.count(None) > 1:
        raise node.place.error("a shape can have only one '...'.")
    return shape


def read_dims(nodes: dict[str, Node]) -> Dims:
    dims: Dims = {}
    for name, node in nodes.items():
        _check_name(name, node, dims)
        dims[name] = read_dim(node, sizing_scope(dims, {}))
    return dims


def read_inputs(
    nodes: dict[str, Node], dims: Dims, layout: str, strings: Collection[str] = ()
) -> Inputs:
    """`strings` are the words that the spec's code has in quotes."""
    tensors = [name for name, node in nodes.items() if isinstance(node.value, dict)]
    for name, node in nodes.items():
        if name in dims:
            raise node.place.error(f"'{name}' is already the name of a dim.")
        _check_name(name, node, [*dims, *nodes])
    inputs: Inputs = {}
    for name, node in nodes.items():
        scope = sizing_scope(dims, inputs)
        if name in tensors:
            # A tensor may use every scalar, but a scalar only those before it.
            scope = replace(scope, names=(*dims, *(n for n in nodes if n not in tensors)))
            inputs[name] = _read_tensor(name, node, scope, layout)
        else:
            inputs[name] = read_scalar(node, scope, strings)
    keys = {name: nodes[name].mapping() for name in tensors}
    sources = [name for name in tensors if not keys[name].keys() & {"near", "sorts"}]
    for name in tensors:
        for key in keys[name].keys() & {"near", "sorts"}:
            if (source := keys[name][key].text()) not in sources:
                problem = f"'{source}' is not another tensor input without a 'near' or 'sorts'."
                raise keys[name][key].place.error(problem + suggest(source, sources))
            if "optional" in keys[source] and keys[source]["optional"].flag():
                raise keys[name][key].place.error(f"'{source}' cannot be optional.")
    return inputs


def sizing_scope(dims: Dims, inputs: Mapping[str, TensorSpec | Range | Choices]) -> Scope:
    shapes = {name: given.shape for name, given in inputs.items() if isinstance(given, TensorSpec)}
    choices = {name: given.options for name, given in inputs.items() if isinstance(given, Choices)}
    flags = [name for name in choices if all(isinstance(o, bool) for o in choices[name])]
    names = (*dims, *(name for name in inputs if name not in shapes))
    return Scope(names, shapes, dict(dims), tuple(flags))


def _check_name(name: str, node: Node, others: Collection[str]) -> None:
    if as_parsed(name) in RESERVED or keyword.iskeyword(name):
        raise node.place.error(f"'{name}' has a meaning in expressions. Use '{name}_' instead.")
    if not name.isidentifier():
        raise node.place.error(f"'{name}' is not a valid Python name.")
    for other in (o for o in others if o != name and as_parsed(o) == as_parsed(name)):
        raise node.place.error(f"Python takes '{name}' and '{other}' for one name. Rename one.")


def _read_tensor(name: str, node: Node, scope: Scope, layout: str) -> TensorSpec:
    keys = node.mapping(TENSOR, required=["shape"])
    also = keys["also"].entries() if "also" in keys else []
    kind = shaper = None
    if (values := keys.get("values")) and re.fullmatch(r"[\w ]+", values.text()):
        kind = values.choice(VALUE_KINDS)
    elif values:
        shaper = parse_expression(values.text(), values.place, [*scope.names, name], [name])
    is_index = "sorts" in keys or kind in ("distinct", "permutation")
    usual_dtype = "bool" if kind == "mask" else "int64" if is_index else None

    def flag(key: str, default: bool) -> bool:
        return keys[key].flag() if key in keys else default

    tensor = TensorSpec(
        place=node.place,
        shape=read_shape(keys["shape"], scope),
        dtype=read_dtype(keys["dtype"]) if "dtype" in keys else usual_dtype,
        range=read_range(keys["range"], scope) if "range" in keys else None,
        also=tuple(_read_value(value, scope) for value in also),
        values=kind,
        shaper=shaper,
        unmasked=_read_value(keys["unmasked"], scope) if "unmasked" in keys else None,
        near=keys["near"].text() if "near" in keys else None,
        sorts=keys["sorts"].text() if "sorts" in keys else None,
        optional=flag("optional", False),
        broadcast=flag("broadcast", False),
        layout=keys["layout"].choice(LAYOUTS) if "layout" in keys else layout,
        grad=flag("grad", True),
        mutated=keys["mutated"].choice(MUTATIONS) if "mutated" in keys else None,
    )
    conflicts.check_tensor(tensor, keys)
    return tensor
