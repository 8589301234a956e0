"""Draws recipes with Hypothesis, and has it shrink the one that failed.

Cases come in chunks. A chunk depends only on the seed, the spec, the dtype and its own number, so
a run's cases do not depend on which worker makes them.

Hypothesis supplies one byte string per example, and each byte makes one choice of a recipe. With
an integer strategy per choice, most examples would be near copies of the one before, and would
depend on the constants that Hypothesis collects from whichever modules are imported.

An example is expensive, so each gives many draws: random bytes are added to it for each one. Each
draw then gives several recipes, its "fills", which share its sizes but not its values.
"""

import contextlib
import hashlib
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace

import hypothesis
import numpy as np
from hypothesis import strategies as st

from opfuzz._core.errors import SpecError
from opfuzz._generate.build import with_huge_stride
from opfuzz._generate.domain import all_bounds
from opfuzz._generate.recipe import Recipe, for_same_graph, make_recipe, max_choices, vary
from opfuzz._spec.model import Spec
from opfuzz._spec.sizes import Empty

# A second fill is cheaper than a new draw, and tries the same shapes in other layouts.
_FILLS = 2
# Compiling takes seconds, so many more cases share each draw's graph.
_COMPILED_FILLS = {"static": 25, "dynamic": 25, "triton": 5}
_CASES_PER_CHUNK = 100
_DRAWS_PER_EXAMPLE, _TRIES_PER_DRAW = 50, 10
# Longer than any bytes constant that Hypothesis collects, so that none is used as an example.
_MIN_BYTES = 64


def choices(spec: Spec) -> st.SearchStrategy[bytes]:
    length = max(max_choices(spec), _MIN_BYTES)
    return st.binary(min_size=length, max_size=length)


def recipe_from(spec: Spec, dtype: str, drawn: bytes) -> Recipe:
    """Raises Empty if these bytes give no valid case."""
    unread = iter(drawn)
    recipe = make_recipe(spec, dtype, lambda n: next(unread) * n // 256)
    all_bounds(spec, dtype, dict(recipe.sizes))
    return recipe


def _explore(
    strategy: st.SearchStrategy[bytes], test: Callable[[bytes], None], seed: int, count: int
) -> None:
    # In each run, Hypothesis tokenizes the test's source, so a short wrapper is faster.
    def run(example: bytes) -> None:
        test(example)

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
    hypothesis.seed(seed)(settings(hypothesis.given(strategy)(run)))()


def warm_up() -> None:
    """Pays before the fork for Hypothesis's first run, which scans the source of local modules."""
    _explore(st.binary(min_size=_MIN_BYTES), lambda example: None, seed=0, count=2)


class _Fails(Exception):
    """Tells Hypothesis that an example fails, so that it shrinks it."""


class _Abort(BaseException):
    """Ends Hypothesis's run at once. It would take any Exception for a failing example."""


@dataclass(frozen=True)
class _Draw:
    recipe: Recipe
    # The bytes that Hypothesis supplied, and those that the recipe was made from.
    example: bytes
    used: bytes

    def scaled_to(self, shrunk: bytes) -> bytes:
        """Reduces each used byte by the ratio by which Hypothesis reduced that of the example."""
        parts = zip(self.used, shrunk, self.example)
        return bytes(used * new // old if new < old else used for used, new, old in parts)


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

    @property
    def fills(self) -> int:
        return _COMPILED_FILLS[self.graphs] if self.graphs else _FILLS

    def recipes(self) -> list[Recipe]:
        draws = [draw.recipe for draw in self._draws() for _ in range(self.fills)]
        return [self._recipe(draw, index) for index, draw in enumerate(draws[: self.count])]

    def shrink(self, index: int, fails: Callable[[Recipe], bool]) -> None:
        """Calls `fails` on ever simpler versions of the recipe at `index`."""
        target = self._draws()[index // self.fills]
        found = target.recipe
        verdicts: dict[Recipe, bool] = {}
        errors: list[Exception] = []

        def test(example: bytes) -> None:
            # Replays the run up to the example that failed. Earlier ones are only accepted or
            # rejected, as they were the first time.
            if not verdicts and example != target.example:
                recipe_from(self.spec, self.dtype, example)
                return
            draw = recipe_from(self.spec, self.dtype, target.scaled_to(example))
            # A smaller seed is not a simpler one, so the seeds stay.
            draw = replace(draw, data_seed=found.data_seed, op_seed=found.op_seed)
            if draw not in verdicts:
                try:
                    verdicts[draw] = draw == found or fails(self._recipe(draw, index))
                except Exception as error:
                    errors.append(error)
                    raise _Abort from None
            if verdicts[draw]:
                raise _Fails

        with contextlib.suppress(_Fails, _Abort):
            self._run(test)
        if errors:
            raise errors[0]

    def _recipe(self, draw: Recipe, index: int) -> Recipe:
        fill, turn = index % self.fills, self.number * _CASES_PER_CHUNK + index
        if self.graphs:
            recipe = for_same_graph(self.spec, draw, f"{self._key} {fill}", self.graphs)
            # Another config or layout would need a compilation of its own.
            turn //= self.fills
        else:
            recipe = vary(self.spec, draw, f"{self._key} {fill}", new_looks=fill > 0)
        if self.huge and turn % 2:
            recipe = with_huge_stride(self.spec, recipe, draw.data_seed)
        return replace(recipe, turn=turn)

    @property
    def _key(self) -> str:
        return f"{self.seed} {self.spec.name} {self.dtype} {self.number}"

    def _draws(self) -> list[_Draw]:
        draws: list[_Draw] = []
        rng, wanted = random.Random(self._key), math.ceil(self.count / self.fills)

        def draw_from(example: bytes, used: bytes) -> _Draw:
            return _Draw(recipe_from(self.spec, self.dtype, used), example, used)

        def take(example: bytes) -> None:
            first = draw_from(example, example)
            # Every run starts with all zeros. Only the first chunk keeps that smallest case, and
            # it is not worth a compilation.
            if not any(example):
                if self.number == 0 and self.graphs in (None, "triton"):
                    draws.append(first)
                return
            enough = min(len(draws) + _DRAWS_PER_EXAMPLE, wanted)
            draws.append(first)
            for _ in range(_DRAWS_PER_EXAMPLE * _TRIES_PER_DRAW):
                if len(draws) >= enough:
                    return
                offsets = np.frombuffer(rng.randbytes(len(example)), np.uint8)
                used = (np.frombuffer(example, np.uint8) + offsets).tobytes()
                with contextlib.suppress(Empty):
                    draws.append(draw_from(example, used))

        self._run(take)
        return draws

    def _run(self, test: Callable[[bytes], None]) -> None:
        """Runs `test` on the chunk's examples. It rejects one by raising Empty."""
        rejections: list[SpecError] = []
        errors: list[Exception] = []

        def attempt(example: bytes) -> None:
            try:
                test(example)
            except Empty as problem:
                rejections.append(problem)
                hypothesis.reject()
            except _Fails:
                raise
            except Exception as error:
                errors.append(error)

        seed = int.from_bytes(hashlib.sha256(self._key.encode()).digest()[:8])
        count = math.ceil(self.count / self.fills / _DRAWS_PER_EXAMPLE) + 1
        try:
            _explore(choices(self.spec), attempt, seed, count)
        except hypothesis.errors.Unsatisfiable:
            raise SpecError(str(rejections[0])) from None
        if errors:
            raise errors[0]
