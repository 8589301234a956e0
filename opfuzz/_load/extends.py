"""Merges a spec with the one that it extends, before either is validated."""

import re
from pathlib import Path

from opfuzz._checks.registry import OPTIONS
from opfuzz._core.errors import suggest
from opfuzz._load.schema import SPEC
from opfuzz._spec import find, imports
from opfuzz._spec.document import Keys, Node, read_document


def with_parents(root: Node, path: Path, seen: tuple[Path, ...] = ()) -> Node:
    if tolerances := root.mapping().keys() & {"atol", "rtol", "tolerance"}:
        remedy = "For an op that is approximate by design, give 'accuracy: {absolute: 1e-3}'"
        place = root.mapping()[min(tolerances)].place
        raise place.error(f"there is no tolerance to tune. {remedy}.")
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
    return override(with_parents(read_document(parent), parent, seen), root)


def override(parent: Node, child: Node) -> Node:
    old, new = dict(parent.mapping()), child.mapping()
    if "op" in new:
        # A known bug belongs to the op that it was found in.
        old.pop("known", None)
        if "op" in old:
            old.setdefault("reference", old["op"])
    if "loss" in new and "loss" in old:
        old.setdefault("reference_loss", old["loss"])
    merged = old | new
    for key, merge in (("dims", _merge_dims), ("inputs", _merge_inputs), ("checks", _merge_checks)):
        if key in old and key in new:
            merged[key] = Node(merge(old[key].mapping(), new[key].mapping()), new[key].place)
    if "op" in new and "inputs" in old:
        # The child may add inputs for its own op, which an inherited reference must not get.
        inputs = list(old["inputs"].mapping())
        if list(merged["inputs"].mapping()) != inputs:
            for key in {"reference", "numpy_reference"} & old.keys() - new.keys():
                merged[key] = _with_arguments(old[key], inputs)
    return Node(merged, child.place)


def _merge_dims(old: Keys, new: Keys) -> Keys:
    """A dim may use only earlier ones, so a new dim moves before an overridden one that uses it."""
    dims, ordered = old | new, Keys()
    for name, node in dims.items():
        used = re.findall(r"[^\W\d]\w*", " ".join(node.texts()))
        ordered |= {other: dims[other] for other in dims if other in used}
        ordered[name] = node
    return ordered


def _merge_inputs(old: Keys, new: Keys) -> Keys:
    """A tensor without a `shape` changes some keys of the parent's, and keeps the rest."""
    inputs = old | new
    for name, node in new.items():
        is_partial = isinstance(node.value, dict) and "shape" not in node.value
        if is_partial and name in old and isinstance(old[name].value, dict):
            inputs[name] = Node(old[name].mapping() | node.mapping(), node.place)
    return inputs


def _merge_checks(old: Keys, new: Keys) -> Keys:
    """For a check of the parent's own, `true` keeps its code and `false` drops it."""
    checks = dict(old)
    for name, node in new.items():
        if name in OPTIONS or name not in old or not node.is_flag:
            checks[name] = node
        elif not node.flag():
            del checks[name]
    return checks


def _with_arguments(code: Node, inputs: list[str]) -> Node:
    """Writes a bare callable out as a call."""
    text = code.text()
    without_guards = (
        re.fullmatch(r"[^()]+:[\w.]+|[\w.]+", text) and text.partition(".")[0] not in inputs
    )
    return Node(f"{text}({', '.join(inputs)})", code.place) if without_guards else code
