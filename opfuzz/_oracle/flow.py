"""Dataflow analysis of a tape: the role of each step, however the reference is written."""

from collections import Counter
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from opfuzz._oracle import aten
from opfuzz._oracle.tape import Step, Tape, Value, slice_key

# The precision that torch's type promotion would give a value. The highest operand decides.
CONSTANT, HALF, FULL = range(3)
# A shorter loop is taken for a formula over a few columns, not a recurrence.
_LONG_LOOP = 4


@dataclass
class Role:
    """The role of a step, which its results share."""

    width: int = CONSTANT
    is_computed: bool = False
    # If it is computed from the slices that a loop takes, that loop's length. Otherwise 0.
    loop: int = 0
    # Whether it is the state that a loop adds to, or that state times its decay.
    is_state: bool = False
    # Whether it is a backward's sum of two gradients.
    is_accumulated: bool = False
    # For each sliced tensor, by storage: the one slice that it depends on, or None for several.
    slices_read: dict[int, object] = field(default_factory=dict)
    # For `x - mean` and its square, that subtraction.
    centre: Step | None = None
    is_square: bool = False
    is_mean: bool = False
    # The names of the inputs that it is computed from.
    inputs: frozenset[str] = frozenset()
    # Whether it reaches a result with no further rounding.
    is_final: bool = False
    is_summed: bool = False
    # Whether a later step rounds it other than by adding. A kernel may then fold a scale into it.
    is_fused: bool = False
    # Whether it leads to a matmul, or to a step with a float32 input.
    is_mixed: bool = False


class Flow:
    def __init__(self, tape: Tape) -> None:
        self.roles: dict[Step, Role] = {}
        # For each operand, the role of the step that produced it.
        self.origins: dict[Value, Role] = {}
        self.reads = Counter(value.storage for step in tape.steps for value in step.floats)
        self.products = sum(map(is_product, tape.steps))
        # Whether a loop carries a sum between iterations, rather than treating each row alone.
        self.is_recurrent = False
        latest = {
            storage: Role(HALF if dtype.itemsize < 4 else FULL, inputs=frozenset([name]))
            for storage, (name, dtype) in tape.inputs.items()
        }
        for step in tape.steps:
            self.origins |= {value: latest.get(value.storage) or Role() for value in step.operands}
            self.roles[step] = role = self._role(tape, step)
            latest |= {value.storage: role for value in step.results}
        self._mark_uses(tape)

    def is_carried(self, step: Step) -> bool:
        role = self.roles[step]
        return (
            self.is_recurrent and role.is_state and role.loop >= _LONG_LOOP and not role.is_summed
        )

    def _role(self, tape: Tape, step: Step) -> Role:
        before = [self.origins[value] for value in step.floats]
        role = Role(
            max((own.width for own in before), default=CONSTANT),
            step.rounds or any(own.is_computed for own in before),
            inputs=frozenset().union(*(own.inputs for own in before)),
            is_accumulated=step.is_backward and step.name == "add" and len(before) > 1,
            is_mean=step.is_sum
            or (step.name in ("mul", "div") and [r.is_mean for r in before] == [True]),
        )
        if tape.slices and step.name not in ("stack", "cat", "copy", "select_backward"):
            loops = [tape.slices.get(slice_key(v), self.origins[v].loop) for v in step.floats]
            role.loop = max(loops, default=0)
            is_decayed = step.name in ("mul", "clone") and any(own.is_state for own in before)
            is_added = step.name in (*aten.ADDS, "addmm", "baddbmm") and len(before) > 1
            role.is_state = role.loop > 0 and (is_added or is_decayed)
            for value, own in zip(step.floats, before):
                taken = (
                    {value.storage: slice_key(value)}
                    if slice_key(value) in tape.slices
                    else own.slices_read
                )
                role.slices_read |= {
                    s: key if role.slices_read.get(s, key) == key else None
                    for s, key in taken.items()
                }
            self.is_recurrent |= is_added and (role.loop == 1 or None in role.slices_read.values())
        if step.name == "sub" and len(before) == 2 and before[1].is_mean:
            role.centre = step
        elif step.name in ("abs", "mul", "pow") and len({v.storage for v in step.floats}) == 1:
            role.is_square = len(before) == 2 or (step.name == "pow" and step.args[1] == 2)
            is_kept = step.floats[0].is_whole and (role.is_square or step.name == "abs")
            role.centre = before[0].centre if is_kept else None
        return role

    def _mark_uses(self, tape: Tape) -> None:
        final = {value.storage for value in tape.results}
        summed, fused, mixed = set[int](), set[int](), set[int]()
        for step in reversed(tape.steps):
            role, own = self.roles[step], {value.storage for value in step.results}
            role.is_final, role.is_summed, role.is_fused, role.is_mixed = (
                not own.isdisjoint(later) for later in (final, summed, fused, mixed)
            )
            read = {value.storage for value in step.floats}
            if role.is_final and not step.rounds:
                final |= read
            if step.name in aten.PLAIN_SUMS or (role.is_summed and not step.rounds):
                summed |= read
            if role.is_fused or (step.rounds and step.name not in aten.ADDS):
                fused |= read
            if role.is_mixed or role.width == FULL or step.name in aten.CONTRACTIONS:
                mixed |= read


_FLOWS: WeakKeyDictionary[Tape, Flow] = WeakKeyDictionary()


def flow_of(tape: Tape) -> Flow:
    if tape not in _FLOWS:
        _FLOWS[tape] = Flow(tape)
    return _FLOWS[tape]


def is_product(step: Step) -> bool:
    """Whether it multiplies or divides two tensors. Scaling by a constant does not count."""
    is_scaling = step.name in ("mul", "div") and len(step.floats) < 2
    return step.rounds and step.name in aten.PRODUCTS and not is_scaling
