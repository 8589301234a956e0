"""Reads `dims` and `inputs`, and refuses keys of a tensor that contradict each other."""

import keyword
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from opfuzz._core import formats
from opfuzz._core.errors import OpfuzzError, suggest
from opfuzz._load.scalars import read_scalar
from opfuzz._load.schema import TENSOR
from opfuzz._spec import notation
from opfuzz._spec.calling import python_name
from opfuzz._spec.document import Keys, Node
from opfuzz._spec.domains import Scope, read_dim, read_expression, read_range, read_value
from opfuzz._spec.expression import RESERVED, parse_expression
from opfuzz._spec.keys import (
    ALIGNMENTS,
    INDEX_KINDS,
    LAYOUTS,
    MASKED_KINDS,
    MATRIX_KINDS,
    MUTATIONS,
    SEGMENT_KINDS,
    VALUE_KINDS,
)
from opfuzz._spec.lists import member_name
from opfuzz._spec.model import Choices, Range, ShapeSpec, Spec, TensorSpec

Dims = dict[str, Range | Choices]
Inputs = dict[str, TensorSpec | Range | Choices]

# These kinds make their own values, so they cannot stay near another tensor's.
_NOT_NEAR = (
    *("probabilities", "popularity", "mask", "cdf", "permutation", "positive_definite"),
    *SEGMENT_KINDS,
)


def read_dims(nodes: Keys, inputs: Collection[str]) -> Dims:
    dims: Dims = {}
    later = tuple(name for name in inputs if name not in nodes)
    for name, node in nodes.items():
        _check_name(name, node, dims)
        dims[name] = read_dim(node, replace(scope_of(dims, {}), later=later))
    return dims


def split_lists(node: Node) -> tuple[Node, list[str]]:
    """The inputs, with an entry for each member of a list of tensors. Also the lists' names."""
    nodes: Keys = {}
    names = []
    for name, entry in node.mapping().items():
        items = entry.value if isinstance(entry.value, list) else []
        if not any(isinstance(item.value, dict) for item in items):
            nodes[name] = entry
            continue
        _check_name(name, entry, ())
        names.append(name)
        for index, item in enumerate(items):
            if not isinstance(item.value, dict):
                raise item.place.error("each entry of a list of tensors is one: {shape: [N]}.")
            if (member := member_name(name, index)) in node.mapping():
                raise item.place.error(f"this entry is named '{member}'. Rename that input.")
            nodes[member] = item
    return replace(node, value=nodes), names


def read_support(keys: Keys, layout: str = "any", align: int = 1) -> tuple[str, int]:
    """The `layout` and `align` of a spec or a tensor."""
    if node := keys.get("align"):
        if node.text() not in map(str, ALIGNMENTS):
            raise node.place.error("'align' is a number of bytes: a power of two up to 4096.")
        align = int(node.text())
    return keys["layout"].choice(LAYOUTS) if "layout" in keys else layout, align


def read_inputs(
    nodes: Keys, dims: Dims, support: tuple[str, int], quoted_in_code: Collection[str]
) -> Inputs:
    """`quoted_in_code` are the strings in the spec's code. A choice such as `on` may be one."""
    for name, node in nodes.items():
        if name in dims:
            raise node.place.error(f"'{name}' is already the name of a dim.")
        _check_name(name, node, [*dims, *nodes])
    tensors = {name: node.value for name, node in nodes.items() if isinstance(node.value, dict)}
    inputs: Inputs = {}
    for name, node in nodes.items():
        scope = scope_of(dims, inputs)
        if name in tensors:
            # A tensor may use every scalar, but a scalar only those before it.
            scope = replace(scope, names=(*dims, *(n for n in nodes if n not in tensors)))
            scope = replace(scope, later=tuple(n for n in tensors if n not in inputs))
            inputs[name] = _read_tensor(name, node, scope, support, [*nodes, *dims])
        else:
            scope = replace(scope, later=tuple(n for n in nodes if n not in inputs))
            inputs[name] = read_scalar(node, scope, quoted_in_code)
    _check_links(tensors)
    return inputs


def scope_of(dims: Dims, inputs: Inputs) -> Scope:
    shapes = {name: given.shape for name, given in inputs.items() if isinstance(given, TensorSpec)}
    choices = {name: given.options for name, given in inputs.items() if isinstance(given, Choices)}
    booleans = [name for name in choices if all(isinstance(o, bool) for o in choices[name])]
    names = (*dims, *(name for name in inputs if name not in shapes))
    return Scope(names, shapes, dict(dims), tuple(booleans))


def read_dtype(node: Node) -> str:
    text = node.text()
    try:
        return formats.canonical(text)
    except OpfuzzError as error:
        raise node.place.error(str(error)) from None


def read_shape(node: Node, scope: Scope) -> ShapeSpec:
    if node.is_null:
        raise node.place.error("write a shape as a list: [B, N], or [] for no dims.")
    if isinstance(node.value, str):
        inner = notation.strip_brackets(node.text())
        # A comprehension or `(*x.shape, 2)` is one expression, and needs its brackets.
        if len(notation.split_list(inner)) > 1 and not re.search(r"\bfor\b|^\*|, *\*", inner):
            node = replace(node, value=inner)
    shape = tuple(
        None if notation.ascii_signs(n.text()) == "..." else read_value(n, scope, is_size=True)
        for n in node.entries()
    )
    if shape.count(None) > 1:
        raise node.place.error("a shape can have only one '...'.")
    return shape


def _check_name(name: str, node: Node, others: Collection[str]) -> None:
    if python_name(name) in RESERVED or keyword.iskeyword(name):
        raise node.place.error(f"'{name}' has a meaning in expressions. Use '{name}_' instead.")
    if not name.isidentifier():
        raise node.place.error(f"'{name}' is not a valid Python name.")
    for other in others:
        if other != name and python_name(other) == python_name(name):
            raise node.place.error(
                f"'{name}' and '{other}' are the same name to Python. Rename one."
            )


def _read_tensor(
    name: str, node: Node, scope: Scope, support: tuple[str, int], everything: Sequence[str]
) -> TensorSpec:
    keys = node.mapping(TENSOR)
    if "shape" not in keys:
        scalar = keys["range"].value if "range" in keys else None
        hint = f" For a scalar, write `{name}: {scalar}`." if isinstance(scalar, str) else ""
        raise node.place.error(f"the key 'shape' is missing.{hint}")
    also = keys["also"].entries() if "also" in keys else []
    kind = custom_values = None
    if (values := keys.get("values")) and re.fullmatch(r"[\w ]+", values.text()):
        kind = values.choice(VALUE_KINDS)
    elif values:
        others = tuple(other for other in scope.later if other != name)
        replace(scope, later=others).refuse_later(values.text(), values.place)
        names = [*scope.names, *scope.shapes, name]
        custom_values = parse_expression(values.text(), values.place, names, [name])
    is_index = "sorts" in keys or kind in INDEX_KINDS
    default_dtype = "bool" if kind == "mask" else "int64" if is_index else None
    unused = keys.get("unused", Node("false", node.place))
    layout, align = read_support(keys, *support)
    tensor = TensorSpec(
        place=node.place,
        shape=read_shape(keys["shape"], scope),
        dtype=read_dtype(keys["dtype"]) if "dtype" in keys else default_dtype,
        range=read_range(keys["range"], scope) if "range" in keys else None,
        also=tuple(read_value(value, scope) for value in also),
        values=kind,
        custom_values=custom_values,
        unmasked=read_value(keys["unmasked"], scope) if "unmasked" in keys else None,
        near=keys["near"].text() if "near" in keys else None,
        sorts=keys["sorts"].text() if "sorts" in keys else None,
        optional="optional" in keys and keys["optional"].flag(),
        broadcast="broadcast" in keys and keys["broadcast"].flag(),
        layout=layout,
        align=align,
        grad="grad" not in keys or keys["grad"].flag(),
        needs_grad="grad" in keys and keys["grad"].flag(),
        mutated=keys["mutated"].choice(MUTATIONS) if "mutated" in keys else None,
        total=read_value(keys["total"], scope, is_size=True) if "total" in keys else None,
        lengths=read_range(keys["lengths"], scope) if "lengths" in keys else None,
        block=read_shape(keys["block"], scope) if "block" in keys else (),
        unused=unused.flag() if unused.is_flag else read_expression(unused, everything),
        padding=read_value(keys["padding"], scope) if "padding" in keys else None,
    )
    for key, problem in _conflicts(tensor, keys):
        raise keys[key].place.error(problem)
    return tensor


def _conflicts(tensor: TensorSpec, keys: Keys) -> Iterator[tuple[str, str]]:
    """Each key that contradicts another, and why."""
    kind = tensor.values
    if tensor.broadcast and (tensor.mutated or tensor.sorts or kind in MATRIX_KINDS):
        other = "mutated" if tensor.mutated else "sorts" if tensor.sorts else f"values: {kind}"
        yield "broadcast", f"a tensor with '{other}' must keep its whole shape. Drop 'broadcast'."
    if tensor.optional and tensor.mutated == "output":
        yield "optional", "an output cannot be optional. Drop 'optional'."
    if kind and not tensor.shape:
        yield "values", f"'{kind}' needs a shape with at least one dim."
    if tensor.unmasked and kind not in MASKED_KINDS:
        yield "unmasked", f"this needs 'values' to be one of: {', '.join(MASKED_KINDS)}."
    if tensor.sorts and (others := keys.keys() & {"range", "also", "values", "near"}):
        yield "sorts", f"this decides the values. Drop '{min(others)}'."
    if tensor.near and kind in _NOT_NEAR:
        yield "near", f"'values: {kind}' decides the values. Drop 'near'."
    if kind == "logits" and tensor.dtype in formats.EXACT:
        yield "values", f"{tensor.dtype} has no -inf to mask logits with. Drop 'values'."
    yield from _segment_conflicts(tensor, keys)
    if tensor.broadcast and not isinstance(tensor.unused, bool):
        yield "broadcast", "a mask of unused elements needs the whole shape. Drop 'broadcast'."
    if tensor.padding and not tensor.unused:
        yield "padding", "this fills the unused elements. Say which those are, with 'unused'."
    if tensor.block and (kind or tensor.dtype in (*formats.EXACT, *formats.COMPLEX)):
        yield "block", "this is for plain floating values that the op quantises. Drop 'block'."
    if None in tensor.block:
        yield "block", "give the size of a block, such as 32 or [128, 128]."
    # Only a name or a number is sure to be one dim: `...` and `x.shape` may be several.
    has_known_rank = all(entry and entry.text.isalnum() for entry in tensor.shape)
    kept_dims = 1 if "values" in keys else 0
    if tensor.broadcast and has_known_rank and len(tensor.shape) <= kept_dims:
        why = "with 'values' the last dim stays, so " if tensor.shape else ""
        yield "broadcast", f"{why}this shape has no dim to broadcast. Drop 'broadcast'."


def _segment_conflicts(tensor: TensorSpec, keys: Keys) -> Iterator[tuple[str, str]]:
    kind = tensor.values
    if tensor.total and kind not in SEGMENT_KINDS:
        yield "total", "this needs 'values: offsets' or 'values: counts'."
    if tensor.lengths and kind != "offsets":
        yield "lengths", "this needs 'values: offsets'. Other values take 'range'."
    if kind in SEGMENT_KINDS and not (tensor.total or tensor.lengths):
        yield "values", f"say what the lengths add up to, as in 'values: {kind}, total: T'."
    if kind in SEGMENT_KINDS and tensor.also:
        yield "also", f"'values: {kind}' decides the values. Drop 'also'."


def check_sizing(spec: Spec) -> None:
    """A tensor that a size depends on is chosen among the scalars, in the order of the inputs."""
    order = list(spec.inputs)
    for name in filter(spec.sizing.__contains__, order):
        tensor = spec.tensors[name]
        for key in ("optional", "broadcast", "near", "sorts"):
            if getattr(tensor, key):
                raise tensor.place.error(f"other inputs depend on its values. Drop '{key}'.")
        later = Scope(later=tuple(order[order.index(name) + 1 :]))
        for code in filter(None, (*tensor.expressions, tensor.custom_values)):
            later.refuse_later(code.text, code.place)


def _check_links(tensors: dict[str, Keys]) -> None:
    """`near` and `sorts` must name a tensor that is always there, and is generated by itself."""
    links = [keys[key] for keys in tensors.values() for key in ("near", "sorts") if key in keys]
    valid = [name for name, keys in tensors.items() if not keys.keys() & {"near", "sorts"}]
    for link in links:
        name = link.text()
        if name not in valid:
            problem = f"'{name}' must be another tensor input, with no 'near' or 'sorts' itself."
            raise link.place.error(problem + suggest(name, valid))
        if "optional" in tensors[name] and tensors[name]["optional"].flag():
            raise link.place.error(f"'{name}' cannot be optional.")
