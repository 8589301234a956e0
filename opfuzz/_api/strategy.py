"""`opfuzz.inputs`: a spec's inputs as a Hypothesis strategy."""

from collections.abc import Sequence

import hypothesis
import torch
from hypothesis import strategies as st

from opfuzz._api.options import Dims, Dtypes, checked_options
from opfuzz._api.targets import SpecLike, target_of
from opfuzz._api.tensors import Inputs, as_inputs
from opfuzz._config.values import read_dtypes
from opfuzz._core.errors import OpfuzzError
from opfuzz._execute.caller import torch_defaults
from opfuzz._generate.build import build_case
from opfuzz._generate.draw import chooser
from opfuzz._generate.recipe import make_recipe
from opfuzz._load.load import load_spec
from opfuzz._spec.limits import check_names, read_limits
from opfuzz._spec.sizes import Empty


def inputs(
    spec: SpecLike, *, dtype: Dtypes = None, dims: Dims = None, device: str | torch.device = "cpu"
) -> st.SearchStrategy[Inputs]:
    """A Hypothesis strategy for the cases that `opfuzz run` would generate.

    `dtype` picks among the spec's dtypes, and `dims` narrows its dims, as in `{"N": "1..128"}`.
    """
    options = checked_options({"dtype": dtype, "dims": dims})
    # The op is never called, so the spec need not have one.
    target, limits = target_of("None", spec), read_limits(options.get("dim", ()))
    loaded = load_spec(target.path, target.op, limits, target.given)
    check_names(limits, [loaded])
    dtypes: Sequence[str] = read_dtypes(options.get("dtype")) or loaded.dtypes
    for name in dtypes:
        if name not in loaded.dtypes:
            raise OpfuzzError(f"dtype: the spec has no {name}, only {', '.join(loaded.dtypes)}.")

    @st.composite
    def spec_inputs(draw: st.DrawFn) -> Inputs:
        with torch_defaults():
            try:
                recipe = make_recipe(loaded, draw(st.sampled_from(dtypes)), chooser(draw))
            except Empty:
                hypothesis.reject()
            return as_inputs(build_case(loaded, recipe, alone=True), device)

    return spec_inputs()
