"""A recipe: the few choices from which a whole case follows."""

import functools
import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from opfuzz._core.case import Frozen
from opfuzz._core.formats import Scalar
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._generate.dims import Choose, choose_sizes
from opfuzz._generate.domain import all_bounds
from opfuzz._generate.quantiles import at_quantile
from opfuzz._generate.styles import STYLES, UPSTREAM_STYLES
from opfuzz._generate.tensor_input import TensorInput
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec, TensorSpec

# A (style, layout) pair for each tensor input, and a last one for the upstream gradients.
Looks = tuple[tuple[str, str], ...]

_STYLES = tuple(STYLES)
# One unusual input among ordinary ones shows more than if all are unusual at once.
_STYLES_AMONG_OTHERS = _STYLES[:1] * (len(_STYLES) // 2) + _STYLES
_MIXES = ("all ordinary", *["each its own"] * 6, "all alike")
_AIMS = (*[0] * 60, *range(1, 31))


@dataclass(frozen=True)
class Aimed:
    """What came of aiming a recipe."""

    inputs: tuple[tuple[str, Frozen], ...]
    # Each condition that the reference has, as a kind and a label, and whether this case meets it.
    conditions: tuple[tuple[tuple[str, str], bool], ...]
    # Of the case before it was aimed, which is all that other shards know of it.
    fingerprint: bytes


@dataclass(frozen=True)
class Recipe:
    dtype: str
    # Dims and scalars, and the tensors that they or a shape depend on.
    sizes: tuple[tuple[str, "Scalar | Frozen"], ...]
    looks: Looks
    data_seed: int
    op_seed: int
    # Whether a call with other scalars may come before the case.
    allows_earlier_call: bool = True
    # Decides which optional tensors are left out, and which dims broadcast. With 0, none.
    shape_seed: int = 0
    # Its place in the run, which picks the autotune configs.
    turn: int = 0
    # Picks the kind of condition that it is to be aimed at. With 0, none.
    aim: int = 0
    aimed: Aimed | None = None


def make_recipe(
    spec: Spec,
    dtype: str,
    choose: Choose,
    caps: Mapping[str, int] | None = None,
    blocks: tuple[int, ...] = (),
) -> Recipe:
    """`caps` are upper limits on dims, and `blocks` the block sizes of the op's kernels.

    Raises Empty if one choice leaves a later one no option.
    """
    seed = sum(choose(range(100)) * 100**place for place in range(3))
    known = choose_sizes(spec, dtype, choose, seed, caps or {}, blocks)
    all_bounds(spec, dtype, known)
    shapes_vary = any(t.optional or t.broadcast for t in spec.tensors.values())
    shape_seed = choose(range(100)) if shapes_vary else 0
    recipe = Recipe(dtype, tuple(known.items()), (), seed, seed, shape_seed=shape_seed)
    return with_new_fill(spec, recipe, choose)


def with_new_fill(spec: Spec, recipe: Recipe, choose: Choose) -> Recipe:
    """The same sizes, with new styles and layouts, and a new aim."""
    # Aiming runs the reference, and must not run the op.
    aim = choose(_AIMS) if spec.reference and not spec.is_random else 0
    return replace(recipe, aim=aim, looks=_choose_looks(spec, choose, dict(recipe.sizes)))


def support_of(spec: Spec, key: str | int) -> tuple[str, int]:
    """The `layout` and `align` of one of `Case.operands`."""
    if isinstance(key, int):
        return spec.support
    return spec.tensors[key].support if key in spec.tensors else ("contiguous", 1)


def layouts_of(spec: Spec, key: str | int) -> list[str]:
    """The layouts allowed for one of `Case.operands`. A module's parameters get none."""
    if isinstance(key, int):
        return allowed_layouts(spec.layout, "upstream" in spec.checks.get("memory", {}))
    tensor = spec.tensors.get(key)
    return allowed_layouts(tensor.layout, bool(tensor.mutated)) if tensor else []


def distinct_layouts(tensor: TensorSpec, known: Mapping[str, Any]) -> tuple[str, ...]:
    """The allowed layouts, without those that are the same as contiguous at the tensor's rank."""
    rank = len(sizes.shape_of(tensor.shape, known))
    return _distinct_layouts(tensor.layout, bool(tensor.mutated), rank)


@functools.cache
def _distinct_layouts(support: str, is_written: bool, rank: int) -> tuple[str, ...]:
    like, allowed = torch.empty([2] * rank), allowed_layouts(support, is_written)
    return tuple(name for name in allowed if lay_out(like, name, support).layout == name)


def reseeded(recipe: Recipe, salt: str) -> Recipe:
    rng = random.Random(f"{salt} {recipe.data_seed} {recipe.op_seed}")
    return replace(recipe, data_seed=rng.getrandbits(63), op_seed=rng.getrandbits(31), aimed=None)


def with_other_scalars(spec: Spec, recipe: Recipe) -> Recipe:
    """Keeps the dims and shapes. Raises Empty if one new scalar leaves a later one no option."""
    rng, old = random.Random(recipe.data_seed), dict[str, Any](recipe.sizes)
    rank = len(sizes.free_sizes(old))
    new = sizes.settle(
        spec,
        rank,
        lambda name, _: old[name],
        lambda _, o: at_quantile(o, rng.random()),
        lambda name, _: old[name],
    )
    if sizes.input_shapes(spec, new) != sizes.input_shapes(spec, old):
        return recipe
    for name in spec.sizing:
        if not TensorInput.among(spec, recipe.dtype, new, name).holds(old[name].tensor()):
            return recipe
    return replace(recipe, sizes=tuple(new.items()))


def _choose_looks(spec: Spec, choose: Choose, known: Mapping[str, Any]) -> Looks:
    def layout(options: tuple[str, ...]) -> str:
        # Half of the choices give the first layout, which is contiguous.
        return choose(options[:1] * max(len(options) - 2, 0) + options)

    is_alone = len(spec.tensors) == 1
    mix = choose(_MIXES)
    # A fast path often needs all operands to have the same strides.
    are_alike = not is_alone and choose(range(4)) == 3
    looks: list[tuple[str, str]] = []
    shared = None
    for tensor in spec.tensors.values():
        if mix == "all ordinary":
            style = "ordinary"
        elif mix == "all alike" and looks:
            style = looks[0][0]
        else:
            style = choose(_STYLES if is_alone else _STYLES_AMONG_OTHERS)
        options = distinct_layouts(tensor, known)
        if are_alike and not shared:
            shared = choose(options[1:] or options)
        looks.append((style, shared if shared in options else layout(options)))
    return (*looks, (choose(UPSTREAM_STYLES), layout(tuple(layouts_of(spec, 0)))))
