"""Reads `dims` and `inputs`."""

import keyword
import re
from collections.abc import Sequence

from opfuzz import _dtypes
from opfuzz._errors import OpfuzzError, suggest
from opfuzz._spec.document import Node
from opfuzz._spec.expression import RESERVED, Expression, parse_expression
from opfuzz._spec.model import Choices, Range, Scalar, TensorSpec

LAYOUTS = ("any", "last_contiguous", "contiguous")
_MASKED_KINDS = ("logits", "weights", "probabilities", "popularity", "mask")
VALUE_KINDS = (*_MASKED_KINDS, "sorted", "cdf")
TENSOR_KEYS = (
    *("shape", "dtype", "range", "also", "values", "unmasked", "near", "sorts"),
    *("layout", "grad", "mutated"),
)

_DOTS = re.compile(r"(?<!\.)\.\.(?!\.)|(?<=\d)\.\.(?=\.(?:inf|Inf|INF))")
_WORD = re.compile(r"[A-Za-z_]\w*")
_LITERALS: dict[str, Scalar] = {"true": True, "false": False, "null": None, "~": None}


def read_dtype(node: Node) -> str:
    text = node.text()
    try:
        return _dtypes.canonical(text)
    except OpfuzzError as error:
        raise node.place.error(str(error)) from None


def read_expression(node: Node, scope: Sequence[str]) -> Expression:
    text = str(node.flag()) if node.is_flag and node.value not in scope else node.text()
    return parse_expression(text, node.place, scope)


def read_shape(node: Node, scope: Sequence[str]) -> tuple[Expression | None, ...]:
    if isinstance(node.value, str) and ("," in node.value or node.is_null):
        raise node.place.error(f"write a shape as a list: [{node.value.strip('()')}]")
    shape = tuple(None if n.text() == "..." else read_expression(n, scope) for n in node.items())
    if shape.count(None) > 1:
        raise node.place.error("a shape can have only one '...'.")
    return shape


def read_dims(nodes: dict[str, Node]) -> dict[str, Range | Choices]:
    dims: dict[str, Range | Choices] = {}
    for name, node in nodes.items():
        _check_name(name, node)
        if isinstance(node.value, str) and _DOTS.search(node.value):
            dims[name] = _read_range(node, list(dims))
        else:
            dims[name] = Choices(tuple(read_expression(n, list(dims)) for n in _options(node)))
    return dims


def read_inputs(
    nodes: dict[str, Node], dims: Sequence[str], layout: str
) -> dict[str, TensorSpec | Range | Choices]:
    tensors = [name for name, node in nodes.items() if isinstance(node.value, dict)]
    scalars: dict[str, Range | Choices] = {}
    for name, node in nodes.items():
        _check_name(name, node)
        if name in dims:
            raise node.place.error(f"'{name}' is already the name of a dim.")
        if name not in tensors:
            scalars[name] = _read_scalar(node, [*dims, *scalars])
    scope = [*dims, *scalars]
    inputs = {
        name: scalars.get(name) or _read_tensor(node, scope, layout) for name, node in nodes.items()
    }
    keys = {name: nodes[name].mapping() for name in tensors}
    sources = [name for name in tensors if not keys[name].keys() & {"near", "sorts"}]
    for name in tensors:
        for key in keys[name].keys() & {"near", "sorts"}:
            if (source := keys[name][key].text()) not in sources:
                problem = f"'{source}' is not another tensor input without a 'near' or 'sorts'."
                raise keys[name][key].place.error(problem + suggest(source, sources))
    return inputs


def _check_name(name: str, node: Node) -> None:
    if name in RESERVED or keyword.iskeyword(name):
        raise node.place.error(f"'{name}' has a meaning in expressions. Use '{name}_' instead.")
    if not name.isidentifier():
        raise node.place.error(f"'{name}' is not a valid Python name.")


def _options(node: Node) -> list[Node]:
    if not node.items():
        raise node.place.error("needs a range, a list of choices or a constant.")
    return node.items()


def _read_range(node: Node, scope: Sequence[str]) -> Range:
    is_pair = isinstance(node.value, list)
    bounds = [n.text() for n in node.items()] if is_pair else _DOTS.split(node.text())
    if len(bounds) != 2 or not all(bound.strip() for bound in bounds):
        raise node.place.error("a range is LOW..HIGH, such as 1..N or -1.0..1.0.")
    low, high = (parse_expression(bound.strip(), node.place, scope) for bound in bounds)
    return Range(low, high)


def _read_scalar(node: Node, scope: Sequence[str]) -> Range | Choices:
    if isinstance(node.value, list):
        return Choices(tuple(_read_literal(option, scope) for option in _options(node)))
    text = str(node.value)
    if _DOTS.search(text) and not re.search(r"->|\.\.\.[^\d.]", text):
        return _read_range(node, scope)
    if not text and not node.quoted:
        _options(node)
    return Choices((_read_literal(node, scope),))


def _read_literal(node: Node, scope: Sequence[str]) -> "Scalar | Expression":
    if isinstance(node.value, list):
        texts = [_read_literal(item, scope) for item in node.value]
        source = "".join(f"{t.text if isinstance(t, Expression) else repr(t)}, " for t in texts)
        return parse_expression(f"({source})", node.place, scope)
    if node.is_null or (node.value == "None" and not node.quoted):
        return None
    if node.quoted:
        return str(node.value)
    text = node.text()
    if text.lower() in _LITERALS:
        return _LITERALS[text.lower()]
    is_word = re.fullmatch(r"[A-Za-z_][\w-]*", text) and text.lower() not in ("inf", "nan")
    if is_word and not set(_WORD.findall(text)) & set(scope):
        return text
    return parse_expression(text, node.place, scope)


def _read_tensor(node: Node, scope: Sequence[str], layout: str) -> TensorSpec:
    keys = node.mapping(TENSOR_KEYS, required=["shape"])
    also = keys["also"].items() if "also" in keys else []
    kind = keys["values"].choice(VALUE_KINDS) if "values" in keys else None
    usual_dtype = "bool" if kind == "mask" else "int64" if "sorts" in keys else None
    tensor = TensorSpec(
        place=node.place,
        shape=read_shape(keys["shape"], scope),
        dtype=read_dtype(keys["dtype"]) if "dtype" in keys else usual_dtype,
        range=_read_range(keys["range"], scope) if "range" in keys else None,
        also=tuple(read_expression(value, scope) for value in also),
        values=kind,
        unmasked=read_expression(keys["unmasked"], scope) if "unmasked" in keys else None,
        near=keys["near"].text() if "near" in keys else None,
        sorts=keys["sorts"].text() if "sorts" in keys else None,
        layout=keys["layout"].choice(LAYOUTS) if "layout" in keys else layout,
        grad=keys["grad"].flag() if "grad" in keys else True,
        mutated=keys["mutated"].choice(("output", "scratch")) if "mutated" in keys else None,
    )
    if kind and not tensor.shape:
        raise keys["values"].place.error(f"'{kind}' needs a shape with at least one dim.")
    if tensor.unmasked and kind not in _MASKED_KINDS:
        raise keys["unmasked"].place.error(f"this needs 'values': {', '.join(_MASKED_KINDS)}.")
    if tensor.sorts and (others := keys.keys() & {"range", "also", "values", "near"}):
        raise keys["sorts"].place.error(f"this decides the values, so drop '{min(others)}'.")
    return tensor
