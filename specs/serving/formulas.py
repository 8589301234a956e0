"""Attention over packed batches and paged caches, written out one sequence at a time."""

import math
from itertools import pairwise

import torch


def scores(q, k, scale=None, causal=False):
    """[Hq, L, S], for q [L, Hq, D] and k [S, H, D]. The causal mask is aligned to the end."""
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    products = q.transpose(0, 1) @ for_each_head(k, q.shape[1]).mT * scale
    if not causal:
        return products
    future = torch.ones(len(q), len(k), dtype=torch.bool).triu(len(k) - len(q) + 1)
    return products.masked_fill(future, -math.inf)


def attend(logits, v):
    return (logits.softmax(-1) @ for_each_head(v, len(logits))).transpose(0, 1)


def for_each_head(x, heads):
    """[S, H, D] becomes [heads, S, D], or [1, S, D] if all share one head."""
    x = x.transpose(0, 1)
    return x.repeat_interleave(heads // len(x), 0) if 1 < len(x) < heads else x


def tokens(cache, pages, length):
    """The first `length` tokens on these pages of a cache [P, Page, H, D]."""
    return cache[pages[: math.ceil(length / cache.shape[1])]].flatten(0, 1)[:length]


def spans(offsets):
    return [slice(*ends) for ends in pairwise(offsets.tolist())]


def free_slots(cache, table, lengths):
    """Marks the slots of a cache [P, Page, H, D] that hold no sequence's token."""
    slots = torch.arange(cache.shape[0] * cache.shape[1]).view(cache.shape[:2])
    used = [tokens(slots, pages, length) for pages, length in zip(table, lengths.tolist())]
    return ~torch.isin(slots, torch.cat(used))[:, :, None, None]


def attention_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale, causal):
    out, lse = torch.zeros_like(q), q.new_full((q.shape[1], len(q)), -math.inf)
    for queries, keys in zip(spans(cu_seqlens_q), spans(cu_seqlens_k)):
        if causal:
            queries = slice(max(queries.start, queries.stop - len(k[keys])), queries.stop)
        if len(q[queries]) and len(k[keys]):
            logits = scores(q[queries], k[keys], softmax_scale, causal)
            out[queries], lse[:, queries] = attend(logits, v[keys]), logits.logsumexp(-1)
    return out, lse


def sees_no_key(cu_seqlens_q, cu_seqlens_k, causal):
    rows = []
    for queries, keys in zip(cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist()):
        blind = queries - keys if causal or not keys else 0
        rows.append(torch.arange(queries) < blind)
    return torch.cat(rows)


def paged_decode(query, key_cache, value_cache, scale, block_tables, seq_lens):
    rows = []
    for q, pages, length in zip(query.split(1), block_tables, seq_lens.tolist()):
        k, v = tokens(key_cache, pages, length), tokens(value_cache, pages, length)
        rows.append(attend(scores(q, k, scale), v))
    return torch.cat(rows)


def from_indptr(paged_kv_cache, indptr, indices, last_page_len):
    """The pages of each sequence, and the lengths."""
    lengths = (indptr.diff() - 1) * paged_kv_cache.shape[2] + last_page_len
    return [indices[span] for span in spans(indptr)], lengths


def paged_decode_indptr(q, paged_kv_cache, indptr, indices, last_page_len, sm_scale):
    table = from_indptr(paged_kv_cache, indptr, indices, last_page_len)
    return paged_decode(q, *paged_kv_cache.unbind(1), sm_scale, *table)


def free_slots_indptr(paged_kv_cache, *table):
    return free_slots(paged_kv_cache[:, 0], *from_indptr(paged_kv_cache, *table))[:, None]


def paged_prefill(
    query, key_cache, value_cache, scale, block_tables, query_start_loc, context_lens
):
    rows = []
    for span, pages, context in zip(spans(query_start_loc), block_tables, context_lens.tolist()):
        q = query[span]
        k, v = (tokens(cache, pages, context + len(q)) for cache in (key_cache, value_cache))
        rows.append(attend(scores(q, k, scale, causal=True), v))
    return torch.cat(rows)


def mla_decode(q, k_cache, block_table, cache_seqlens, head_dim_v, softmax_scale, causal):
    outs, lses = [], []
    for queries, pages, length in zip(q, block_table, cache_seqlens.tolist()):
        k = tokens(k_cache, pages, length)
        logits = scores(queries, k, softmax_scale, causal)
        outs.append(attend(logits, k[..., :head_dim_v]))
        lses.append(logits.logsumexp(-1))
    return torch.stack(outs), torch.stack(lses)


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
