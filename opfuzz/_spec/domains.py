"""Reads `dims` and `inputs`."""

import keyword
import re
from collections.abc import Mapping, Sequence

from opfuzz import _dtypes
from opfuzz._errors import OpfuzzError, suggest
from opfuzz._spec.document import Node
from opfuzz._spec.expression import RESERVED, Expression, parse_expression
from opfuzz._spec.keys import LAYOUTS, MASKED_KINDS, MATRIX_KINDS, MUTATIONS, TENSOR, VALUE_KINDS
from opfuzz._spec.model import Choices, Range, Scalar, TensorSpec
from opfuzz._spec.outline import Scope

_DOTS = re.compile(r"(?<!\.)\.\.(?!\.)|(?<=\d)\.\.(?=\.(?:inf|Inf|INF))")
_AXIS = re.compile(r"axis\(\s*(\w+)\s*\)")
_WORD = re.compile(r"[A-Za-z_]\w*")
_LITERALS: dict[str, Scalar] = {"true": True, "false": False, "null": None, "~": None}


def read_dtype(node: Node) -> str:
    text = node.text()
    try:
        return _dtypes.canonical(text)
    except OpfuzzError as error:
        raise node.place.error(str(error)) from None


def read_expression(node: Node, scope: Sequence[str]) -> Expression:
    text = str(node.flag()) if _is_flag(node, scope) else node.text()
    return parse_expression(text, node.place, scope)


def read_shape(node: Node, scope: Scope) -> tuple[Expression | None, ...]:
    is_call = isinstance(node.value, str) and re.match(r"[\w.]+[(\[]", node.value)
    if isinstance(node.value, str) and ("," in node.value or node.is_null) and not is_call:
        raise node.place.error(f"write a shape as a list: [{node.value.strip('()')}]")
    shape = tuple(None if n.text() == "..." else _read_size(n, scope) for n in node.items())
    if shape.count(None) > 1:
        raise node.place.error("a shape can have only one '...'.")
    return shape


def read_dims(nodes: dict[str, Node]) -> dict[str, Range | Choices]:
    dims: dict[str, Range | Choices] = {}
    for name, node in nodes.items():
        _check_name(name, node)
        if isinstance(node.value, str) and _DOTS.search(node.value):
            dims[name] = _read_range(node, Scope(tuple(dims)))
        else:
            dims[name] = Choices(tuple(read_expression(n, list(dims)) for n in _options(node)))
    return dims


def read_inputs(
    nodes: dict[str, Node], dims: Sequence[str], layout: str
) -> dict[str, TensorSpec | Range | Choices]:
    tensors = [name for name, node in nodes.items() if isinstance(node.value, dict)]
    for name, node in nodes.items():
        _check_name(name, node)
        if name in dims:
            raise node.place.error(f"'{name}' is already the name of a dim.")
    inputs: dict[str, TensorSpec | Range | Choices] = {}
    for name, node in nodes.items():
        scope = sizing_scope(dims, inputs)
        if name in tensors:
            # A tensor may use every scalar, but a scalar only those before it.
            scope = Scope((*dims, *(n for n in nodes if n not in tensors)), scope.shapes)
            inputs[name] = _read_tensor(name, node, scope, layout)
        else:
            inputs[name] = _read_scalar(node, scope)
    keys = {name: nodes[name].mapping() for name in tensors}
    sources = [name for name in tensors if not keys[name].keys() & {"near", "sorts"}]
    for name in tensors:
        for key in keys[name].keys() & {"near", "sorts"}:
            if (source := keys[name][key].text()) not in sources:
                problem = f"'{source}' is not another tensor input without a 'near' or 'sorts'."
                raise keys[name][key].place.error(problem + suggest(source, sources))
            if "optional" in keys[source]:
                raise keys[name][key].place.error(f"'{source}' cannot be optional.")
    return inputs


def sizing_scope(dims: Sequence[str], inputs: Mapping[str, TensorSpec | Range | Choices]) -> Scope:
    shapes = {name: given.shape for name, given in inputs.items() if isinstance(given, TensorSpec)}
    return Scope((*dims, *(name for name in inputs if name not in shapes)), shapes)


def _read_size(node: Node, scope: Scope) -> Expression:
    return scope.parse(str(node.flag()) if _is_flag(node, scope.names) else node.text(), node.place)


def _is_flag(node: Node, names: Sequence[str]) -> bool:
    return node.is_flag and node.value not in names


def _check_name(name: str, node: Node) -> None:
    if name in RESERVED or keyword.iskeyword(name):
        raise node.place.error(f"'{name}' has a meaning in expressions. Use '{name}_' instead.")
    if not name.isidentifier():
        raise node.place.error(f"'{name}' is not a valid Python name.")


def _options(node: Node) -> list[Node]:
    if not node.items():
        raise node.place.error("needs a range, a list of choices or a constant.")
    return node.items()


def _read_range(node: Node, scope: Scope) -> Range:
    is_pair = isinstance(node.value, list)
    bounds = [n.text() for n in node.items()] if is_pair else _DOTS.split(node.text())
    if len(bounds) != 2 or not all(bound.strip() for bound in bounds):
        raise node.place.error("a range is LOW..HIGH, such as 1..N or -1.0..1.0.")
    low, high = (scope.parse(bound.strip(), node.place) for bound in bounds)
    return Range(low, high)


def _read_scalar(node: Node, scope: Scope) -> Range | Choices:
    if isinstance(node.value, list):
        return Choices(tuple(_read_literal(option, scope) for option in _options(node)))
    text = str(node.value)
    if (axis := _AXIS.fullmatch(text)) and not node.quoted:
        if axis[1] not in scope.shapes:
            problem = f"'{axis[1]}' is not a tensor that is listed before this."
            raise node.place.error(problem + suggest(axis[1], scope.shapes))
        return _read_range(Node(f"-{axis[1]}.ndim..{axis[1]}.ndim - 1", node.place), scope)
    if _DOTS.search(text) and not re.search(r"->|\.\.\.[^\d.]", text):
        return _read_range(node, scope)
    if not text and not node.quoted:
        _options(node)
    return Choices((_read_literal(node, scope),))


def _read_literal(node: Node, scope: Scope) -> "Scalar | Expression":
    if isinstance(node.value, list):
        texts = [_read_literal(item, scope) for item in node.value]
        source = "".join(f"{t.text if isinstance(t, Expression) else repr(t)}, " for t in texts)
        return scope.parse(f"({source})", node.place)
    if node.is_null or (node.value == "None" and not node.quoted):
        return None
    if node.quoted:
        return str(node.value)
    text = node.text()
    if text.lower() in _LITERALS:
        return _LITERALS[text.lower()]
    is_word = re.fullmatch(r"[A-Za-z_][\w-]*", text) and text.lower() not in ("inf", "nan")
    if is_word and not set(_WORD.findall(text)) & set(scope.names):
        return text
    return scope.parse(text, node.place)


def _read_tensor(name: str, node: Node, scope: Scope, layout: str) -> TensorSpec:
    keys = node.mapping(TENSOR, required=["shape"])
    also = keys["also"].items() if "also" in keys else []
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
        range=_read_range(keys["range"], scope) if "range" in keys else None,
        also=tuple(_read_size(value, scope) for value in also),
        values=kind,
        shaper=shaper,
        unmasked=_read_size(keys["unmasked"], scope) if "unmasked" in keys else None,
        near=keys["near"].text() if "near" in keys else None,
        sorts=keys["sorts"].text() if "sorts" in keys else None,
        optional=flag("optional", False),
        broadcast=flag("broadcast", False),
        layout=keys["layout"].choice(LAYOUTS) if "layout" in keys else layout,
        grad=flag("grad", True),
        mutated=keys["mutated"].choice(MUTATIONS) if "mutated" in keys else None,
    )
    if tensor.broadcast and (tensor.mutated or tensor.sorts or kind in MATRIX_KINDS):
        raise keys["broadcast"].place.error("a tensor like this one must keep its whole shape.")
    if tensor.optional and tensor.mutated == "output":
        raise keys["optional"].place.error("an output cannot be optional.")
    if kind and not tensor.shape:
        raise keys["values"].place.error(f"'{kind}' needs a shape with at least one dim.")
    if tensor.unmasked and kind not in MASKED_KINDS:
        raise keys["unmasked"].place.error(f"this needs 'values': {', '.join(MASKED_KINDS)}.")
    if tensor.sorts and (others := keys.keys() & {"range", "also", "values", "near"}):
        raise keys["sorts"].place.error(f"this decides the values, so drop '{min(others)}'.")
    return tensor
