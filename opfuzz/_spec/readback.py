"""Shows how a spec's dims and inputs were read, so that its author can spot a mistake."""

import contextlib
from collections.abc import Sequence

from opfuzz._core.errors import SpecError
from opfuzz._core.formats import Scalar
from opfuzz._spec import sizes
from opfuzz._spec.expression import MAY_IMPORT, Expression
from opfuzz._spec.model import Choices, Range, Spec, TensorSpec


def domains_line(spec: Spec) -> str:
    parts = [f"{name} {_dim(dim)}" for name, dim in spec.dims.items()]
    for name, given in spec.inputs.items():
        text = _tensor(given) if isinstance(given, TensorSpec) else _scalar(given)
        parts.append(f"{name} {text}")
    return "; ".join(parts)


def _dim(dim: Range | Choices) -> str:
    if dim.names:
        return _written(dim) + (f" within {_options(dim.within)}" if dim.within else "")
    return _options(sizes.dim_options(dim, {}))


def _scalar(scalar: Range | Choices) -> str:
    if isinstance(scalar, Choices) or scalar.names:
        return _written(scalar)
    return _options(sizes.scalar_options(scalar, {}))


def _tensor(tensor: TensorSpec) -> str:
    shape = ", ".join(_value(entry) if entry else "..." for entry in tensor.shape)
    words = [f"[{shape}]", tensor.dtype, tensor.values]
    words += [f"in {_written(tensor.range)}"] if tensor.range else []
    words += [f"of lengths {_written(tensor.lengths)}"] if tensor.lengths else []
    words += [f"with total {_value(tensor.total)}"] if tensor.total else []
    words += [f"or {_value(extra)}" for extra in tensor.also]
    words += ["with unused elements"] if tensor.unused else []
    words += ["or None"] if tensor.optional else []
    return " ".join(filter(None, words))


def _options(options: Sequence[Scalar] | sizes.Interval) -> str:
    if isinstance(options, sizes.Interval):
        return f"{options.low}..{options.high}"
    if isinstance(options, range) and options[0] < options[-1]:
        return f"{options[0]}..{options[-1]}"
    return " or ".join(map(repr, options))


def _written(domain: Range | Choices) -> str:
    if isinstance(domain, Range):
        return f"{_value(domain.low)}..{_value(domain.high)}"
    return " or ".join(map(_value, domain.options))


def _value(option: "Scalar | Expression") -> str:
    if not isinstance(option, Expression):
        return repr(option)
    if not option.names and not MAY_IMPORT.search(option.text):
        with contextlib.suppress(SpecError, ValueError):
            return repr(option.evaluate({}))
    return " ".join(option.text.split())
