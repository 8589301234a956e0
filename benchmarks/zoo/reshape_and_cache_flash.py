"""reshape_and_cache_flash(key, value, key_cache, value_cache, slot_mapping), in place."""

from torch import Tensor


def _write(key, value, key_cache, value_cache, slot_mapping, skips_padding):
    for token, slot in enumerate(slot_mapping.tolist()):
        if slot >= 0 or not skips_padding:
            place = divmod(slot, key_cache.shape[1])
            key_cache[place], value_cache[place] = key[token], value[token]


def good(*inputs: Tensor) -> None:
    """One program for each token, which returns early for padding."""
    _write(*inputs, skips_padding=True)


def bad_writes_padding(*inputs: Tensor) -> None:
    """A slot of -1 is used as an address, so padding overwrites the cache's last slot."""
    _write(*inputs, skips_padding=False)
