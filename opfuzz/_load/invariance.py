"""Reads `invariance`."""

from collections.abc import Mapping
from typing import TypeVar

from opfuzz._core.errors import suggest
from opfuzz._load.schema import INVARIANCES
from opfuzz._spec.document import Node
from opfuzz._spec.keys import SEGMENT_KINDS
from opfuzz._spec.model import Invariance, Spec, TensorSpec

T = TypeVar("T")

_FORMS = {
    "rows": "rows: B",
    "pieces": "pieces: {dim: T, state: initial_state}",
    "packed": "packed: cu_seqlens",
    "pages": "pages: block_table",
}


def read_invariances(node: Node, spec: Spec) -> tuple[Invariance, ...]:
    if not (node.is_null or isinstance(node.value, dict)):
        raise node.place.error(f"write one or more of {{{'}, {'.join(_FORMS.values())}}}.")
    entries = node.mapping(INVARIANCES).items()
    found = tuple(_read(k, n, spec) for k, n in entries if not n.is_flag or n.flag())
    if found and spec.is_random:
        raise node.place.error("a random op gives another result on each call. Drop 'invariance'.")
    return found


def _read(kind: str, node: Node, spec: Spec) -> Invariance:
    main, *rest = (key for key in INVARIANCES[kind] if key != "exact")
    if not isinstance(node.value, dict) and (rest or node.is_flag):
        raise node.place.error(f"write it as `{_FORMS[kind]}`.")
    is_short = not isinstance(node.value, dict)
    keys = {main: node} if is_short else node.mapping(INVARIANCES[kind], [main, *rest])
    names = keys.get("state") or keys.get("offsets") or keys.get("table")
    if names and not names.words():
        raise node.place.error(f"name a tensor, as in `{_FORMS[kind]}`.")
    tensors = dict(_named(word, spec.tensors, "tensor") for word in names.words()) if names else {}
    if "dim" in keys:
        dim, _ = _named(keys["dim"], spec.dims, "dim")
    else:
        dims = {_dim_of(kind, name, tensor, node, spec) for name, tensor in tensors.items()}
        if len(dims) != 1:
            raise node.place.error(f"these must count by the same dim, as in `{_FORMS[kind]}`.")
        dim = dims.pop()
    totals = [tensor.total.text for tensor in tensors.values() if kind == "packed" and tensor.total]
    for cut in (dim, *totals):
        _check_cut(kind, cut, {} if kind == "pieces" else tensors, node, spec)
    exact = "exact" in keys and keys["exact"].flag()
    return Invariance(kind, node.place, dim, tuple(tensors), exact)


def _named(node: Node, valid: Mapping[str, T], what: str) -> tuple[str, T]:
    if (name := node.text()) not in valid:
        raise node.place.error(f"'{name}' is not a {what} of this spec.{suggest(name, valid)}")
    return name, valid[name]


def _dim_of(kind: str, name: str, tensor: TensorSpec, node: Node, spec: Spec) -> str:
    """The dim that counts the sequences, or the pages."""
    if kind == "pages":
        dims = tensor.range.names if tensor.range else frozenset()
        problem = f"'{name}' needs a range over the pages, as in 'range: 0..P-1'."
    else:
        is_packing = tensor.values in SEGMENT_KINDS and len(tensor.shape) == 1
        has_dim = tensor.total and tensor.total.text in spec.dims
        dims = tensor.shape[0].names if is_packing and has_dim and tensor.shape[0] else frozenset()
        problem = f"'{name}' must be like {{shape: [B + 1], values: offsets, total: T}}, with dims."
    if len(dims) != 1 or not dims <= spec.dims.keys():
        raise node.place.error(problem)
    return min(dims)


def _check_cut(
    kind: str, dim: str, exempt: Mapping[str, TensorSpec], node: Node, spec: Spec
) -> None:
    """A tensor can be cut along a dim only where that dim is a whole entry of its shape."""
    for name, tensor in spec.tensors.items():
        uses = [entry for entry in tensor.shape if entry and dim in entry.names]
        if name not in exempt and len(uses) > len(tensor.axes(dim)):
            advice = " For packed sequences, write `packed: cu_seqlens`." * (kind == "rows")
            raise node.place.error(f"the shape of '{name}' cannot be cut along {dim}.{advice}")
    is_cut = any(tensor.axes(dim) for tensor in spec.tensors.values())
    if kind != "packed" and not is_cut:
        raise node.place.error(f"no tensor has {dim} in its shape.")
