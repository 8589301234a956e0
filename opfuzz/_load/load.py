"""Loads a spec file, with whatever it extends."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from opfuzz._checks.registry import OPTIONS
from opfuzz._config.values import read_allowed
from opfuzz._core.errors import OpfuzzError, suggest
from opfuzz._core.given import MODULE, Given
from opfuzz._load import checks, idle
from opfuzz._load.schema import ACCURACY, OUTPUT, REQUIRED, SPEC
from opfuzz._spec import commas, domains, find, imports
from opfuzz._spec.document import Node, Place, given_document, read_document
from opfuzz._spec.expression import Expression, parse_expression
from opfuzz._spec.keys import LAYOUTS, MODES
from opfuzz._spec.limits import Limits, narrowed
from opfuzz._spec.model import Accuracy, OutputSpec, Spec, TensorSpec
from opfuzz._spec.outline import Scope
from opfuzz._spec.sizes import check_sizes

DEFAULT_DTYPES = ("float32", "float16", "bfloat16")
_CODE = ("op", "reference", "numpy_reference", "invariants", "checks")


def load_spec(
    path: Path, op: str | None = None, limits: Limits = (), given: Given | None = None
) -> Spec:
    """Reads and validates a spec. `op` replaces its op, as `extends` would."""
    is_dict = given is not None and given.document is not None
    root = given_document(given) if given and is_dict else read_document(path)
    root = _with_parents(root, path, seen=())
    if op is not None:
        place = Place("op" if given else "--op", 0, "", Path.cwd(), given)
        text = f"{MODULE}:{given.op}" if given and given.op else op
        root = _override(root, Node({"op": Node(text, place)}, root.place))
    keys = root.mapping(SPEC, REQUIRED)

    def get(key: str) -> Node:
        return keys.get(key, Node("", root.place))

    layout = keys["layout"].choice(LAYOUTS) if "layout" in keys else "any"
    dims = domains.read_dims(get("dims").mapping())
    code = " ".join(text for key in _CODE for text in get(key).texts())
    strings = {string[1:-1] for string in commas.STRING.findall(code)}
    inputs = domains.read_inputs(keys["inputs"].mapping(), dims, layout, strings)
    if not inputs:
        raise keys["inputs"].place.error("a spec needs at least one input.")
    dtypes = tuple(dict.fromkeys(map(domains.read_dtype, get("dtypes").words())))
    if "dtypes" in keys and not dtypes:
        raise keys["dtypes"].place.error("list at least one dtype.")
    scope = [*inputs, *dims]
    scalars = [name for name, entry in inputs.items() if not isinstance(entry, TensorSpec)]
    sizing = domains.sizing_scope(dims, inputs)
    with_result = [*scope, "out", "close"]

    def function(node: Node) -> Expression:
        return parse_expression(node.text(), node.place, scope, list(inputs))

    def loss(key: str) -> Expression | None:
        if key not in keys:
            return None
        text, place = keys[key].text(), keys[key].place
        call = text if re.search(r"\bout\b", text) else f"{text}(out, {list(inputs)[-1]})"
        return parse_expression(call, place, [*scope, "out"])

    built_in, own = checks.split(get("checks"))
    spec = Spec(
        name=path.stem,
        path=path,
        bundled=not is_dict and find.is_bundled(path),
        op=function(keys["op"]),
        op_override=op,
        reference=function(keys["reference"]) if "reference" in keys else None,
        numpy_reference=function(keys["numpy_reference"]) if "numpy_reference" in keys else None,
        loss=loss("loss"),
        reference_loss=loss("reference_loss"),
        dtypes=dtypes or DEFAULT_DTYPES,
        dims=dims,
        inputs=inputs,
        outputs=tuple(_read_output(node, sizing) for node in get("output").items()),
        layout=layout,
        accuracy=_read_accuracy(get("accuracy")),
        invariants=tuple(
            domains.read_expression(n, with_result) for n in get("invariants").entries()
        ),
        checks=checks.read_checks(built_in, scope, scalars),
        own_checks={name: checks.read_own(node, with_result) for name, node in own.items()},
        rejects=tuple(
            checks.read_rejection(n, list(inputs), scope) for n in get("rejects").items()
        ),
        known=tuple(checks.read_known(node, scope, own) for node in get("known").items()),
        allow=_read_allow(get("allow")),
    )
    idle.check_spec(spec, keys)
    check_sizes(spec)
    return narrowed(replace(spec, warnings=tuple(idle.warnings(spec, keys))), limits)


def input_names(path: Path) -> list[str]:
    """Quick, as the spec is not validated."""
    return list(_with_parents(read_document(path), path, seen=()).mapping()["inputs"].mapping())


def _with_parents(root: Node, path: Path, seen: tuple[Path, ...]) -> Node:
    for key in sorted(root.mapping().keys() & {"atol", "rtol", "tolerance"}):
        remedy = "For an op that is approximate by design, give 'accuracy: {absolute: 1e-3}'"
        raise root.mapping()[key].place.error(f"there is no tolerance to tune. {remedy}.")
    extends = root.mapping(SPEC).get("extends")
    if extends is None:
        return root
    name, bundled = extends.text(), find.bundled_specs()
    parent = imports.located(path.parent, name)
    if not parent.is_file():
        if name not in bundled:
            nearby = [p.name for s in find.SUFFIXES for p in path.parent.glob(f"*{s}") if p != path]
            hint = suggest(name, [*bundled, *nearby])
            raise extends.place.error(f"'{name}' is neither a file nor a bundled spec.{hint}")
        parent = bundled[name]
    seen = (*seen, path.resolve())
    if parent.resolve() in seen:
        raise extends.place.error(f"'{name}' leads back to this spec.")
    return _override(_with_parents(read_document(parent), parent, seen), root)


def _override(parent: Node, child: Node) -> Node:
    old, new = dict(parent.mapping()), child.mapping()
    if "op" in new:
        # A known bug belongs to the op that it was found in.
        old.pop("known", None)
        if "op" in old:
            old.setdefault("reference", old["op"])
    if "loss" in new and "loss" in old:
        old.setdefault("reference_loss", old["loss"])
    merged = old | new
    for key in {"dims", "inputs", "checks"} & old.keys() & new.keys():
        entries = dict(old[key].mapping())
        for name, node in new[key].mapping().items():
            is_partial = (
                key == "inputs" and isinstance(node.value, dict) and "shape" not in node.value
            )
            if is_partial and name in entries and isinstance(entries[name].value, dict):
                node = Node(entries[name].mapping() | node.mapping(), node.place)
            is_own_check = key == "checks" and name in entries and name not in OPTIONS
            if not (is_own_check and node.is_flag):
                entries[name] = node
            elif not node.flag():
                del entries[name]
        merged[key] = Node(_in_order_of_use(entries) if key == "dims" else entries, new[key].place)
    _pin_arguments(merged, old, new)
    return Node(merged, child.place)


def _pin_arguments(merged: dict[str, Node], old: dict[str, Node], new: dict[str, Node]) -> None:
    """An inherited bare callable keeps its own arguments when the child adds inputs for its op."""
    if "op" not in new or "inputs" not in old:
        return
    names = list(old["inputs"].mapping())
    if list(merged["inputs"].mapping()) == names:
        return
    for key in {"reference", "numpy_reference"} & old.keys() - new.keys():
        text = old[key].text()
        if re.fullmatch(r"[^()]+:[\w.]+|[\w.]+", text) and text.partition(".")[0] not in names:
            merged[key] = Node(f"{text}({', '.join(names)})", old[key].place)


def _in_order_of_use(dims: dict[str, Node]) -> dict[str, Node]:
    """Moves a child's new dim in front of an overridden one that uses it."""
    ordered: dict[str, Node] = {}
    for name, node in dims.items():
        used = re.findall(r"[^\W\d]\w*", " ".join(node.texts()))
        ordered |= {other: dims[other] for other in dims if other in used}
        ordered[name] = node
    return ordered


def _read_output(node: Node, scope: Scope) -> OutputSpec:
    keys = node.mapping(OUTPUT)
    return OutputSpec(
        dtype=domains.read_dtype(keys["dtype"]) if "dtype" in keys else None,
        shape=domains.read_shape(keys["shape"], scope) if "shape" in keys else None,
    )


def _read_allow(node: Node) -> tuple[str, ...]:
    words = [item.text() for item in node.words()]
    try:
        return read_allowed(words)
    except OpfuzzError as error:
        raise node.place.error(str(error)) from None


def _read_accuracy(node: Node) -> Accuracy:
    given: dict[str, Any] = {}
    if not isinstance(node.value, dict):
        given = {item.text().lower(): True for item in node.words()}
        if given.keys() - MODES:
            forms = "{absolute: ERROR}, {relative: ERROR}, tf32 or reduced_precision"
            raise node.place.error(f"give {forms}.")
        return Accuracy(**given)
    for key, value in node.mapping(ACCURACY).items():
        given[key] = value.flag() if key in MODES else domains.read_constant(value)
        is_number = isinstance(given[key], int | float) and 0 <= given[key] < math.inf
        if key not in MODES and (not is_number or given[key] is True):
            raise value.place.error("must be a finite number, 0 or more.")
    return Accuracy(**given)
