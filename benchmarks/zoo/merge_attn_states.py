"""merge_attn_states(output, prefix_output, prefix_lse, suffix_output, suffix_lse, output_lse)."""

import torch
from torch import Tensor


def _merge(output, prefix_output, prefix_lse, suffix_output, suffix_lse, output_lse, floor):
    peak = torch.maximum(prefix_lse, suffix_lse).clamp(min=floor)
    prefix, suffix = (prefix_lse - peak).exp(), (suffix_lse - peak).exp()
    total = prefix + suffix
    prefix, suffix = (prefix / total.clamp(min=1)).T, (suffix / total.clamp(min=1)).T
    output.copy_(prefix[..., None] * prefix_output + suffix[..., None] * suffix_output)
    output_lse.copy_(peak + total.log())


def good(*inputs: Tensor) -> None:
    """Keeps the maximum finite, so that two empty parts merge to an empty one."""
    _merge(*inputs, floor=torch.finfo(torch.float32).min)


def bad_both_empty(*inputs: Tensor) -> None:
    """If both parts are empty, it subtracts -inf from -inf."""
    _merge(*inputs, floor=-torch.inf)
