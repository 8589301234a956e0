"""Attention over packed batches and paged caches, written out one sequence at a time."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F


def attend(q, k, v, scale=None, causal=False):
    """For q [L, Hq, D], k [S, H, D] and v [S, H, Dv], gives out [L, Hq, Dv] and lse [Hq, L].

    The causal mask is aligned to the end. A query that sees no key gives 0 and -inf.
    """
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    blind = max(len(q) - len(k), 0) if causal or not len(k) else 0
    q, k, v = q[blind:].transpose(0, 1), k.transpose(0, 1), v.transpose(0, 1)
    if len(k) > 1:
        k, v = (t.repeat_interleave(len(q) // len(t), 0) for t in (k, v))
    scores = q @ k.mT * scale
    if causal:
        rows, columns = scores.shape[1:]
        future = torch.ones(rows, columns, dtype=torch.bool).triu(columns - rows + 1)
        scores = scores.masked_fill(future, -math.inf)
    out, lse = (scores.softmax(-1) @ v).transpose(0, 1), scores.logsumexp(-1)
    return F.pad(out, (0, 0, 0, 0, blind, 0)), F.pad(lse, (blind, 0), value=-math.inf)


def tokens(cache, pages, length):
    """The first `length` tokens on these pages of a cache [P, Page, H, D]."""
    return cache[pages[: math.ceil(length / cache.shape[1])]].flatten(0, 1)[:length]


def spans(offsets):
    return [slice(*ends) for ends in pairwise(offsets.tolist())]


def attention_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale, causal):
    parts = [
        attend(q[queries], k[keys], v[keys], softmax_scale, causal)
        for queries, keys in zip(spans(cu_seqlens_q), spans(cu_seqlens_k))
    ]
    return torch.cat([out for out, _ in parts]), torch.cat([lse for _, lse in parts], 1)


def sees_no_key(cu_seqlens_q, cu_seqlens_k, causal):
    queries, keys = cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist()
    return torch.cat([torch.arange(n) < n - s * (1 if causal else n) for n, s in zip(queries, keys)])


def paged_decode(query, key_cache, value_cache, scale, block_tables, seq_lens, k_scale=1, v_scale=1):
    rows = []
    for q, pages, length in zip(query.split(1), block_tables, seq_lens.tolist()):
        k, v = tokens(key_cache, pages, length), tokens(value_cache, pages, length)
        rows.append(attend(q, k * k_scale, v * v_scale, scale)[0])
    return torch.cat(rows)


def paged_decode_indptr(q, paged_kv_cache, indptr, indices, last_page_len, sm_scale):
    rows = []
    for query, span, last in zip(q.split(1), spans(indptr), last_page_len.tolist()):
        pages = indices[span]
        length = (len(pages) - 1) * paged_kv_cache.shape[2] + last
        k, v = (tokens(cache, pages, length) for cache in paged_kv_cache.unbind(1))
        rows.append(attend(query, k, v, sm_scale)[0])
    return torch.cat(rows)


def paged_prefill(query, key_cache, value_cache, scale, block_tables, query_start_loc, context_lens):
    rows = []
    for span, pages, context in zip(spans(query_start_loc), block_tables, context_lens.tolist()):
        q = query[span]
        k, v = (tokens(cache, pages, context + len(q)) for cache in (key_cache, value_cache))
        rows.append(attend(q, k, v, scale, causal=True)[0])
    return torch.cat(rows)


def mla_decode(q, k_cache, block_table, cache_seqlens, head_dim_v, softmax_scale, causal):
    parts = []
    for queries, pages, length in zip(q, block_table, cache_seqlens.tolist()):
        k = tokens(k_cache, pages, length)
        parts.append(attend(queries, k, k[..., :head_dim_v], softmax_scale, causal))
    return torch.stack([out for out, _ in parts]), torch.stack([lse for _, lse in parts])


def reshape_and_cache(key, value, key_cache, value_cache, slot_mapping):
    is_token = slot_mapping >= 0
    key_cache.flatten(0, 1)[slot_mapping[is_token]] = key[is_token]
    value_cache.flatten(0, 1)[slot_mapping[is_token]] = value[is_token]


def reshape_and_cache_fp8(key, value, key_cache, value_cache, slot_mapping, k_scale, v_scale):
    def quantize(x):
        return x.clamp(-448, 448).to(torch.float8_e4m3fn).to(x.dtype)

    key, value = quantize(key / k_scale), quantize(value / v_scale)
    reshape_and_cache(key, value, key_cache, value_cache, slot_mapping)


def append_paged_kv_cache(key, value, append_indptr, seq_lens, cache, kv_indices, kv_indptr):
    for new, pages, length in zip(spans(append_indptr), spans(kv_indptr), seq_lens.tolist()):
        positions = torch.arange(length - len(key[new]), length)
        page, slot = kv_indices[pages][positions // cache.shape[2]], positions % cache.shape[2]
        cache[page, 0, slot], cache[page, 1, slot] = key[new], value[new]


def merge_attn_states(output, prefix_output, prefix_lse, suffix_output, suffix_lse, output_lse):
    lses = torch.stack([prefix_lse, suffix_lse])
    is_empty = lses.isneginf().all(0)
    lses = lses.masked_fill(is_empty, 0)
    prefix, suffix = lses.softmax(0).mT[..., None]
    output.copy_(prefix * prefix_output + suffix * suffix_output)
    output_lse.copy_(lses.logsumexp(0).masked_fill(is_empty, -math.inf))
