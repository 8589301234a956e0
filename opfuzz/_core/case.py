"""The plain data that moves between generating, judging, shrinking and the corpus."""

import hashlib
import math
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from opfuzz._core.fills import Fill
from opfuzz._core.formats import Scalar, format_of

_HASHED_BYTES = 512


@dataclass(frozen=True)
class Operand:
    """A tensor's values, contiguous on the CPU, and how the op finds them laid out in memory."""

    values: Tensor
    layout: str
    strides: tuple[int, ...]
    offset: int
    # What makes the values of a large tensor, when they are first read. `replace` drops it.
    fill: Fill | None = field(default=None, init=False, compare=False)

    @classmethod
    def of_fill(cls, fill: Fill, layout: str, strides: tuple[int, ...], offset: int) -> "Operand":
        operand = object.__new__(cls)
        vars(operand).update(layout=layout, strides=strides, offset=offset, fill=fill)
        return operand

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor:
            if name != "values" or not self.fill:
                raise AttributeError(name)
            return vars(self).setdefault(name, self.fill.on("cpu"))

    def __getstate__(self) -> dict[str, Any]:
        """Only the fill is sent to another process."""
        return {k: v for k, v in vars(self).items() if k != "values" or not self.fill}

    def on(self, device: torch.device) -> Tensor:
        """The values, which must not be changed. A fill is made on the device itself."""
        if not self.fill or device.type == "cpu":
            return self.values.to(device)
        values = self.fill.on(device)
        if not self.is_made:
            vars(self)["values"] = values.cpu()
        return values

    @property
    def is_made(self) -> bool:
        """Whether the host holds its values."""
        return "values" in vars(self)

    def release(self) -> None:
        """Frees values that can be made again."""
        if self.fill:
            vars(self).pop("values", None)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.fill.shape if self.fill else tuple(self.values.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.fill.dtype if self.fill else self.values.dtype

    @property
    def elements(self) -> int:
        return math.prod(self.fill.shape) if self.fill else self.values.numel()

    @property
    def is_huge(self) -> bool:
        """Whether it has an offset that does not fit in int32."""
        return self.extent > 2**31

    @property
    def extent(self) -> int:
        """How many elements the storage needs."""
        if not self.elements:
            return self.offset
        return self.offset + 1 + sum((n - 1) * s for n, s in zip(self.shape, self.strides))


@dataclass(frozen=True)
class Frozen:
    """A tensor's values, in a form that can be compared and hashed as a dim's can."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    data: bytes = field(repr=False)

    @classmethod
    def of(cls, values: Tensor) -> "Frozen":
        return cls(values.dtype, tuple(values.shape), as_bytes(values).numpy().tobytes())

    def tensor(self) -> Tensor:
        values = torch.empty(self.shape, dtype=self.dtype)
        as_bytes(values).numpy()[:] = np.frombuffer(self.data, np.uint8)
        return values

    def widened(self) -> Tensor:
        return widen(self.tensor())


@dataclass(frozen=True)
class UpstreamPlan:
    """How to make upstream gradients, whose shapes are unknown until the op has run."""

    style: str
    layout: str
    seed: int


@dataclass(frozen=True)
class Plant:
    """Forces one of the random numbers that a random op draws to an extreme value."""

    site: int
    position: int
    is_high: bool


@dataclass(frozen=True)
class Skip:
    """How far to advance the RNG of one type of device after seeding it."""

    device: str
    count: int


ORDERS = "ascending", "descending", "shuffled", "interleaved"
# After a kernel's name in `Launch.configs`, for the config of its trial launch.
TRIAL = " trial"


@dataclass(frozen=True)
class Launch:
    """How the op's Triton kernels are launched."""

    # By kernel, its autotune config. For any other kernel, `turn` picks one.
    configs: dict[str, str] = field(default_factory=dict)
    turn: int = 0
    # Whether the autotuner meets a new key, and so makes a trial launch first.
    has_trial: bool = False
    # Under the interpreter: one of ORDERS, and the byte that a masked load without `other` gives.
    order: str = ORDERS[0]
    garbage: int = 0xFF
    # Whether only the grids are checked, and no program runs.
    is_dry: bool = False
    # Seen when it ran, and not saved: each kernel's configs, and whether an order could matter.
    options: dict[str, list[str]] = field(default_factory=dict, compare=False, repr=False)
    has_programs: bool = field(default=False, compare=False, repr=False)


@dataclass(frozen=True)
class Case:
    dtype: str
    dims: dict[str, int]
    inputs: dict[str, "Operand | Scalar"]
    # By position among the op's outputs.
    upstream: dict[int, Operand] = field(default_factory=dict)
    upstream_plan: UpstreamPlan | None = None
    # A module's parameters, by name. Missing ones are generated from `seed`.
    parameters: dict[str, Operand] = field(default_factory=dict)
    seed: int = 0
    # By device type, the RNG state just before the call. If it is missing, `seed` sets it.
    rng_state: dict[str, Tensor] = field(default_factory=dict)
    # For a random op: its RNG state, as an offset from `seed`.
    skip: Skip | None = None
    # A random number to force, if no seed is known that gives it.
    plant: Plant | None = None
    # The least number of draws to make.
    draws: int = 0
    # The byte that fills guard bands and fresh allocations.
    poison: int = 0xFF
    # Whether torch's deterministic mode is on, which also poisons what C++ code allocates.
    deterministic: bool = False
    # Calls made before this one, and between its forward and its backward.
    earlier: tuple["Case", ...] = ()
    between: tuple["Case", ...] = ()
    # It applies to those calls too.
    launch: Launch = field(default_factory=Launch)

    @property
    def tensors(self) -> dict[str, Operand]:
        return {name: v for name, v in self.inputs.items() if isinstance(v, Operand)}

    @property
    def operands(self) -> dict[str | int, Operand]:
        """Tensor inputs and parameters by name, and upstream gradients by position."""
        return dict([*self.tensors.items(), *self.parameters.items(), *self.upstream.items()])

    def with_operand(self, key: str | int) -> Callable[[Operand], "Case"]:
        if isinstance(key, str) and key in self.parameters:
            return lambda operand: replace(self, parameters=self.parameters | {key: operand})
        if isinstance(key, str):
            return lambda operand: replace(self, inputs=self.inputs | {key: operand})
        return lambda operand: replace(self, upstream=self.upstream | {key: operand})

    @property
    def sizes(self) -> dict[str, Any]:
        """The dims and scalars, which are what shapes and ranges depend on."""
        return self.dims | {n: v for n, v in self.inputs.items() if not isinstance(v, Operand)}

    def sizes_with(self, names: Collection[str]) -> dict[str, Any]:
        """With the values of these tensors, as a size may depend on those."""
        tensors = self.tensors.items() if names else ()
        return self.sizes | {n: Frozen.of(o.values) for n, o in tensors if n in names}

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {name: list(operand.shape) for name, operand in self.tensors.items()}

    @property
    def layouts(self) -> dict[str, str]:
        return {name: operand.layout for name, operand in self.tensors.items()}

    @property
    def elements(self) -> int:
        return sum(operand.elements for operand in self.tensors.values())

    @property
    def is_huge(self) -> bool:
        return any(operand.is_huge for operand in self.operands.values())

    def fingerprint(self) -> bytes:
        """Equal for cases whose inputs are equal, bit for bit, or have equal fills."""
        digest = hashlib.blake2b(repr((self.dtype, self.sizes)).encode(), digest_size=8)
        for operand in self.tensors.values():
            if operand.fill:
                digest.update(repr((operand.fill.key, operand.strides, operand.offset)).encode())
                continue
            # Only the first bytes are hashed. A CRC, which is ten times as fast, covers the rest.
            data = np.ascontiguousarray(as_array(operand.values)).reshape(-1).view(np.uint8).data
            facts = operand.shape, operand.strides, operand.offset, zlib.crc32(data)
            digest.update(repr(facts).encode() + data[:_HASHED_BYTES])
        return digest.digest()


def as_array(tensor: Tensor) -> NDArray[Any]:
    """The same bits, in NumPy, which has neither bfloat16 nor float8."""
    if tensor.is_floating_point() and not format_of(tensor.dtype).is_in_numpy:
        tensor = tensor.view(torch.int16 if tensor.itemsize == 2 else torch.uint8)
    return tensor.numpy(force=True)


def as_bytes(tensor: Tensor) -> Tensor:
    """A flat uint8 tensor of the values' bits."""
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous().view(-1)
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)


def same_bits(one: Tensor, other: Tensor) -> bool:
    is_alike = (one.shape, one.dtype) == (other.shape, other.dtype)
    return is_alike and torch.equal(as_bytes(one), as_bytes(other))


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_inexact(tensor: Tensor | Operand) -> bool:
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.itemsize == 1 and dtype.is_floating_point


def is_differentiable(tensor: Tensor | Operand) -> bool:
    """Gradients are not kept in float8, though autograd would let them be."""
    return is_inexact(tensor) and tensor.dtype.itemsize > 1


def computable(tensor: Tensor) -> Tensor:
    """In float32 if it is float8, which torch can store and cast, but do little else with."""
    return tensor.float() if is_float8(tensor.dtype) else tensor


def widen(tensor: Tensor) -> Tensor:
    """The tensor in float64 or complex128. Integers stay as they are."""
    if tensor.dtype.is_floating_point:
        return tensor.double()
    return tensor.to(torch.complex128) if tensor.dtype.is_complex else tensor


def first_index(mask: Tensor) -> tuple[int, ...]:
    return tuple(mask.nonzero()[0].cpu().tolist())


def is_index(output: Any) -> bool:
    return isinstance(output, Tensor) and not is_inexact(output) and output.dtype != torch.bool
