"""Principle 3 for convolutions and matmuls: the other ways in which libraries compute them."""

from torch import Tensor

from opfuzz._oracle.sums import finite_size, widened
from opfuzz._oracle.tape import Step

# Winograd's usual tiles give 4 by 4 results, so a value mixes with those up to 3 places away.
_REACH = 3


def bias_of(step: Step) -> Tensor | None:
    """What the step adds to its product, in a shape that broadcasts to its result."""
    if step.name in ("addmm", "addmv", "baddbmm", "addbmm"):
        scaled: Tensor = step.args[0].data * step.argument("beta")
        return scaled
    if step.name != "convolution" or step.args[2] is None:
        return None
    bias: Tensor = step.args[2].data
    return bias.reshape(-1, *[1] * (step.results[0].data.dim() - 2))


def tile_size(step: Step, index: int) -> Tensor | None:
    """The size of a result's terms, if each value were the largest in its tile.

    Winograd's algorithm, which cuDNN picks for float32, is only accurate relative to that. None
    where the algorithm does not apply.
    """
    if step.name not in ("convolution", "convolution_backward"):
        return None
    kernel = step.argument("weight").data.shape[2:]
    is_dense = {*step.argument("stride"), *step.argument("dilation")} == {1}
    if not (is_dense and tuple(kernel) in ((3, 3), (5, 5)) and step.results[index].data.dim() == 4):
        return None

    def spread(operand: Tensor) -> Tensor:
        size = finite_size(operand)
        return widened(size, _REACH) if size.dim() == 4 else size * 0

    return step.on_floats(spread)[index].nan_to_num_(0.0, 0.0)
