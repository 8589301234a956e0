"""Cases cover pairs of features, and the edges of blocks."""

from dataclasses import replace

from helpers import ROWS, spec_of
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._generate.draw import Chunk
from opfuzz._generate.pairs import best_fills
from opfuzz._generate.recipe import Recipe

SPEC = spec_of(f"op: x\n{ROWS}")


def recipe(size=16, style="ordinary", layout="contiguous"):
    return Recipe("float32", (("B", 2), ("N", size)), ((style, layout),), 0, 0)


def test_a_fill_is_picked_for_the_pair_that_it_adds():
    strided, tied = recipe(35, layout="stepped"), recipe(35, "ties")
    groups = [[recipe(), recipe()], [recipe(35), strided], [replace(strided, data_seed=1), tied]]
    assert best_fills(SPEC, groups, 1) == [(1, 1), (2, 1), (0, 0)]


@given(st.lists(st.lists(st.builds(recipe, st.integers(1, 300)), min_size=2, max_size=4)))
def test_every_group_keeps_as_many_fills(groups):
    picked = best_fills(SPEC, groups, 2)
    assert len(set(picked)) == len(picked)
    assert sorted(group for group, _ in picked) == sorted([*range(len(groups))] * 2)


def test_sizes_follow_the_blocks_of_a_launch():
    def remainders(blocks):
        chunks = (Chunk(SPEC, "float32", 0, n, 100, blocks=blocks) for n in range(2))
        return [dict(r.sizes)["N"] % 48 for chunk in chunks for r in chunk.recipes()]

    plain, shown = remainders(()), remainders((48,))
    assert all(shown.count(edge) > plain.count(edge) for edge in (0, 1, 47))


def test_a_chunk_of_fixed_sizes_still_varies():
    spec = spec_of("op: x\ninputs: {x: {shape: [8, 16]}}")
    recipes = Chunk(spec, "float32", 0, 1, 100).recipes()
    assert len({r.data_seed for r in recipes}) == 100 and len({r.looks for r in recipes}) > 90
