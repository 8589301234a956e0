"""Every load, store and atomic of an interpreted kernel passes through here."""

import functools
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from opfuzz._triton.interpreter.arithmetic import Arithmetic, numpy_dtype
from opfuzz._triton.interpreter.memory import Memory, Pointer
from opfuzz._triton.interpreter.narrow import Array
from opfuzz._triton.interpreter.programs import Programs
from opfuzz._triton.launches import Access, Launches, Site, Stray

# A program that reads the same value from the same place so often is waiting for another.
_POLLS, _PLAIN_POLLS = 2, 256
# Block pointers pad with zeros on a GPU even if not asked to, and most kernels rely on it.
_PADDED = ("_block_ptr.load", "InterpreterBuilder.create_tensor_pointer_load")
_MOST_TRACED = 2**20


@dataclass
class Running:
    """One launch."""

    kernel: str
    seen: Launches
    programs: Programs
    # Those of its pointer arguments.
    memories: list[Memory]
    overflows: dict[Site, None] = field(default_factory=dict)
    polls: Counter[object] = field(default_factory=Counter)
    # By address, the last store and its value, and the loads since.
    stores: dict[int, tuple[Access, Any]] = field(default_factory=dict)
    loads: dict[int, Access] = field(default_factory=dict)

    @functools.cached_property
    def is_huge(self) -> bool:
        """Whether an argument spans so much memory that an offset may wrap."""
        return any(memory.is_huge for memory in self.memories)

    @functools.cached_property
    def inputs(self) -> list[Memory]:
        """A kernel may also reach these through their addresses."""
        tensors = (item for item in self.seen.inputs.items() if getattr(item[1], "is_cpu", False))
        return [Memory(name, t, t.untyped_storage().data_ptr()) for name, t in tensors]


class Builder(Arithmetic):
    running: Running

    def create_get_program_id(self, axis: int) -> Any:
        self.grid_idx = self.running.programs.current
        return super().create_get_program_id(axis)

    def create_masked_load(self, ptrs: Any, mask: Any, other: Any, *rest: Any, **more: Any) -> Any:
        mask = _as_handle(mask)
        inside = self._inside("load", ptrs, mask)
        if inside is not mask or (other is None and not mask.data.all()):
            other = self._with_garbage(ptrs, mask, other)
        load = super().create_masked_load
        result = load(ptrs, inside, other, *rest, **more)
        self._trace("load", ptrs, inside, result)
        is_volatile = more.get("is_volatile", rest[-1] if rest else False)
        if is_volatile or ptrs.data.size == 1:
            polls = _POLLS if is_volatile else _PLAIN_POLLS
            self._poll(ptrs, inside, result, polls)
        return result

    def create_masked_store(self, ptrs: Any, value: Any, mask: Any, *rest: Any) -> None:
        self._before_writing()
        inside = self._inside("store", ptrs, _as_handle(mask))
        self._trace("store", ptrs, inside, value)
        super().create_masked_store(ptrs, value, inside, *rest)
        self._after_writing(ptrs)

    def create_atomic_rmw(self, op: Any, ptrs: Any, value: Any, mask: Any, *rest: Any) -> Any:
        self._before_writing()
        inside = self._inside("atomic", ptrs, mask)
        if value.dtype.scalar.name in ("bf16", "fp16") and op.name == "FADD":
            old = self._add_halves(ptrs, value, inside)
        else:
            old = super().create_atomic_rmw(op, ptrs, value, inside, *rest)
        self._after_writing(ptrs)
        if ptrs.data.size == 1 or not value.dtype.scalar.is_floating():
            self._poll(ptrs, inside, old, _POLLS)
        return old

    def create_atomic_cas(self, ptrs: Any, expected: Any, *rest: Any) -> Any:
        self._before_writing()
        every = TensorHandle(np.ones(ptrs.data.shape, bool), tl.int1)
        if self._inside("atomic", ptrs, every) is not every:
            return expected
        old = super().create_atomic_cas(ptrs, expected, *rest)
        self._after_writing(ptrs)
        self._poll(ptrs, every, old, _POLLS)
        return old

    def create_bitcast(self, source: Any, dtype: Any) -> Any:
        result = super().create_bitcast(source, dtype)
        if isinstance(source.dtype, Pointer) and result.dtype.is_ptr():
            result.dtype = Pointer(result.dtype, source.dtype.memory)
        return result

    def create_int_to_ptr(self, source: Any, dtype: Any) -> Any:
        result = super().create_bitcast(source, dtype)
        for memory in self.running.inputs + self.running.memories:
            if not memory.outside(result.data, 1).any():
                return TensorHandle(result.data, Pointer(result.dtype, memory))
        return result

    def create_select(self, condition: Any, x: Any, y: Any) -> Any:
        result = TensorHandle(np.where(condition.data, x.data, y.data), y.dtype.scalar)
        if isinstance(y.dtype, Pointer) and getattr(x.dtype, "memory", 0) is not y.dtype.memory:
            if condition.data.all():
                result.dtype = x.dtype
            elif condition.data.any():
                result.dtype = tl.pointer_type(y.dtype.element_ty)
        return result

    def binary_op(self, x: Any, y: Any, op: Callable[..., Array]) -> Any:
        result = super().binary_op(x, y, op)
        may_wrap = self.running.is_huge and op in (np.add, np.multiply) and x.data.itemsize == 4
        if may_wrap and x.dtype.is_int() and (op(x.data, y.data, dtype=float) != result.data).any():
            self.running.overflows[_site()[0]] = None
        return result

    def _inside(self, verb: str, ptrs: Any, mask: Any) -> Any:
        """The mask without the lanes that leave their tensor. Those are recorded, and not run."""
        if not isinstance(ptrs.dtype, Pointer):
            return mask
        memory, running = ptrs.dtype.memory, self.running
        outside = memory.outside(ptrs.data, _width(ptrs)) & mask.data
        if not outside.any():
            return mask
        # Only the distance between two addresses leads over the guard bands into another input.
        if any(not other.outside(ptrs.data[mask.data], 1).any() for other in running.inputs):
            return mask
        if (site := _site()[0]) not in running.seen.strays:
            address = int(ptrs.data[outside][0])
            meant = memory.unwrapped(address, _width(ptrs))
            access, overflows = self._access(verb, site, ptrs, address), tuple(running.overflows)
            stray = Stray(access, str(memory), running.seen.phase, meant, overflows)
            running.seen.strays[site] = stray
        return TensorHandle(mask.data & ~outside, tl.int1)

    def _with_garbage(self, ptrs: Any, mask: Any, other: Any) -> Any:
        """What the lanes get that load nothing."""
        seen, dtype = self.running.seen, ptrs.get_element_ty()
        garbage = np.zeros(ptrs.data.shape, numpy_dtype(dtype))
        garbage.view(np.uint8)[...] = seen.plan.garbage
        if other is None and not mask.data.all():
            site, is_padded = _site()
            if is_padded or site in seen.zeroed:
                other = TensorHandle(np.zeros_like(garbage), dtype)
            elif site not in seen.undefined:
                address = int(ptrs.data[~mask.data][0])
                seen.undefined[site] = self._access("load", site, ptrs, address)
        kept = garbage if other is None else np.where(mask.data, garbage, other.data)
        return TensorHandle(kept, dtype)

    def _access(self, verb: str, site: Site, ptrs: Any, address: int) -> Access:
        memory, running = getattr(ptrs.dtype, "memory", None), self.running
        name, offset = (memory.name, memory.offset(address, _width(ptrs))) if memory else ("?", 0)
        return Access(verb, running.kernel, site, running.programs.current, name, offset)

    def _before_writing(self) -> None:
        if self.running.programs.interleaves:
            self.running.programs.pause()

    def _after_writing(self, ptrs: Any) -> None:
        if (programs := self.running.programs).watched:
            programs.wake(ptrs.data.ravel().tolist())

    def _poll(self, ptrs: Any, mask: Any, value: Any, polls: int) -> None:
        """Lets a program that spins wait until the memory changes."""
        running = self.running
        key = running.programs.current, ptrs.data.tobytes(), value.data.tobytes()
        running.polls[key] += 1
        if running.polls[key] >= polls:
            now = self._peek(ptrs, mask).tobytes()
            watched = ptrs.data[mask.data].tolist()
            running.programs.wait(watched, lambda: self._peek(ptrs, mask).tobytes() != now)

    def _peek(self, ptrs: Any, mask: Any) -> Array:
        dtype = numpy_dtype(ptrs.get_element_ty())
        values: Array = _RAW.load(ptrs.data, mask.data, np.zeros(ptrs.data.shape, dtype), dtype)
        return values

    def _add_halves(self, ptrs: Any, value: Any, mask: Any) -> Any:
        """In rounds, as lanes with the same address must each see the sum so far."""
        old, todo = np.zeros(ptrs.data.shape, value.data.dtype), mask.data.copy()
        while todo.any():
            lanes, now = np.flatnonzero(todo), np.zeros(todo.shape, bool)
            now.flat[lanes[np.unique(ptrs.data.flat[lanes], return_index=True)[1]]] = True
            held = TensorHandle(self._peek(ptrs, TensorHandle(now, tl.int1)), value.dtype.scalar)
            _RAW.store(ptrs.data, self.create_fadd(held, value).data, now)
            old, todo = np.where(now, held.data, old), todo & ~now
        return TensorHandle(old, value.dtype.scalar)

    def _trace(self, verb: str, ptrs: Any, mask: Any, value: Any) -> None:
        running, seen = self.running, self.running.seen
        if not seen.traces or seen.conflict or len(running.loads) > _MOST_TRACED:
            return
        site = _site()[0]
        for address, new in zip(ptrs.data[mask.data].tolist(), value.data[mask.data].tolist()):
            access = self._access(verb, site, ptrs, address)
            store, old = running.stores.get(address, (None, None))
            others = [store] if verb == "load" or new != old else []
            others += [running.loads.get(address)] * (verb == "store")
            if other := next((o for o in others if o and o.program != access.program), None):
                seen.conflict = other, access
                return
            if verb == "store":
                running.stores[address] = access, new
            else:
                running.loads.setdefault(address, access)


_RAW = sys.modules["triton.runtime.interpreter"]._interpreter


def _as_handle(mask: Any) -> Any:
    """Before Triton 3.7, a block pointer's or a descriptor's mask is a bare array."""
    return TensorHandle(mask, tl.int1) if isinstance(mask, np.ndarray) else mask


def _width(ptrs: Any) -> int:
    return max(int(ptrs.dtype.element_ty.primitive_bitwidth) // 8, 1)


def _site() -> tuple[Site, bool]:
    """The kernel's present line, and whether that loads through a block pointer."""
    frame: FrameType = sys._getframe(1)
    is_padded = False
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("triton.", "opfuzz._")):
        is_padded |= frame.f_code.co_qualname in _PADDED
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno), is_padded
