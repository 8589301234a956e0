"""Three kernels of the liger-kernel package, called as the bundled specs call an op."""

import os

import triton.language as tl
from liger_kernel.ops import cross_entropy as liger_cross_entropy
from liger_kernel.ops import rms_norm as liger_rms_norm
from liger_kernel.ops import softmax as liger_softmax

if os.environ.get("TRITON_INTERPRET") == "1":
    # libdevice's functions return None under the interpreter.
    liger_rms_norm.rsqrt = lambda x: tl.rsqrt(x)


def softmax(x):
    return liger_softmax.LigerSoftmaxFunction.apply(x)


def rms_norm(x, weight, eps):
    return liger_rms_norm.LigerRMSNormFunction.apply(x, weight, eps)


def cross_entropy(logits, target):
    function = liger_cross_entropy.LigerCrossEntropyFunction
    return function.apply(logits, target, None, -100, 0.0, 0.0, "none")[0]
