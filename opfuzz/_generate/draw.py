"""Hypothesis draws recipes, and shrinks the one that failed.

Work comes in chunks that depend only on the seed, the spec, the dtype and their own number, so a
run's cases do not depend on which worker makes them.

A recipe is drawn as one string of bytes, with a byte for each choice. Drawn as separate integers,
most examples would be near copies of the one before, and would depend on the constants that
Hypothesis collects from whichever modules are imported.
"""

import contextlib
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import hypothesis
from hypothesis import strategies as st

from opfuzz._errors import SpecError
from opfuzz._generate.domain import bounds_of
from opfuzz._generate.recipe import Recipe, for_same_graph, make_recipe, most_choices, vary
from opfuzz._spec.model import Spec
from opfuzz._spec.sizes import Empty

# Each draw is filled twice: that is cheaper, and repeats its shapes in other layouts.
_FILLS = 2
# Compiling takes seconds, so many more cases share each draw's graph.
_COMPILED_FILLS = 25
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


class _Fails(Exception):
    pass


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
        filled = [self._fill(draw, fill) for draw in self._draws() for fill in range(self.fills)]
        return filled[: self.count]

    def shrink(self, index: int, fails: Callable[[Recipe], bool]) -> None:
        """Calls `fails` on ever simpler versions of the recipe at `index`."""
        target, fill = self._draws()[index // self.fills], index % self.fills
        verdicts: dict[Recipe, bool] = {}
        problems: list[Exception] = []

        def test(draw: Recipe) -> None:
            # The run is repeated up to the draw that failed, and only then is anything judged.
            if not verdicts and draw != target:
                return
            # No seed is simpler than another.
            seeded = replace(draw, data_seed=target.data_seed, op_seed=target.op_seed)
            recipe = self._fill(seeded, fill)
            if recipe not in verdicts and not problems:
                try:
                    verdicts[recipe] = draw == target or fails(recipe)
                except Exception as problem:  # Hypothesis would shrink towards it.
                    problems.append(problem)
            if verdicts.get(recipe):
                raise _Fails

        with contextlib.suppress(_Fails):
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

    def _draws(self) -> list[Recipe]:
        drawn: list[Recipe] = []
        self._run(drawn.append)
        # Hypothesis starts with its simplest example: needed once, and not worth a graph.
        return drawn if self.number == 0 and not self.graphs else drawn[1:]

    def _run(self, test: Callable[[Recipe], None]) -> None:
        rejections: list[SpecError] = []
        errors: list[Exception] = []

        @hypothesis.seed(int.from_bytes(hashlib.sha256(self._key.encode()).digest()[:8]))
        @hypothesis.settings(
            max_examples=math.ceil(self.count / self.fills) + 1,
            deadline=None,
            database=None,
            derandomize=False,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
            report_multiple_bugs=False,
        )
        @hypothesis.given(choices(self.spec))
        def run(drawn: bytes) -> None:
            try:
                recipe = recipe_from(self.spec, self.dtype, drawn)
            except Empty as problem:
                rejections.append(problem)
                hypothesis.reject()
            except Exception as error:
                errors.append(error)
                return
            test(recipe)

        try:
            run()
        except hypothesis.errors.Unsatisfiable:
            raise SpecError(str(rejections[0])) from None
        if errors:
            raise errors[0]
