"""Says how a spec's domains were read, so that its author can see a slip."""

import contextlib
from collections.abc import Sequence

from opfuzz._core.errors import SpecError
from opfuzz._core.formats import Scalar
from opfuzz._spec import sizes
from opfuzz._spec.expression import IMPORTED, Expression
from opfuzz._spec.model import Choices, Range, Spec, TensorSpec


def domains_line(spec: Spec) -> str:
    parts = [f"{name} {_dim(dim)}" for name, dim in spec.dims.items()]
    for name, given in spec.inputs.items():
        parts.append(
            f"{name} {_tensor(given) if isinstance(given, TensorSpec) else _scalar(given)}"
        )
    return "; ".join(parts)


def _dim(dim: Range | Choices) -> str:
    if not _is_constant(dim):
        return _written(dim) + (f" within {_options(dim.within)}" if dim.within else "")
    return _options(sizes.dim_options(dim, {}))


def _scalar(scalar: Range | Choices) -> str:
    if isinstance(scalar, Choices) or not _is_constant(scalar):
        return _written(scalar)
    return _options(sizes.scalar_options(scalar, {}))


def _tensor(tensor: TensorSpec) -> str:
    shape = ", ".join(_value(entry) if entry else "..." for entry in tensor.shape)
    words = [f"[{shape}]", tensor.dtype, tensor.values]
    words += [f"in {_written(tensor.range)}"] if tensor.range else []
    words += [f"or {_value(extra)}" for extra in tensor.also] + ["or None"] * tensor.optional
    return " ".join(filter(None, words))


def _is_constant(domain: Range | Choices) -> bool:
    parts = (domain.low, domain.high) if isinstance(domain, Range) else domain.options
    return not any(isinstance(part, Expression) and part.names for part in parts)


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
    if not option.names and not IMPORTED.search(option.text):
        with contextlib.suppress(SpecError, ValueError):
            return repr(option.evaluate({}))
    return " ".join(option.text.split())
