"""Kernels of the liger-kernel package, called as their specs call an op."""

import torch
from liger_kernel import ops
from liger_kernel.ops import dyt as liger_dyt
from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
from liger_kernel.ops.relu_squared import LigerReLUSquaredFunction
from liger_kernel.ops.rope import LigerStridedRopeFunction
from liger_kernel.ops.swiglu import LigerFusedGateUpSiLUMulFunction

if liger_dyt.infer_device() == "cpu":
    # DyT's backward asks the device how many cores it has, and knows no CPU.
    liger_dyt.infer_device = lambda: "npu"
    liger_dyt.get_npu_core_count = lambda: 3


def group_norm(x, num_groups, weight, bias, eps):
    return ops.LigerGroupNormFunction.apply(x, weight, bias, x.shape[1], num_groups, eps)


def layer_norm(x, weight, bias, eps):
    return ops.LigerLayerNormFunction.apply(x, weight, bias, eps)


def rms_norm(x, weight, eps, offset, casting):
    return ops.LigerRMSNormFunction.apply(x, weight, eps, offset, casting)


def add_rms_norm(x, residual, weight, eps, offset, casting):
    return ops.LigerFusedAddRMSNormFunction.apply(x, residual, weight, eps, offset, casting)


def poly_norm(x, weight, bias, eps):
    return ops.LigerPolyNormFunction.apply(x, weight, bias, eps)


def dyt(x, alpha, gamma, beta):
    return ops.LigerDyTFunction.apply(x, alpha, gamma, beta)


def softmax(x):
    return ops.LigerSoftmaxFunction.apply(x)


def sparsemax(x, dim):
    return ops.LigerSparsemaxFunction.apply(x, dim)


def swiglu(gate, up):
    return ops.LigerSiLUMulFunction.apply(gate, up)


def fused_swiglu(x):
    return LigerFusedGateUpSiLUMulFunction.apply(x)


def geglu(gate, up):
    return ops.LigerGELUMulFunction.apply(gate, up)


def relu_squared(x):
    return LigerReLUSquaredFunction.apply(x)


def cross_entropy(logits, target, weight=None, ignore_index=-100, reduction="none", smoothing=0.0):
    function = ops.LigerCrossEntropyFunction
    return function.apply(logits, target, weight, ignore_index, 0.0, smoothing, reduction)[0]


def kl_div(log_probs, target, reduction):
    return ops.LigerKLDivLossFunction.apply(log_probs, target, reduction)


def jsd(log_q, log_p, labels, beta):
    return ops.LigerJSDFunction.apply(log_q, log_p, labels, beta)


def tvd(p, q, labels, reduction):
    return ops.LigerTVDLossFunction.apply(p, q, labels, reduction)


def embedding(indices, weight):
    return LigerEmbeddingFunction.apply(weight, indices)


def rope(q, k, cos, sin):
    return ops.LigerRopeFunction.apply(q, k, cos, sin)


def strided_rope(q, k, cos, sin):
    return LigerStridedRopeFunction.apply(q, k, cos, sin)


def llama4_rope(q, k, cos, sin):
    return ops.LigerLlama4RopeFunction.apply(q, k, torch.complex(cos, sin))


def mrope(q, k, cos, sin, sections):
    return ops.LigerQwen2VLMRopeFunction.apply(q, k, cos, sin, sections)
