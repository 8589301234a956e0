"""The keys at the top of a spec, and the JSON Schema of a whole one."""

from opfuzz._checks.registry import CHECKS, OPTIONS
from opfuzz._core.findings import ALLOWABLE, CALL_FAILURES
from opfuzz._spec.keys import (
    CAUSES,
    DTYPE,
    LAYOUTS,
    MODES,
    SHAPE,
    TENSOR,
    VALUE,
    Schema,
    code,
    flag,
    mapping,
    named,
    some,
    word,
)

# The names that a finding's check can have, beside those of a spec's own checks.
FAILURES = (*(name for name in CHECKS if name.isidentifier()), *CALL_FAILURES)
OWN_CHECK = "[A-Za-z_][A-Za-z0-9_]{0,63}"
KNOWN = {
    "reason": code("What the bug is."),
    "check": some(
        "The checks that it fails.", {"anyOf": [{"enum": list(FAILURES)}, {"type": "string"}]}
    ),
    "of": some("The failure's subject, as in the JSON report.", VALUE),
    "kind": some("The failure's kind, as in the JSON report.", VALUE),
    "dtypes": some("The dtypes in which it was seen.", DTYPE),
    "device": code("The kind of device on which it was seen."),
    "torch": code("The versions in which it was seen, such as 2.11..2.14."),
    "cause": word("It covers only the errors that this explains.", CAUSES),
    "when": code("True for the cases, or the elements, that it explains."),
}
REQUIRED_OF_KNOWN = ("reason", "check")
OUTPUT = {"dtype": DTYPE, "shape": SHAPE}
ACCURACY = {
    "absolute": code("An error that any element may have."),
    "relative": code("An error in proportion to each element."),
    "tf32": flag("Matmul operands have 10 bits."),
    "reduced_precision": flag("A half matmul adds its partial sums in half."),
}
SPEC = {
    "op": code("What is tested: a callable, such as kernels.py:name, or an expression."),
    "reference": code("The truth, run in float64 on the CPU. Default: the op."),
    "numpy_reference": code("A truth for values only, which is given NumPy arrays."),
    "dtypes": some("Default: [float32, float16, bfloat16].", DTYPE),
    "dims": named("Sizes by name: a range, a list or an expression.", some("", VALUE)),
    "inputs": named(
        "Tensors and scalars, by name.", mapping(TENSOR), VALUE, {"type": ["array", "null"]}
    ),
    "output": some("The dtype or shape of each output.", mapping(OUTPUT)),
    "layout": word("The layouts that the op supports.", LAYOUTS),
    "accuracy": {
        "description": "For an op that is approximate by design.",
        "anyOf": [mapping(ACCURACY), some("", {"enum": list(MODES)})],
    },
    "invariants": some("Expressions over the inputs and `out` that must be true.", VALUE),
    "checks": {
        "description": "Turns checks on or off, configures them, or adds your own.",
        **mapping(
            {
                name: {"anyOf": [{"type": "boolean"}, mapping(own, CHECKS[name].required)]}
                for name, own in OPTIONS.items()
            }
        ),
        "additionalProperties": {
            "description": "A check of your own: a function or an expression. false drops it.",
            "anyOf": [{"type": "string"}, {"const": False}],
        },
    },
    "rejects": some("Changes to the inputs for which the op must raise.", named("", VALUE)),
    "known": some("Failures that are expected.", mapping(KNOWN, REQUIRED_OF_KNOWN)),
    "allow": some("Severities that are counted, and do not fail.", {"enum": list(ALLOWABLE)}),
    "extends": code("A bundled spec's name, or a path."),
    "loss": code("For a module, applied to its output."),
    "reference_loss": code("The truth for `loss`."),
}
REQUIRED = ("op", "inputs")


def json_schema() -> Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An opfuzz spec",
        **mapping(SPEC),
        "anyOf": [{"required": list(REQUIRED)}, {"required": ["extends"]}],
    }
