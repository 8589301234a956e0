"""Quantisers, their inverses and scaled matmuls, written out."""

import torch

from opfuzz import lowbit


def to_fp8(x):
    return x.clamp(-448, 448).to(torch.float8_e4m3fn)


def fp8_quantize_per_token(x, scale_ub):
    amax = x.abs().amax(-1, keepdim=True)
    if scale_ub is not None:
        amax = amax.minimum(scale_ub)
    scales = (amax / 448).clamp(min=1 / (448 * 512))
    return to_fp8(x / scales), scales


def fp8_quantize_blocks(x, use_ue8m0, block):
    amax = lowbit.block_amax(x, block).clamp(min=1e-4)
    scales = lowbit.mx_scales(amax, 448, "ceil") if use_ue8m0 else amax / 448
    return to_fp8(x / lowbit.expand_scales(scales, block, x.shape)), scales


def dequantize(x, scales, block):
    return x * lowbit.expand_scales(scales, block, x.shape)


def mx_scaled(x, largest, rounding):
    scales = lowbit.mx_scales(lowbit.block_amax(x, 32), largest, rounding)
    return x / lowbit.expand_scales(scales, 32, x.shape), scales.to(torch.float8_e8m0fnu)


def mxfp8_quantize(x, rounding):
    scaled, scales = mx_scaled(x, 448, rounding)
    return to_fp8(scaled), scales


def mxfp4_quantize(x, rounding):
    scaled, scales = mx_scaled(x, 6, rounding)
    return lowbit.pack_float4(scaled), scales


def mxfp4_dequantize(packed, scales):
    return dequantize(lowbit.unpack_float4(packed), scales, 32)


def nvfp4_quantize(x, global_scale):
    scales = to_fp8(lowbit.block_amax(x, 16) / 6 * global_scale)
    steps = lowbit.expand_scales(scales.to(x.dtype), 16, x.shape)
    # In a block whose scale rounds to 0, each code is a zero with its element's sign.
    scaled = x * global_scale / steps.masked_fill(steps == 0, torch.inf)
    return lowbit.pack_float4(scaled), lowbit.swizzle_scales(scales)


def nvfp4_values(packed, swizzled):
    x = lowbit.unpack_float4(packed)
    return dequantize(x, lowbit.unswizzle_scales(swizzled, len(x), x.shape[1] // 16), 16)


def nvfp4_dequantize(packed, scales, global_scale):
    return nvfp4_values(packed, scales) / global_scale


def nvfp4_gemm(a, b, block_scale_a, block_scale_b, alpha):
    return nvfp4_values(a, block_scale_a) @ nvfp4_values(b, block_scale_b).T * alpha


def awq_quantize(weight, group_size):
    groups = weight.unflatten(1, (-1, group_size))
    low, high = groups.amin(-1, keepdim=True), groups.amax(-1, keepdim=True)
    scales = (high - low).clamp(min=1e-5) / 15
    zeros = (-(low / scales).round()).clamp(0, 15)
    codes = ((groups / scales).round() + zeros).clamp(0, 15)
    qweight, qzeros = (
        lowbit.pack_int4(t.flatten(1).T, torch.int32, lowbit.AWQ_ORDER) for t in (codes, zeros)
    )
    return qweight, scales.flatten(1).T, qzeros


def awq_dequantize(qweight, scales, qzeros):
    codes, zeros = (lowbit.unpack_int4(t, lowbit.AWQ_ORDER) for t in (qweight, qzeros))
    groups = codes.unflatten(0, (len(scales), -1))
    return ((groups - zeros[:, None]) * scales[:, None]).flatten(0, 1)


def awq_gemm(x, qweight, scales, qzeros):
    return x @ awq_dequantize(qweight, scales, qzeros)


def scaled_mm(a, b, scale_a, scale_b, bias):
    out = a @ b.T * scale_a * scale_b
    return out if bias is None else out + bias


def fp8_block_gemm(a, b, a_scales, b_scales):
    return dequantize(a, a_scales, 128) @ dequantize(b, b_scales, (128, 128)).T
