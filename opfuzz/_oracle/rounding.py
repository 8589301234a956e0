"""Principle 1: an inexact step rounds to its format, and an exact one does not.

Each error here is the size of a probe's noise. The rule allows 16 times what that noise moves.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from opfuzz._core.case import widen
from opfuzz._core.formats import FLOAT32, Format
from opfuzz._oracle import aten, convolutions, scans
from opfuzz._oracle.flow import CONSTANT, HALF, flow_of
from opfuzz._oracle.precision import Precision, is_representable
from opfuzz._oracle.resampling import coordinate_error
from opfuzz._oracle.sums import Terms, finite_size, flattened_counts, terms_of, truncation
from opfuzz._oracle.tape import Step, Tape, Value

T = TypeVar("T")


def _cached(method: Callable[..., T]) -> Callable[..., T]:
    """Unlike `functools.cache`, this frees the cached tensors together with the instance."""

    @functools.wraps(method)
    def cached(self: "Rounding", *args: Any) -> T:
        key = method, *args
        if key not in self.cache:
            self.cache[key] = method(self, *args)
        result: T = self.cache[key]
        return result

    return cached


@dataclass
class _Measures:
    """What depends on the tape alone, and so serves every precision that it is judged at."""

    terms: dict[Step, list[Terms]] = field(default_factory=dict)
    # By the tensor's `id`, as the step that wrote it and those that read it share that.
    largest: dict[int, float] = field(default_factory=dict)


_MEASURES: WeakKeyDictionary[Tape, _Measures] = WeakKeyDictionary()


class Rounding:
    """The size of the error that a correct kernel may make at each step of a tape."""

    def __init__(self, tape: Tape, precision: Precision, is_float32_result: bool) -> None:
        """`is_float32_result` is true for float32 results of a case with half-precision inputs."""
        self.tape, self.precision, self.is_float32_result = tape, precision, is_float32_result
        self.work, self.flow = precision.work, flow_of(tape)
        self.cache: dict[Any, Any] = {}
        self._measures = _MEASURES.setdefault(tape, _Measures())
        self._decays = scans.exponents(tape, self.flow)
        self._erased = scans.erased(tape, self.flow)
        self._decay_storages = {value.storage for value in scans.decays(tape, self.flow)}
        # A backward reads stored values, and a chunked scan has matmuls that the reference's loop
        # lacks. In both, any step may have been stored in half precision.
        is_chunked = self.flow.is_recurrent and tape.reduces
        self._may_store_any_step = is_chunked or any(step.is_backward for step in tape.steps)

    def stored_in(self, step: Step) -> Format | None:
        """The half format in which torch's own operators would store the step's result."""
        role = self.flow.roles[step]
        if role.width == CONSTANT or not step.rounds:
            return None
        if self.precision.accumulator and role.is_state:
            return self.precision.accumulator
        has_half_factor = any(self.flow.origins[v].width == HALF for v in step.floats)
        is_half = role.width == HALF or (role.is_summed and has_half_factor)
        if self.flow.is_carried(step) or (
            self.is_float32_result and (role.is_final or not is_half)
        ):
            return None
        return self.precision.half

    def _may_be_half(self, step: Step) -> bool:
        """Whether a kernel may round this step to half. See principle 1 on float32 results."""
        role, origins = self.flow.roles[step], [self.flow.origins[v] for v in step.floats]
        if not self.is_float32_result or (self.precision.accumulator and role.is_state):
            return True
        is_of_inputs = len({v.storage for v in step.floats}) > 1 and not any(
            o.is_computed for o in origins
        )
        is_decay = step.results[0].storage in self._decay_storages
        return not is_decay and (is_of_inputs or role.is_mixed or self._may_store_any_step)

    def terms(self, step: Step) -> list[Terms]:
        if step not in self._measures.terms:
            terms = terms_of(step)
            if step.is_sum and (count := self._flattened_counts.get(step, 0)) > 0:
                terms = [own.with_most(count) for own in terms]
            self._measures.terms[step] = terms
        return self._measures.terms[step]

    @functools.cached_property
    def _flattened_counts(self) -> dict[Step, float]:
        return flattened_counts(self.tape, self.flow)

    @_cached
    def of_source(self, value: Value, same_formula: bool) -> Tensor | None:
        """The error of an input or a constant. Another formula may round an input by scaling it."""
        is_input = value.storage in self.tape.inputs
        if not value.is_float or (is_input and same_formula):
            return None
        error = self._one_rounding(self._size(value))
        return error if is_input else error.masked_fill_(is_representable(self.work, value.data), 0)

    @_cached
    def of_literals(self, step: Step) -> Tensor | None:
        """The error where an exact step gives one of its own numbers, as `clamp(min=0.1)` does."""
        value, numbers = step.results[0], [a for a in step.args if isinstance(a, float)]
        if not numbers or value.data.dtype != torch.float64:
            return None
        is_literal = torch.isin(value.data, value.data.new_tensor(numbers))
        is_rounded = is_literal & ~is_representable(self.work, value.data)
        return self._one_rounding(self._size(value)) * is_rounded if is_rounded.any() else None

    @_cached
    def of_operand(self, step: Step, value: Value, has_half: bool) -> Tensor | None:
        if step.name in aten.FACTORISATIONS and value is step.operands[0]:
            # Backward error: the result is exact for a matrix a few roundings from the argument.
            size = _of_matrix(value.data)
            size = size.maximum(_of_factors(value.data)) if step.name in aten.ELIMINATIONS else size
            return size * self.work.unit
        if step.name in aten.SUBSTITUTIONS and value is step.floats[-1]:
            solution, matrix = step.results[0].data, step.floats[0].data
            # Each right-hand side leaves a residual of its own, so their errors do not cancel.
            is_alike = matrix.dim() == solution.dim() and value.layout[0] == solution.shape
            if not (is_alike and solution.numel()) or step.name == "cholesky_solve":
                return None
            return _of_matrix(matrix) * finite_size(solution).amax(-2, True) * self.work.unit
        if step.samples_grid and value is step.floats[-1]:
            return (finite_size(value.data) + 1) * self.work.unit
        if step.name not in aten.CONTRACTIONS or not value.is_float:
            return None
        # Tensor cores take narrow operands, and a fused kernel may first fold a scale into them.
        half, is_fused = self.precision.half, self.flow.roles[step].is_fused
        if has_half and half and (is_fused or self.flow.origins[value].is_computed):
            error = self._one_rounding(self._size(value), half, is_unscaled=True)
            return error if is_fused else error.masked_fill_(is_representable(half, value.data), 0)
        unit = self.precision.operands
        return finite_size(value.data) * (unit / 2) if unit else None

    @_cached
    def of_result(self, step: Step, index: int, has_half: bool, same_formula: bool) -> Tensor:
        value = step.results[index]
        half = self.stored_in(step) if has_half and self._may_be_half(step) else None
        size, is_final = self._size(value), self.flow.roles[step].is_final
        error = self._one_rounding(size, None if same_formula else half, is_final)
        if (inside := self._internal_error(step, index)) is not None:
            error += inside
        if step in self._erased and not same_formula:
            # Tensor cores read a chunk's first state and its corrections in half precision.
            operands = self.precision.half if has_half else None
            error += self._one_rounding(self._erased[step], operands)
        if half and step.is_sum and not same_formula:
            # Partial sums may be stored in half too, and their subnormal errors do not cancel.
            error += self.terms(step)[index].size.clamp(max=half.subnormal) / 8
        if half and not same_formula and (bias := convolutions.bias_of(step)) is not None:
            # A kernel may store the product before it adds the bias, as `x @ w + b` does.
            error += self._one_rounding(finite_size(value.data - bias), half)
        if same_formula or not step.floats:
            error.masked_fill_(self._is_exact(step, index), 0)
        if same_formula and half:
            error += self._one_rounding(size, half, is_final).masked_fill_(
                is_representable(half, value.data), 0
            )
        return error

    def largest(self, value: Value) -> float:
        """The largest absolute value, or NaN if there is one."""
        if id(value.data) not in self._measures.largest:
            self._size(value)
        return self._measures.largest[id(value.data)]

    def _size(self, value: Value) -> Tensor:
        """Absolute values, with 0 for those out of range, so that a mask value gets no noise."""
        size = widen(value.data).abs()
        largest = float(size.numpy(force=True).max(initial=0))
        self._measures.largest[id(value.data)] = largest
        return size if largest <= self.work.max else size.masked_fill_(~(size <= self.work.max), 0)

    def _one_rounding(
        self, size: Tensor, half: Format | None = None, is_unscaled: bool = False
    ) -> Tensor:
        """The error of one rounding. Near the bottom of the range, that may be a flush to zero."""
        unit = self.work.unit + (half.unit / (8 if self.is_float32_result else 4) if half else 0)
        floor, share = self.work.tiny, 1 / 8
        if half and half.subnormal > floor:
            # A fused kernel may scale a value down before it stores it.
            floor, share = half.subnormal / 2, 1 / 4 if is_unscaled else 1
        return size.clamp(max=floor).mul_(share).add_(size, alpha=unit)

    def _internal_error(self, step: Step, index: int) -> Tensor | None:
        """The further error of a step that is many operations, such as a sum or an FFT."""
        name, unit, precision = step.name, self.work.unit, self.precision
        result, role = step.results[index].data, self.flow.roles[step]
        if (decay := self._decays.get(step)) is not None:
            return finite_size(result) * decay * (unit / 4)
        if name in ("add", "sub", "mul", "div") and not role.is_square:
            return None
        if not (result.numel() and step.floats and step.floats[0].data.numel()):
            return None
        first = step.floats[0].data
        coordinates = coordinate_error(step, index) * unit if aten.RESAMPLING.search(name) else None
        if index < len(self.terms(step)):
            terms = self.terms(step)[index]
            # Any term may be flushed to zero.
            error = terms.size.clamp(max=terms.count * self.work.tiny) / 4
            if name in aten.MATMULS:
                error += terms.size * (precision.partial_sums / 8)
                if precision.accuracy.float8_accumulator:
                    error += truncation(step, terms) / 12
            if accumulator := precision.accumulator:
                # Take the worst case: a narrow sum stalls once its terms are under half an ulp.
                error += (terms.size * accumulator.unit + accumulator.subnormal) * (terms.count / 8)
            if (tiles := convolutions.tile_size(step, index)) is not None:
                error += tiles * (3 * unit)
            return error + terms.roundings() * unit + (0 if coordinates is None else coordinates)
        if name == "pow" and isinstance(step.args[1], float) and (2 * step.args[1]) % 1:
            # Such an exponent is itself rounded.
            return finite_size(result) * finite_size(result.abs().log()) * (unit / 2)
        if name in aten.CHAINS:
            length = (
                max(first.shape, default=1) if "cum" in name else first.numel() / result.numel()
            )
            unit = (precision.accumulator or self.work).unit
            return finite_size(result) * float((length**0.5 + length / 32) * unit)
        if name in aten.TRANSFORMS:
            return finite_size(result).amax(list(step.args[1]), keepdim=True) * (2 * unit)
        if name in aten.MATRIX_FUNCTIONS and result.dim() == first.dim():
            return _of_matrix(result) * unit
        if name == "_linalg_svd":
            # LAPACK iterates until each square of a singular value is within 100 epsilons.
            return finite_size(result) * (8 * unit)
        if precision.has_one_pass_variance and role.is_square and role.centre:
            return finite_size(role.centre.floats[1].data).square() * (2 * unit)
        return coordinates

    def _is_exact(self, step: Step, index: int) -> Tensor:
        """Where every correct kernel gets exactly this result from exact operands."""
        work, result = self.work, step.results[index].data
        is_exact = is_representable(work, result)
        numbers = [a for a in (*step.args, *step.kwargs.values()) if isinstance(a, float)]
        if (
            step.floats
            and not is_representable(work, torch.tensor(numbers, dtype=torch.float64)).all()
        ):
            return torch.zeros_like(is_exact)
        if step.floats and not (step.is_pointwise or self.terms(step)):
            # It is many operations, which may round even where its result is a short number.
            return torch.zeros_like(is_exact)
        if step.name in aten.ADDS:
            # Float64 also drops a small enough term, so its result can look exact when it is not.
            for term in (*(value.data for value in step.floats), *numbers):
                size = torch.as_tensor(term, dtype=result.dtype).abs()
                is_exact &= (size == 0) | (result.abs() * FLOAT32.unit <= size)
        divisor: Any = getattr(step.args[1], "data", step.args[1]) if step.name == "div" else 1.0
        if index < len(self.terms(step)):
            terms = self.terms(step)[index]
            # With eight bits to spare, the partial sums are exact too.
            divisor = terms.divisor
            is_exact &= is_representable(work, terms.size * divisor * 257)
        # A kernel may divide by multiplying by the reciprocal.
        reciprocal = work.round(1 / torch.as_tensor(divisor, dtype=result.dtype))
        return is_exact & (work.round(result * divisor * reciprocal) == result)


def _of_matrix(matrix: Tensor) -> Tensor:
    if matrix.dim() < 2 or not matrix.numel():
        return finite_size(matrix)
    largest: Tensor = finite_size(matrix).amax((-2, -1), keepdim=True)
    return largest * float(max(matrix.shape[-2:]) ** 0.5)


def _of_factors(matrix: Tensor) -> Tensor:
    """The largest entry of |L| |U|, for the matrix or its transpose, as either may be factored."""
    if not (matrix.numel() and matrix.isfinite().all()):
        return torch.zeros(())
    products = (
        (finite_size(lower) @ finite_size(upper)).nan_to_num(0.0, 0.0).amax((-2, -1), keepdim=True)
        for _, lower, upper in map(torch.linalg.lu, (matrix, matrix.mT))
    )
    return torch.maximum(*products)
