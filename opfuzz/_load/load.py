"""Loads a spec file, with whatever it extends."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from opfuzz._checks.sample import DISTRIBUTION_KEYS
from opfuzz._config.values import read_allowed
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.given import MODULE, Given
from opfuzz._load import checks, unused
from opfuzz._load.extends import override, with_parents
from opfuzz._load.inputs import (
    check_sizing,
    read_dims,
    read_dtype,
    read_inputs,
    read_shape,
    read_support,
    scope_of,
    split_lists,
)
from opfuzz._load.invariance import read_invariances
from opfuzz._load.schema import ACCURACY, ACCURACY_FLAGS, OUTPUT, REQUIRED, SPEC
from opfuzz._spec import find, notation
from opfuzz._spec.document import Keys, Node, Place, given_document, read_document
from opfuzz._spec.domains import Scope, read_constant, read_expression
from opfuzz._spec.expression import Expression, parse_expression
from opfuzz._spec.keys import TOO_LARGE
from opfuzz._spec.limits import Limits, narrowed
from opfuzz._spec.lists import grouped
from opfuzz._spec.model import Accuracy, OutputSpec, Spec, TensorSpec
from opfuzz._spec.sizes import check_sizes

DEFAULT_DTYPES = ("float32", "float16", "bfloat16")
_KEYS_WITH_CODE = ("op", "reference", "numpy_reference", "invariants", "checks")


def load_spec(
    path: Path, op: str | None = None, limits: Limits = (), given: Given | None = None
) -> Spec:
    """Reads and validates a spec. `op` replaces its op, as `extends` would."""
    is_dict = given is not None and given.document is not None
    root = given_document(given) if given and is_dict else read_document(path)
    root = with_parents(root, path)
    if op is not None:
        place = Place("op" if given else "--op", 0, "", Path.cwd(), given)
        text = f"{MODULE}:{given.op}" if given and given.op else op
        root = override(root, Node({"op": Node(text, place)}, root.place))
    keys = root.mapping(SPEC, REQUIRED)

    def get(key: str) -> Node:
        """A missing key reads as an empty one."""
        return keys.get(key, Node("", root.place))

    layout, align = read_support(keys)
    keys["inputs"], lists = split_lists(keys["inputs"])
    dims = read_dims(get("dims").mapping(), keys["inputs"].mapping())
    code = " ".join(text for key in _KEYS_WITH_CODE for text in get(key).texts())
    quoted_in_code = {string[1:-1] for string in notation.STRING.findall(code)}
    inputs = read_inputs(keys["inputs"].mapping(), dims, (layout, align), quoted_in_code)
    if not inputs:
        raise keys["inputs"].place.error("a spec needs at least one input.")
    dtypes = tuple(dict.fromkeys(map(read_dtype, get("dtypes").words())))
    if "dtypes" in keys and not dtypes:
        raise keys["dtypes"].place.error("list at least one dtype.")
    scope = [*inputs, *dims]
    scalars = [name for name, entry in inputs.items() if not isinstance(entry, TensorSpec)]
    with_result = [*scope, "out", "close"]

    def function(key: str) -> Expression:
        text, place = keys[key].text(), keys[key].place
        parsed = parse_expression(text, place, scope, list(inputs))
        if not (lists and parsed.arguments):
            return parsed
        callee = f"({text})" if text.startswith("lambda") else text
        return parse_expression(f"{callee}({', '.join(grouped(inputs, lists))})", place, scope)

    def loss(key: str) -> Expression | None:
        if key not in keys:
            return None
        text, place = keys[key].text(), keys[key].place
        # A bare loss, such as F.mse_loss, gets the output and the last input.
        call = text if re.search(r"\bout\b", text) else f"{text}(out, {list(inputs)[-1]})"
        return parse_expression(call, place, [*scope, "out"])

    is_scaled_down = get("example").value == TOO_LARGE
    has_example = "example" in keys and not is_scaled_down
    built_in, own = checks.split(get("checks"))
    spec = Spec(
        name=path.stem,
        path=path,
        bundled=not is_dict and find.is_bundled(path),
        op=function("op"),
        op_override=op,
        reference=function("reference") if "reference" in keys else None,
        numpy_reference=function("numpy_reference") if "numpy_reference" in keys else None,
        loss=loss("loss"),
        reference_loss=loss("reference_loss"),
        dtypes=dtypes or DEFAULT_DTYPES,
        dims=dims,
        inputs=inputs,
        outputs=tuple(_read_output(n, scope_of(dims, inputs)) for n in get("output").items()),
        layout=layout,
        align=align,
        accuracy=_read_accuracy(get("accuracy")),
        invariants=tuple(read_expression(n, with_result) for n in get("invariants").entries()),
        checks=checks.read_checks(built_in, scope, scalars),
        own_checks={name: checks.read_own(node, with_result) for name, node in own.items()},
        rejects=tuple(
            checks.read_rejection(n, list(inputs), scope) for n in get("rejects").items()
        ),
        known=tuple(checks.read_known(node, scope, own) for node in get("known").items()),
        allow=_read_allow(get("allow")),
        example=_read_example(keys["example"], list(dims)) if has_example else None,
        is_scaled_down=is_scaled_down,
        partial="partial" in keys and keys["partial"].flag(),
        assumptions=tuple(read_expression(n, scope) for n in get("assume").entries()),
        cases=_read_count(keys["cases"], least=1) if "cases" in keys else None,
    )
    _check_complete(spec, keys)
    check_sizing(spec)
    check_sizes(spec)
    spec = replace(spec, invariances=read_invariances(get("invariance"), spec))
    return narrowed(replace(spec, warnings=tuple(unused.warnings(spec, keys))), limits)


def input_names(path: Path) -> list[str]:
    """Faster than `load_spec`, because it does not validate the spec."""
    return list(with_parents(read_document(path), path).mapping()["inputs"].mapping())


def _check_complete(spec: Spec, keys: Keys) -> None:
    """Refuses a key that needs another."""
    if spec.reference_loss and not spec.loss:
        raise spec.reference_loss.place.error("this is the reference for 'loss'. Give 'loss' too.")
    if (
        spec.is_random
        and not spec.checks["sample"].keys() & DISTRIBUTION_KEYS
        and not spec.invariants
    ):
        place = keys["checks"].mapping()["sample"].place
        raise place.error("give 'weights', 'logits' or 'follows', or invariants to test each draw.")


def _read_output(node: Node, scope: Scope) -> OutputSpec:
    keys = node.mapping(OUTPUT)
    return OutputSpec(
        dtype=read_dtype(keys["dtype"]) if "dtype" in keys else None,
        shape=read_shape(keys["shape"], scope) if "shape" in keys else None,
        unused=_read_mask(keys["unused"], [*scope.names, *scope.shapes])
        if "unused" in keys
        else None,
    )


def _read_mask(node: Node, scope: list[str]) -> Expression:
    if node.is_flag:
        raise node.place.error(
            'an output needs a mask here, as in unused: "torch.arange(N) >= lens[:, None]".'
        )
    return read_expression(node, scope)


def _read_example(node: Node, dims: list[str]) -> dict[str, int]:
    return {name: _read_count(size, least=0) for name, size in node.mapping(dims).items()}


def _read_count(node: Node, least: int) -> int:
    value = read_constant(node)
    if type(value) is not int or value < least:
        raise node.place.error(f"must be a whole number, {least} or more.")
    return value


def _read_allow(node: Node) -> tuple[str, ...]:
    words = [item.text() for item in node.words()]
    try:
        return read_allowed(words)
    except OpfuzzError as error:
        raise node.place.error(str(error)) from None


def _read_accuracy(node: Node) -> Accuracy:
    given: dict[str, Any]
    if isinstance(node.value, dict):
        given = {
            key: value.flag() if key in ACCURACY_FLAGS else _read_tolerance(value)
            for key, value in node.mapping(ACCURACY).items()
        }
    else:
        given = {word.text().lower(): True for word in node.words()}
        if given.keys() - ACCURACY_FLAGS:
            forms = "{absolute: ERROR}, {relative: ERROR}, tf32 or reduced_precision"
            raise node.place.error(f"give {forms}. For float8 matmuls there is float8_accumulator.")
    return Accuracy(**given)


def _read_tolerance(node: Node) -> float:
    value = read_constant(node)
    if not isinstance(value, int | float) or value is True or not 0 <= value < math.inf:
        raise node.place.error("must be a finite number, 0 or more.")
    return value
