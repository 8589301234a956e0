"""Converts a case to JSON and named tensors, and back. Decoding validates every field."""

import hashlib
import math
from dataclasses import asdict
from dataclasses import fields as parts_of
from typing import Any

import torch
from torch import Tensor

from opfuzz._core import formats
from opfuzz._core.case import (
    ORDERS,
    Case,
    Launch,
    Operand,
    Plant,
    Skip,
    UpstreamPlan,
    as_bytes,
    dtype_name,
    is_float8,
    torch_dtype,
)
from opfuzz._core.errors import CaseError
from opfuzz._core.fills import KINDS, Fill, Patch
from opfuzz._core.formats import Scalar
from opfuzz._core.layouts import compacted, is_sparse
from opfuzz._corpus.fields import Fields
from opfuzz._spec.sizes import MAX_ELEMENTS, MAX_PARTIAL_ELEMENTS

# Enough storage for the largest input in the layout with the widest strides.
_MAX_EXTENT = 64 * MAX_ELEMENTS
# An output, and so its upstream gradient, may be larger than any input.
_MAX_FILLED = MAX_PARTIAL_ELEMENTS


def encode(case: Case, tensors: dict[str, Tensor], prefix: str = "") -> dict[str, Any]:
    """Adds the case's tensors to `tensors`, and returns JSON that refers to them.

    A case's folder is named after the repr of the result, so any change here renames new cases.
    """

    def add_tensor(key: str, values: Tensor) -> str:
        real = torch.view_as_real(values) if values.is_complex() else values
        # Not every version of safetensors knows every float8.
        real = real.view(torch.uint8) if is_float8(real.dtype) else real
        tensors[prefix + key] = real.clone(memory_format=torch.contiguous_format)
        return prefix + key

    def fill(key: str, given: Fill) -> dict[str, Any]:
        patch = given.patch
        return {
            "kind": given.kind,
            "seed": given.seed,
            "low": _encode_scalar(given.low),
            "high": _encode_scalar(given.high),
            "rows": None if given.rows is None else add_tensor(f"{key}.rows", given.rows),
            "patch": patch
            and {"tensor": add_tensor(f"{key}.patch", patch.values), "indices": patch.indices},
            "sha256": _checksum(given.on("cpu")),
        }

    def operand(key: str, value: Operand) -> dict[str, Any]:
        return {
            **(
                {"fill": fill(key, value.fill)}
                if value.fill
                else {"tensor": add_tensor(key, value.values)}
            ),
            "dtype": dtype_name(value.dtype),
            "shape": value.shape,
            "layout": value.layout,
            "strides": value.strides,
            "offset": value.offset,
        }

    def other_calls(key: str, cases: tuple[Case, ...]) -> list[dict[str, Any]]:
        return [encode(other, tensors, f"{key}.{index}.") for index, other in enumerate(cases)]

    return {
        "dtype": case.dtype,
        "dims": case.dims,
        "inputs": {
            name: operand(f"inputs.{name}", v)
            if isinstance(v, Operand)
            else {"value": _encode_scalar(v)}
            for name, v in case.inputs.items()
        },
        "parameters": {n: operand(f"parameters.{n}", o) for n, o in case.parameters.items()},
        "upstream": {str(i): operand(f"upstream.{i}", o) for i, o in case.upstream.items()},
        "upstream_plan": case.upstream_plan and asdict(case.upstream_plan),
        "seed": case.seed,
        "rng_state": {
            kind: add_tensor(f"rng.{kind}", state) for kind, state in case.rng_state.items()
        },
        "skip": case.skip and asdict(case.skip),
        "plant": case.plant and asdict(case.plant),
        "draws": case.draws,
        "poison": case.poison,
        "deterministic": case.deterministic,
        "earlier": other_calls("earlier", case.earlier),
        "between": other_calls("between", case.between),
        **({"launch": _encode_launch(case.launch)} if case.launch != Launch() else {}),
    }


def has_fills(case: Case) -> bool:
    others = case.earlier + case.between
    return any(operand.fill for operand in case.operands.values()) or any(map(has_fills, others))


def decode(fields: Fields, tensors: dict[str, Tensor], nested: bool = False) -> Case:
    def operands(key: str) -> dict[str, Operand]:
        part = fields.part(key)
        return {name: _operand(part.part(name), tensors) for name in part.data}

    def operand_or_scalar(entry: Fields) -> "Operand | Scalar":
        if "value" in entry.data:
            return _scalar(entry, entry.data["value"])
        return _operand(entry, tensors)

    def other_calls(key: str) -> tuple[Case, ...]:
        if nested and fields.parts(key):
            raise fields.error(key)
        return tuple(decode(other, tensors, nested=True) for other in fields.parts(key))

    dims, inputs, states = map(fields.part, ("dims", "inputs", "rng_state"))
    if not all(key.isdecimal() and len(key) < 9 for key in fields.part("upstream").data):
        raise fields.error("upstream")
    plan = skip = plant = None
    if fields.has("skip"):
        part = fields.part("skip")
        skip = Skip(part.get("device", str), part.count("count"))
    if fields.has("plant"):
        part = fields.part("plant")
        plant = Plant(part.count("site"), part.count("position"), part.get("is_high", bool))
    if fields.has("upstream_plan"):
        part = fields.part("upstream_plan")
        plan = UpstreamPlan(part.get("style", str), part.get("layout", str), part.count("seed"))
    return Case(
        dtype=fields.one_of("dtype", formats.NAMES),
        dims={name: dims.count(name) for name in dims.data},
        inputs={name: operand_or_scalar(inputs.part(name)) for name in inputs.data},
        upstream={int(key): operand for key, operand in operands("upstream").items()},
        upstream_plan=plan,
        parameters=operands("parameters"),
        seed=fields.count("seed"),
        rng_state={kind: _tensor(states, kind, tensors, "uint8") for kind in states.data},
        skip=skip,
        plant=plant,
        draws=fields.count("draws") if "draws" in fields.data else 0,
        poison=fields.count("poison", 256),
        deterministic=fields.get("deterministic", bool),
        earlier=other_calls("earlier"),
        between=other_calls("between"),
        launch=_launch(fields.part("launch")) if fields.has("launch") else Launch(),
    )


def _encode_launch(launch: Launch) -> dict[str, Any]:
    return {part.name: getattr(launch, part.name) for part in parts_of(launch) if part.compare}


def _launch(fields: Fields) -> Launch:
    return Launch(
        configs=fields.mapping("configs", str),
        turn=fields.count("turn"),
        has_trial=fields.get("has_trial", bool),
        order=fields.one_of("order", ORDERS),
        garbage=fields.count("garbage", 256),
        is_dry=fields.get("is_dry", bool),
    )


def _encode_scalar(value: Scalar) -> Any:
    # JSON has no NaN or infinity, and some tools rewrite 1.0 as 1.
    if isinstance(value, float):
        return {"float": repr(value)}
    return [_encode_scalar(item) for item in value] if isinstance(value, tuple) else value


def _scalar(entry: Fields, value: Any, depth: int = 0) -> Scalar:
    if isinstance(value, list) and depth < 20:
        return tuple(_scalar(entry, item, depth + 1) for item in value)
    if value is None or isinstance(value, int | float | str):
        return value
    try:
        return float(value["float"])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise entry.error("value") from None


def _tensor(fields: Fields, key: str, tensors: dict[str, Tensor], dtype: str) -> Tensor:
    values = tensors.get(fields.get(key, str))
    if values is not None and dtype in formats.COMPLEX and values.shape[-1:] == (2,):
        is_pairs = values.dtype in (torch.float32, torch.float64)
        values = torch.view_as_complex(values.clone()) if is_pairs else None
    if values is not None and dtype in formats.FLOAT8 and values.dtype == torch.uint8:
        values = values.view(torch_dtype(dtype))
    if values is None or dtype_name(values.dtype) != dtype:
        raise fields.error(key)
    return values.clone()


def _operand(fields: Fields, tensors: dict[str, Tensor]) -> Operand:
    values: Tensor | Fill = (
        _fill(fields, tensors)
        if fields.has("fill")
        else _tensor(fields, "tensor", tensors, fields.get("dtype", str))
    )
    strides, least = fields.each("strides", int), int(isinstance(values, Fill))
    if fields.each("shape", int) != tuple(values.shape):
        raise fields.error("shape")
    if len(strides) != len(values.shape) or not all(least <= stride < 2**62 for stride in strides):
        raise fields.error("strides")
    place = fields.get("layout", str), strides, fields.count("offset", 2**62)
    operand = (
        Operand.of_fill(values, *place) if isinstance(values, Fill) else Operand(values, *place)
    )
    # Of a huge tensor's span, only what lies around its slices is ever touched.
    touched = compacted(operand, 0) if is_sparse(operand) else operand
    if touched.extent > min(_MAX_EXTENT, 64 * operand.elements + 2**20):
        raise CaseError(f"a tensor's strides and offset span {operand.extent:,} elements.")
    if operand.fill and _checksum(operand.fill.on("cpu")) != fields.part("fill").get("sha256", str):
        raise CaseError(
            "a tensor that is made from its fill does not match its checksum, so it is not the one "
            "that failed. Was case.json edited?"
        )
    return operand


def _checksum(values: Tensor) -> str:
    return hashlib.sha256(as_bytes(values).numpy().data).hexdigest()


def _fill(owner: Fields, tensors: dict[str, Tensor]) -> Fill:
    fields, shape = owner.part("fill"), owner.each("shape", int)
    name = owner.one_of("dtype", formats.FLOATS + formats.EXACT)
    if not shape or min(shape) < 1 or math.prod(shape) > _MAX_FILLED:
        raise owner.error("shape")
    kind, rows, patch = fields.one_of("kind", KINDS), None, None
    low, high = (_scalar(fields, fields.data.get(key)) for key in ("low", "high"))
    wanted = int if kind == "integers" else (int, float)
    if not (isinstance(low, wanted) and isinstance(high, wanted)):
        raise fields.error("low")
    if not (-(2**63) <= low <= high < 2**63 and high - low < 2**62):  # type: ignore[operator]
        raise fields.error("high")
    if kind == "rows":
        rows = _tensor(fields, "rows", tensors, name)
        if rows.dim() != 2 or not len(rows) or rows.shape[1] not in (1, shape[-1]):
            raise fields.error("rows")
    if fields.has("patch"):
        patch = _patch(fields.part("patch"), tensors, shape, name)
    return Fill(shape, torch_dtype(name), kind, fields.count("seed"), low, high, rows, patch)


def _patch(fields: Fields, tensors: dict[str, Tensor], shape: tuple[int, ...], dtype: str) -> Patch:
    values, indices = _tensor(fields, "tensor", tensors, dtype), fields.get("indices", list)
    if not len(indices) == values.dim() == len(shape) or not values.numel():
        raise fields.error("indices")
    for own, count, size in zip(indices, values.shape, shape):
        is_listed = isinstance(own, list) and all(type(i) is int and 0 <= i < size for i in own)
        if not (count == size if own is None else is_listed and count == len(own) == len({*own})):
            raise fields.error("indices")
    return Patch(tuple(own and tuple(own) for own in indices), values)
