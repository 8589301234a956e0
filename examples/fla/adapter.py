"""fla's ops with their inputs in the order of the specs, and with every state returned."""

import sys

from fla.modules.activations import logsigmoid, swiglu, swish
from fla.modules.causal_conv1d import causal_conv1d
from fla.modules.fused_cross_entropy import cross_entropy_loss
from fla.modules.norm.fused_norm_gate import rms_norm_gated
from fla.modules.norm.l2norm import l2norm
from fla.modules.norm.layernorm import group_norm
from fla.modules.rotary import rotary_embedding
from fla.modules.token_shift import token_shift
from fla.ops import delta_rule, gated_delta_rule, gla, hgrn, simple_gla
from fla.ops.utils import chunk_global_cumsum, chunk_local_cumsum, mean_pooling
from fla.utils import device

__all__ = [
    "chunk_global_cumsum",
    "chunk_local_cumsum",
    "group_norm",
    "l2norm",
    "logsigmoid",
    "mean_pooling",
    "rms_norm_gated",
    "rotary_embedding",
    "swiglu",
    "swish",
    "token_shift",
]

# Without a GPU fla counts one multiprocessor, and these ops would never split their rows among
# programs. The stand-in is a count that small inputs lie on both sides of.
if device == "cpu":
    for op in (group_norm, rms_norm_gated, rotary_embedding):
        sys.modules[op.__module__].get_multiprocessor_count = lambda index: 6


def conv(x, weight, bias, residual, state, activation, cu_seqlens=None):
    return causal_conv1d(
        x, weight, bias, residual, state, True, activation=activation, cu_seqlens=cu_seqlens
    )


def rotary_in_place(x, cos, sin, interleaved, offsets):
    # Autograd lets no op overwrite a leaf.
    x = x.contiguous().clone()
    return rotary_embedding(x, cos, sin, interleaved, inplace=True, seqlen_offsets=offsets)


def cross_entropy(logits, target, smoothing, scale, z_scale, softcap):
    return cross_entropy_loss(logits, target, smoothing, scale, z_scale, softcap)[0]


def recurrent_hgrn(x, g, state, cu_seqlens):
    return hgrn.fused_recurrent_hgrn(x, g, state, True, cu_seqlens)


def chunk_hgrn(x, g, state):
    return hgrn.chunk_hgrn(x, g, state, True)


def _with_state(state, cu_seqlens):
    return {"initial_state": state, "output_final_state": True, "cu_seqlens": cu_seqlens}


def recurrent_gla(q, k, v, g, state, cu_seqlens=None):
    return gla.fused_recurrent_gla(q, k, v, g, **_with_state(state, cu_seqlens))


def chunk_gla(q, k, v, g, state, cu_seqlens=None):
    return gla.chunk_gla(q, k, v, g, **_with_state(state, cu_seqlens))


def chunk_simple_gla(q, k, v, g, state, cu_seqlens=None):
    return simple_gla.chunk_simple_gla(q, k, v, g, **_with_state(state, cu_seqlens))


def recurrent_delta_rule(q, k, v, beta, state, cu_seqlens=None):
    return delta_rule.fused_recurrent_delta_rule(
        q, k, v, beta, use_qk_l2norm_in_kernel=True, **_with_state(state, cu_seqlens)
    )


def chunk_gated_delta_rule(q, k, v, g, beta, state, cu_seqlens=None):
    return gated_delta_rule.chunk_gated_delta_rule(
        q, k, v, g, beta, use_qk_l2norm_in_kernel=True, **_with_state(state, cu_seqlens)
    )
