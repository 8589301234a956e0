"""Serving kernels in plain torch: tiles of keys, masked loads and an online softmax in float32."""

import math

import torch

TILE = 64
LOG2_E = math.log2(math.e)


def _flash(q, load, seen, scale):
    """Attention for q [B, L, Hq, D], where query [b, l] sees its first seen[b, l] keys.

    `load` gives the keys and values [B, TILE, H, D] at positions [B, TILE].
    """
    (batch, length, heads, _), ends = q.shape, seen.amax(1, keepdim=True)
    scale = (q.shape[-1] ** -0.5 if scale is None else scale) * LOG2_E
    top = torch.tensor(-math.inf, device=q.device)
    total = acc = 0.0
    for start in range(0, max(int(ends.max()), 1), TILE):
        positions = torch.arange(start, start + TILE, device=q.device).expand(batch, -1)
        is_live = positions < ends
        k, v = (t.float().where(is_live[..., None, None], 0) for t in load(positions * is_live))
        scores = torch.einsum("blhgd,bshd->bhgls", q.float().unflatten(2, (k.shape[2], -1)), k)
        is_seen = positions[:, None] < seen[..., None]
        scores = (scores * scale).where(is_seen[:, None, None], -math.inf)
        new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
        shift = new_top.where(new_top > -math.inf, 0)
        weights, decay, top = (scores - shift).exp2(), (top - shift).exp2(), new_top
        total = total * decay + weights.sum(-1, keepdim=True)
        # Tensor cores take the weights in the dtype of the queries.
        acc = acc * decay + torch.einsum("bhgls,bshd->bhgld", weights.to(q.dtype).float(), v)
    out = (acc / total.where(total > 0, 1)).flatten(1, 2).transpose(1, 2)
    return out, ((top + total.log2()) / LOG2_E).reshape(batch, heads, length)


def _flash_packed(q, starts, longest, load, key_counts, scale, causal):
    """The same for packed queries, which are padded to the longest sequence."""
    rows, counts = torch.arange(longest, device=q.device), starts.diff()[:, None]
    is_query = rows < counts
    seen = key_counts[:, None] - (counts - 1 - rows) * causal
    out, lse = _flash(q[(starts[:-1, None] + rows) * is_query], load, seen * is_query, scale)
    return out[is_query].to(q.dtype), lse.transpose(0, 1)[:, is_query]


def _paged(table, *caches):
    def load(positions):
        size = caches[0].shape[1]
        # The table of an empty sequence is all padding.
        pages = table.gather(1, positions // size).clamp(0, len(caches[0]) - 1)
        return [cache[pages, positions % size] for cache in caches]

    return load


@torch.no_grad()
def attention_varlen(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, softmax_scale, causal
):
    def load(positions):
        rows = (cu_seqlens_k[:-1, None] + positions).clamp(max=len(k) - 1)
        return k[rows], v[rows]

    counts = cu_seqlens_k.diff()
    return _flash_packed(q, cu_seqlens_q, max_seqlen_q, load, counts, softmax_scale, causal)


@torch.no_grad()
def paged_decode(query, key_cache, value_cache, scale, block_tables, seq_lens):
    load = _paged(block_tables, key_cache, value_cache)
    return _flash(query[:, None], load, seq_lens[:, None], scale)[0][:, 0].to(query.dtype)


@torch.no_grad()
def paged_decode_fp8(
    query, key_cache, value_cache, scale, block_tables, seq_lens, k_scale, v_scale
):
    load = _paged(block_tables, key_cache, value_cache)
    out, _ = _flash(query[:, None], load, seq_lens[:, None], scale * k_scale)
    return (out[:, 0] * v_scale).to(query.dtype)


@torch.no_grad()
def paged_decode_indptr(q, paged_kv_cache, indptr, indices, last_page_len, sm_scale):
    size = paged_kv_cache.shape[2]

    def load(positions):
        pages = indices[indptr[:-1, None] + positions // size]
        return paged_kv_cache[pages, :, positions % size].unbind(2)

    lengths = (indptr.diff() - 1) * size + last_page_len
    return _flash(q[:, None], load, lengths[:, None], sm_scale)[0][:, 0].to(q.dtype)


@torch.no_grad()
def paged_prefill(
    query, key_cache, value_cache, scale, block_tables, query_start_loc, context_lens
):
    load, new = _paged(block_tables, key_cache, value_cache), query_start_loc.diff()
    longest, lengths = int(new.max()), context_lens + new
    return _flash_packed(query, query_start_loc, longest, load, lengths, scale, causal=True)[0]


@torch.no_grad()
def mla_decode(q, k_cache, block_table, cache_seqlens, head_dim_v, softmax_scale, causal):
    def load(positions):
        (latent,) = _paged(block_table, k_cache)(positions)
        return latent, latent[..., :head_dim_v]

    later = torch.arange(q.shape[1], device=q.device).flip(0)
    out, lse = _flash(q, load, cache_seqlens[:, None] - later * causal, softmax_scale)
    return out.to(q.dtype), lse


@torch.no_grad()
def reshape_and_cache(key, value, key_cache, value_cache, slot_mapping):
    size = key_cache.shape[1]
    for rows in (slot_mapping >= 0).nonzero()[:, 0].split(TILE):
        slots = slot_mapping[rows]
        key_cache[slots // size, slots % size] = key[rows]
        value_cache[slots // size, slots % size] = value[rows]


def _e4m3_bits(x):
    """Rounds float32 to the nearest E4M3 code, and saturates."""
    size = x.abs().clamp(max=448)
    bits = size.view(torch.int32)
    normal = ((bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20) - (120 << 3)
    codes = torch.where(size < 2**-6, (size * 2**9).round().int(), normal)
    return (codes + 128 * x.signbit()).to(torch.uint8)


@torch.no_grad()
def reshape_and_cache_fp8(key, value, key_cache, value_cache, slot_mapping, k_scale, v_scale):
    key, value = _e4m3_bits(key.float() / k_scale), _e4m3_bits(value.float() / v_scale)
    caches = key_cache.view(torch.uint8), value_cache.view(torch.uint8)
    reshape_and_cache(key, value, *caches, slot_mapping)


@torch.no_grad()
def append_paged_kv_cache(
    append_key, append_value, batch_indices, positions, paged_kv_cache, kv_indices, kv_indptr
):
    size = paged_kv_cache.shape[2]
    pages = kv_indices[kv_indptr[batch_indices] + positions // size]
    slots = pages * size + positions % size
    reshape_and_cache(append_key, append_value, *paged_kv_cache.unbind(1), slots)


@torch.no_grad()
def merge_attn_states(output, prefix_output, prefix_lse, suffix_output, suffix_lse, output_lse):
    top = torch.maximum(prefix_lse, suffix_lse)
    shift = top.where(top > -math.inf, 0)
    prefix, suffix = (prefix_lse - shift).exp(), (suffix_lse - shift).exp()
    total = prefix + suffix
    prefix, suffix = ((weight / total.clamp(min=1)).T[..., None] for weight in (prefix, suffix))
    output.copy_(prefix * prefix_output.float() + suffix * suffix_output.float())
    output_lse.copy_(top + total.log())
