"""Hypothesis draws recipes, and shrinks the one that failed.

Work comes in chunks that depend only on the seed, the spec, the dtype and their own number, so a
run's cases do not depend on which worker makes them.

A recipe is drawn as one string of bytes, with a byte for each choice. Drawn as separate integers,
most examples would be near copies of the one before, and would depend on the constants that
Hypothesis collects from whichever modules are imported. An example costs Hypothesis more than a
small case costs to judge, so each string is read many times, with its bytes turned at random.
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
from opfuzz._generate.domain import bounds_of
from opfuzz._generate.recipe import Recipe, for_same_graph, make_recipe, most_choices, vary
from opfuzz._spec.model import Spec
from opfuzz._spec.sizes import Empty

# Each draw is filled twice: that is cheaper, and repeats its shapes in other layouts.
_FILLS = 2
# Compiling takes seconds, so many more cases share each draw's graph.
_COMPILED_FILLS = 25
# The draws that are made from one string, and the readings that may be tried for each.
_READINGS, _TRIES = 50, 10
# Longer than any constant that Hypothesis collects.
_LEAST_BYTES = 64


def choices(spec: Spec) -> st.SearchStrategy[bytes]:
    length = max(most_choices(spec), _LEAST_BYTES)
    return st.binary(min_size=length, max_size=length)


def recipe_from(spec: Spec, dtype: str, drawn: bytes) -> Recipe:
    """Raises Empty if these choices leave no room for a later one."""
    unread = iter(drawn)
    recipe = make_recipe(spec, dtype, lambda n: next(unread) * n // 256)
    for tensor in spec.tensors.values():
        bounds_of(tensor, dtype, dict(recipe.sizes))
    return recipe


def _explore(
    strings: st.SearchStrategy[bytes], test: Callable[[bytes], None], seed: int, examples: int
) -> None:
    # Hypothesis tokenizes the source of what it is given in each run, so that is kept short.
    def run(string: bytes) -> None:
        test(string)

    settings = hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
        report_multiple_bugs=False,
    )
    hypothesis.seed(seed)(settings(hypothesis.given(strings)(run)))()


def warm_up() -> None:
    """In its first run, Hypothesis reads the source of every module that is not installed."""
    _explore(st.binary(min_size=_LEAST_BYTES), lambda string: None, seed=0, examples=2)


class _Fails(Exception):
    pass


class _Enough(BaseException):
    """Ends Hypothesis's run at once. It would shrink towards any Exception."""


@dataclass(frozen=True)
class _Draw:
    recipe: Recipe
    # As Hypothesis gave it, and as it was read.
    string: bytes
    reading: bytes

    def scaled_to(self, string: bytes) -> bytes:
        """The reading, with each choice as much simpler as this string's is."""
        parts = zip(self.reading, string, self.string)
        return bytes(read * new // old if new < old else read for read, new, old in parts)


@dataclass(frozen=True)
class Chunk:
    spec: Spec
    dtype: str
    seed: int
    number: int
    count: int
    # For a compiled op, "static" or "dynamic".
    graphs: str | None = None

    @property
    def fills(self) -> int:
        return _COMPILED_FILLS if self.graphs else _FILLS

    def recipes(self) -> list[Recipe]:
        fills = [(draw.recipe, fill) for draw in self._draws() for fill in range(self.fills)]
        return [self._fill(*fill) for fill in fills[: self.count]]

    def shrink(self, index: int, fails: Callable[[Recipe], bool]) -> None:
        """Calls `fails` on ever simpler versions of the recipe at `index`."""
        target, fill = self._draws()[index // self.fills], index % self.fills
        found = target.recipe
        verdicts: dict[Recipe, bool] = {}
        problems: list[Exception] = []

        def test(string: bytes) -> None:
            # The run is repeated up to the draw that failed, and only then is anything judged.
            if not verdicts and string != target.string:
                recipe_from(self.spec, self.dtype, string)
                return
            draw = recipe_from(self.spec, self.dtype, target.scaled_to(string))
            # No seed is simpler than another.
            draw = replace(draw, data_seed=found.data_seed, op_seed=found.op_seed)
            if draw not in verdicts:
                try:
                    verdicts[draw] = draw == found or fails(self._fill(draw, fill))
                except Exception as problem:
                    problems.append(problem)
                    raise _Enough from None
            if verdicts[draw]:
                raise _Fails

        with contextlib.suppress(_Fails, _Enough):
            self._run(test)
        if problems:
            raise problems[0]

    def _fill(self, draw: Recipe, fill: int) -> Recipe:
        if self.graphs:
            return for_same_graph(self.spec, draw, f"{self._key} {fill}", self.graphs == "dynamic")
        return vary(self.spec, draw, f"{self._key} {fill}", new_looks=fill > 0)

    @property
    def _key(self) -> str:
        return f"{self.seed} {self.spec.name} {self.dtype} {self.number}"

    def _read(self, string: bytes, reading: bytes) -> _Draw:
        return _Draw(recipe_from(self.spec, self.dtype, reading), string, reading)

    def _draws(self) -> list[_Draw]:
        draws: list[_Draw] = []
        rng, wanted = random.Random(self._key), math.ceil(self.count / self.fills)

        def take(string: bytes) -> None:
            first = self._read(string, string)
            # Hypothesis starts with its simplest example: needed once, and not worth a graph.
            if not any(string):
                draws.extend([first] if self.number == 0 and not self.graphs else [])
                return
            enough = min(len(draws) + _READINGS, wanted)
            draws.append(first)
            for _ in range(_READINGS * _TRIES):
                if len(draws) >= enough:
                    return
                turns = np.frombuffer(rng.randbytes(len(string)), np.uint8)
                reading = (np.frombuffer(string, np.uint8) + turns).tobytes()
                with contextlib.suppress(Empty):
                    draws.append(self._read(string, reading))

        self._run(take)
        return draws

    def _run(self, test: Callable[[bytes], None]) -> None:
        """A string is rejected if `test` raises Empty."""
        rejections: list[SpecError] = []
        errors: list[Exception] = []

        def attempt(string: bytes) -> None:
            try:
                test(string)
            except Empty as problem:
                rejections.append(problem)
                hypothesis.reject()
            except _Fails:
                raise
            except Exception as error:
                errors.append(error)

        seed = int.from_bytes(hashlib.sha256(self._key.encode()).digest()[:8])
        examples = math.ceil(self.count / self.fills / _READINGS) + 1
        try:
            _explore(choices(self.spec), attempt, seed, examples)
        except hypothesis.errors.Unsatisfiable:
            raise SpecError(str(rejections[0])) from None
        if errors:
            raise errors[0]
