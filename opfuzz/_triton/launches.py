"""What the hooks are to do during a call of the op, and what they saw."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from opfuzz._core.case import TRIAL, Launch
from opfuzz._core.errors import OpfuzzError

Program = tuple[int, int, int]
_BLOCK_SIZES = range(4, 2**16 + 1)


class KernelError(RuntimeError):
    """What the compiler or CUDA would have raised."""


class GridError(KernelError):
    """A grid past CUDA's limits."""


class StaticAssertionError(AssertionError):
    """A `tl.static_assert` failed."""


class TooSlow(OpfuzzError):
    """The interpreter gave up on a launch, which says nothing about the kernel."""


class Site(NamedTuple):
    """A line of a kernel."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


@dataclass(frozen=True)
class Access:
    """One lane of a load, a store or an atomic."""

    verb: str
    kernel: str
    site: Site
    program: Program
    # The kernel's argument that the pointer came from, and the offset from it in elements.
    argument: str
    offset: int

    def __str__(self) -> str:
        verb = {"load": "loads", "store": "stores to", "atomic": "updates"}[self.verb]
        return f"program {self.program} {verb} {self.argument}[{self.offset}] at {self.site}"


@dataclass(frozen=True)
class Stray:
    """An access outside its tensor."""

    access: Access
    # The tensor's shape and strides, as text.
    tensor: str
    phase: str
    # If the offset has wrapped: what it should have been, and the lines where int32 overflowed.
    meant: int | None = None
    overflows: tuple[Site, ...] = ()

    @property
    def is_plain_load(self) -> bool:
        return self.access.verb == "load" and self.meant is None

    def __str__(self) -> str:
        access = self.access
        start = "In the backward, in" if self.phase == "backward" else "In"
        text = f"{start} {access.kernel}, {access}, outside a tensor of {self.tensor}."
        if self.meant is None:
            return text
        return f"{text} The offset wrapped around in 32 bits, and should be {self.meant}."


@dataclass
class Launches:
    plan: Launch = field(default_factory=lambda: Launch(garbage=0))
    # For shuffling the programs. With None, each launch has another order.
    seed: int | None = 0
    timeout: float = math.inf
    # Is told of each config before it runs, since it may crash the process.
    on_config: Callable[["Launches"], None] = lambda launches: None
    # The masked loads that give 0 in place of the plan's garbage.
    zeroed: frozenset[Site] = frozenset()
    # Whether to look for `conflict`, which is slow.
    traces: bool = False
    # The op's inputs, while it runs.
    inputs: Mapping[str, Any] = field(default_factory=dict)
    phase: str = "forward"
    began: float = 0.0

    interpreted: int = 0
    compiled: int = 0
    compilations: int = 0
    compile_seconds: float = 0.0
    # The most programs that one interpreted launch had.
    programs: int = 0
    # By kernel: the config that ran, and those that could have.
    configs: dict[str, str] = field(default_factory=dict)
    options: dict[str, list[str]] = field(default_factory=dict)
    # As (kernel, config), those that the autotuner would pass over, as they do not compile or fit.
    unusable: set[tuple[str, str]] = field(default_factory=set)
    # Each autotuner and key that a trial was made for.
    tuned: set[object] = field(default_factory=set)
    strays: dict[Site, Stray] = field(default_factory=dict)
    # For each masked load without `other`, the first lane that was masked off.
    undefined: dict[Site, Access] = field(default_factory=dict)
    # Two programs' accesses of one element, neither of them atomic, and at least one a store.
    conflict: tuple[Access, Access] | None = None
    # The kernels whose `allow_tf32` was overridden.
    overridden: set[str] = field(default_factory=set)
    # The kernels' constexpr arguments that may be block sizes.
    blocks: set[int] = field(default_factory=set)

    def note_blocks(self, constants: Iterable[object]) -> None:
        self.blocks.update(n for n in constants if type(n) is int and n in _BLOCK_SIZES)

    def __bool__(self) -> bool:
        return bool(self.interpreted or self.compiled or self.configs)

    def as_run(self, is_over: bool = True) -> Launch:
        """The plan with the configs that ran. Once all is over, without what played no part."""
        plan, plain = self.plan, Launch()
        several = {kernel: texts for kernel, texts in self.options.items() if len(texts) > 1}
        if not is_over:
            return replace(plan, configs=plan.configs | self.configs, options=several)
        return Launch(
            configs={
                k: text for k, text in self.configs.items() if k.removesuffix(TRIAL) in several
            },
            turn=plan.turn if several else plain.turn,
            has_trial=bool(self.tuned),
            order=plan.order if self.programs > 1 else plain.order,
            garbage=(plan.garbage if self.undefined or self.strays else 0) or plain.garbage,
            is_dry=plan.is_dry,
            options=several,
            has_programs=self.programs > 1,
        )

    @contextlib.contextmanager
    def during(self, phase: str, inputs: Mapping[str, Any] = {}) -> Iterator[None]:
        global current
        # A global, because autograd runs a GPU's backward in a thread of its own.
        outer, current = current, self
        self.phase, self.began, self.inputs = phase, time.monotonic(), inputs
        try:
            yield
        finally:
            current, self.inputs = outer, {}


# Outside the op's calls, as in a reference, this is one that nobody reads.
current = Launches()
