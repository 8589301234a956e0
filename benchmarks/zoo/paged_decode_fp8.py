"""paged_decode over a float8 cache, whose codes are multiplied by k_scale and v_scale."""

from torch import Tensor
from zoo_serving import decode


def good(query, key_cache, value_cache, scale, block_tables, seq_lens, k_scale, v_scale) -> Tensor:
    """Folds k_scale into the softmax's scale, and applies v_scale to the result."""
    out = decode(query, key_cache, value_cache, scale * k_scale, block_tables, seq_lens)
    return (out * v_scale).to(query.dtype)


def bad_scales_ignored(*inputs) -> Tensor:
    """Attends to the codes, which is right only for scales of 1."""
    return good(*inputs[:-2], 1.0, 1.0)
