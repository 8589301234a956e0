"""paged_decode(query, key_cache, value_cache, scale, block_tables, seq_lens), as in vLLM."""

from torch import Tensor
from zoo_serving import decode


def good(query: Tensor, *rest) -> Tensor:
    """Loads whole pages, and masks both the scores and the values of the last page's tail."""
    return decode(query, *rest).to(query.dtype)


def bad_unmasked_values(query: Tensor, *rest) -> Tensor:
    """The tail's values are only multiplied by a weight of 0, so a NaN there gets through."""
    return decode(query, *rest, masks_v=False).to(query.dtype)


def bad_finite_floor(query: Tensor, *rest) -> Tensor:
    """The running maximum starts at -5e4, so a row whose scores are all lower gives zeros."""
    return decode(query, *rest, floor=-5e4).to(query.dtype)
