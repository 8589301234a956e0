"""Draws recipes with Hypothesis, and has it shrink the one that failed.

Cases come in chunks. A chunk depends only on the seed, the spec, the dtype and its own number, so
a run's cases do not depend on which worker makes them.

Each choice is a draw among at most 100 options. In a wider range, Hypothesis would favour the
constants that it collects from whichever modules are imported, and a seed would not fix the cases.

An example costs about as much as judging a small case. So each has several "fills", which share
its sizes, and have their own styles, layouts and values.
"""

import contextlib
import functools
import hashlib
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from unittest import mock

import hypothesis
from hypothesis import strategies as st

from opfuzz._config.settings import CHUNK
from opfuzz._core.errors import SpecError
from opfuzz._generate.build import with_huge_stride
from opfuzz._generate.dims import Choose, T
from opfuzz._generate.example import near_example
from opfuzz._generate.pairs import best_fills
from opfuzz._generate.recipe import Recipe, make_recipe, reseeded, with_new_fill
from opfuzz._generate.same_graph import for_same_graph
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec
from opfuzz._spec.sizes import Empty

# The fills of an example that are judged. Compiling takes seconds, so many more share a graph.
_FILLS, _FILLS_OF_FIXED_SIZES = 2, 10
_COMPILED_FILLS = {"static": 25, "dynamic": 25, "triton": 5}
# Further fills are drawn, so that those which cover the most pairs can be picked.
_SPARE_FILLS = 1
# Aiming takes as long as judging a few small cases, and finds most of what it finds early.
_FULLY_AIMED_CHUNKS, _LATER_ONE_IN = 4, 3
# From its tenth example on, a run mostly makes near copies of earlier ones. So runs are short.
_EXAMPLES_PER_RUN = 9

# One recipe for each fill.
Example = tuple[Recipe, ...]


@functools.cache
def _index_below(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


def chooser(draw: Callable[[st.SearchStrategy[int]], int]) -> Choose:
    """Makes each choice of a recipe a draw of Hypothesis."""

    def choose(options: Sequence[T], /) -> T:
        return options[draw(_index_below(len(options))) if len(options) > 1 else 0]

    return choose


@st.composite
def _calling(draw: st.DrawFn, test: Callable[[st.DrawFn], object]) -> None:
    """A test that draws as it goes. With `st.data()`, each draw would cost more."""
    test(draw)


def _explore(test: Callable[[st.DrawFn], object], seed: int, count: int) -> None:
    def run(example: None) -> None:
        pass

    settings = hypothesis.settings(
        max_examples=count,
        deadline=None,
        database=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
        report_multiple_bugs=False,
    )
    hypothesis.seed(seed)(settings(hypothesis.given(_calling(test))(run)))()


def warm_up() -> None:
    """Pays before the fork for Hypothesis's first run, which scans the source of local modules."""
    with contextlib.ExitStack() as stack:
        # In a checkout, opfuzz is local too. Its constants are of no use, and take a second to
        # find. Hypothesis passes over a module that has no file, and does not look at it again.
        for name in [name for name in sys.modules if name.startswith("opfuzz.")]:
            stack.enter_context(mock.patch.object(sys.modules[name], "__file__", None))
        # It scans at the first draw that wants a constant, which is one in twenty.
        _explore(lambda draw: [draw(_index_below(100)) for _ in range(200)], seed=0, count=2)


class _Fails(Exception):
    """Tells Hypothesis that an example fails, so that it shrinks it."""


class _Abort(BaseException):
    """Ends Hypothesis's run at once. It would take any Exception for a failing example."""


@dataclass(frozen=True)
class _Place:
    """Where a recipe came from."""

    run: int
    example: Example
    fill: int


@dataclass(frozen=True)
class Chunk:
    spec: Spec
    dtype: str
    seed: int
    number: int
    count: int
    # Under torch.compile, "static" or "dynamic". For compiled Triton kernels, "triton".
    graphs: str | None = None
    # Whether half of the cases get a huge stride.
    huge: bool = False
    # The block sizes that the op's Triton launches show.
    blocks: tuple[int, ...] = ()

    @functools.cached_property
    def fills(self) -> int:
        if self.graphs:
            return _COMPILED_FILLS[self.graphs]
        return _FILLS_OF_FIXED_SIZES if _has_fixed_sizes(self.spec) else _FILLS

    def recipes(self) -> list[Recipe]:
        places = enumerate(self._places)
        return [self._recipe(place.example, place.fill, index) for index, place in places]

    def shrink(self, index: int, fails: Callable[[Recipe], bool]) -> None:
        """Calls `fails` on the recipe at `index`, with ever simpler sizes and scalars."""
        place = self._places[index]
        found = self._recipe(place.example, place.fill, index)
        replayed: set[Recipe] = set()
        verdicts: dict[Recipe, bool] = {}

        def test(first: Recipe, choose: Choose) -> None:
            # The run is replayed up to the example that failed. Later ones skip the further fills,
            # on which Hypothesis would spend most of its steps.
            if not verdicts or first in replayed:
                replayed.add(first)
                if self._filled(first, choose) != place.example and not verdicts:
                    return
            own = replace(found, sizes=first.sizes, shape_seed=first.shape_seed)
            if own not in verdicts:
                verdicts[own] = not verdicts or fails(own)
            if verdicts[own]:
                raise _Fails

        with contextlib.suppress(_Fails):
            self._run(place.run, test)

    def _filled(self, first: Recipe, choose: Choose) -> Example:
        count = self.fills + (0 if self.graphs else _SPARE_FILLS)
        return first, *(with_new_fill(self.spec, first, choose) for _ in range(count - 1))

    def _recipe(self, example: Example, fill: int, index: int) -> Recipe:
        recipe = reseeded(example[fill], f"{self._key} {index}")
        turn = self.number * CHUNK + index
        if self.graphs:
            recipe = for_same_graph(self.spec, example[0], recipe, self.graphs)
            # Another config or layout would need a compilation of its own.
            turn //= self.fills
        if self.spec.example is not None:
            recipe = near_example(self.spec, recipe, self.number * CHUNK + index)
        if self.huge and turn % 2:
            recipe = with_huge_stride(self.spec, recipe, example[0].data_seed)
        is_aimed = self.number < _FULLY_AIMED_CHUNKS or not index % _LATER_ONE_IN
        return replace(recipe, turn=turn, aim=recipe.aim * is_aimed)

    @property
    def _key(self) -> str:
        return f"{self.seed} {self.spec.name} {self.dtype} {self.number}"

    @property
    def _wanted(self) -> int:
        return math.ceil(self.count / self.fills)

    @functools.cached_property
    def _places(self) -> list[_Place]:
        drawn: list[tuple[int, Example]] = []
        for run in itertools.count():
            if len(drawn) >= self._wanted:
                break
            own = self._examples(run)
            # Every run starts with the simplest example. It is kept once, and is not worth a
            # compilation of the whole op.
            keeps_simplest = self.number == run == 0 and self.graphs in (None, "triton")
            drawn += [(run, e) for e in own if keeps_simplest or e[0].data_seed or len(own) == 1]
        drawn = drawn[: self._wanted]
        if self.graphs:
            order = list(itertools.product(range(len(drawn)), range(self.fills)))
        else:
            order = best_fills(self.spec, [example for _, example in drawn], self.fills)
        return [_Place(*drawn[position], fill) for position, fill in order[: self.count]]

    def _examples(self, run: int) -> list[Example]:
        examples: list[Example] = []
        self._run(run, lambda first, choose: examples.append(self._filled(first, choose)))
        return examples

    def _run(self, run: int, test: Callable[[Recipe, Choose], None]) -> None:
        """`test` gets each example's first recipe, and may draw more."""
        rejections: list[Empty] = []
        errors: list[Exception] = []

        def attempt(draw: st.DrawFn) -> None:
            choose = chooser(draw)
            try:
                test(make_recipe(self.spec, self.dtype, choose, blocks=self.blocks), choose)
            except Empty as problem:
                rejections.append(problem)
                hypothesis.reject()
            except _Fails:
                raise
            except Exception as error:
                errors.append(error)
                raise _Abort from None

        seed = int.from_bytes(hashlib.sha256(f"{self._key} {run}".encode()).digest()[:8])
        try:
            with contextlib.suppress(_Abort):
                _explore(attempt, seed, min(self._wanted + 1, _EXAMPLES_PER_RUN))
        except hypothesis.errors.Unsatisfiable:
            raise SpecError(str(rejections[0])) from None
        if errors:
            raise errors[0]


def _has_fixed_sizes(spec: Spec) -> bool:
    """Whether the spec has no scalars, and one size for each dim."""
    if spec.scalars or spec.sizing or spec.has_free_dims:
        return False
    if any(tensor.optional or tensor.broadcast for tensor in spec.tensors.values()):
        return False
    with contextlib.suppress(Empty):
        known = sizes.largest(spec.dims)
        return all(len(sizes.dim_options(dim, known)) == 1 for dim in spec.dims.values())
    return False
