"""A spec's terms: what it demands of the op, as text.

A saved case keeps them, so that a replay can say what has changed. Rewording one makes every saved
case report a change.
"""

import re
from collections.abc import Iterator, Mapping

from opfuzz._spec import sources
from opfuzz._spec.expression import Expression
from opfuzz._spec.model import Spec

OWN_REFERENCE, NONE = "the op itself", "none"

# Saved cases are passed around, so they must not reveal absolute paths.
_FOLDERS = re.compile(r"^[/~].*/(?=[^/]*\.(py|json):)")


def terms_of(spec: Spec) -> dict[str, str]:
    """This imports the spec's code. Dims and ranges are left out: a case holds its own inputs."""
    # Fixing the op must not change a term, even if a check calls the op's code.
    op_code = sources.code_of(spec.op)

    def shown(*parts: object) -> str:
        return ", ".join(text(part) for part in parts if part is not None)

    def text(part: object) -> str:
        if not isinstance(part, Expression):
            return str(part)
        arguments = f"({', '.join(part.arguments)})" if part.arguments else ""
        code = sources.digest(part, without=op_code)
        return _FOLDERS.sub("", part.text) + arguments + (f" with code {code}" if code else "")

    def settings(given: Mapping[str, object]) -> str:
        return ", ".join(f"{key}: {text(value)}" for key, value in given.items() if value)

    outputs = (
        shown(o.dtype, o.shape and [entry and entry.text for entry in o.shape], o.unused)
        for o in spec.outputs
    )
    terms = {
        "op": shown(spec.op, spec.loss),
        "reference": shown(spec.reference, spec.numpy_reference, spec.reference_loss)
        or OWN_REFERENCE,
        "accuracy": settings(vars(spec.accuracy)) or NONE,
        "output": "; ".join(outputs) or NONE,
        "mutated": settings({name: t.mutated for name, t in spec.tensors.items()}) or NONE,
    }
    terms |= {f"grad of {name}": "on" for name, tensor in spec.tensors.items() if tensor.grad}
    terms |= {
        f"unused of {n}": shown(t.unused, t.padding) for n, t in spec.tensors.items() if t.unused
    }
    terms |= {f"check {name}": settings(own) or "on" for name, own in spec.checks.items()}
    terms |= {f"check {name}": text(own) for name, own in spec.own_checks.items()}
    terms |= {f"invariant `{invariant.text}`": text(invariant) for invariant in spec.invariants}
    for own in spec.invariances:
        terms[f"invariance {own.kind}"] = shown(own.dim, *own.tensors, *["exact"] * own.is_exact)
    return terms | {f"rejects {r.subject}": shown(*r.changes.values()) for r in spec.rejects}


def changes(then: Mapping[str, str], now: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each term that is gone or changed, with a description. A new term cannot hide a failure."""
    for name, old in then.items():
        if name not in now:
            yield name, f"the spec no longer has the {name}"
        elif now[name] != old:
            yield name, f"the spec's {name} changed from `{old}` to `{now[name]}`"
